//! A few large mappings, cut into frames of any number of pages by best fit.
//!
//! Every mapped page is in one of three states. *Used* pages belong to a [`Frame`]. *Cached* pages
//! are free and resident, so reusing them costs no page fault. *Vacant* pages cost the process
//! nothing. The caller bounds used plus cached, which is the arena's part of the RSS.
//!
//! A device is several times faster on memory that is physically contiguous. So frames are cut from
//! huge pages, in a zone of their own that is only ever filled a whole granule at a time: small pages
//! in its holes would scatter the frames that later span them. A second zone has small pages, for
//! when there is no room for a huge one.
//!
//! Freeing pages is slow, so it is never done under the arena's lock: they are collected in a
//! [`PendingAdvice`], which the caller carries out afterwards.

#![allow(unsafe_code)]

use std::{ffi::c_void, ops::Range, ptr};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::frame::Frame;
use crate::{
    error::{Error, Result},
    pages::{PAGE_BYTES, RangeSet},
};

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const FLAGS: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);
const HUGE_PAGE_BYTES: u64 = 2 << 20;
const FIRST_MAPPING_BYTES: u64 = 64 << 20;
/// Each change of huge-page advice splits a mapping, and `vm.max_map_count` limits the pieces to
/// 65,530 by default. So advice is given in granules, of which there are at most this many.
const MOST_GRANULES: u64 = 512;

/// Calls to `madvise` that are yet to be made.
#[derive(Debug, Default)]
pub(crate) struct PendingAdvice {
    /// Pages to return to the operating system, each with the granules around them. They are in
    /// none of the arena's sets meanwhile.
    trimmed: Vec<(Range<u64>, Range<u64>)>,
}

impl PendingAdvice {
    pub(crate) fn is_empty(&self) -> bool {
        self.trimmed.is_empty()
    }

    /// Makes the calls, and returns the pages that are now vacant.
    pub(super) fn carry_out(self) -> Vec<Range<u64>> {
        let release = |(pages, granules): (Range<u64>, Range<u64>)| {
            // Otherwise khugepaged would soon fill the hole again to make a huge page.
            advise(granules, Advice::LinuxNoHugepage);
            advise(whole_host_pages(pages.clone()), Advice::LinuxDontNeed);
            pages
        };
        self.trimmed.into_iter().map(release).collect()
    }
}

/// The size of the pages that the kernel gave.
#[derive(Clone, Copy, Debug)]
pub(super) enum PageSize {
    Small,
    Huge,
}

/// Hands out frames, and counts what is resident.
#[derive(Debug, Default)]
pub(super) struct Arena {
    small: Zone,
    huge: Zone,
    used_bytes: usize,
}

/// The mappings of one page size.
#[derive(Debug, Default)]
struct Zone {
    mappings: Vec<Range<u64>>,
    cached: RangeSet,
    vacant: RangeSet,
    /// A remapping that fails may leave a gap for others to map, so the zone is then never unmapped.
    may_have_gap: bool,
}

impl Arena {
    pub(super) fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    pub(super) fn cached_bytes(&self) -> usize {
        (self.small.cached.total() + self.huge.cached.total()) as usize
    }

    pub(super) fn cached_small_bytes(&self) -> usize {
        self.small.cached.total() as usize
    }

    pub(super) fn resident_bytes(&self) -> usize {
        self.used_bytes + self.cached_bytes()
    }

    /// A frame of `len` bytes that does not add to the RSS, if cached pages have such a run.
    pub(super) fn take_cached(&mut self, size: PageSize, len: usize) -> Option<Frame> {
        let zone = match size {
            PageSize::Small => &mut self.small,
            PageSize::Huge => &mut self.huge,
        };
        let range = zone.cached.take_best_fit(len as u64, 1)?;
        self.used_bytes += len;
        Some(Frame::over(range))
    }

    /// What the RSS grows by if a frame of `len` bytes is cut from new huge pages.
    pub(super) fn huge_bytes(&self, len: usize) -> usize {
        len.next_multiple_of(self.huge.granule_bytes() as usize)
    }

    /// A frame of new huge pages. Cached pages are trimmed to keep the RSS within `room_bytes`.
    ///
    /// `None` if the zone has no vacant granules, and has mapped twice the room already.
    pub(super) fn take_huge(
        &mut self,
        len: usize,
        room_bytes: usize,
        advice: &mut PendingAdvice,
    ) -> Option<Frame> {
        let (huge_len, zone) = (self.huge_bytes(len), &mut self.huge);
        let granule = zone.granule_bytes();
        let range = match zone.mapped_bytes() / 2 < room_bytes as u64 {
            true => zone.occupy(huge_len as u64, granule).ok(),
            false => zone.vacant.take_best_fit(huge_len as u64, granule),
        }?;
        if remap_as_huge(&range).is_err() {
            zone.may_have_gap = true;
            return None;
        }
        self.trim(room_bytes.saturating_sub(huge_len), advice);
        let end = range.start + len as u64;
        self.huge.cached.insert(end..range.end);
        self.used_bytes += len;
        Some(Frame::over(range.start..end))
    }

    /// A frame of new small pages. Cached pages are trimmed to keep the RSS within `room_bytes`.
    pub(super) fn take_small(
        &mut self,
        len: usize,
        room_bytes: usize,
        advice: &mut PendingAdvice,
    ) -> Result<Frame> {
        let range = self.small.occupy(len as u64, 1)?;
        self.trim(room_bytes.saturating_sub(len), advice);
        self.used_bytes += len;
        Ok(Frame::over(range))
    }

