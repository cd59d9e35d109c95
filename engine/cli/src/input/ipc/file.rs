//! Reads an Arrow file by position, and notices if it is overwritten meanwhile.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use datafusion::arrow::error::ArrowError;

pub(super) fn damaged(what: impl std::fmt::Display) -> ArrowError {
    ArrowError::IpcError(what.to_string())
}

#[derive(Debug, thiserror::Error)]
#[error("it has changed while it was being read")]
pub(super) struct Changed;

pub(super) struct ArrowFile {
    file: File,
    /// The length, and the time of the last write.
    version: (u64, Option<SystemTime>),
}

fn version(status: &Metadata) -> (u64, Option<SystemTime>) {
    (status.len(), status.modified().ok())
}

impl ArrowFile {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let version = version(&file.metadata()?);
        Ok(Self { file, version })
    }

    pub(super) fn len(&self) -> u64 {
        self.version.0
    }

    pub(super) fn read_exact_at(&self, into: &mut [u8], offset: u64) -> io::Result<()> {
        let outcome = self.file.read_exact_at(into, offset);
        // A write updates the time before the data, so this check comes after the read.
        if version(&self.file.metadata()?) != self.version {
            return Err(io::Error::other(Changed));
        }
        outcome
    }
}
