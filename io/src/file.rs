//! An anonymous spill file.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use rustix::fs::{Advice, FallocateFlags, OFlags};
use rustix::io::{Errno, retry_on_intr};

use crate::device::Shared;
use crate::loan::Span;
use crate::{Error, Result, Volume};

/// A file with no name, made by [`Volume::create_file`].
///
/// Its space is freed when the last clone and the last request are gone, or the process is.
#[derive(Clone)]
pub struct File(Arc<Handle>);

/// Unique in the process, unlike a descriptor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileId(u64);

struct Handle {
    id: FileId,
    fd: OwnedFd,
    volume: Volume,
    direct: AtomicBool,
}

impl File {
    pub(crate) fn new(fd: OwnedFd, volume: Volume) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = FileId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let direct = AtomicBool::new(volume.is_direct());
        Self(Arc::new(Handle {
            id,
            fd,
            volume,
            direct,
        }))
    }

    /// What a request's offset, address and length must be multiples of. At most 4096.
    pub fn alignment(&self) -> usize {
        self.0.volume.alignment()
    }

    /// Whether transfers bypass the page cache. If not, their pages are evicted as they complete.
    pub fn is_direct(&self) -> bool {
        self.0.direct.load(Ordering::Acquire)
    }

    /// Reserves a range on disk and extends the file over it, so that writes there neither run out
    /// of space nor serialise. Where the file system cannot, does nothing. Blocks the thread.
    pub fn preallocate(&self, offset: u64, len: u64) -> Result<()> {
        // A simulated file is in memory, so it is extended but left sparse.
        let skipped = if self.device().is_simulated() {
            len.saturating_sub(1)
        } else {
            0
        };
        self.fallocate(
            "extend",
            FallocateFlags::empty(),
            offset.saturating_add(skipped),
            len - skipped,
        )
    }

    /// Gives a range back to the file system, or where that cannot be done, does nothing. Blocks the thread.
    pub fn punch_hole(&self, offset: u64, len: u64) -> Result<()> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        self.fallocate("shrink", flags, offset, len)
    }

    fn fallocate(
        &self,
        action: &'static str,
        flags: FallocateFlags,
        offset: u64,
        len: u64,
    ) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        match retry_on_intr(|| rustix::fs::fallocate(self.fd(), flags, offset, len)) {
            Ok(()) | Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()),
            Err(errno) => Err(Error::io(action, self.volume().folder(), errno)),
        }
    }

    pub(crate) fn id(&self) -> FileId {
        self.0.id
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.0.fd.as_fd()
    }

    pub(crate) fn volume(&self) -> &Volume {
        &self.0.volume
    }

    pub(crate) fn device(&self) -> &Arc<Shared> {
        self.0.volume.device()
    }

    /// Refuses a request that the kernel would, so that its `EINVAL` can only be about direct IO.
    pub(crate) fn check(&self, offset: u64, span: Span) -> Result<()> {
        let (alignment, len) = (self.alignment(), span.len());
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
        if self.0.direct.swap(false, Ordering::AcqRel) {
            disable_read_ahead(self.fd());
            let folder = self.volume().folder().display();
            tracing::warn!(%folder, "direct IO was refused: going on with buffered IO");
        }
        true
    }
}

/// Keeps a buffered read from caching pages that nobody will evict. Only advice, so it may fail.
pub(crate) fn disable_read_ahead(fd: BorrowedFd<'_>) {
    let _ = rustix::fs::fadvise(fd, 0, None, Advice::Random);
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.volume.device().file_closed(self.id);
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File")
            .field("folder", &self.volume().folder())
            .field("direct", &self.is_direct())
            .finish()
    }
}