    pub(super) fn give_back(&mut self, frame: Frame) {
        self.used_bytes -= frame.len();
        let pages = frame.into_range();
        self.zone_of(&pages).cached.insert(pages);
    }

    /// Sets cached pages aside for the operating system until at most `resident_bytes` are left.
    ///
    /// Small pages go first, and short runs before long ones, so that whole huge pages stay.
    pub(super) fn trim(&mut self, resident_bytes: usize, advice: &mut PendingAdvice) {
        while self.resident_bytes() > resident_bytes {
            let excess = (self.resident_bytes() - resident_bytes).next_multiple_of(PAGE_BYTES);
            let (pages, granules) = match self.small.take_to_trim(excess) {
                Some(pages) => (pages, 0..0),
                None => match self.huge.take_to_trim(excess) {
                    Some(pages) => (pages.clone(), self.huge.granules_around(&pages)),
                    None => return,
                },
            };
            advice.trimmed.push((pages, granules));
        }
    }

    /// Takes back pages that have been returned to the operating system.
    pub(super) fn vacate(&mut self, pages: Range<u64>) {
        self.zone_of(&pages).vacant.insert(pages);
    }

    fn zone_of(&mut self, pages: &Range<u64>) -> &mut Zone {
        match self.huge.mapping_of(pages) {
            Some(_) => &mut self.huge,
            None => &mut self.small,
        }
    }
}

impl Zone {
    /// Where the host's pages are larger than ours, a short run may hold none of them whole.
    fn take_to_trim(&mut self, bytes: usize) -> Option<Range<u64>> {
        match rustix::param::page_size() > PAGE_BYTES {
            true => self.cached.take_some(bytes as u64),
            false => self.cached.take_from_shortest(bytes as u64),
        }
    }

    fn mapping_of(&self, pages: &Range<u64>) -> Option<&Range<u64>> {
        (self.mappings.iter()).find(|mapping| mapping.contains(&pages.start))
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
        let mapping = self.mapping_of(pages);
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
        // SAFETY: the kernel chooses the address, so no existing memory is affected.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), mapped_len as usize, ACCESS, FLAGS) }
                .map_err(|cause| Error::system("map memory for blocks", cause))?
                .expose_provenance() as u64;
        advise(start..start + mapped_len, Advice::LinuxNoHugepage);
        self.mappings.push(start..start + mapped_len);
        let aligned = start.next_multiple_of(HUGE_PAGE_BYTES);
        self.vacant.insert(aligned..aligned + len);
        Ok(())
    }
}

impl Drop for Zone {
    fn drop(&mut self) {
        for mapping in self.mappings.iter().filter(|_| !self.may_have_gap) {
            // SAFETY: the holder of a frame keeps the arena alive, so no frame is left.
            let _ = unsafe { mm::munmap(pointer(mapping), (mapping.end - mapping.start) as usize) };
        }
    }
}

/// Makes vacant granules fault in as huge pages. Advice alone would not: a granule that was returned
/// piece by piece keeps its page table, and the kernel would fill that with small pages.
fn remap_as_huge(granules: &Range<u64>) -> rustix::io::Result<()> {
    let len = (granules.end - granules.start) as usize;
    // SAFETY: the range is within a mapping of the arena, and no frame holds any of its pages.
    unsafe { mm::mmap_anonymous(pointer(granules), len, ACCESS, FLAGS | MapFlags::FIXED) }?;
    advise(granules.clone(), Advice::LinuxHugepage);
    Ok(())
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
    fn small_pages_are_trimmed_first_and_never_fill_a_hole_in_a_huge_one() {
        const LEN: usize = 64 << 10;
        let (mut arena, mut advice) = (Arena::default(), PendingAdvice::default());
        let huge = arena.take_huge(LEN, usize::MAX, &mut advice).unwrap();
        let small = arena.take_small(LEN, usize::MAX, &mut advice).unwrap();
        arena.give_back(small);
        arena.trim(1 << 20, &mut advice);
        assert_eq!(
            (arena.cached_small_bytes(), arena.resident_bytes()),
            (0, 1 << 20)
        );
        for pages in std::mem::take(&mut advice).carry_out() {
            arena.vacate(pages);
        }

        let granule = arena.huge.granules_around(&huge.into_range());
        let small = arena.take_small(LEN, usize::MAX, &mut advice).unwrap();
        let huge = arena.take_huge(LEN, usize::MAX, &mut advice).unwrap();
        for frame in [small, huge] {
            assert!(!granule.contains(&frame.into_range().start));
        }
    }

    #[test]
    fn scattered_trims_of_a_large_arena_leave_few_kernel_mappings() {
        // The pages are never touched, so this takes only address space.
        let (mut arena, mut advice) = (Arena::default(), PendingAdvice::default());
        let take = |_| {
            let cached = arena.take_cached(PageSize::Huge, 2 << 20);
            cached.unwrap_or_else(|| arena.take_huge(2 << 20, usize::MAX, &mut advice).unwrap())
        };
        let frames: Vec<Frame> = (0..8192).map(take).collect();
        for frame in frames.into_iter().step_by(2) {
            arena.give_back(frame);
        }
        arena.trim(0, &mut advice);
        advice.carry_out();

        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let start_of = |line: &str| u64::from_str_radix(line.split('-').next()?, 16).ok();
        let is_ours = |&start: &u64| arena.huge.mapping_of(&(start..start)).is_some();
        let pieces = maps.lines().filter_map(start_of).filter(is_ours).count();
        assert!(pieces <= MOST_GRANULES as usize, "{pieces} mappings");
    }
}
