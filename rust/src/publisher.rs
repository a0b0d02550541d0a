use crate::array::{Array, ArrayType, Memory};
use crate::error::{check, Error, Result};
use crate::handle::{c_string, filled, nanoseconds, owned_text, text_or_null, Handle};
use crate::{sys, Batch, Identity, PublisherOptions, PublisherReport, Slot, Wakeup};
use std::{ffi::c_void, ptr, time::Duration};

/// Sends frames to subscribers.
///
/// End its stream with [`close`](Self::close). Dropping it before that abandons the stream, so that
/// consumers do not take an early return or a panic for a normal end.
#[derive(Debug)]
pub struct Publisher {
    handle: Handle,
    frame: Option<ArrayType>,
    memory: Memory,
}

impl Publisher {
    /// Listens on `host:port`, or with `None` admits only subscribers that it invites.
    pub fn new(listen: Option<&str>, options: &PublisherOptions) -> Result<Self> {
        Self::open(listen, options, None)
    }

    /// Like `new`, and declares the fields and the ids of the stream that `batch` is from.
    pub fn like(listen: Option<&str>, options: &PublisherOptions, batch: &Batch) -> Result<Self> {
        Self::open(listen, options, Some(batch))
    }

    fn open(
        listen: Option<&str>,
        options: &PublisherOptions,
        like: Option<&Batch>,
    ) -> Result<Self> {
        let listen = listen.map(c_string).transpose()?;
        // SAFETY: The call copies the text and the options.
        let open = |options: &_| unsafe {
            Handle::open(sys::headrace_publisher_free, |publisher| {
                sys::headrace_publisher_open(
                    text_or_null(&listen),
                    options,
                    size_of::<sys::PublisherOptions>(),
                    publisher,
                )
            })
        };
        Ok(Self {
            handle: options.with_raw(like, open)?,
            frame: options.frame.clone(),
            memory: options.memory,
        })
    }

    /// The `host:port` that it listens on.
    pub fn address(&self) -> Result<String> {
        // SAFETY: The handle is a publisher.
        unsafe { owned_text(|text| sys::headrace_publisher_address(self.handle.raw(), text)) }
    }

    /// Returns a secret that one subscriber can use, once, as its address.
    pub fn invite(&self) -> Result<String> {
        // SAFETY: The handle is a publisher.
        unsafe { owned_text(|text| sys::headrace_publisher_invite(self.handle.raw(), text)) }
    }

    /// Waits until `count` consumers have joined. Frames that are published earlier are dropped.
    pub fn wait_for_consumers(&self, count: usize, timeout: Option<Duration>) -> Result<()> {
        // SAFETY: The handle is a publisher.
        check(unsafe {
            sys::headrace_publisher_wait_for_consumers(
                self.handle.raw(),
                count,
                nanoseconds(timeout),
            )
        })
    }

    /// Sets the id of the next frame. One that is not above the last counts as a restart.
    pub fn set_next_id(&self, id: u64) -> Result<()> {
        // SAFETY: The handle is a publisher.
        check(unsafe { sys::headrace_publisher_set_next_id(self.handle.raw(), id) })
    }

    /// Makes ids rise by `step`. 0 declares that you set ids which rise unevenly.
    pub fn set_id_step(&self, step: u64) -> Result<()> {
        // SAFETY: The handle is a publisher.
        check(unsafe { sys::headrace_publisher_set_id_step(self.handle.raw(), step) })
    }

    /// Borrows room for a message of up to 64 parts. It waits while the pool is full.
    pub fn borrow(&self, parts: &[ArrayType], timeout: Option<Duration>) -> Result<Slot> {
        let parts = parts
            .iter()
            .map(|part| part.to_raw(self.memory))
            .collect::<Result<Vec<_>>>()?;
        let (publisher, timeout) = (self.handle.raw(), nanoseconds(timeout));
        // SAFETY: The slot is borrowed for these parts, which state the pool's kind of memory.
        unsafe {
            let handle = Handle::open(sys::headrace_slot_free, |slot| {
                sys::headrace_publisher_borrow(
                    publisher,
                    parts.as_ptr(),
                    parts.len(),
                    timeout,
                    slot,
                )
            })?;
            Slot::new(handle, parts, 1)
        }
    }

    /// Borrows room for `count` frames of the option `frame`. They are the slot's only part.
    pub fn borrow_frames(&self, count: usize, timeout: Option<Duration>) -> Result<Slot> {
        let Some(frame) = &self.frame else {
            return Err(Error::Input(
                "`borrow_frames` needs the option `frame`; or use `borrow`".into(),
            ));
        };
        // SAFETY: The slot is borrowed for `count` such frames, in the pool's kind of memory.
        unsafe {
            let handle = Handle::open(sys::headrace_slot_free, |slot| {
                sys::headrace_publisher_borrow_frames(
                    self.handle.raw(),
                    count,
                    nanoseconds(timeout),
                    slot,
                )
            })?;
            Slot::new(handle, vec![frame.to_raw(self.memory)?], count)
        }
    }

    /// Publishes a slot without waiting, and returns the id of its first frame.
    pub fn publish(&self, slot: Slot) -> Result<u64> {
        // SAFETY: The call frees the slot, and refuses one of another publisher.
        unsafe {
            filled(|id, _| sys::headrace_publisher_publish(self.handle.raw(), slot.into_raw(), id))
        }
    }

