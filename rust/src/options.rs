use crate::array::{ArrayType, Memory};
use crate::error::{Error, Result};
use crate::handle::{c_string, nanoseconds, text_or_null, Texts};
use crate::{sys, Batch};
use std::ffi::{c_void, CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::{mem, path::PathBuf, ptr, time::Duration};

/// Receives log lines, on the library's threads. If it panics, the process aborts.
pub type Log = fn(&str);

/// How the members of a group divide its frames. They must all agree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sharing {
    /// Each batch goes to the member that is using the least of its capacity.
    #[default]
    ByCredit,
    /// This member gets the frames for which `id / run % count == index`, unless ids step.
    ById {
        /// This member's shard.
        index: u32,
        /// The number of shards.
        count: u32,
        /// How many consecutive ids go to the same shard.
        run: u32,
    },
    /// This member gets the newest frame when it asks for one.
    LatestOnly,
}

/// A requirement on the path that frames take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Require {
    /// Any path will do.
    #[default]
    Nothing,
    /// Only RDMA will.
    Rdma,
    /// No CPU may copy the frames.
    ZeroCopy,
}

/// The options of a [`Subscriber`](crate::Subscriber). A size of 0 stands for the default.
#[derive(Clone, Default)]
pub struct SubscriberOptions {
    /// The group to join. Empty text means "default", or "preview" if it is latest-only.
    pub group: String,
    /// How the group divides its frames.
    pub sharing: Sharing,
    /// How many frames may be in flight from each relay or held.
    pub capacity: u64,
    /// The same in bytes.
    pub capacity_bytes: u64,
    /// Where frames arrive.
    pub memory: Memory,
    /// The CUDA device for pinned and device memory.
    pub gpu: i32,
    /// Whether to get copies, even where the relay's pool could be read in place.
    pub copy: bool,
    /// Set this if you may hold a batch while you ask for the next.
    pub keeps_batches: bool,
    /// A consumer whose path falls short of this is refused.
    pub require: Require,
    /// Whether to poll instead of sleeping. By default the relay decides.
    pub low_latency: Option<bool>,
    /// How long a relay may be unreachable. By default the subscriber keeps trying.
    pub connect_timeout: Option<Duration>,
    /// Whether to connect again after a relay has ended its stream.
    pub follow: bool,
    /// Whether to make one frame `[relays, *shape]` of the relays' frames for each exposure.
    pub join: bool,
    /// How long a joined frame waits for a part. The default is 1 s.
    pub join_timeout: Option<Duration>,
    /// The relay's token.
    pub token: Option<String>,
    /// A file that holds it.
    pub token_file: Option<PathBuf>,
    /// By default, log lines go to stderr.
    pub log: Option<Log>,
}

/// The options of a [`Publisher`](crate::Publisher). A size or a count of 0 stands for the default.
#[derive(Clone, Default)]
pub struct PublisherOptions {
    /// The type of every frame. By default each frame is a message of any parts.
    pub frame: Option<ArrayType>,
    /// The names of the fields that every frame has. By default the first frames decide.
    pub fields: Option<Vec<String>>,
    /// The kind of memory for the pool, from which slots are borrowed.
    pub memory: Memory,
    /// The CUDA device for pinned and device memory.
    pub gpu: i32,
    /// The size of the pool.
    pub pool_bytes: u64,
    /// Whether to drop a slow group's frames, instead of waiting for it.
    pub drop_when_full: bool,
    /// The listener admits no more consumers than this.
    pub max_consumers: u32,
    /// The network devices for UCX to use, such as "mlx5_0:1".
    pub devices: Vec<String>,
    /// How many of them carry each batch.
    pub rails: u32,
    /// A consumer whose path falls short of this is refused.
    pub require: Require,
    /// Whether the publisher and its consumers poll instead of sleeping.
    pub low_latency: bool,
    /// How long closing waits while no consumer releases a batch. The default is 30 s.
    pub close_timeout: Option<Duration>,
    /// A token that consumers must know.
    pub token: Option<String>,
    /// A file that holds it.
    pub token_file: Option<PathBuf>,
    /// By default, log lines go to stderr.
    pub log: Option<Log>,
}

