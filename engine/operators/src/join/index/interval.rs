//! Finds the rows of a table, sorted by start, whose intervals overlap a given one.
//!
//! A binary search finds the rows that start early enough. Among those, the search goes backwards
//! and skips the rows that end too early: each row points to the nearest earlier one that ends later.
//! These pointers form a tree, and skew-binary jump pointers climb it in logarithmic time. A probe
//! thus costs O(log n) for itself and at most that for each match.

use spillring::Pool;

use super::words::{NONE, Words};
use crate::Result;
use crate::flat::Column;
use crate::join::intervals::Strictness;

pub(in crate::join) struct IntervalIndex {
    /// Each row's parent, and an ancestor that may be further up.
    links: Words<[u32; 2]>,
}

/// The searches of one batch of probe rows. Both sides have a start and an end column.
pub(in crate::join) struct IntervalSearch<'a> {
    links: &'a [[u32; 2]],
    table: [Column<'a>; 2],
    probe: [Column<'a>; 2],
    strictness: Strictness,
}

impl IntervalIndex {
    pub fn bytes(rows: usize) -> usize {
        rows * 3 * size_of::<u32>()
    }

    pub fn new(pool: &Pool, ends: Column, rows: usize) -> Result<Self> {
        let mut block = Words::filled(pool, rows, [NONE; 2])?;
        let mut depths = Words::filled(pool, rows, 0u32)?;
        let (links, depths) = (&mut *block, &mut *depths);
        for row in 0..rows {
            let mut parent = (row as u32).wrapping_sub(1);
            while parent != NONE && ends.value(parent as usize) <= ends.value(row) {
                parent = links[parent as usize][0];
            }
            let depth = |row: u32| depths.get(row as usize).map_or(0, |&depth| depth);
            let jump = |row: u32| links.get(row as usize).map_or(NONE, |link| link[1]);
            let (near, far) = (jump(parent), jump(jump(parent)));
            let is_doubled = depth(parent) - depth(near) == depth(near) - depth(far);
            depths[row] = depth(parent) + 1;
            links[row] = [parent, if is_doubled { far } else { parent }];
        }
        Ok(Self { links: block })
    }

    pub fn search<'a>(
        &'a self,
        table: [Column<'a>; 2],
        probe: [Column<'a>; 2],
        strictness: Strictness,
    ) -> IntervalSearch<'a> {
        IntervalSearch {
            links: &self.links,
            table,
            probe,
            strictness,
        }
    }
}

impl IntervalSearch<'_> {
    /// The last row of the table, which is not empty, that overlaps a probe row.
    pub fn first(&self, probe_row: usize) -> u32 {
        let end = self.probe[1].value(probe_row);
        let (mut early, mut late) = (0, self.links.len());
        while early < late {
            let middle = early.midpoint(late);
            match precedes(self.table[0].value(middle), end, self.strictness.start) {
                true => early = middle + 1,
                false => late = middle,
            }
        }
        self.before(probe_row, early as u32)
    }

    /// The last row before `row` that does not end too early for a probe row.
    pub fn before(&self, probe_row: usize, row: u32) -> u32 {
        let start = self.probe[0].value(probe_row);
        let ends_early = |row: u32| {
            row != NONE
                && !precedes(
                    start,
                    self.table[1].value(row as usize),
                    self.strictness.end,
                )
        };
        let mut row = row.wrapping_sub(1);
        while ends_early(row) {
            let [parent, jump] = self.links[row as usize];
            row = if ends_early(jump) { jump } else { parent };
        }
        row
    }
}

#[inline]
fn precedes(a: &[u8], b: &[u8], strictly: bool) -> bool {
    if strictly { a < b } else { a <= b }
}
