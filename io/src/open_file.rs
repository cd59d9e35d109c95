//! A file's descriptor, and what its requests need to know of its volume.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use rustix::fs::{Advice, OFlags};

use crate::in_flight::Span;
use crate::queue::throttle::ThrottleId;
use crate::{Error, Result};

/// Unique in the process, unlike a descriptor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileId(u64);

pub(crate) struct OpenFile {
    pub(crate) folder: PathBuf,
    pub(crate) alignment: usize,
    pub(crate) throttle: Option<ThrottleId>,
    id: FileId,
    fd: OwnedFd,
    direct: AtomicBool,
    on_close: Box<dyn Fn(FileId) + Send + Sync>,
}

impl OpenFile {
    /// `direct_alignment` is `None` for buffered IO.
    pub(crate) fn new(
        fd: OwnedFd,
        folder: &Path,
        direct_alignment: Option<usize>,
        throttle: Option<ThrottleId>,
        on_close: impl Fn(FileId) + Send + Sync + 'static,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        if direct_alignment.is_none() {
            disable_read_ahead(fd.as_fd());
        }
        Self {
            folder: folder.into(),
            alignment: direct_alignment.unwrap_or(1),
            throttle,
            id: FileId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            fd,
            direct: direct_alignment.is_some().into(),
            on_close: Box::new(on_close),
        }
    }

    pub(crate) fn id(&self) -> FileId {
        self.id
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    pub(crate) fn is_direct(&self) -> bool {
        self.direct.load(Ordering::Acquire)
    }

    /// Refuses a request that the kernel would, so that its `EINVAL` can only be about direct IO.
    pub(crate) fn check(&self, offset: u64, span: Span) -> Result<()> {
        let (alignment, len) = (self.alignment, span.len());
        let fault = if offset.saturating_add(len as u64) > i64::MAX as u64 {
            "it ends past the largest possible file".to_owned()
        } else if len > 0
            && !(offset as usize | len | span.start().addr()).is_multiple_of(alignment)
        {
            format!("direct IO needs its offset, address and length to be multiples of {alignment}")
        } else {
            return Ok(());
        };
        Err(Error::Invalid(format!(
            "a request for {len} bytes at offset {offset} is invalid: {fault}"
        )))
    }

    /// Turns to buffered IO after the kernel refused a direct transfer, and says whether it could.
    pub(crate) fn stop_direct_io(&self) -> bool {
        if rustix::fs::fcntl_setfl(self.fd(), OFlags::empty()).is_err() {
            return false;
        }
        if self.direct.swap(false, Ordering::AcqRel) {
            disable_read_ahead(self.fd());
            let folder = self.folder.display();
            tracing::warn!(%folder, "direct IO was refused: going on with buffered IO");
        }
        true
    }
}

/// Keeps a buffered read from caching pages that nobody will evict. Only advice, so it may fail.
fn disable_read_ahead(fd: BorrowedFd<'_>) {
    let _ = rustix::fs::fadvise(fd, 0, None, Advice::Random);
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        (self.on_close)(self.id);
    }
}
