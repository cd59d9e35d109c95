//! What can go wrong.

use std::io;
use std::path::{Path, PathBuf};

use crate::Backend;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request, or setting up for one, failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused an operation on a spill file.
    #[error("cannot {action} a spill file in {}: {source}", folder.display())]
    Io {
        /// What was attempted, as a verb.
        action: &'static str,
        /// The folder of the file's volume.
        folder: PathBuf,
        /// The operating system's answer.
        source: io::Error,
    },
    /// The request was withdrawn before it reached the device.
    #[error("the request was cancelled")]
    Cancelled,
    /// The scheduler was dropped, or its thread died, before the request was done.
    #[error("the IO scheduler has stopped")]
    Stopped,
    /// A request or an option makes no sense; the text says which and why.
    #[error("{0}")]
    Invalid(String),
    /// The back end that was asked for cannot run here.
    #[error("the {backend} IO back end cannot start: {source}{}", backend.alternative())]
    Unavailable {
        /// The back end that was asked for.
        backend: Backend,
        /// Why it cannot run.
        source: io::Error,
    },
}

impl Error {
    /// Whether the file system has no room, the quota is spent or the file may not grow.
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        matches!(self, Self::Io { source, .. }
            if matches!(source.kind(), StorageFull | QuotaExceeded | FileTooLarge))
    }

    pub(crate) fn io(action: &'static str, folder: &Path, source: impl Into<io::Error>) -> Self {
        Self::Io {
            action,
            folder: folder.to_owned(),
            source: source.into(),
        }
    }
}
