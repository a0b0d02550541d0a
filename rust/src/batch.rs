use crate::array::{Array, Element, Memory};
use crate::error::{check, Error, Result, END};
use crate::event::Event;
use crate::handle::{c_string, filled, nanoseconds, owned_text, slice_at, Handle};
use crate::sys::{self, ByteRange};
use std::ffi::{c_void, CStr};
use std::time::{Duration, SystemTime};

/// Frames that lie back to back, or one message. Dropping the batch releases it.
///
/// It stays valid whatever happens to the subscriber or the relay. Nothing that it lends does:
///
/// ```compile_fail,E0505
/// fn first(batch: headrace::Batch) -> u8 {
///     let values = batch.as_slice::<u8>().unwrap();
///     drop(batch);
///     values[0]
/// }
/// ```
#[derive(Debug)]
pub struct Batch {
    handle: Handle,
    info: sys::BatchInfo,
}

// SAFETY: `info` points only to what the handle owns, and none of that changes.
unsafe impl Send for Batch {}
// SAFETY: Likewise.
unsafe impl Sync for Batch {}

impl Batch {
    /// Returns `None` if `next` reports the end.
    ///
    /// # Safety
    /// If `next` succeeds, it must have stored a new batch.
    pub(crate) unsafe fn receive(
        next: impl FnOnce(*mut sys::Raw) -> sys::Status,
    ) -> Result<Option<Self>> {
        let mut status = 0;
        // SAFETY: The caller promises it.
        let handle = unsafe {
            Handle::open(sys::headrace_batch_release, |batch| {
                status = next(batch);
                status
            })
        };
        if status == END {
            return Ok(None);
        }
        let handle = handle?;
        // SAFETY: The handle is a batch.
        let info =
            unsafe { filled(|info, size| sys::headrace_batch_describe(handle.raw(), info, size)) }?;
        Ok(Some(Self { handle, info }))
    }

    pub(crate) fn raw(&self) -> sys::Raw {
        self.handle.raw()
    }

    /// The number of frames, which is at least 1.
    pub fn frame_count(&self) -> usize {
        self.info.frame_count
    }

    /// Returns one frame.
    pub fn frame(&self, index: usize) -> Result<Frame<'_>> {
        // SAFETY: The handle is a batch, and the library checks the index.
        let info = unsafe {
            filled(|info, size| sys::headrace_batch_frame(self.handle.raw(), index, info, size))
        }?;
        Ok(Frame {
            batch: self,
            index,
            info,
        })
    }

    /// Returns each frame in turn.
    pub fn frames(&self) -> impl ExactSizeIterator<Item = Frame<'_>> {
        (0..self.frame_count()).map(|index| self.frame(index).expect("the index is in range"))
    }

    /// The elements of all the frames. It fails if the stream's frames vary, and wherever
    /// [`Array::as_slice`] does.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        if self.info.varies != 0 {
            return Err(Error::Input(
                "this stream's frames vary; read the parts of each, or decompress them".into(),
            ));
        }
        let first = &self.info.frames;
        // SAFETY: The frames lie back to back until the batch is dropped.
        unsafe {
            Ok(slice_at(
                first.data.cast(),
                first.slice_len::<T>(self.frame_count())?,
            ))
        }
    }

    /// The first frame, as a device pointer if the batch is in device memory.
    pub fn as_ptr(&self) -> *const c_void {
        self.info.frames.data
    }

    /// Where the frames are.
    pub fn memory(&self) -> Memory {
        self.info.frames.memory()
    }

    /// Whether each frame has two parts: `u32` indices into a dense frame, and their values.
    pub fn is_sparse(&self) -> bool {
        self.info.sparse != 0
    }

    /// The start of the acquisition that the frames belong to, if they belong to one.
    pub fn acquisition(&self) -> Result<Option<Event>> {
        // SAFETY: The handle is a batch, and the library fills the event.
        unsafe {
            Event::from_raw(filled(|start, size| {
                sys::headrace_batch_acquisition(self.raw(), start, size)
            })?)
        }
    }

    /// The relay's stages and the values that these frames had, as a JSON list.
    pub fn stages(&self) -> Result<String> {
        // SAFETY: The handle is a batch.
        unsafe { owned_text(|json| sys::headrace_batch_stages(self.raw(), json)) }
    }

    /// Whether each frame has one part, which is a chunk of HDF5's filter 32008.
    pub fn is_compressed(&self) -> bool {
        // SAFETY: The handle is a batch.
        let flag = unsafe { filled(|flag, _| sys::headrace_batch_compressed(self.raw(), flag)) };
        flag.is_ok_and(|flag| flag != 0)
    }

    /// Returns the elements of all the plain frames, wherever the batch is. Frames that are not
    /// compressed are just copied. It fails for another type than `T`, and for a damaged chunk.
    pub fn decompress<T: Element>(&self) -> Result<Vec<T>> {
        let bytes = self.info.frames.bytes()? * self.frame_count();
        let mut values = Vec::<T>::with_capacity(bytes.div_ceil(size_of::<T>()));
        let to = values.as_mut_ptr().cast::<c_void>();
        let plain = sys::Array {
            data: to,
            memory: Memory::Host as u32,
            ..self.info.frames
        };
        // SAFETY: The vector has room for `bytes`, which the library fills, and `slice_len` checks
        // that they are values of `T`.
        unsafe {
            check(sys::headrace_batch_decompress(self.raw(), 0, to, bytes))?;
            values.set_len(plain.slice_len::<T>(self.frame_count())?);
        }
        Ok(values)
    }

    /// The index of the address that the batch came from.
    pub fn relay(&self) -> usize {
        self.info.relay
    }

    /// A number that changes when that relay is replaced, after which ids may begin again.
    pub fn relay_id(&self) -> u64 {
        self.info.relay_id
    }

    /// Releases the batch when the work now queued on a CUDA stream has finished. On an error the
    /// batch is leaked, since that work may still read it.
    ///
    /// # Safety
    /// `stream` must be a `cudaStream_t` of the subscriber's GPU, which must be current.
    pub unsafe fn release_after(self, stream: *mut c_void) -> Result<()> {
        // SAFETY: The caller answers for the stream.
        check(unsafe { sys::headrace_batch_release_after(self.handle.into_raw(), stream) })
    }
}

