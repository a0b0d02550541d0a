use crate::sys;
use std::{ffi::CStr, fmt};

/// Why a call did not succeed. Each message names the cause and, if one is known, the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The timeout passed. The call may be repeated.
    Timeout,
    /// An argument or an option is wrong, or cannot be honoured on this machine.
    Input(String),
    /// A failure at run time.
    Failed(String),
}

/// The result of this crate's calls.
pub type Result<T> = std::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timeout => formatter.write_str("the timeout passed"),
            Self::Input(message) | Self::Failed(message) => formatter.write_str(message),
        }
    }
}

impl std::error::Error for Error {}

pub(crate) const END: sys::Status = 2;

/// It must directly follow the call, whose message this thread's next error replaces.
pub(crate) fn check(status: sys::Status) -> Result<()> {
    let message = || {
        // SAFETY: The library always has a text for this thread.
        unsafe { CStr::from_ptr(sys::headrace_error_message()) }
            .to_string_lossy()
            .into_owned()
    };
    match status {
        0 => Ok(()),
        1 => Err(Error::Timeout),
        -2 => Err(Error::Input(message())),
        _ => Err(Error::Failed(message())),
    }
}
