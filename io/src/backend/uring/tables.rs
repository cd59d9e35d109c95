//! The ring's registered files and buffers, and the entries that use them.
//!
//! Registration only saves work. Whatever the kernel refuses goes by descriptor and by address.
#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::AsRawFd;

use io_uring::opcode::{
    Fadvise, Read, ReadFixed, Readv, ReadvFixed, SyncFileRange, Write, WriteFixed, Writev,
    WritevFixed,
};
use io_uring::types::Fd;
use io_uring::{IoUring, Probe, squeue};

use crate::Direction;
use crate::backend::reactor_handle::Command;
use crate::in_flight::Span;
use crate::op::{FLUSH_FLAGS, Op, Step};
use crate::open_file::{FileId, OpenFile};

const FILE_SLOTS: usize = 64;
const REGION_SLOTS: usize = 16;

pub(super) struct Tables {
    /// By slot. Each is empty if the kernel refused the table.
    files: Vec<Option<FileId>>,
    regions: Vec<Option<Range<usize>>>,
    /// Whether merged ops can use a region too, as they can from Linux 6.15.
    has_fixed_vectors: bool,
}

impl Tables {
    pub(super) fn new(ring: &IoUring) -> Self {
        let (kernel, mut probe) = (ring.submitter(), Probe::new());
        Self {
            files: vec![
                None;
                kernel
                    .register_files(&[-1; FILE_SLOTS])
                    .map_or(0, |()| FILE_SLOTS)
            ],
            regions: vec![
                None;
                kernel
                    .register_buffers_sparse(REGION_SLOTS as u32)
                    .map_or(0, |()| REGION_SLOTS)
            ],
            has_fixed_vectors: kernel.register_probe(&mut probe).is_ok()
                && probe.is_supported(WritevFixed::CODE),
        }
    }

    /// Should emptying a slot fail, it is no longer used, and its next occupant displaces the old one.
    pub(super) fn run(&mut self, ring: &IoUring, command: Command) {
        match command {
            Command::Close(id) => {
                if let Some(slot) = self.files.iter().position(|&file| file == Some(id)) {
                    self.files[slot] = None;
                    let _ = ring.submitter().register_files_update(slot as u32, &[-1]);
                }
            }
            Command::Register(span) => {
                if let Some(slot) = self.regions.iter().position(Option::is_none) {
                    match set_region(ring, slot, span.start(), span.len()) {
                        Ok(()) => self.regions[slot] = Some(span.addresses()),
                        Err(error) => tracing::debug!(%error, "buffers could not be registered"),
                    }
                }
            }
            Command::Free(memory) => {
                let addresses = Some(Span::source(&mut &*memory).addresses());
                if let Some(slot) = self.regions.iter().position(|region| *region == addresses) {
                    self.regions[slot] = None;
                    let _ = set_region(ring, slot, std::ptr::null_mut(), 0);
                }
            }
        }
    }

    /// The submission entry for the op's current step.
    pub(super) fn entry_for(&mut self, ring: &IoUring, op: &Op) -> squeue::Entry {
        let (fd, flags) = match self.file_slot(ring, &op.file) {
            Some(slot) => (Fd(slot as i32), squeue::Flags::FIXED_FILE),
            None => (Fd(op.file.fd().as_raw_fd()), squeue::Flags::empty()),
        };
        let (offset, len) = op.pages();
        let entry = match op.step() {
            Step::Transfer => transfer(op, fd, self.region_slot(op.spans())),
            Step::Flush => SyncFileRange::new(fd, len as u32)
                .offset(offset)
                .flags(FLUSH_FLAGS)
                .build(),
            Step::Evict => Fadvise::new(fd, len as _, libc::POSIX_FADV_DONTNEED)
                .offset(offset)
                .build(),
        };
        entry.flags(flags)
    }

    fn file_slot(&mut self, ring: &IoUring, file: &OpenFile) -> Option<usize> {
        self.files
            .iter()
            .position(|&id| id == Some(file.id()))
            .or_else(|| {
                let slot = self.files.iter().position(Option::is_none)?;
                ring.submitter()
                    .register_files_update(slot as u32, &[file.fd().as_raw_fd()])
                    .ok()?;
                self.files[slot] = Some(file.id());
                Some(slot)
            })
    }

    fn region_slot(&self, spans: &[Span]) -> Option<u16> {
        let holds_all = |region: &Range<usize>| {
            spans.iter().all(|span| {
                region.start <= span.addresses().start && span.addresses().end <= region.end
            })
        };
        let slot = self
            .regions
            .iter()
            .position(|region| region.as_ref().is_some_and(holds_all))?;
        (spans.len() == 1 || self.has_fixed_vectors).then_some(slot as u16)
    }
}

fn set_region(ring: &IoUring, slot: usize, start: *mut u8, len: usize) -> std::io::Result<()> {
    let region = libc::iovec {
        iov_base: start.cast(),
        iov_len: len,
    };
    // SAFETY: a region stays allocated until its `Free` command has taken it out of the table.
    unsafe {
        ring.submitter()
            .register_buffers_update(slot as u32, &[region], None)
    }
}

fn transfer(op: &Op, fd: Fd, region: Option<u16>) -> squeue::Entry {
    let at = op.position();
    if let [span] = op.spans() {
        let (start, len) = (span.start(), span.len() as u32);
        return match (op.direction, region) {
            (Direction::Read, None) => Read::new(fd, start, len).offset(at).build(),
            (Direction::Write, None) => Write::new(fd, start, len).offset(at).build(),
            (Direction::Read, Some(slot)) => {
                ReadFixed::new(fd, start, len, slot).offset(at).build()
            }
            (Direction::Write, Some(slot)) => {
                WriteFixed::new(fd, start, len, slot).offset(at).build()
            }
        };
    }
    let (list, count) = (op.spans().as_ptr().cast(), op.spans().len() as u32);
    match (op.direction, region) {
        (Direction::Read, None) => Readv::new(fd, list, count).offset(at).build(),
        (Direction::Write, None) => Writev::new(fd, list, count).offset(at).build(),
        (Direction::Read, Some(slot)) => ReadvFixed::new(fd, list, count, slot).offset(at).build(),
        (Direction::Write, Some(slot)) => {
            WritevFixed::new(fd, list, count, slot).offset(at).build()
        }
    }
}