unsafe extern "C" fn call_log(context: *mut c_void, line: sys::Text) {
    // SAFETY: `log_callback` made the context, and the line lasts for the call.
    unsafe { mem::transmute::<*mut c_void, Log>(context)(&CStr::from_ptr(line).to_string_lossy()) }
}

fn log_callback(log: Option<Log>) -> (*mut c_void, sys::Log) {
    log.map_or((ptr::null_mut(), None), |log| {
        (log as *mut c_void, Some(call_log))
    })
}

/// In C's options, 0 stands for the default and not for an instant.
fn time_option(time: Option<Duration>) -> i64 {
    time.map_or(0, |_| nanoseconds(time).max(1))
}

fn tokens(token: &Option<String>, file: &Option<PathBuf>) -> Result<[Option<CString>; 2]> {
    let file = file
        .as_ref()
        .map(|path| c_string(path.as_os_str().as_bytes()));
    Ok([
        token.as_deref().map(c_string).transpose()?,
        file.transpose()?,
    ])
}

impl SubscriberOptions {
    /// Lends the options to `open` in the form that C takes.
    pub(crate) fn with_raw<T>(
        &self,
        open: impl FnOnce(&sys::SubscriberOptions) -> Result<T>,
    ) -> Result<T> {
        let (shard_index, shard_count, shard_run) = match self.sharing {
            Sharing::ById { count: 0, .. } | Sharing::ById { run: 0, .. } => {
                return Err(Error::Input(
                    "a shard's `count` and `run` must be at least 1".into(),
                ))
            }
            Sharing::ById { index, count, run } => (index, count, run),
            _ => (0, 0, 0),
        };
        let group = c_string(self.group.as_str())?;
        let [token, token_file] = tokens(&self.token, &self.token_file)?;
        let (context, log) = log_callback(self.log);
        open(&sys::SubscriberOptions {
            group: group.as_ptr(),
            token: text_or_null(&token),
            token_file: text_or_null(&token_file),
            shard_count,
            shard_index,
            shard_run,
            latest_only: (self.sharing == Sharing::LatestOnly).into(),
            capacity: self.capacity,
            capacity_bytes: self.capacity_bytes,
            memory: self.memory as u32,
            gpu: self.gpu,
            copy: self.copy.into(),
            keeps_batches: self.keeps_batches.into(),
            require: self.require as u32,
            latency: self.low_latency.map_or(0, |low| if low { 1 } else { 2 }),
            connect_timeout_ns: time_option(self.connect_timeout),
            context,
            log,
            own_memory: [0; 5],
            decide_in_next: 0,
            decide_ahead: 0,
            follow: self.follow.into(),
            join: self.join.into(),
            join_timeout_ns: time_option(self.join_timeout),
        })
    }
}

impl PublisherOptions {
    /// Lends the options to `open` in the form that C takes.
    pub(crate) fn with_raw<T>(
        &self,
        like: Option<&Batch>,
        open: impl FnOnce(&sys::PublisherOptions) -> Result<T>,
    ) -> Result<T> {
        let frame = self
            .frame
            .as_ref()
            .map(|frame| frame.to_raw(self.memory))
            .transpose()?;
        let fields = self.fields.as_deref().map(Texts::new).transpose()?;
        let devices = Texts::new(&self.devices)?;
        let [token, token_file] = tokens(&self.token, &self.token_file)?;
        let (context, log) = log_callback(self.log);
        open(&sys::PublisherOptions {
            frame: frame.as_ref().map_or(ptr::null(), ptr::from_ref),
            token: text_or_null(&token),
            token_file: text_or_null(&token_file),
            devices: devices.pointers.as_ptr(),
            device_count: devices.pointers.len().try_into().unwrap_or(u32::MAX),
            rails: self.rails,
            memory: self.memory as u32,
            gpu: self.gpu,
            pool_bytes: self.pool_bytes,
            drop_when_full: self.drop_when_full.into(),
            max_consumers: self.max_consumers,
            require: self.require as u32,
            latency: self.low_latency.into(),
            close_timeout_ns: time_option(self.close_timeout),
            context,
            log,
            like: like.map_or(ptr::null_mut(), Batch::raw),
            field_names: fields
                .as_ref()
                .map_or(ptr::null(), |names| names.pointers.as_ptr()),
            field_count: fields.as_ref().map_or(0, |names| names.pointers.len()),
        })
    }
}
