//! A bit vector with a rank directory: it counts the ones before any position in constant time.

use super::buffer::{Reader, SpillableBuffer, Workspace};
use crate::Result;

/// 64 bits, and the number of ones before them.
pub(super) type Word = [u64; 2];

pub(super) struct RankBitmap {
    words: SpillableBuffer<Word>,
    /// The word that is not full.
    last: Word,
    len: u64,
}

impl RankBitmap {
    pub fn new(space: &Workspace) -> Self {
        Self {
            words: SpillableBuffer::new(space),
            last: [0; 2],
            len: 0,
        }
    }

    /// The memory that a bitmap of `len` bits takes.
    pub fn size_bytes(len: u64) -> usize {
        (len / 64 + 1) as usize * size_of::<Word>()
    }

    /// Appends the lowest `count` bits of `bits`, whose other bits are zero.
    #[inline]
    pub fn push(&mut self, bits: u64, count: u32) -> Result<()> {
        let used = (self.len % 64) as u32;
        self.last[0] |= bits << used;
        self.len += u64::from(count);
        if used + count >= 64 {
            let [full, before] = self.last;
            self.words.push(self.last)?;
            self.last = [
                bits.unbounded_shr(64 - used),
                before + u64::from(full.count_ones()),
            ];
        }
        Ok(())
    }

    /// The ones before `position`, which is at most the length. A `reader` makes this quicker for
    /// positions that move slowly, and slower for those that jump.
    #[inline(always)]
    pub fn rank(&self, position: u64, reader: Option<&mut Reader<Word>>) -> Result<u64> {
        let [bits, before] = match (position / 64, reader) {
            (index, _) if index == self.len / 64 => self.last,
            (index, Some(reader)) => reader.get(&self.words, index)?,
            (index, None) => self.words.get(index)?,
        };
        Ok(before + u64::from((bits & ((1 << (position % 64)) - 1)).count_ones()))
    }

    pub fn release_before(&mut self, position: u64) {
        self.words.release_before(position / 64);
    }
}
