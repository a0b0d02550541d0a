use crate::array::ArrayType;
use crate::batch::Batch;
use crate::error::{check, Result, END};
use crate::event::{Event, Received};
use crate::handle::{filled, nanoseconds, owned_text, Handle, Texts};
use crate::{sys, SubscriberOptions, Wakeup};
use std::{ffi::CStr, ptr, time::Duration};

/// Receives frames from relays or publishers, and reconnects to one that it has lost.
///
/// Dropping it disconnects, and frames in flight then count as `unconfirmed`. To avoid that, call
/// [`leave`](Self::leave) and read to the end.
#[derive(Debug)]
pub struct Subscriber(Handle);

/// The state of the stream from one address.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RelayReport {
    /// The frames that `recv` has returned.
    pub frames: u64,
    /// Their size.
    pub bytes: u64,
    /// Frames lost to this group, anywhere on the way.
    pub gaps: u64,
    /// How often the connection was made again.
    pub reconnects: u64,
    /// How often the sender restarted.
    pub restarts: u64,
    /// The capacity that the relay agreed to, in frames.
    pub capacity: u64,
    /// "shm", "cuda_ipc", "rdma" or "tcp". It is empty before the first connection.
    pub transport: String,
    /// Whether no CPU copies the frames.
    pub zero_copy: bool,
    /// Whether frames are read in the relay's pool.
    pub in_place: bool,
    /// Why the path is slower than it could be, and a fix. It is empty if it is not.
    pub why_slow: String,
    /// The type of each frame, or of the dense frame that a sparse one stands for. It is `None`
    /// before the first connection, and if frames are messages.
    pub frame: Option<ArrayType>,
    /// Whether this relay's stream is over.
    pub ended: bool,
    /// The error on which the relay ended, or why a publisher abandoned its stream, or empty text.
    pub failure: String,
    /// With `join`: the joined frames in which this relay's part is marked missing.
    pub absent_parts: u64,
    /// With `join`: its parts that came after their frame had gone.
    pub late_parts: u64,
    /// With `join`: its parts that fitted no frame.
    pub unmatched_parts: u64,
}

impl Subscriber {
    /// Starts to connect to each address, which is `host:port` or an invitation. It does not wait.
    pub fn new(addresses: &[impl AsRef<str>], options: &SubscriberOptions) -> Result<Self> {
        let addresses = Texts::new(addresses)?;
        let (first, count) = (addresses.pointers.as_ptr(), addresses.pointers.len());
        // SAFETY: The call copies the texts and the options.
        let open = |options: &_| unsafe {
            Handle::open(sys::headrace_subscriber_free, |subscriber| {
                sys::headrace_subscriber_open(
                    first,
                    count,
                    options,
                    size_of::<sys::SubscriberOptions>(),
                    subscriber,
                )
            })
        };
        options.with_raw(open).map(Self)
    }

    /// Waits for the next batch. Returns `None` once every stream has ended.
    pub fn recv(&self, timeout: Option<Duration>) -> Result<Option<Batch>> {
        // SAFETY: The handle is a subscriber.
        unsafe {
            Batch::receive(|batch| {
                sys::headrace_subscriber_next(self.0.raw(), nanoseconds(timeout), batch)
            })
        }
    }

    /// Like `recv`, but it also returns the events between the batches, which `recv` passes over.
    pub fn recv_with_events(&self, timeout: Option<Duration>) -> Result<Option<Received>> {
        let (subscriber, timeout) = (self.0.raw(), nanoseconds(timeout));
        let (mut status, mut batch) = (0, ptr::null_mut());
        // SAFETY: The handle is a subscriber. A call that succeeds gives an event or a new batch.
        unsafe {
            let raw = filled(|event, size| {
                status =
                    sys::headrace_subscriber_receive(subscriber, timeout, &mut batch, event, size);
                status
            });
            if status == END {
                return Ok(None);
            }
            if let Some(event) = Event::from_raw(raw?)? {
                return Ok(Some(Received::Event(event)));
            }
            let adopted = Batch::receive(|place| {
                *place = batch;
                status
            });
            Ok(adopted?.map(Received::Batch))
        }
    }

    /// Returns a relay's `host:port`, which tells apart those of an `etcd://` address.
    pub fn address(&self, relay: usize) -> Result<String> {
        // SAFETY: The handle is a subscriber.
        unsafe { owned_text(|text| sys::headrace_subscriber_address(self.0.raw(), relay, text)) }
    }

    /// Asks for no more frames. `recv` returns those in flight, and then the end.
    pub fn leave(&self) -> Result<()> {
        // SAFETY: The handle is a subscriber.
        check(unsafe { sys::headrace_subscriber_leave(self.0.raw()) })
    }

    /// Makes `wakeup` readable whenever `recv` or a reply may have become able to go on.
    pub fn wake(&self, wakeup: &Wakeup) -> Result<()> {
        // SAFETY: The handles are of those kinds, and either may be freed first.
        check(unsafe { sys::headrace_subscriber_wake(self.0.raw(), wakeup.raw()) })
    }

    /// Reports on one address, by its index.
    pub fn report(&self, relay: usize) -> Result<RelayReport> {
        let subscriber = self.0.raw();
        // SAFETY: The handle is a subscriber, and `transport` always ends in a null byte.
        let (raw, transport, why_slow, failure) = unsafe {
            let raw = filled(|report, size| {
                sys::headrace_subscriber_report(subscriber, relay, report, size)
            })?;
            let transport = CStr::from_ptr(raw.transport.as_ptr())
                .to_string_lossy()
                .into_owned();
            let why_slow =
                owned_text(|text| sys::headrace_subscriber_why_slow(subscriber, relay, text))?;
            let failure =
                owned_text(|text| sys::headrace_subscriber_failure(subscriber, relay, text))?;
            (raw, transport, why_slow, failure)
        };
        let frame = ArrayType {
            dtype: raw.frame.dtype()?,
            shape: raw.frame.shape().to_vec(),
        };
        let has_frame = raw.announced != 0 && (raw.varies == 0 || !frame.shape.is_empty());
        Ok(RelayReport {
            frames: raw.frames,
            bytes: raw.bytes,
            gaps: raw.gaps,
            reconnects: raw.reconnects,
            restarts: raw.restarts,
            capacity: raw.capacity,
            transport,
            zero_copy: raw.zero_copy != 0,
            in_place: raw.in_place != 0,
            why_slow,
            frame: has_frame.then_some(frame),
            ended: raw.ended != 0,
            failure,
            absent_parts: raw.absent_parts,
            late_parts: raw.late_parts,
            unmatched_parts: raw.unmatched_parts,
        })
    }
}
