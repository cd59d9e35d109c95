//! Reads ranges of one version of a file, on a local disk or in an object store.
//!
//! Every read checks that the file is still the version that the table was opened with. A file
//! that is overwritten during a scan therefore gives an error, and never rows of both versions.

use std::fmt;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::{Buf, Bytes};

use crate::remote::{CHANGED, Object};

/// Enough for a page header without long statistics.
const LOCAL_READ_AHEAD_BYTES: usize = 512;
/// A request costs tens of milliseconds, whatever its size.
const REMOTE_READ_AHEAD_BYTES: usize = 1 << 20;

/// One version of a file. It holds no descriptor.
#[derive(Clone, Debug)]
pub(super) struct Source {
    /// What messages call it.
    name: Arc<Path>,
    location: Location,
}

#[derive(Clone, Debug)]
enum Location {
    Local(Arc<Path>, Version),
    Remote(Arc<Object>),
}

/// The length, and the time of the last write.
pub(super) type Version = (u64, Option<SystemTime>);

fn version(status: &Metadata) -> Version {
    (status.len(), status.modified().ok())
}

impl Source {
    /// The file as it is now.
    pub fn local(path: &Path, name: &Path) -> io::Result<Self> {
        let (version, name) = (version(&path.metadata()?), Arc::<Path>::from(name));
        let path = match *path == *name {
            true => Arc::clone(&name),
            false => path.into(),
        };
        let location = Location::Local(path, version);
        Ok(Self { name, location })
    }

    pub fn remote(object: Arc<Object>, url: &Path) -> Self {
        Self {
            name: url.into(),
            location: Location::Remote(object),
        }
    }

    pub fn len(&self) -> u64 {
        match &self.location {
            Location::Local(_, (len, _)) => *len,
            Location::Remote(object) => object.meta().size,
        }
    }

    pub fn local_path(&self) -> Option<&Path> {
        match &self.location {
            Location::Local(path, _) => Some(path),
            Location::Remote(..) => None,
        }
    }

    /// How much an [`Extent`] holds beyond what it has been asked for.
    pub fn read_ahead_bytes(&self) -> usize {
        match &self.location {
            Location::Local(..) => LOCAL_READ_AHEAD_BYTES,
            Location::Remote(..) => REMOTE_READ_AHEAD_BYTES,
        }
    }

    /// The whole file, as an extent.
    pub fn open(&self) -> io::Result<Extent> {
        let handle = match &self.location {
            Location::Local(path, version) => Handle::Local(File::open(path)?, *version),
            Location::Remote(object) => Handle::Remote(Arc::clone(object)),
        };
        Ok(Extent {
            handle: Arc::new(handle),
            range: 0..self.len(),
            ahead: Bytes::new(),
            ahead_bytes: self.read_ahead_bytes(),
        })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.name.display().fmt(f)
    }
}

enum Handle {
    Local(File, Version),
    Remote(Arc<Object>),
}

impl Handle {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match self {
            Self::Local(file, expected) => {
                let outcome = file.read_exact_at(buffer, offset);
                // A write updates the time before the data, so this check comes after the read.
                if version(&file.metadata()?) != *expected {
                    return Err(io::Error::other(CHANGED));
                }
                outcome
            }
            Self::Remote(object) => {
                buffer.copy_from_slice(&object.read(offset..offset + buffer.len() as u64)?);
                Ok(())
            }
        }
    }
}

/// What is left to read of a range of a file. All extents of a file share one descriptor.
#[derive(Clone)]
pub(super) struct Extent {
    handle: Arc<Handle>,
    range: Range<u64>,
    /// The first bytes of `range`, if they have been read already.
    ahead: Bytes,
    ahead_bytes: usize,
}

impl Extent {
    pub fn offset(&self) -> u64 {
        self.range.start
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// The `len` bytes at an offset in the file, which lie within this extent.
    pub fn slice(&self, offset: u64, len: u64) -> io::Result<Self> {
        let mut rest = self.clone();
        rest.seek(offset)?;
        rest.split_to(len)
    }

    /// Moves forward to an offset in the file.
    pub fn seek(&mut self, offset: u64) -> io::Result<()> {
        self.split_to(offset.wrapping_sub(self.offset())).map(drop)
    }

    /// Takes off the first `len` bytes, without reading them.
    pub fn split_to(&mut self, len: u64) -> io::Result<Self> {
        if len > self.len() {
            let cause = "it is truncated or corrupt: a part of it runs past its end";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause));
        }
        let start = self.range.start;
        self.range.start += len;
        Ok(Self {
            handle: Arc::clone(&self.handle),
            range: start..start + len,
            ahead: self.ahead.split_to(self.ahead.len().min(len as usize)),
            ahead_bytes: self.ahead_bytes,
        })
    }

    pub fn into_bytes(mut self) -> io::Result<Bytes> {
        let mut bytes = vec![0; self.len() as usize];
        self.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }

    /// Reads the next bytes into memory, unless some are there.
    pub fn read_ahead(&mut self) -> io::Result<()> {
        if self.ahead.is_empty() && self.len() > 0 {
            self.ahead = Bytes::new();
            let mut bytes = vec![0; self.ahead_bytes.min(self.len() as usize)];
            self.handle.read_exact_at(&mut bytes, self.range.start)?;
            self.ahead = bytes.into();
        }
        Ok(())
    }
}

impl Read for Extent {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut len = buffer.len().min(self.len() as usize);
        if self.ahead.is_empty() && len >= self.ahead_bytes {
            self.handle
                .read_exact_at(&mut buffer[..len], self.range.start)?;
        } else {
            self.read_ahead()?;
            len = len.min(self.ahead.len());
            self.ahead.copy_to_slice(&mut buffer[..len]);
        }
        self.range.start += len as u64;
        Ok(len)
    }
}
