//! Status codes and messages, and the barrier that turns a panic into one of them.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use spillring::Error;

/// How a call ended. Later versions may add codes: treat one that you do not know as a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Status {
    /// The call succeeded.
    Ok = 0,
    /// The call goes on in the background, and its completion's callback will run.
    Pending = 1,
    /// The call was cancelled, or its pool was.
    Cancelled = 2,
    /// An argument is NULL or out of range, or is in use by a call that needs it alone.
    InvalidArgument = 3,
    /// A setting is wrong, or asks for something that this host refuses.
    Config = 4,
    /// The minimums do not fit the memory limit, so waiting would not help.
    LimitTooSmall = 5,
    /// A pin or reservation past the pool's minimum would take memory promised to another pool.
    OutOfMemory = 6,
    /// Memory cannot be freed, because no tier has room.
    TierFull = 7,
    /// A spill file cannot be written or read.
    Io = 8,
    /// A block came back from disk with other bytes than were written.
    Corrupt = 9,
    /// The operating system refused something other than disk IO.
    System = 10,
    /// A write pin and another pin were asked of one block at the same time.
    Pinned = 11,
    /// A check inside the library failed. The message says which.
    Internal = 12,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) status: Status,
    pub(crate) message: CString,
}

impl Failure {
    pub(crate) fn new(status: Status, message: impl Display) -> Self {
        let message = CString::new(message.to_string().replace('\0', "\\0")).unwrap_or_default();
        Self { status, message }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(Status::InvalidArgument, message)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(Status::Cancelled, "the call was cancelled")
    }

    pub(crate) fn of_panic(payload: Box<dyn Any + Send>) -> Self {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let text = formatted.or(payload.downcast_ref::<&str>().copied());
        Self::new(Status::Internal, text.unwrap_or("spillring panicked"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Cancelled => Status::Cancelled,
            Error::Config(_) | Error::Forked => Status::Config,
            Error::LimitTooSmall { .. } => Status::LimitTooSmall,
            Error::OutOfMemory { .. } | Error::CapExceeded { .. } => Status::OutOfMemory,
            Error::TierFull { .. } | Error::QuotaExceeded { .. } => Status::TierFull,
            Error::Io(_) => Status::Io,
            Error::Corrupt { .. } => Status::Corrupt,
            Error::System { .. } => Status::System,
            Error::Pinned => Status::Pinned,
            _ => Status::Internal,
        };
        Self::new(status, error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        match error.downcast::<Error>() {
            Ok(error) => error.into(),
            Err(error) => Self::new(Status::System, error),
        }
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs `work`, and turns a panic in it into a failure.
pub(crate) fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(Failure::of_panic(payload)))
}

/// Runs the body of a function that returns a status.
pub(crate) fn report(body: impl FnOnce() -> Result<Status>) -> Status {
    catch(body).unwrap_or_else(|failure| {
        // A host's destructor may call in after this thread's variables are gone.
        let _ = LAST_ERROR.try_with(|last| last.replace(failure.message));
        failure.status
    })
}

/// Runs the body of a function that has no status to return.
pub(crate) fn shield<T: Default>(body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_default()
}

/// The message of this thread's last failed call, in UTF-8. It is valid until another call fails on
/// this thread, and is never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_last_error() -> *const c_char {
    let message = LAST_ERROR.try_with(|last| last.borrow().as_ptr());
    message.unwrap_or(c"".as_ptr())
}
