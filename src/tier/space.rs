//! The space in one spill file.
//!
//! A free byte is *backed* if the file system has it allocated, and a *hole* if not. Consecutive
//! allocations are adjacent whenever they can be, so that their requests merge and a spinning disk
//! reads them without a seek.

use std::ops::Range;

use crate::pages::{PAGE_BYTES, RangeSet};

/// An offset is kept as a 32-bit number of pages.
const LARGEST_FILE_BYTES: u64 = u32::MAX as u64 * PAGE_BYTES as u64;
/// The file grows rather than scatter blocks over free runs shorter than this.
const SHORTEST_RUN_BYTES: u64 = 1 << 20;
/// Punching a hole holds up the file's other IO, so a busy file gives back only runs this long.
const SHORTEST_BUSY_SURPLUS_BYTES: u64 = 64 << 20;
/// Writing to new space is slower too, so a busy file keeps as much as it allocated in this many
/// rounds of [`Space::take_surplus`]. A query that alternates writes and reads then reuses it.
const REMEMBERED_ROUNDS: usize = 8;
const LARGEST_GROWTH_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub(super) struct Space {
    capacity_bytes: u64,
    /// Without holes, space returns to the file system only when the whole file is free.
    can_punch_holes: bool,
    backed: RangeSet,
    holes: RangeSet,
    /// Free runs in which a write found the disk full. While there are any, the file does not grow.
    refused: RangeSet,
    /// Where the last allocation ended.
    cursor: u64,
    used_bytes: u64,
    /// Allocated since the last call to `take_surplus`, and in the rounds before.
    recent_bytes: [u64; REMEMBERED_ROUNDS],
    /// Whether anything was allocated, released or read since that call.
    is_busy: bool,
}

impl Space {
    pub(super) fn new(capacity_bytes: u64, can_punch_holes: bool) -> Self {
        let mut holes = RangeSet::default();
        holes.insert(0..LARGEST_FILE_BYTES);
        Self {
            capacity_bytes: capacity_bytes.min(LARGEST_FILE_BYTES) & !(PAGE_BYTES as u64 - 1),
            can_punch_holes,
            backed: RangeSet::default(),
            holes,
            refused: RangeSet::default(),
            cursor: 0,
            used_bytes: 0,
            recent_bytes: Default::default(),
            is_busy: false,
        }
    }

    pub(super) fn capacity_bytes(&self) -> u64 {
        self.capacity_bytes
    }

    pub(super) fn used_bytes(&self) -> u64 {
        self.used_bytes
    }

    /// What the file takes from the file system.
    pub(super) fn file_bytes(&self) -> u64 {
        LARGEST_FILE_BYTES - self.holes.total()
    }

    /// Finds room for `len` bytes. Returns it, and the range by which the file grew for it.
    pub(super) fn allocate(&mut self, len: u64) -> Option<(Range<u64>, Range<u64>)> {
        let fits = |run: &Range<u64>| run.end - run.start >= len;
        let next = self
            .backed
            .around(self.cursor)
            .map(|run| self.cursor..run.end)
            .filter(fits);
        let long = || {
            self.backed
                .longest()
                .filter(|run| run.end - run.start >= len.max(SHORTEST_RUN_BYTES))
        };
        let (range, growth) = if let Some(run) = next.or_else(long) {
            (self.backed.remove(run.start..run.start + len), 0..0)
        } else if let Some(growth) = self.grow(len) {
            let start = self
                .backed
                .around(growth.start)
                .map_or(growth.start, |run| run.start);
            (self.backed.remove(start..start + len), growth)
        } else {
            (self.backed.take_best_fit(len, 1)?, 0..0)
        };
        self.cursor = range.end;
        self.used_bytes += len;
        self.recent_bytes[0] += len;
        self.is_busy = true;
        Some((range, growth))
    }

    fn grow(&mut self, len: u64) -> Option<Range<u64>> {
        let room = self.capacity_bytes - self.file_bytes();
        let is_sparse =
            self.backed.total() > self.used_bytes.max(SHORTEST_RUN_BYTES) && self.has_run_of(len);
        if room < len || self.refused.total() > 0 || is_sparse {
            return None;
        }
        let step = (self.used_bytes / 4).clamp(SHORTEST_RUN_BYTES, LARGEST_GROWTH_BYTES);
        let step = step.next_multiple_of(PAGE_BYTES as u64).clamp(len, room);
        let growth = self.holes.take_best_fit(step, 1)?;
        self.backed.insert(growth.clone());
        Some(growth)
    }

    pub(super) fn release(&mut self, range: Range<u64>) {
        self.used_bytes -= range.end - range.start;
        self.is_busy = true;
        self.backed.insert(range);
    }

    /// Notes that the file is in use, although nothing was allocated or released.
    pub(super) fn mark_busy(&mut self) {
        self.is_busy = true;
    }

