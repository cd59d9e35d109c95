//! The memory under the blocks: a few large mappings, cut into frames of any number of pages.
//!
//! Every mapped page is in one of three states. *Used* pages belong to a [`Frame`]. *Cached* pages
//! are free and resident, so reusing them costs no page fault. *Vacant* pages cost the process
//! nothing. The caller bounds used plus cached, which is the arena's part of the RSS.

#![allow(unsafe_code)]

use std::{ffi::c_void, ops::Range, ptr};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::{
    Error, Result,
    pages::{PAGE_BYTES, RangeSet},
};

const HUGE_PAGE_BYTES: u64 = 2 << 20;
const FIRST_MAPPING_BYTES: u64 = 64 << 20;

/// Whole pages that belong to the holder alone, until it gives them back to the arena.
///
/// Whatever holds a frame also keeps the arena's owner alive.
#[derive(Debug)]
pub(crate) struct Frame {
    address: usize,
    len: usize,
}

impl Frame {
    fn over(range: Range<u64>) -> Self {
        Self {
            address: range.start as usize,
            len: (range.end - range.start) as usize,
        }
    }

    /// Gives up the frame for its address.
    pub(crate) fn into_address(self) -> usize {
        self.address
    }

    /// Undoes [`into_address`](Self::into_address).
    ///
    /// # Safety
    ///
    /// The pages must be part of a frame that was given up, and nothing else may still use them.
    pub(crate) unsafe fn from_address(address: usize, len: usize) -> Self {
        Self { address, len }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the pages are mapped, hence initialised, and nothing else writes to them.
        unsafe { std::slice::from_raw_parts(ptr::with_exposed_provenance(self.address), self.len) }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        let start = ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: the pages are mapped, hence initialised, and nothing else uses them.
        unsafe { std::slice::from_raw_parts_mut(start, self.len) }
    }
}

/// Hands out frames, and counts what is resident.
#[derive(Debug, Default)]
pub(crate) struct Arena {
    mappings: Vec<Range<u64>>,
    cached: RangeSet,
    vacant: RangeSet,
    used_bytes: usize,
}

impl Arena {
    pub(crate) fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        self.cached.total() as usize
    }

    pub(crate) fn resident_bytes(&self) -> usize {
        self.used_bytes + self.cached_bytes()
    }

    /// A frame of `len` bytes that does not add to the RSS, if cached pages have such a run.
    pub(crate) fn take_cached(&mut self, len: usize) -> Option<Frame> {
        let range = self.cached.take_best_fit(len as u64, 1)?;
        self.used_bytes += len;
        Some(Frame::over(range))
    }

    /// A frame of vacant pages. It is cut from huge pages if the RSS may grow by enough.
    pub(crate) fn take_vacant(&mut self, len: usize, growth_bytes: usize) -> Result<Frame> {
        let huge_len = (len as u64).next_multiple_of(HUGE_PAGE_BYTES);
        if huge_len <= growth_bytes as u64 {
            let range = self.occupy(huge_len, HUGE_PAGE_BYTES)?;
            advise(range.clone(), Advice::LinuxHugepage);
            self.cached.insert(range);
            return Ok(self
                .take_cached(len)
                .expect("a run that long was just cached"));
        }
        let range = self.occupy(len as u64, 1)?;
        self.used_bytes += len;
        Ok(Frame::over(range))
    }

    pub(crate) fn give_back(&mut self, frame: Frame) {
        self.used_bytes -= frame.len;
        self.cached
            .insert(frame.address as u64..(frame.address + frame.len) as u64);
    }

    /// Returns cached pages to the operating system until at most `resident_bytes` are resident.
    pub(crate) fn trim(&mut self, resident_bytes: usize) {
        while self.resident_bytes() > resident_bytes {
            let excess = (self.resident_bytes() - resident_bytes).next_multiple_of(PAGE_BYTES);
            let Some(range) = self.cached.take_some(excess as u64) else {
                return;
            };
            // Otherwise the kernel would soon fill the hole again, to mend its huge page.
            let start = range.start - range.start % HUGE_PAGE_BYTES;
            advise(
                start..range.end.next_multiple_of(HUGE_PAGE_BYTES),
                Advice::LinuxNoHugepage,
            );
            advise(whole_host_pages(range.clone()), Advice::LinuxDontNeed);
            self.vacant.insert(range);
        }
    }

    fn occupy(&mut self, len: u64, alignment: u64) -> Result<Range<u64>> {
        if let Some(range) = self.vacant.take_best_fit(len, alignment) {
            return Ok(range);
        }
        let mapped: u64 = self
            .mappings
            .iter()
            .map(|mapping| mapping.end - mapping.start)
            .sum();
        self.map(
            len.max(mapped)
                .max(FIRST_MAPPING_BYTES)
                .next_multiple_of(HUGE_PAGE_BYTES),
        )?;
        Ok(self
            .vacant
            .take_best_fit(len, alignment)
            .expect("a run that long was just mapped"))
    }

    fn map(&mut self, len: u64) -> Result<()> {
        // The margin gives alignment, and keeps a frame from spanning two mappings.
        let mapped_len = len + 2 * HUGE_PAGE_BYTES;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel chooses the address, so no existing memory is affected.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), mapped_len as usize, access, flags) }
                .map_err(|cause| Error::system("map memory for blocks", cause))?
                .expose_provenance() as u64;
        advise(start..start + mapped_len, Advice::LinuxNoHugepage);
        self.mappings.push(start..start + mapped_len);
        let aligned = start.next_multiple_of(HUGE_PAGE_BYTES);
        self.vacant.insert(aligned..aligned + len);
        Ok(())
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        for mapping in &self.mappings {
            // SAFETY: the holder of a frame keeps the arena alive, so no frame is left.
            let _ = unsafe { mm::munmap(pointer(mapping), (mapping.end - mapping.start) as usize) };
        }
    }
}

fn pointer(range: &Range<u64>) -> *mut c_void {
    ptr::with_exposed_provenance_mut(range.start as usize)
}

/// Where the host's pages are larger than ours, one may be shared with a frame that is in use.
fn whole_host_pages(range: Range<u64>) -> Range<u64> {
    let page = rustix::param::page_size() as u64;
    range.start.next_multiple_of(page)..range.end - range.end % page
}

/// Advice is never needed for correctness, so a refusal is ignored.
fn advise(range: Range<u64>, advice: Advice) {
    if !range.is_empty() {
        // SAFETY: the range is within a mapping of the arena. The one advice that changes
        // contents, `DontNeed`, is given only for pages that no frame holds.
        let _ = unsafe { mm::madvise(pointer(&range), (range.end - range.start) as usize, advice) };
    }
}
