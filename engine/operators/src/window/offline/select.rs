//! Range selection by distribution: the kth least value of each of many ranges that move slowly.
//!
//! Values that fit in memory are ranked, and a set of ranks follows the ranges. More are split by
//! value into parts. Counting each part's values before a range's start and end then turns a
//! query about the whole into one about a single part, and only parts that are asked about are
//! written.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::scratch::{PARTS, items_in_memory, merge, parts};
use crate::Result;
use crate::ordinal::Ordinal;
use crate::window::bounds::updates;
use crate::window::buffer::{Reader, SpillableBuffer, Workspace};

const SAMPLES_PER_PART: u64 = 24;

/// Asks for the value of one rank, from 0, in a range, and perhaps also for the next.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RankQuery {
    start: u64,
    end: u64,
    /// Twice the first rank, plus one if the next is wanted too.
    ranks: u64,
}

impl RankQuery {
    /// `ranks` has one or two members, unless `values` is empty.
    pub fn new(values: Range<u64>, ranks: Range<u64>) -> Self {
        let ranks = 2 * ranks.start + u64::from(ranks.end > ranks.start + 1);
        Self {
            start: values.start,
            end: values.end,
            ranks,
        }
    }

    fn ranks(self) -> Range<u64> {
        let count = if self.start == self.end {
            0
        } else {
            1 + self.ranks % 2
        };
        self.ranks / 2..self.ranks / 2 + count
    }
}

/// Queries in order. They are answered quickest if their ranges move little.
pub(super) type Queries<'a> = &'a mut dyn Iterator<Item = Result<RankQuery>>;

/// The value of each rank asked for. Every query lies within `range`.
pub(super) fn select<K: Ordinal>(
    values: &SpillableBuffer<K>,
    range: Range<u64>,
    queries: Queries,
    space: &Workspace,
) -> Result<SpillableBuffer<K>> {
    if range.end - range.start <= items_in_memory(size_of::<(K, u32)>() + size_of::<u32>(), space) {
        return select_in_memory(values, range, queries, space);
    }
    let part_numbers = part_numbers(values, range.clone(), space)?;
    let (routes, asked) = route(&part_numbers, range.start, queries, space)?;
    let kept = distribute(values, range.start, &part_numbers, &asked, space)?;
    drop(part_numbers);

    let mut answers = Vec::with_capacity(PARTS);
    for (values, asked) in kept.into_iter().zip(asked) {
        answers.push(select(
            &values,
            0..values.len(),
            &mut asked.iter(0..asked.len()),
            space,
        )?);
    }
    merge(&routes, &answers, space)
}

/// The part of each value of `range`. Positions break ties, so equal values split like any others.
fn part_numbers<K: Ordinal>(
    values: &SpillableBuffer<K>,
    range: Range<u64>,
    space: &Workspace,
) -> Result<SpillableBuffer<u8>> {
    let len = range.end - range.start;
    let count = (SAMPLES_PER_PART * PARTS as u64).min(len);
    let stride = len / count;
    let (mut samples, mut one) = (Vec::new(), Vec::new());
    for sample in 0..count {
        // The jitter keeps periodic data from showing the same value every time.
        let jitter = (sample.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 24) % stride;
        let index = range.start + sample * len / count + jitter;
        values.read(index..index + 1, &mut one)?;
        samples.push((one[0], index));
    }
    samples.sort_unstable();
    let splitters: [_; PARTS] = std::array::from_fn(|part| samples[part * samples.len() / PARTS]);

    let mut part_numbers = SpillableBuffer::new(space);
    for (index, value) in range.clone().zip(values.iter(range)) {
        let (value, mut part) = (value?, 0);
        for bit in (0..PARTS.ilog2()).rev() {
            let (splitter, position) = splitters[part + (1 << bit)];
            let reaches = (splitter < value) | ((splitter == value) & (position <= index));
            part += usize::from(reaches) << bit;
        }
        part_numbers.push(part as u8)?;
    }
    Ok(part_numbers)
}

/// How many values of each part lie before a position that moves.
struct PrefixCounts {
    position: u64,
    counts: [u64; PARTS],
    reader: Reader<u8>,
}

impl PrefixCounts {
    /// Returns by how much the count of the parts before `part` grew.
    #[inline]
    fn move_to(
        &mut self,
        position: u64,
        part_numbers: &SpillableBuffer<u8>,
        part: usize,
    ) -> Result<i64> {
        let (crossed, change) = match position >= self.position {
            true => (self.position..position, 1),
            false => (position..self.position, -1),
        };
        let mut growth = 0;
        for index in crossed {
            let number = usize::from(self.reader.get(part_numbers, index)?);
            self.counts[number] = self.counts[number].wrapping_add_signed(change);
            growth += change * i64::from(number < part);
        }
        self.position = position;
        Ok(growth)
    }
}

