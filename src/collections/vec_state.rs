//! The blocks and bounds of a paged vector, which the vector and its cursors both work on.

use std::ops::Range;

use super::block_list::BlockList;

#[derive(Debug)]
pub(super) struct VecState {
    pub(super) blocks: BlockList,
    /// The number of values in a block.
    pub(super) block_len: usize,
    /// Indexes before this one were released.
    pub(super) start: usize,
    pub(super) len: usize,
}

impl VecState {
    /// The number of the block that holds `index`, and all the indexes that this block holds.
    #[track_caller]
    pub(super) fn block_of(&self, index: usize) -> (usize, Range<usize>) {
        self.check_index(index);
        let number = index / self.block_len;
        let base = number * self.block_len;
        let held = base.max(self.start)..(base + self.block_len).min(self.len);
        (number, held)
    }

    /// Frees the blocks that lie wholly past the end.
    pub(super) fn free_unused_blocks(&mut self) {
        self.blocks.truncate(self.len.div_ceil(self.block_len));
    }

    #[inline]
    #[track_caller]
    pub(super) fn check_index(&self, index: usize) {
        self.check_range(&(index..index.wrapping_add(1)));
    }

    #[inline]
    #[track_caller]
    pub(super) fn check_range(&self, range: &Range<usize>) {
        assert!(
            self.start <= range.start && range.start <= range.end && range.end <= self.len,
            "{range:?} is out of bounds of a PagedVec that holds {:?}",
            self.start..self.len
        );
    }
}
