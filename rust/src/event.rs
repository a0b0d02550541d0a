use crate::error::{Error, Result};
use crate::handle::owned_text;
use crate::{sys, Batch};

/// What an [`Event`] marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// An acquisition begins.
    Start,
    /// Its last frame has gone before.
    End,
    /// The stages have other values for later frames.
    Change,
}

/// Something that happened at a relay between two frames.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// What has happened.
    pub kind: EventKind,
    /// The id of the acquisition that starts or ends, or 0 for a change.
    pub acquisition_id: u64,
    /// A JSON object with all of the event, such as the metadata, the counts or the new values.
    pub json: String,
    /// The index of the address that it came from.
    pub relay: usize,
    /// How many events were left out just before this one, as the consumer had fallen far behind.
    pub missed: u64,
}

/// The next thing in a stream.
#[derive(Debug)]
#[allow(clippy::large_enum_variant)] // Batches are the usual case, and are not worth a box.
pub enum Received {
    /// Frames.
    Batch(Batch),
    /// An event between two batches.
    Event(Event),
}

impl Event {
    /// Returns `None` if the structure holds no event.
    ///
    /// # Safety
    /// The library must have filled `raw`, whose text this frees.
    pub(crate) unsafe fn from_raw(raw: sys::Event) -> Result<Option<Self>> {
        if raw.kind == 0 {
            return Ok(None);
        }
        // SAFETY: The caller promises it.
        let json = unsafe {
            owned_text(|text| {
                *text = raw.json;
                0
            })
        }?;
        let kind = match raw.kind {
            1 => EventKind::Start,
            2 => EventKind::End,
            3 => EventKind::Change,
            other => {
                return Err(Error::Failed(format!(
                    "event {other} needs a later release of this crate"
                )))
            }
        };
        Ok(Some(Self {
            kind,
            acquisition_id: raw.acquisition_id,
            json,
            relay: raw.relay,
            missed: raw.missed,
        }))
    }
}
