//! One file of a table: its name in messages, and reads that fail once it has been modified.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Error, Result};

/// One version of a file. It holds no descriptor, and is cheap to clone.
#[derive(Clone, Debug)]
pub(super) struct InputFile {
    name: Arc<Path>,
    path: Arc<Path>,
    version: Version,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Version {
    len: u64,
    modified: (i64, i64),
}

impl Version {
    fn of(status: &Metadata) -> Self {
        Self {
            len: status.len(),
            modified: (status.mtime(), status.mtime_nsec()),
        }
    }
}

impl InputFile {
    /// The file at `path` as it is now, which messages call `name`.
    pub(super) fn local(path: PathBuf, name: &Path) -> Result<Self> {
        let status = path.metadata().map_err(|cause| cannot_open(name, cause))?;
        Ok(Self {
            name: name.into(),
            path: path.into(),
            version: Version::of(&status),
        })
    }

    pub(super) fn name(&self) -> &Path {
        &self.name
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn len(&self) -> u64 {
        self.version.len
    }

    pub(super) fn open(&self) -> Result<OpenFile> {
        Ok(OpenFile {
            file: File::open(&self.path).map_err(|cause| cannot_open(&self.name, cause))?,
            version: self.version,
            position: 0,
        })
    }

    /// An error about the line `line` of this file. `cause` continues "line 7 ...".
    pub(super) fn error_at(&self, line: u64, cause: impl std::fmt::Display) -> Error {
        Error::reading(&self.name, format_args!("line {line} {cause}"))
    }
}

pub(super) struct OpenFile {
    file: File,
    version: Version,
    position: u64,
}

impl OpenFile {
    pub(super) fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let read = self.file.read_at(buffer, offset)?;
        // A write sets the file's time before it changes any byte, so the check follows the read.
        if Version::of(&self.file.metadata()?) != self.version {
            let cause = "it has changed since the table was opened";
            return Err(io::Error::other(Error::failed(cause)));
        }
        Ok(read)
    }
}

impl Read for OpenFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.read_at(buffer, self.position)?;
        self.position += read as u64;
        Ok(read)
    }
}

/// Whether a read failed in the file itself, and not in a decoder of its bytes.
pub(super) fn is_storage_error(error: &io::Error) -> bool {
    error.raw_os_error().is_some() || error.get_ref().is_some_and(|cause| cause.is::<Error>())
}

pub(super) fn cannot_open(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Usage(format!("cannot open {}: {cause}", path.display()))
}
