//! A few large mappings, cut into frames of any number of pages by best fit.
//!
//! Every mapped page is in one of three states. *Used* pages belong to a [`Frame`]. *Cached* pages
//! are free and resident, so reusing them costs no page fault. *Vacant* pages cost the process
//! nothing. The caller bounds used plus cached, which is the arena's part of the RSS.
//!
//! `madvise` is slow, so it is never called under the arena's lock: the calls are collected in a
//! [`PendingAdvice`], which the caller carries out afterwards.

#![allow(unsafe_code)]

use std::{ffi::c_void, ops::Range, ptr};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::frame::Frame;
use crate::{
    error::{Error, Result},
    pages::{PAGE_BYTES, RangeSet},
};

const HUGE_PAGE_BYTES: u64 = 2 << 20;
const FIRST_MAPPING_BYTES: u64 = 64 << 20;
/// Each change of huge-page advice splits a mapping, and `vm.max_map_count` limits the pieces to
/// 65,530 by default. So advice is given in granules, of which there are at most this many.
const MOST_GRANULES: u64 = 512;

/// Calls to `madvise` that are yet to be made.
#[derive(Debug, Default)]
pub(crate) struct PendingAdvice {
    huge: Vec<Range<u64>>,
    /// Pages to return to the operating system, each with the granules around them. They are in
    /// none of the arena's sets meanwhile.
    trimmed: Vec<(Range<u64>, Range<u64>)>,
}

impl PendingAdvice {
    pub(crate) fn is_empty(&self) -> bool {
        self.huge.is_empty() && self.trimmed.is_empty()
    }

    /// Makes the calls, and returns the pages that are now vacant.
    pub(super) fn carry_out(self) -> Vec<Range<u64>> {
        for range in self.huge {
            advise(range, Advice::LinuxHugepage);
        }
        let release = |(pages, granules): (Range<u64>, Range<u64>)| {
            // Otherwise khugepaged would soon fill the hole again to make a huge page.
            advise(granules, Advice::LinuxNoHugepage);
            advise(whole_host_pages(pages.clone()), Advice::LinuxDontNeed);
            pages
        };
        self.trimmed.into_iter().map(release).collect()
    }
}

/// Hands out frames, and counts what is resident.
#[derive(Debug, Default)]
pub(super) struct Arena {
    mappings: Vec<Range<u64>>,
    cached: RangeSet,
    vacant: RangeSet,
    used_bytes: usize,
}

impl Arena {
    pub(super) fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    pub(super) fn cached_bytes(&self) -> usize {
        self.cached.total() as usize
    }

    pub(super) fn resident_bytes(&self) -> usize {
        self.used_bytes + self.cached_bytes()
    }

    /// A frame of `len` bytes that does not add to the RSS, if cached pages have such a run.
    pub(super) fn take_cached(&mut self, len: usize) -> Option<Frame> {
        let range = self.cached.take_best_fit(len as u64, 1)?;
        self.used_bytes += len;
        Some(Frame::over(range))
    }

    /// A frame of vacant pages. It is cut from huge pages if the RSS may grow by enough.
    pub(super) fn take_vacant(
        &mut self,
        len: usize,
        growth_bytes: usize,
        advice: &mut PendingAdvice,
    ) -> Result<Frame> {
        let granule = self.granule_bytes();
        let huge_len = (len as u64).next_multiple_of(granule);
        let mut range;
        if huge_len <= growth_bytes as u64 {
            range = self.occupy(huge_len, granule)?;
            advice.huge.push(range.clone());
            self.cached.insert(range.start + len as u64..range.end);
            range.end = range.start + len as u64;
        } else {
            range = self.occupy(len as u64, 1)?;
        }
        self.used_bytes += len;
        Ok(Frame::over(range))
    }

    pub(super) fn give_back(&mut self, frame: Frame) {
        self.used_bytes -= frame.len();
        self.cached.insert(frame.into_range());
    }

    /// Sets cached pages aside for the operating system until at most `resident_bytes` are left.
    pub(super) fn trim(&mut self, resident_bytes: usize, advice: &mut PendingAdvice) {
        while self.resident_bytes() > resident_bytes {
            let excess = (self.resident_bytes() - resident_bytes).next_multiple_of(PAGE_BYTES);
            let Some(pages) = self.cached.take_some(excess as u64) else {
                return;
            };
            let granules = self.granules_around(&pages);
            advice.trimmed.push((pages, granules));
        }
    }

    /// Takes back pages that have been returned to the operating system.
    pub(super) fn vacate(&mut self, pages: Range<u64>) {
        self.vacant.insert(pages);
    }

    fn mapped_bytes(&self) -> u64 {
        let len = |mapping: &Range<u64>| mapping.end - mapping.start;
        self.mappings.iter().map(len).sum()
    }

    fn granule_bytes(&self) -> u64 {
        let bytes = (self.mapped_bytes() / MOST_GRANULES).next_power_of_two();
        bytes.max(HUGE_PAGE_BYTES)
    }

    fn granules_around(&self, pages: &Range<u64>) -> Range<u64> {
        let granule = self.granule_bytes();
        let mut mappings = self.mappings.iter();
        let mapping = mappings.find(|mapping| mapping.contains(&pages.start));
        let mapping = mapping.expect("cached pages lie in a mapping");
        let start = pages.start - pages.start % granule;
        start.max(mapping.start)..pages.end.next_multiple_of(granule).min(mapping.end)
    }

    fn occupy(&mut self, len: u64, alignment: u64) -> Result<Range<u64>> {
        if let Some(range) = self.vacant.take_best_fit(len, alignment) {
            return Ok(range);
        }
        let needed = (len + alignment).next_multiple_of(HUGE_PAGE_BYTES);
        let doubled = self.mapped_bytes().max(FIRST_MAPPING_BYTES);
        // A limit on address space may refuse the doubling and still allow what is needed.
        self.map(needed.max(doubled))
            .or_else(|_| self.map(needed))?;
        let range = self.vacant.take_best_fit(len, alignment);
        Ok(range.expect("a run that long was just mapped"))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scattered_trims_of_a_large_arena_leave_few_kernel_mappings() {
        // The pages are never touched, so this takes only address space.
        let (mut arena, mut advice) = (Arena::default(), PendingAdvice::default());
        let take = |_| {
            let cached = arena.take_cached(2 << 20);
            cached.unwrap_or_else(|| arena.take_vacant(2 << 20, usize::MAX, &mut advice).unwrap())
        };
        let frames: Vec<Frame> = (0..8192).map(take).collect();
        for frame in frames.into_iter().step_by(2) {
            arena.give_back(frame);
        }
        arena.trim(0, &mut advice);
        advice.carry_out();

        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let start_of = |line: &str| u64::from_str_radix(line.split('-').next()?, 16).ok();
        let is_ours = |start: &u64| arena.mappings.iter().any(|range| range.contains(start));
        let pieces = maps.lines().filter_map(start_of).filter(is_ours).count();
        assert!(pieces <= MOST_GRANULES as usize, "{pieces} mappings");
    }
}
