use crate::array::{DType, Element, Memory};
use crate::error::{check, Error, Result};
use crate::handle::{filled, Handle, Texts};
use crate::{sys, Identity, Request};
use std::{ffi::c_void, slice};

/// A part of a publisher's pool, for you to fill and then publish. Dropping it returns the memory.
///
/// Numbers in it are left over from earlier messages, and `bool`s in host memory start as `false`.
/// No slice of it outlasts its publication:
///
/// ```compile_fail,E0505
/// fn late(publisher: &headrace::Publisher, mut slot: headrace::Slot) {
///     let values = slot.part_mut::<u8>(0).unwrap();
///     publisher.publish(slot).unwrap();
///     values[0] = 1;
/// }
/// ```
#[derive(Debug)]
pub struct Slot {
    handle: Handle,
    parts: Vec<sys::Array>,
    frames: usize,
}

// SAFETY: `parts` point only into the memory that the handle owns.
unsafe impl Send for Slot {}
// SAFETY: No method takes `&self`.
unsafe impl Sync for Slot {}

impl Slot {
    /// # Safety
    /// The handle must be a slot of these parts, or of `frames` times the only one, and they must
    /// state its kind of memory.
    pub(crate) unsafe fn new(
        handle: Handle,
        mut parts: Vec<sys::Array>,
        frames: usize,
    ) -> Result<Self> {
        for (index, part) in parts.iter_mut().enumerate() {
            // SAFETY: The handle is a slot.
            let data =
                unsafe { filled(|data, _| sys::headrace_slot_data(handle.raw(), index, data)) }?;
            part.data = data;
            if part.dtype()? == DType::Bool && part.memory() != Memory::Device {
                // SAFETY: The slot owns these bytes.
                unsafe { data.cast::<u8>().write_bytes(0, part.host_bytes(frames)?) };
            }
        }
        Ok(Self {
            handle,
            parts,
            frames,
        })
    }

    pub(crate) fn into_raw(self) -> sys::Raw {
        self.handle.into_raw()
    }

    fn part(&mut self, index: usize) -> Result<sys::Array> {
        let absent = || {
            Error::Input(format!(
                "there is no part {index} among {}",
                self.parts.len()
            ))
        };
        self.parts.get(index).copied().ok_or_else(absent)
    }

    /// The elements of a part. It fails for device memory, and for another type than `T`.
    pub fn part_mut<T: Element>(&mut self, index: usize) -> Result<&mut [T]> {
        let part = self.part(index)?;
        // SAFETY: The pool is pages from the kernel, so all its bytes are initialised. Only this
        // slot can reach the part, and `slice_len` checks all else.
        unsafe {
            Ok(match part.slice_len::<T>(self.frames)? {
                0 => &mut [],
                len => slice::from_raw_parts_mut(part.data.cast_mut().cast(), len),
            })
        }
    }

    /// The start of a part, as a device pointer if the pool is device memory.
    pub fn part_ptr(&mut self, index: usize) -> Result<*mut c_void> {
        Ok(self.part(index)?.data.cast_mut())
    }

    /// Attaches JSON objects: one for all the frames, or one for each.
    pub fn set_meta(&mut self, meta: &[impl AsRef<str>]) -> Result<()> {
        let meta = Texts::new(meta)?;
        // SAFETY: The handle is a slot, which no other thread is using. The call copies the texts.
        check(unsafe {
            sys::headrace_slot_set_meta(
                self.handle.raw(),
                meta.pointers.as_ptr(),
                meta.pointers.len(),
            )
        })
    }

    /// Gives the frames an identity, such as `Identity::of(&batch)` for the results of a batch.
    pub fn set_identity(&mut self, identity: &Identity<'_>) -> Result<()> {
        identity.with_raw(self.frames, |raw| {
            // SAFETY: The handle is a slot, which no other thread is using. Each array has a value
            // for each of its frames, and the call copies them.
            check(unsafe {
                sys::headrace_slot_set_identity(self.handle.raw(), raw, size_of::<sys::Identity>())
            })
        })
    }

    /// Makes the slot a request, which gets the first reply to any of its frames.
    pub fn expect_reply(&mut self) -> Result<Request> {
        // SAFETY: The handle is a slot, which no other thread is using.
        let handle = unsafe {
            Handle::open(sys::headrace_request_free, |request| {
                sys::headrace_slot_expect_reply(self.handle.raw(), request)
            })
        };
        handle.map(Request)
    }
}
