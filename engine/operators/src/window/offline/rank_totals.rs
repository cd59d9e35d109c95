//! Aggregates over the distinct values of a multiset that changes, by a segment tree over their ranks.
//!
//! A leaf stands for one distinct value and depends on its number of copies, so an update changes one
//! leaf and nothing is ever subtracted. If the tree does not fit in memory, the updates are split by
//! rank, and each part reports its total after each of its updates.

use std::ops::Range;

use bytemuck::Pod;

use super::batch::FrameBatch;
use super::scratch::{PARTS, PartReader, items_in_memory, part, parts};
use super::segment_tree::{Monoid, SegmentTree};
use crate::Result;
use crate::window::bounds::{MOST_RANGES, Update};
use crate::window::buffer::{Reader, SpillableBuffer, Workspace, pieces};

/// The state of a rank that has some copies. The range is the ranks that will be asked about next.
pub(super) type Leaf<'a, S> = &'a mut dyn FnMut(u64, u64, &Range<u64>) -> Result<S>;

/// The updates through the frames of a batch.
pub(super) struct RankUpdates {
    /// For each, twice its value's dense rank, plus one if it inserts.
    updates: SpillableBuffer<u64>,
    /// For each frame, how many updates lead up to it.
    ends: SpillableBuffer<u64>,
    rank_count: u64,
    space: Workspace,
}

impl RankUpdates {
    /// `ranks` has the dense rank of each of the batch's values.
    pub fn new(
        batch: &FrameBatch,
        ranks: SpillableBuffer<u64>,
        rank_count: u64,
        space: &Workspace,
    ) -> Result<Self> {
        let (mut updates, mut ends) = (SpillableBuffer::new(space), SpillableBuffer::new(space));
        let mut readers: [[Reader<u64>; 2]; MOST_RANGES] =
            std::array::from_fn(|_| [Reader::new(), Reader::new()]);
        for delta in batch.deltas() {
            let delta = delta?;
            for (update, indexes) in delta.updates {
                let reader = &mut readers[delta.range][update as usize];
                for index in indexes {
                    let rank = reader.get(&ranks, index - batch.values.start)?;
                    updates.push(2 * rank + u64::from(update == Update::Insert))?;
                }
            }
            if delta.is_last_range {
                ends.push(updates.len())?;
            }
        }
        updates.park()?;
        ends.park()?;
        Ok(Self {
            updates,
            ends,
            rank_count,
            space: space.clone(),
        })
    }

    /// The total of each frame. `monoid` must be commutative.
    pub fn frame_totals<S: Pod>(
        &self,
        monoid: Monoid<S>,
        leaf: Leaf<S>,
    ) -> Result<SpillableBuffer<S>> {
        let totals = totals(&self.updates, 0..self.rank_count, monoid, leaf, &self.space)?;
        let (mut frames, mut reader) = (SpillableBuffer::new(&self.space), Reader::new());
        for end in self.ends.all() {
            frames.push(match end? {
                0 => monoid.empty,
                end => reader.get(&totals, end - 1)?,
            })?;
        }
        Ok(frames)
    }

    /// Restates each frame's distinct values as a difference of two ranges of one sequence: the ranks
    /// that have entered the set so far, less those that have left it.
    ///
    /// Returns that sequence, and for each frame the first range's end and the second range.
    pub fn as_differences(&self) -> Result<(SpillableBuffer<u64>, SpillableBuffer<[u64; 3]>)> {
        let count = Monoid {
            empty: 0_u64,
            combine: |a, b| a + b,
        };
        let sizes = totals(
            &self.updates,
            0..self.rank_count,
            count,
            &mut |_, _, _| Ok(1),
            &self.space,
        )?;
        let [mut entered, mut left] = [(); 2].map(|()| SpillableBuffer::new(&self.space));
        let (mut updates, mut done) = (self.updates.all().zip(sizes.all()), 0);
        let mut lengths = SpillableBuffer::new(&self.space);
        for end in self.ends.all() {
            let count = end? - done;
            done += count;
            for (update, size) in updates.by_ref().take(count as usize) {
                match size?.cmp(&(entered.len() - left.len())) {
                    std::cmp::Ordering::Greater => entered.push(update? / 2)?,
                    std::cmp::Ordering::Less => left.push(update? / 2)?,
                    std::cmp::Ordering::Equal => drop(update?),
                }
            }
            lengths.push([entered.len(), left.len()])?;
        }
        let (first_left, mut frames) = (entered.len(), SpillableBuffer::new(&self.space));
        left.all().try_for_each(|rank| entered.push(rank?))?;
        for lengths in lengths.all() {
            let [entered, left] = lengths?;
            frames.push([entered, first_left, first_left + left])?;
        }
        Ok((entered, frames))
    }
}

/// The total after each of `updates`, all of which are to `ranks`.
fn totals<S: Pod>(
    updates: &SpillableBuffer<u64>,
    ranks: Range<u64>,
    monoid: Monoid<S>,
    leaf: Leaf<S>,
    space: &Workspace,
) -> Result<SpillableBuffer<S>> {
    let in_memory = items_in_memory(3 * size_of::<S>() + size_of::<u64>(), space);
    let (len, mut results) = (ranks.end - ranks.start, part(space));
    if len <= in_memory {
        let (mut tree, mut copies) = (
            SegmentTree::new(monoid, len as usize),
            vec![0; len as usize],
        );
        for update in updates.all() {
            let update = update?;
            let (rank, index) = (update / 2, (update / 2 - ranks.start) as usize);
            copies[index] = if update % 2 == 1 {
                copies[index] + 1
            } else {
                copies[index] - 1
            };
            let state = if copies[index] == 0 {
                monoid.empty
            } else {
                leaf(rank, copies[index], &ranks)?
            };
            results.push(tree.set(index, state))?;
        }
    } else {
        let part_len = len.div_ceil(PARTS as u64).max(in_memory);
        let part_of = |update: u64| ((update / 2 - ranks.start) / part_len) as usize;
        let mut split = parts(space);
        for update in updates.all() {
            let update = update?;
            split[part_of(update)].push(update)?;
        }
        split.iter_mut().try_for_each(SpillableBuffer::park)?;
        let split = split
            .into_iter()
            .zip(pieces(ranks.clone(), part_len as usize));
        let answers = split.map(|(updates, ranks)| totals(&updates, ranks, monoid, leaf, space));
        let answers = answers.collect::<Result<Vec<_>>>()?;

        let (mut tree, mut answers) = (
            SegmentTree::new(monoid, answers.len()),
            PartReader::new(&answers),
        );
        for update in updates.all() {
            let part = part_of(update?);
            results.push(tree.set(part, answers.next_of(part)?))?;
        }
    }
    results.park()?;
    Ok(results)
}
