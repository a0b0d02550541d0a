//! Owning the C API's handles, and converting what its functions take and return.

use crate::error::{check, Error, Result};
use crate::sys;
use std::ffi::{c_char, CStr, CString};
use std::mem::{self, MaybeUninit};
use std::{ptr, slice, time::Duration};

#[derive(Debug)]
pub struct Handle {
    raw: sys::Raw,
    free: unsafe extern "C" fn(sys::Raw),
}

// SAFETY: No handle is tied to a thread.
unsafe impl Send for Handle {}
// SAFETY: Threads may share any handle but a slot or a request, which this crate passes to the
// library only from methods that take `&mut self`.
unsafe impl Sync for Handle {}

impl Handle {
    /// # Safety
    /// If `open` succeeds, it must have stored a new handle of the kind that `free` takes.
    pub unsafe fn open(
        free: unsafe extern "C" fn(sys::Raw),
        open: impl FnOnce(*mut sys::Raw) -> sys::Status,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        check(open(&mut raw))?;
        Ok(Self { raw, free })
    }

    pub fn raw(&self) -> sys::Raw {
        self.raw
    }

    /// Gives up the handle, for a function that frees it.
    pub fn into_raw(self) -> sys::Raw {
        mem::ManuallyDrop::new(self).raw
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: This is the only owner, and the library lets handles be freed in any order.
        unsafe { (self.free)(self.raw) }
    }
}

/// # Safety
/// If `fill` succeeds, it must have initialised the value, whose size it is also given.
pub unsafe fn filled<T>(fill: impl FnOnce(*mut T, usize) -> sys::Status) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    check(fill(value.as_mut_ptr(), size_of::<T>()))?;
    // SAFETY: The caller promises it.
    Ok(unsafe { value.assume_init() })
}

/// # Safety
/// If `get` succeeds, it must have stored a C string that is to be given to `free`.
pub unsafe fn owned_text(get: impl FnOnce(*mut *mut c_char) -> sys::Status) -> Result<String> {
    // SAFETY: The caller promises it, and the text is copied before it is freed.
    unsafe {
        let text = filled(|text, _| get(text))?;
        let copy = CStr::from_ptr(text).to_string_lossy().into_owned();
        sys::free(text.cast());
        Ok(copy)
    }
}

/// # Safety
/// As for `slice::from_raw_parts`, except that an empty slice may start anywhere.
pub unsafe fn slice_at<'a, T>(start: *const T, len: usize) -> &'a [T] {
    if len == 0 {
        return &[];
    }
    // SAFETY: The caller promises it.
    unsafe { slice::from_raw_parts(start, len) }
}

pub fn nanoseconds(timeout: Option<Duration>) -> i64 {
    timeout.map_or(-1, |time| time.as_nanos().try_into().unwrap_or(i64::MAX))
}

pub fn c_string(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|_| Error::Input("a text must not contain a null character".into()))
}

pub fn text_or_null(text: &Option<CString>) -> sys::Text {
    text.as_deref().map_or(ptr::null(), CStr::as_ptr)
}

/// An array of C strings.
pub struct Texts {
    _owned: Vec<CString>,
    pub pointers: Vec<sys::Text>,
}

impl Texts {
    pub fn new(texts: &[impl AsRef<str>]) -> Result<Self> {
        let owned = texts
            .iter()
            .map(|text| c_string(text.as_ref()))
            .collect::<Result<Vec<_>>>()?;
        let pointers = owned.iter().map(|text| text.as_ptr()).collect();
        Ok(Self {
            _owned: owned,
            pointers,
        })
    }
}
