//! Runs that are longer than memory, for an input that would otherwise make too many.
//!
//! Waiting rows are kept apart by ranges of their first key, in one backlog for all threads. Whenever
//! memory is full, a thread sorts the next range in turn, and each sweep over the ranges is one run.
//! A range is at its fullest when its turn comes, so a run holds about twice the rows that wait. This
//! is replacement selection, a range at a time. Ranges that fit the input badly only shorten the runs.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::Mutex;
use spillring::{Need, Pool};

use super::compare::FlatKey;
use super::run::Run;
use super::sizes::LARGEST_PAGE_BYTES;
use super::spec::Spec;
use super::waiting::Waiting;
use crate::Result;
use crate::flat::{Column, Columns, Gather, PAGE_ROWS, Page, Positions, StoredPage};

const RANGES: usize = 8;
/// How much is divided at a time: little enough for the cache, and enough to make good pages.
const DIVIDED_BYTES: usize = 2 * LARGEST_PAGE_BYTES;
/// Dividing the rows of more columns would mostly make page headers.
const MOST_COLUMNS: usize = 256;
/// A prefix of a long key divides the others nearly as well.
const SPLITTER_BYTES: usize = 256;

pub(super) struct Sweep<'a> {
    key: &'a FlatKey,
    /// The least key of every range but the first.
    splitters: [Option<Vec<u8>>; RANGES - 1],
    backlog: Mutex<Backlog>,
}

#[derive(Default)]
struct Backlog {
    ranges: [Waiting; RANGES],
    /// The next turn. Turns count through the ranges, in one sweep after another.
    turn: usize,
    /// What threads have taken and are still sorting.
    sorting_bytes: usize,
    taken_bytes: usize,
    /// By their turns.
    sorted: BTreeMap<usize, Run>,
}

/// Rows of one range, for a thread to sort.
pub(super) struct Turn {
    pub waiting: Waiting,
    number: usize,
    bytes: usize,
}

impl Turn {
    pub fn run_number(&self) -> usize {
        self.number / RANGES
    }
}

impl<'a> Sweep<'a> {
    /// Whether to sweep, if the runs would otherwise be so many that their pages had this size.
    pub fn pays(sort: &Spec, page_bytes: usize) -> bool {
        page_bytes < LARGEST_PAGE_BYTES / 2
            && sort.layout.column_count() <= MOST_COLUMNS
            && !sort.keys.is_empty()
    }

    /// Divides the keys so that the rows of `sample` would fill the ranges about evenly.
    pub fn new(key: &'a FlatKey, sample: &Run) -> Result<Self> {
        let mut splitters: [_; RANGES - 1] = Default::default();
        for (range, splitter) in (1..).zip(&mut splitters) {
            let stored = &sample.pages[sample.pages.len() * range / RANGES];
            let guard = stored.block.pin_blocking()?;
            let page = Page::new(&guard);
            let value = page.column(key.column).get(0);
            *splitter = value.map(|value| value[..value.len().min(SPLITTER_BYTES)].to_vec());
        }
        Ok(Self {
            key,
            splitters,
            backlog: Mutex::default(),
        })
    }

    /// Copies rows to pages of their ranges.
    pub fn add(&self, pool: &Pool, source: &impl Columns) -> Result<()> {
        let gather = Gather::new(std::slice::from_ref(source));
        let capacity_bytes = StoredPage::capacity_bytes(LARGEST_PAGE_BYTES, source.column_count());
        let mut start = 0;
        while start < source.row_count() {
            let most = start..source.row_count().min(start + PAGE_ROWS);
            let end = source.prefix_within(most, DIVIDED_BYTES).end.max(start + 1);
            let divided = self.divide(source.column(self.key.column), start..end);
            for (range, entries) in divided.iter().enumerate() {
                let mut rest = Positions {
                    entries,
                    row_bits: u32::BITS,
                    source_bits: 0,
                };
                while rest.len() > 0 {
                    let page = gather.to_page(pool, gather.part_within(rest, capacity_bytes))?;
                    rest = rest.slice(page.rows..rest.len());
                    self.backlog.lock().ranges[range].push(page);
                }
            }
            start = end;
        }
        Ok(())
    }

    /// The rows of each range.
    fn divide(&self, keys: Column, rows: Range<usize>) -> [Vec<u64>; RANGES] {
        let mut divided: [_; RANGES] =
            std::array::from_fn(|_| Vec::with_capacity(2 * rows.len() / RANGES));
        let splitters = self.splitters.each_ref().map(Option::as_deref);
        if let Some(word_of) = self.key.as_word() {
            let splitters = splitters.map(&word_of);
            for row in rows {
                let word = word_of(keys.get(row));
                let range = splitters.iter().filter(|&&least| least <= word).count();
                divided[range].push(row as u64);
            }
        } else {
            for row in rows {
                let key = keys.get(row);
                let range =
                    splitters.partition_point(|&least| self.key.compare(least, key).is_le());
                divided[range].push(row as u64);
            }
        }
        divided
    }

    /// The memory of the rows that wait or are being sorted.
    pub fn held_bytes(&self) -> usize {
        let backlog = self.backlog.lock();
        backlog.ranges.iter().map(Waiting::bytes).sum::<usize>() + backlog.sorting_bytes
    }

    /// The length of a run, once there has been one.
    pub fn run_bytes(&self) -> Option<usize> {
        let backlog = self.backlog.lock();
        (backlog.turn >= RANGES).then(|| backlog.taken_bytes / backlog.turn * RANGES)
    }

    /// Takes up to `limit_bytes` of the next range that has any rows.
    pub fn next_turn(&self, limit_bytes: usize) -> Option<Turn> {
        let mut backlog = self.backlog.lock();
        let mut turns = backlog.turn..backlog.turn + RANGES;
        let number = turns.find(|turn| backlog.ranges[turn % RANGES].bytes() > 0)?;
        let waiting = backlog.ranges[number % RANGES].take(limit_bytes);
        let bytes = waiting.bytes();
        backlog.turn = number + 1;
        backlog.sorting_bytes += bytes;
        backlog.taken_bytes += bytes;
        Some(Turn {
            waiting,
            number,
            bytes,
        })
    }

    /// Keeps `part` for its run. What the thread had no memory to sort waits for the next sweep.
    pub fn end_turn(&self, mut turn: Turn, part: Run) {
        let range = turn.number % RANGES;
        if range > 0 {
            part.pages[0].block.hint(Need::Later);
        }
        let mut backlog = self.backlog.lock();
        backlog.sorting_bytes -= turn.bytes;
        backlog.taken_bytes -= turn.waiting.bytes();
        while let Some(page) = turn.waiting.pop() {
            backlog.ranges[range].push(page);
        }
        backlog.sorted.insert(turn.number, part);
    }

    pub fn into_runs(self) -> impl Iterator<Item = Run> {
        let mut runs = BTreeMap::<_, Run>::new();
        for (turn, part) in self.backlog.into_inner().sorted {
            let run = runs.entry(turn / RANGES).or_default();
            run.pages.extend(part.pages);
        }
        runs.into_values()
    }
}
