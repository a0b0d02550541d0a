use crate::error::{Error, Result};
use crate::handle::Texts;
use crate::sys::{self, ByteRange};
use crate::Batch;
use std::{ptr, time::SystemTime};

/// What is missing of the result of an incomplete frame. That result is incomplete in every case.
#[derive(Clone, Copy, Debug, Default)]
pub enum Missing<'a> {
    /// `SamePlaces` if the result has exactly the frame's shape, and otherwise `WholeFrame`.
    #[default]
    Auto,
    /// The elements at the same indices. The result must have as many elements as the frame.
    SamePlaces,
    /// All of it.
    WholeFrame,
    /// Nothing, because you have dealt with the loss. The result gets one empty range.
    Handled,
    /// These bytes of each result, in order.
    Ranges(&'a [&'a [ByteRange]]),
}

/// What published frames are, apart from their bytes. Each slice has a value for each frame.
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity<'a> {
    /// Passes on the ids, times, fields, restarts, losses and meta of a batch. The members below
    /// add to that, or replace it.
    pub like: Option<&'a Batch>,
    /// The rising indices of the frames in `like`, if not all go on.
    pub selected: Option<&'a [usize]>,
    /// An id that is not above the one before it counts as a restart.
    pub ids: Option<&'a [u64]>,
    /// When each frame was received.
    pub times: Option<&'a [SystemTime]>,
    /// The name and the values of up to 16 fields.
    pub fields: &'a [(&'a str, &'a [u64])],
    /// How many more frames were lost just before each one.
    pub gaps: Option<&'a [u64]>,
    /// Consumers get the missing ranges blank.
    pub missing: Missing<'a>,
}

/// C reads a value for each frame, so the length is checked here.
fn for_each<T>(name: &str, values: Option<&[T]>, frames: usize) -> Result<*const T> {
    match values {
        Some(values) if values.len() != frames => Err(Error::Input(format!(
            "`{name}` must have a value for each of the {frames} frames, not {}",
            values.len()
        ))),
        _ => Ok(values.map_or(ptr::null(), <[T]>::as_ptr)),
    }
}

fn since_1970(time: &SystemTime) -> Result<i64> {
    match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => i64::try_from(after.as_nanos()),
        Err(before) => i64::try_from(before.duration().as_nanos()).map(|ns| -ns),
    }
    .map_err(|_| Error::Input("a time must lie between the years 1678 and 2262".into()))
}

impl<'a> Identity<'a> {
    /// That of all the frames of a batch.
    pub fn of(batch: &'a Batch) -> Self {
        Self {
            like: Some(batch),
            ..Default::default()
        }
    }

    /// Lends the identity of so many frames to `set` in the form that C takes.
    pub(crate) fn with_raw(
        &self,
        frames: usize,
        set: impl FnOnce(&sys::Identity) -> Result<()>,
    ) -> Result<()> {
        let times: Option<Vec<i64>> = self
            .times
            .map(|times| times.iter().map(since_1970).collect())
            .transpose()?;
        for (name, values) in self.fields {
            for_each(name, Some(values), frames)?;
        }
        let names = Texts::new(&self.fields.iter().map(|field| field.0).collect::<Vec<_>>())?;
        let fields: Vec<u64> = (0..frames)
            .flat_map(|frame| self.fields.iter().map(move |field| field.1[frame]))
            .collect();
        let (missing_rule, ranges) = match self.missing {
            Missing::Auto => (0, None),
            Missing::SamePlaces => (1, None),
            Missing::WholeFrame => (2, None),
            Missing::Handled => (3, None),
            Missing::Ranges(ranges) => (0, Some(ranges)),
        };
        let counts: Option<Vec<usize>> = ranges.map(|all| all.iter().map(|of| of.len()).collect());
        let ranges = ranges.map(<[_]>::concat);
        set(&sys::Identity {
            like: self.like.map_or(ptr::null_mut(), Batch::raw),
            selected: for_each("selected", self.selected, frames)?,
            ids: for_each("ids", self.ids, frames)?,
            received_ns: for_each("times", times.as_deref(), frames)?,
            gaps: for_each("gaps", self.gaps, frames)?,
            field_names: names.pointers.as_ptr(),
            fields: fields.as_ptr(),
            field_count: self.fields.len().try_into().unwrap_or(u32::MAX),
            missing_rule,
            missing_counts: for_each("missing", counts.as_deref(), frames)?,
            missing: ranges.as_ref().map_or(ptr::null(), Vec::as_ptr),
        })
    }
}
