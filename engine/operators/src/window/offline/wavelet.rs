//! Order statistics of arbitrary ranges of integers, by a wavelet matrix.
//!
//! Level by level from the highest bit, the values are stably partitioned by that bit, and a
//! [`RankBitmap`] of the bits maps a range to its zeros or its ones. A query follows one of the two at
//! each level. Levels are built a few at a time, as many as fit in memory, and all queries pass through
//! those before the next are built.

use std::ops::Range;

use super::scratch::WORKING_PAGES;
use crate::Result;
use crate::hash::WorkingMemory;
use crate::window::bitmap::RankBitmap;
use crate::window::bounds::MOST_RANGES;
use crate::window::buffer::{Reader, SpillableBuffer, Workspace, pieces};

/// What is asked about the values in a query's ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Statistic {
    /// The least value but this many.
    Nth,
    /// [`Nth`](Self::Nth) of the first range, once the values of the second are taken from it.
    NthOfDifference,
    /// How many are less than this value.
    CountLess,
}

pub(super) struct Queries {
    statistic: Statistic,
    /// For each query its argument, its answer so far, and the start and end of each range.
    words: SpillableBuffer<u64>,
    ranges: usize,
    space: Workspace,
}

struct Level {
    bit: u32,
    ones: RankBitmap,
    zero_count: u64,
}

impl Queries {
    pub fn new(statistic: Statistic, ranges: usize, space: &Workspace) -> Self {
        Self {
            statistic,
            words: SpillableBuffer::new(space),
            ranges,
            space: space.clone(),
        }
    }

    fn query_words(&self) -> usize {
        2 + 2 * self.ranges
    }

    pub fn push(&mut self, argument: u64, ranges: &[Range<u64>]) -> Result<()> {
        self.words.extend(&[argument, 0])?;
        ranges[..self.ranges]
            .iter()
            .try_for_each(|range| self.words.extend(&[range.start, range.end]))
    }

    /// The answer to each query. No value, and no argument of a count, is greater than `greatest`.
    pub fn answer(
        mut self,
        values: &SpillableBuffer<u64>,
        greatest: u64,
    ) -> Result<SpillableBuffer<u64>> {
        let mut answers = SpillableBuffer::new(&self.space);
        if self.words.len() == 0 {
            return Ok(answers);
        }
        let bits: Vec<_> = (0..u64::BITS - greatest.leading_zeros()).rev().collect();
        let (level_bytes, own_bytes) = (
            RankBitmap::size_bytes(values.len()),
            WORKING_PAGES * self.space.page_bytes,
        );
        let mut memory = WorkingMemory::new(&self.space.pool, 0);
        let room_bytes =
            own_bytes + memory.grow_toward((bits.len() * level_bytes).saturating_sub(own_bytes))?;
        // A bitmap that is no larger than its page stays on the heap.
        let page_bytes = if level_bytes <= room_bytes {
            level_bytes
        } else {
            self.space.page_bytes
        };
        let level_space = Workspace {
            page_bytes,
            ..self.space.clone()
        };

        let mut partitioned = None;
        for bits in bits.chunks((room_bytes / level_bytes).max(1)) {
            let mut levels = Vec::with_capacity(bits.len());
            for &bit in bits {
                let (level, next) =
                    self.build(partitioned.as_ref().unwrap_or(values), bit, &level_space)?;
                levels.push(level);
                partitioned = Some(next);
            }
            self.descend(&levels)?;
        }
        let mut reader = Reader::new();
        for index in (1..self.words.len()).step_by(self.query_words()) {
            answers.push(reader.get(&self.words, index)?)?;
        }
        Ok(answers)
    }

    /// The level of `bit`, and the values in the order of the next level.
    fn build(
        &self,
        values: &SpillableBuffer<u64>,
        bit: u32,
        level_space: &Workspace,
    ) -> Result<(Level, SpillableBuffer<u64>)> {
        let [mut zeros, mut ones] = [(); 2].map(|()| SpillableBuffer::new(&self.space));
        let (mut bitmap, mut reader) = (RankBitmap::new(level_space), Reader::new());
        for piece in pieces(0..values.len(), 64) {
            let values = reader.slice(values, piece)?;
            let (mut word, mut sides, mut lens) = (0, [[0; 64]; 2], [0; 2]);
            for (index, &value) in values.iter().enumerate() {
                let side = (value >> bit & 1) as usize;
                sides[side][lens[side]] = value;
                lens[side] += 1;
                word |= (side as u64) << index;
            }
            bitmap.push(word, values.len() as u32)?;
            zeros.extend(&sides[0][..lens[0]])?;
            ones.extend(&sides[1][..lens[1]])?;
        }
        let zero_count = zeros.len();
        for piece in pieces(0..ones.len(), self.space.step_rows()) {
            zeros.extend(&ones.read_next(piece)?)?;
        }
        Ok((
            Level {
                bit,
                ones: bitmap,
                zero_count,
            },
            zeros,
        ))
    }

    fn descend(&mut self, levels: &[Level]) -> Result<()> {
        let (mut moved, query_words) = (SpillableBuffer::new(&self.space), self.query_words());
        for piece in pieces(0..self.words.len(), query_words * self.space.step_rows()) {
            let mut words = self.words.read_next(piece)?;
            // Queries are independent, so within a level their cache misses overlap.
            for level in levels {
                words
                    .chunks_exact_mut(query_words)
                    .try_for_each(|query| level.descend(query, self.statistic))?;
            }
            moved.extend(&words)?;
        }
        self.words = moved;
        Ok(())
    }
}

impl Level {
    #[inline]
    fn descend(&self, query: &mut [u64], statistic: Statistic) -> Result<()> {
        let ([argument, answer], bounds) = query.split_first_chunk_mut().expect("a query has both");
        let (mut ones, mut zeros) = ([0; 2 * MOST_RANGES], 0_u64);
        for (index, (ones, &bound)) in ones.iter_mut().zip(&*bounds).enumerate() {
            *ones = self.ones.rank(bound, None)?;
            let is_subtracted =
                (index % 2 == 0) != (index >= 2 && statistic == Statistic::NthOfDifference);
            zeros = if is_subtracted {
                zeros.wrapping_sub(bound - *ones)
            } else {
                zeros.wrapping_add(bound - *ones)
            };
        }
        let is_one = if statistic == Statistic::CountLess {
            let digit = *argument >> self.bit & 1;
            *answer += digit * zeros;
            digit == 1
        } else {
            let digit = u64::from(*argument >= zeros);
            (*argument, *answer) = (*argument - digit * zeros, *answer | digit << self.bit);
            digit == 1
        };
        for (bound, ones) in bounds.iter_mut().zip(ones) {
            *bound = if is_one {
                self.zero_count + ones
            } else {
                *bound - ones
            };
        }
        Ok(())
    }
}
