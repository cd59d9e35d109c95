//! An anonymous spill file.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use rustix::fs::FallocateFlags;
use rustix::io::{Errno, retry_on_intr};

use crate::open_file::OpenFile;
use crate::shared_queue::SharedQueue;
use crate::{Error, Result};

/// A file with no name, made by [`Volume::create_file`](crate::Volume::create_file).
///
/// Its space is freed when the last clone and the last request are gone, or the process is.
#[derive(Clone)]
pub struct File {
    pub(crate) open: Arc<OpenFile>,
    pub(crate) device: Arc<SharedQueue>,
}

impl File {
    /// What a request's offset, address and length must be multiples of. At most 4096.
    pub fn alignment(&self) -> usize {
        self.open.alignment
    }

    /// Whether transfers bypass the page cache. If not, their pages are evicted as they complete.
    pub fn is_direct(&self) -> bool {
        self.open.is_direct()
    }

    /// Reserves a range on disk and extends the file over it, so that writes there neither run out
    /// of space nor serialise. Where the file system cannot, does nothing. Blocks the thread.
    pub fn preallocate(&self, offset: u64, len: u64) -> Result<()> {
        // A simulated file is in memory, so it is extended but left sparse.
        let skipped = if self.device.is_simulated() {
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

    /// Whether [`punch_hole`](Self::punch_hole) gives anything back on this file system.
    pub fn can_punch_holes(&self) -> bool {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // The hole lies past the end of the file, so it changes nothing.
        let end = rustix::fs::fstat(self.fd()).map_or(0, |stat| stat.st_size as u64);
        let punched = retry_on_intr(|| rustix::fs::fallocate(self.fd(), flags, end, 1));
        !matches!(punched, Err(Errno::OPNOTSUPP | Errno::NOSYS))
    }

    /// Empties the file, which gives back its space on any file system. Blocks the thread.
    pub fn clear(&self) -> Result<()> {
        retry_on_intr(|| rustix::fs::ftruncate(self.fd(), 0))
            .map_err(|errno| Error::io("shrink", &self.open.folder, errno))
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
            Err(errno) => Err(Error::io(action, &self.open.folder, errno)),
        }
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.open.fd()
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File")
            .field("folder", &self.open.folder)
            .field("direct", &self.is_direct())
            .finish()
    }
}