/// One frame of a [`Batch`].
#[derive(Debug)]
pub struct Frame<'a> {
    batch: &'a Batch,
    index: usize,
    info: sys::FrameInfo,
}

// SAFETY: `info` points only into the batch, which threads may share.
unsafe impl Send for Frame<'_> {}
// SAFETY: Likewise.
unsafe impl Sync for Frame<'_> {}

impl<'a> Frame<'a> {
    /// The sender's frame number.
    pub fn id(&self) -> u64 {
        self.info.id
    }

    /// How often the sender had restarted before this frame.
    pub fn restarts(&self) -> u32 {
        self.info.restarts
    }

    /// When its first packet was received, or when it was published.
    pub fn received(&self) -> SystemTime {
        let distance = Duration::from_nanos(self.info.received_ns.unsigned_abs());
        if self.info.received_ns < 0 {
            SystemTime::UNIX_EPOCH - distance
        } else {
            SystemTime::UNIX_EPOCH + distance
        }
    }

    /// The bytes that lost packets affected. There are none if the frame is complete.
    pub fn missing(&self) -> &'a [ByteRange] {
        // SAFETY: The batch owns the ranges.
        unsafe { slice_at(self.info.missing, self.info.missing_count) }
    }

    /// The value of a field that the pipeline keeps or the publisher gives.
    pub fn field(&self, name: &str) -> Option<u64> {
        let count = self.batch.info.field_count as usize;
        // SAFETY: The batch owns the names, and each frame has a value for each.
        unsafe {
            let mut names = slice_at(self.batch.info.field_names, count).iter();
            let index =
                names.position(|&known| CStr::from_ptr(known).to_bytes() == name.as_bytes())?;
            Some(slice_at(self.info.fields, count)[index])
        }
    }

    /// The JSON object that the publisher attached, or `""`.
    pub fn meta(&self) -> Result<&'a str> {
        // SAFETY: The batch owns the text.
        let text = unsafe { CStr::from_ptr(self.info.meta) };
        text.to_str()
            .map_err(|_| Error::Failed("the peer sent meta that is not UTF-8".into()))
    }

    /// The number of arrays in the frame, which is 1 unless the stream's frames vary.
    pub fn part_count(&self) -> usize {
        self.info.part_count as usize
    }

    /// Returns one of them.
    pub fn part(&self, index: usize) -> Result<Array<'a>> {
        let batch = self.batch.handle.raw();
        // SAFETY: The library checks the index, and the batch owns the array.
        unsafe {
            Array::from_raw(filled(|part, _| {
                sys::headrace_batch_part(batch, self.index, index, part)
            })?)
        }
    }

    /// Sends copies of the arrays back to the publisher, in answer to this frame.
    pub fn reply(&self, parts: &[Array<'_>], meta: &str, timeout: Option<Duration>) -> Result<()> {
        let (batch, meta) = (self.batch.handle.raw(), c_string(meta)?);
        // SAFETY: An `Array` is a `sys::Array`, and the call copies the data before it returns.
        check(unsafe {
            sys::headrace_batch_reply(
                batch,
                self.index,
                parts.as_ptr().cast(),
                parts.len(),
                meta.as_ptr(),
                nanoseconds(timeout),
            )
        })
    }
}
