use crate::error::{check, Result};
use crate::{handle::Handle, sys};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

/// A descriptor with which an event loop waits for subscribers and publishers.
///
/// Give it to their `wake`. Then repeat: [`clear`](Self::clear) it, make your calls with a timeout
/// of zero until they time out, and wait until it is readable.
#[derive(Debug)]
pub struct Wakeup {
    handle: Handle,
    fd: RawFd,
}

impl Wakeup {
    /// Fails if the process has no descriptor left.
    pub fn new() -> Result<Self> {
        let mut fd = -1;
        // SAFETY: The call stores a new wakeup.
        let handle = unsafe {
            Handle::open(sys::headrace_wakeup_free, |wakeup| {
                sys::headrace_wakeup_open(wakeup, &mut fd)
            })
        }?;
        Ok(Self { handle, fd })
    }

    /// Makes the descriptor unreadable until something happens.
    pub fn clear(&self) -> Result<()> {
        // SAFETY: The handle is a wakeup.
        check(unsafe { sys::headrace_wakeup_clear(self.raw()) })
    }

    pub(crate) fn raw(&self) -> sys::Raw {
        self.handle.raw()
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: The descriptor stays open until the handle is freed.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

impl AsRawFd for Wakeup {
    fn as_raw_fd(&self) -> RawFd {
        self.fd
    }
}