    /// Releases a range that the disk had no room for, and stops using the free run around it.
    pub(super) fn refuse(&mut self, range: Range<u64>) {
        self.release(range.clone());
        let run = self
            .backed
            .around(range.start)
            .expect("the range was just released");
        self.refused
            .insert(self.backed.remove(range.start..run.end));
    }

    /// Tries the refused runs again, and lets the file grow.
    pub(super) fn forgive(&mut self) {
        while let Some(run) = self.refused.take_some(u64::MAX) {
            self.backed.insert(run);
        }
    }

    fn has_run_of(&self, len: u64) -> bool {
        let is_long = |run: Range<u64>| run.end - run.start >= len;
        self.backed.longest().is_some_and(is_long)
    }

    /// Takes the free runs that the next writes are unlikely to need. The caller punches them out
    /// of the file before anything else is written.
    pub(super) fn take_surplus(&mut self) -> Vec<Range<u64>> {
        let was_busy = std::mem::take(&mut self.is_busy);
        if !was_busy {
            self.recent_bytes.fill(0);
        }
        let kept_bytes = self.recent_bytes.iter().sum();
        self.recent_bytes.rotate_right(1);
        self.recent_bytes[0] = 0;
        if self.used_bytes == 0 {
            self.forgive();
        }
        if !self.can_punch_holes && (was_busy || self.used_bytes > 0) {
            return Vec::new();
        }
        let shortest = match was_busy {
            true => SHORTEST_BUSY_SURPLUS_BYTES,
            false => self.shortest_surplus(),
        };
        let mut surplus = Vec::new();
        while self.has_run_of(shortest) && self.backed.total() > kept_bytes {
            let run = self
                .backed
                .take_some(self.backed.total() - kept_bytes)
                .expect("a run is free");
            self.holes.insert(run.clone());
            surplus.push(run);
        }
        surplus
    }

    fn shortest_surplus(&self) -> u64 {
        if self.used_bytes == 0 {
            1
        } else {
            SHORTEST_RUN_BYTES
        }
    }

    /// Gives up the backed runs if they are all too short for `len` and stand in the way of growth.
    pub(super) fn take_fragments(&mut self, len: u64) -> Vec<Range<u64>> {
        let mut fragments = Vec::new();
        let fits = self.used_bytes + len <= self.capacity_bytes;
        if fits && self.can_punch_holes && self.refused.total() == 0 {
            while self.capacity_bytes - self.file_bytes() < len {
                let run = self
                    .backed
                    .take_some(u64::MAX)
                    .expect("the free space is backed");
                self.holes.insert(run.clone());
                fragments.push(run);
            }
        }
        fragments
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consecutive_allocations_are_adjacent_across_growth() {
        let mut space = Space::new(u64::MAX, true);
        let mut end = 0;
        for pages in (1..60).cycle().take(2000) {
            let (range, _) = space.allocate(pages * 4096).unwrap();
            assert_eq!(range.start, end);
            end = range.end;
        }
    }

    #[test]
    fn freed_space_is_reused_and_then_returned() {
        let mut space = Space::new(8 << 20, true);
        for _ in 0..3 {
            let ranges: Vec<_> = std::iter::from_fn(|| space.allocate(64 << 10)).collect();
            assert_eq!((ranges.len(), space.file_bytes()), (128, 8 << 20));
            ranges
                .into_iter()
                .for_each(|(range, _)| space.release(range));
        }
        assert!(
            space.take_surplus().is_empty(),
            "space stays while it is being written"
        );
        assert!(!space.take_surplus().is_empty());
        assert_eq!(space.file_bytes(), 0);
    }

    #[test]
    fn a_busy_file_keeps_the_space_of_its_recent_writes() {
        let mut space = Space::new(u64::MAX, true);
        let ranges: Vec<_> = (0..20).map(|_| space.allocate(64 << 20).unwrap()).collect();
        for (round, (range, _)) in ranges.into_iter().enumerate().take(REMEMBERED_ROUNDS + 1) {
            space.release(range);
            assert_eq!(space.take_surplus().is_empty(), round < REMEMBERED_ROUNDS);
        }
    }

    #[test]
    fn without_holes_no_offset_passes_the_capacity() {
        let mut space = Space::new(8 << 20, false);
        let mut kept = Vec::new();
        for len in [64 << 10, 128 << 10, 256 << 10, 2 << 20] {
            space.take_fragments(len);
            let ranges: Vec<_> = std::iter::from_fn(|| space.allocate(len)).collect();
            assert!(ranges.iter().all(|(range, _)| range.end <= 8 << 20));
            for (index, (range, _)) in ranges.into_iter().enumerate() {
                match index % 64 {
                    0 => kept.push(range),
                    _ => space.release(range),
                }
            }
            assert!((0..2).all(|_| space.take_surplus().is_empty()));
        }
        kept.into_iter().for_each(|range| space.release(range));
        (0..2).for_each(|_| drop(space.take_surplus()));
        assert_eq!(space.file_bytes(), 0);
    }
}