/// Puts each query to the parts that hold its ranks. Returns the part of each answer, and each
/// part's queries.
fn route(
    part_numbers: &SpillableBuffer<u8>,
    first: u64,
    queries: Queries,
    space: &Workspace,
) -> Result<(SpillableBuffer<u8>, Vec<SpillableBuffer<RankQuery>>)> {
    let (mut routes, mut asked) = (SpillableBuffer::new(space), parts(space));
    let counts = || PrefixCounts {
        position: 0,
        counts: [0; PARTS],
        reader: Reader::new(),
    };
    let (mut at_start, mut at_end) = (counts(), counts());
    // `below` counts the range's values in the parts before `part`.
    let (mut part, mut below) = (0, 0_u64);
    for query in queries {
        let query = query?;
        let growth = at_end.move_to(query.end - first, part_numbers, part)?
            - at_start.move_to(query.start - first, part_numbers, part)?;
        below = below.wrapping_add_signed(growth);
        let held = |part: usize| at_end.counts[part] - at_start.counts[part];
        let mut ranks = query.ranks();
        while !ranks.is_empty() {
            while ranks.start < below {
                part -= 1;
                below -= held(part);
            }
            while ranks.start >= below + held(part) {
                below += held(part);
                part += 1;
            }
            let here = ranks.start - below..(ranks.end - below).min(held(part));
            ranks.start = below + here.end;
            here.clone().try_for_each(|_| routes.push(part as u8))?;
            asked[part].push(RankQuery::new(
                at_start.counts[part]..at_end.counts[part],
                here,
            ))?;
        }
    }
    routes.park()?;
    asked.iter_mut().try_for_each(SpillableBuffer::park)?;
    Ok((routes, asked))
}

/// The values of each part that is asked about.
fn distribute<K: Ordinal>(
    values: &SpillableBuffer<K>,
    first: u64,
    part_numbers: &SpillableBuffer<u8>,
    asked: &[SpillableBuffer<RankQuery>],
    space: &Workspace,
) -> Result<Vec<SpillableBuffer<K>>> {
    let mut kept = parts(space);
    for (number, value) in part_numbers
        .iter(0..part_numbers.len())
        .zip(values.iter(first..first + part_numbers.len()))
    {
        let number = usize::from(number?);
        if asked[number].len() > 0 {
            kept[number].push(value?)?;
        } else {
            value?;
        }
    }
    kept.iter_mut().try_for_each(SpillableBuffer::park)?;
    Ok(kept)
}

fn select_in_memory<K: Ordinal>(
    values: &SpillableBuffer<K>,
    range: Range<u64>,
    queries: Queries,
    space: &Workspace,
) -> Result<SpillableBuffer<K>> {
    let mut sorted = Vec::with_capacity((range.end - range.start) as usize);
    for (index, value) in values.iter(range.clone()).enumerate() {
        sorted.push((value?, index as u32));
    }
    sorted.sort_unstable_by_key(|&(value, _)| value);
    let mut places = vec![0; sorted.len()];
    for (place, &(_, index)) in sorted.iter().enumerate() {
        places[index as usize] = place as u32;
    }

    let mut answers = SpillableBuffer::new(&space.divided_by(2));
    let mut members = RankSet {
        words: vec![0; sorted.len().div_ceil(64)],
        cursor: 0,
        before: 0,
    };
    let mut held = 0..0;
    for query in queries {
        let query = query?;
        let wanted = query.start - range.start..query.end - range.start;
        for (_, indexes) in updates(&mut held, wanted) {
            indexes.for_each(|index| members.toggle(places[index as usize] as usize));
        }
        for rank in query.ranks() {
            answers.push(sorted[members.nth(rank)].0)?;
        }
    }
    answers.park()?;
    Ok(answers)
}

/// A set of small numbers that finds its nth quickly if the last found was near it.
struct RankSet {
    words: Vec<u64>,
    cursor: usize,
    /// How many members are less than `cursor`.
    before: u64,
}

impl RankSet {
    #[inline]
    fn toggle(&mut self, member: usize) {
        let word = &mut self.words[member / 64];
        *word ^= 1 << (member % 64);
        let change = 2 * (*word >> (member % 64) & 1) as i64 - 1;
        self.before = self
            .before
            .wrapping_add_signed(change * i64::from(member < self.cursor));
    }

    #[inline]
    fn nth(&mut self, n: u64) -> usize {
        while self.before > n {
            self.cursor = self.last_before(self.cursor);
            self.before -= 1;
        }
        self.cursor = self.first_from(self.cursor);
        while self.before < n {
            self.cursor = self.first_from(self.cursor + 1);
            self.before += 1;
        }
        self.cursor
    }

    fn first_from(&self, start: usize) -> usize {
        let mut index = start / 64;
        let mut word = self.words[index] & (u64::MAX << (start % 64));
        while word == 0 {
            index += 1;
            word = self.words[index];
        }
        index * 64 + word.trailing_zeros() as usize
    }

    fn last_before(&self, end: usize) -> usize {
        let mut index = end / 64;
        let mut word = self.words[index] & !(u64::MAX << (end % 64));
        while word == 0 {
            index -= 1;
            word = self.words[index];
        }
        index * 64 + word.ilog2() as usize
    }
}