    /// Like `publish`, but the slot is sent when the work now queued on a CUDA stream has finished.
    ///
    /// # Safety
    /// `stream` must be a `cudaStream_t` of the publisher's GPU, which must be current.
    pub unsafe fn publish_after(&self, slot: Slot, stream: *mut c_void) -> Result<u64> {
        // SAFETY: As in `publish`. The caller answers for the stream.
        unsafe {
            filled(|id, _| {
                sys::headrace_publisher_publish_after(
                    self.handle.raw(),
                    slot.into_raw(),
                    stream,
                    id,
                )
            })
        }
    }

    /// Publishes a message straight from your arrays, and returns its id.
    ///
    /// It returns only when every group has its copy or has dropped the message, since a guard
    /// that waited later could be forgotten. To go on at once, fill a [`Slot`].
    pub fn send(&self, parts: &[Array<'_>], meta: &str) -> Result<u64> {
        let (publisher, meta, none) = (self.handle.raw(), c_string(meta)?, ptr::null_mut());
        // SAFETY: An `Array` is a `sys::Array`. Without a `sending`, the call waits for the buffers.
        unsafe {
            filled(|id, _| {
                sys::headrace_publisher_send(
                    publisher,
                    parts.as_ptr().cast(),
                    parts.len(),
                    meta.as_ptr(),
                    id,
                    none,
                    none,
                )
            })
        }
    }

    /// Like `send`, with an identity. Unless `meta` is given, that of the identity's batch goes on.
    pub fn send_as(
        &self,
        parts: &[Array<'_>],
        identity: &Identity<'_>,
        meta: Option<&str>,
    ) -> Result<u64> {
        let publisher = self.handle.raw();
        // SAFETY: The slot has no parts.
        let mut slot = unsafe {
            let open = |slot| sys::headrace_publisher_empty_slot(publisher, slot);
            Slot::new(Handle::open(sys::headrace_slot_free, open)?, Vec::new(), 1)
        }?;
        slot.set_identity(identity)?;
        meta.map_or(Ok(()), |meta| slot.set_meta(&[meta]))?;
        // SAFETY: As in `send`. The call frees the slot.
        unsafe {
            filled(|id, _| {
                sys::headrace_publisher_send_with(
                    publisher,
                    slot.into_raw(),
                    parts.as_ptr().cast(),
                    parts.len(),
                    ptr::null(),
                    id,
                    ptr::null_mut(),
                )
            })
        }
    }

    /// Like `send`, for a message that expects a reply.
    pub fn request(&self, parts: &[Array<'_>], meta: &str) -> Result<Request> {
        let (publisher, meta) = (self.handle.raw(), c_string(meta)?);
        // SAFETY: As in `send`.
        let handle = unsafe {
            Handle::open(sys::headrace_request_free, |request| {
                sys::headrace_publisher_send(
                    publisher,
                    parts.as_ptr().cast(),
                    parts.len(),
                    meta.as_ptr(),
                    ptr::null_mut(),
                    ptr::null_mut(),
                    request,
                )
            })
        };
        handle.map(Request)
    }

    /// Lets consumers reply to every frame from now on, and not only to requests.
    pub fn expect_replies(&self) -> Result<()> {
        // SAFETY: The handle is a publisher.
        check(unsafe { sys::headrace_publisher_expect_replies(self.handle.raw()) })
    }

    /// Waits for a reply that `expect_replies` has allowed. It has the id of that frame. Returns
    /// `None` if the publisher is closed and has none left.
    pub fn recv_reply(&self, timeout: Option<Duration>) -> Result<Option<Batch>> {
        // SAFETY: The handle is a publisher.
        unsafe {
            Batch::receive(|reply| {
                sys::headrace_publisher_next_reply(self.handle.raw(), nanoseconds(timeout), reply)
            })
        }
    }

    /// Makes `wakeup` readable whenever a consumer, room or a reply may have come.
    pub fn wake(&self, wakeup: &Wakeup) -> Result<()> {
        // SAFETY: The handles are of those kinds, and either may be freed first.
        check(unsafe { sys::headrace_publisher_wake(self.handle.raw(), wakeup.raw()) })
    }

    /// Delivers what has been published, and ends the stream. Frames that are not delivered within
    /// the timeout are dropped and counted.
    pub fn close(&self, timeout: Option<Duration>) -> Result<()> {
        // SAFETY: The handle is a publisher.
        check(unsafe { sys::headrace_publisher_close(self.handle.raw(), nanoseconds(timeout)) })
    }

    /// Disconnects without ending the stream, and tells consumers why.
    pub fn abandon(&self, reason: &str) -> Result<()> {
        let reason = c_string(reason)?;
        // SAFETY: The handle is a publisher.
        check(unsafe { sys::headrace_publisher_abandon(self.handle.raw(), reason.as_ptr()) })
    }

    /// Returns the counts for a group, which is "default" or one that a consumer has joined.
    pub fn report(&self, group: &str) -> Result<PublisherReport> {
        let group = c_string(group)?;
        // SAFETY: The handle is a publisher.
        unsafe {
            filled(|report, size| {
                sys::headrace_publisher_report(self.handle.raw(), group.as_ptr(), report, size)
            })
        }
    }
}

/// The reply that a message is waiting for.
#[derive(Debug)]
pub struct Request(pub(crate) Handle);

impl Request {
    /// Waits for the reply, which is a batch of one message. It fails as soon as none can come.
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<Batch> {
        // SAFETY: The handle is a request, which no other thread is using.
        let reply = unsafe {
            Batch::receive(|reply| {
                sys::headrace_request_wait(self.0.raw(), nanoseconds(timeout), reply)
            })
        }?;
        Ok(reply.expect("a request reports no end"))
    }
}
