//! Pages, the unit of both memory and disk space, and sets of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

/// Blocks are aligned to this size and padded to it, which is what direct IO asks for.
pub(crate) const PAGE_BYTES: usize = 4096;

/// The memory that a block of `len` bytes takes. An empty block takes a page like any other.
#[inline]
pub(crate) fn padded(len: usize) -> usize {
    len.max(1).saturating_add(PAGE_BYTES - 1) & !(PAGE_BYTES - 1)
}

/// Disjoint ranges of addresses or offsets, in which neighbours merge.
#[derive(Debug, Default)]
pub(crate) struct RangeSet {
    end_by_start: BTreeMap<u64, u64>,
    by_len: BTreeSet<(u64, u64)>,
    total: u64,
}

impl RangeSet {
    /// The sum of the ranges' lengths.
    pub(crate) fn total(&self) -> u64 {
        self.total
    }

    /// Adds a range that overlaps none in the set.
    pub(crate) fn insert(&mut self, mut range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        if let Some((&start, &end)) = self.end_by_start.range(..range.end).next_back() {
            assert!(end <= range.start, "{range:?} is freed twice");
            if end == range.start {
                self.unlist(start..end);
                range.start = start;
            }
        }
        if let Some(&end) = self.end_by_start.get(&range.end) {
            self.unlist(range.end..end);
            range.end = end;
        }
        self.list(range);
    }

    /// Removes a range that lies within one of the set's.
    pub(crate) fn remove(&mut self, range: Range<u64>) -> Range<u64> {
        let around = self
            .around(range.start)
            .filter(|around| range.end <= around.end);
        let around = around.expect("only a free range is taken");
        self.unlist(around.clone());
        self.list(around.start..range.start);
        self.list(range.end..around.end);
        range
    }

    /// The range that holds `point`.
    pub(crate) fn around(&self, point: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.end_by_start.range(..=point).next_back()?;
        (point < end).then_some(start..end)
    }

    /// The longest range.
    pub(crate) fn longest(&self) -> Option<Range<u64>> {
        self.by_len.last().map(|&(len, start)| start..start + len)
    }

    /// Takes `len` from the shortest range that has so much at a multiple of `alignment`.
    pub(crate) fn take_best_fit(&mut self, len: u64, alignment: u64) -> Option<Range<u64>> {
        let start = self
            .by_len
            .range((len, 0)..)
            .find_map(|&(free_len, free_start)| {
                let start = free_start.next_multiple_of(alignment);
                (start + len <= free_start + free_len).then_some(start)
            })?;
        Some(self.remove(start..start + len))
    }

    /// Takes up to `len` from the end of the longest range.
    pub(crate) fn take_some(&mut self, len: u64) -> Option<Range<u64>> {
        let longest = self.longest()?;
        Some(self.remove(longest.start.max(longest.end.saturating_sub(len))..longest.end))
    }

    /// Takes up to `len` from the end of the shortest range.
    pub(crate) fn take_from_shortest(&mut self, len: u64) -> Option<Range<u64>> {
        let &(shortest, start) = self.by_len.first()?;
        Some(self.remove(start + shortest.saturating_sub(len)..start + shortest))
    }

    fn list(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.end_by_start.insert(range.start, range.end);
            self.by_len.insert((range.end - range.start, range.start));
            self.total += range.end - range.start;
        }
    }

    fn unlist(&mut self, range: Range<u64>) {
        self.end_by_start.remove(&range.start);
        self.by_len.remove(&(range.end - range.start, range.start));
        self.total -= range.end - range.start;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_set_agrees_with_a_bitmap() {
        let seed = 7;
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut set = RangeSet::default();
        set.insert(0..200);
        let mut free = [true; 200];
        let mut taken = Vec::new();
        for _ in 0..2000 {
            let (len, alignment) = (random.usize(1..20), 1 << random.usize(0..3));
            let fits = free
                .windows(len)
                .step_by(alignment)
                .any(|run| !run.contains(&false));
            let range = set.take_best_fit(len as u64, alignment as u64);
            assert_eq!(range.is_some(), fits);
            if let Some(range) = range {
                let cells = &mut free[range.start as usize..range.end as usize];
                assert!(!cells.contains(&false) && range.start % alignment as u64 == 0);
                cells.fill(false);
                taken.push(range);
            } else {
                let range = taken.swap_remove(random.usize(..taken.len()));
                free[range.start as usize..range.end as usize].fill(true);
                set.insert(range);
            }
            assert_eq!(
                set.total(),
                free.iter().filter(|&&free| free).count() as u64
            );
        }
    }
}
