//! One file of a table, local or in an object store. Its reads fail once it has been modified.

use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::datatypes::Fields;
use datafusion::common::ScalarValue;
use spillring_datafusion::ParquetInput;
use spillring_datafusion::remote::{CHANGED, Object};

use super::object::ObjectReader;
use crate::{Error, Result};

/// One version of a file. It holds no descriptor, and is cheap to clone.
#[derive(Clone, Debug)]
pub(super) struct InputFile {
    name: Arc<Path>,
    storage: Storage,
    /// What the table's partition columns hold in all its rows.
    pub(super) partition_values: Arc<[ScalarValue]>,
}

#[derive(Clone, Debug)]
enum Storage {
    Local(Arc<Path>, Version),
    Remote(Arc<Object>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Version {
    len: u64,
    modified: (i64, i64),
    /// Unlike `modified`, it cannot be set back. It also moves when the file is renamed.
    changed: (i64, i64),
}

impl Version {
    fn of(status: &Metadata) -> Self {
        Self {
            len: status.len(),
            modified: (status.mtime(), status.mtime_nsec()),
            changed: (status.ctime(), status.ctime_nsec()),
        }
    }
}

impl InputFile {
    /// The file at `path` as it is now, which messages call `name`.
    pub(super) fn local(path: PathBuf, name: &Path) -> Result<Self> {
        let status = path.metadata().map_err(|cause| cannot_open(name, cause))?;
        Ok(Self {
            name: name.into(),
            storage: Storage::Local(path.into(), Version::of(&status)),
            partition_values: Arc::default(),
        })
    }

    pub(super) fn remote(object: Arc<Object>, url: &str) -> Self {
        Self {
            name: Path::new(url).into(),
            storage: Storage::Remote(object),
            partition_values: Arc::default(),
        }
    }

    /// Its path or URL as the user knows it.
    pub(super) fn name(&self) -> &Path {
        &self.name
    }

    pub(super) fn local_path(&self) -> Option<&Path> {
        match &self.storage {
            Storage::Local(path, _) => Some(path),
            Storage::Remote(_) => None,
        }
    }

    pub(super) fn len(&self) -> u64 {
        match &self.storage {
            Storage::Local(_, version) => version.len,
            Storage::Remote(object) => object.meta().size,
        }
    }

    pub(super) fn is_same_version(&self, other: &Self) -> bool {
        self.name == other.name
            && match (&self.storage, &other.storage) {
                (Storage::Local(_, a), Storage::Local(_, b)) => a == b,
                (Storage::Remote(a), Storage::Remote(b)) => a.meta() == b.meta(),
                _ => false,
            }
    }

    pub(super) fn open(&self) -> Result<OpenFile> {
        let handle = match &self.storage {
            Storage::Local(path, version) => {
                let file = File::open(path).map_err(|cause| cannot_open(&self.name, cause))?;
                Handle::Local(file, *version)
            }
            Storage::Remote(object) => Handle::Remote(ObjectReader::new(object.clone())),
        };
        Ok(OpenFile {
            handle,
            len: self.len(),
            position: 0,
        })
    }

    /// The file as the Parquet scan takes it.
    pub(super) fn to_parquet(&self, partition_columns: &Fields) -> Result<ParquetInput> {
        let input = match &self.storage {
            Storage::Local(path, _) => ParquetInput::local(path, &self.name)?,
            Storage::Remote(object) => ParquetInput::remote(object.clone(), &self.name),
        };
        Ok(input.with_partition(partition_columns.clone(), self.partition_values.clone()))
    }

    /// An error about the line `line` of this file. `cause` continues "line 7 ...".
    pub(super) fn error_at(&self, line: u64, cause: impl Display) -> Error {
        Error::reading(&self.name, format_args!("line {line} {cause}"))
    }
}

pub(super) struct OpenFile {
    handle: Handle,
    len: u64,
    position: u64,
}

enum Handle {
    Local(File, Version),
    Remote(ObjectReader),
}

impl OpenFile {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        match &self.handle {
            Handle::Remote(reader) => (reader.read_at(buffer, offset))
                .map_err(|cause| io::Error::other(Error::failed(cause))),
            Handle::Local(file, version) => {
                let read = file.read_at(buffer, offset)?;
                // A write sets the time before it changes any byte, so the check follows the read.
                let now = Version::of(&file.metadata()?);
                if (now.len, now.modified) != (version.len, version.modified) {
                    return Err(io::Error::other(Error::failed(CHANGED)));
                }
                Ok(read)
            }
        }
    }

    pub(super) fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read_at(&mut buffer[filled..], offset + filled as u64)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                read => filled += read,
            }
        }
        Ok(())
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

pub(super) fn cannot_open(path: &Path, cause: impl Display) -> Error {
    Error::Usage(format!("cannot open {}: {cause}", path.display()))
}
