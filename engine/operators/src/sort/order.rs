//! Finds the order of rows that are in memory, without moving them. Ties keep their order.
//!
//! Each row has one 64-bit entry: its position in the low bits, and above that as much of its keys
//! as fits. Keys are read as a sequence of words, and a word takes only the bits that its range among
//! these rows needs, so several narrow keys share one radix sort. Rows that still tie are ordered
//! again, among themselves, by the words that follow.

use std::cmp::Ordering;
use std::hint::select_unpredictable;
use std::ops::Range;

use super::compare::{FlatKey, Lane, first_difference};
use super::radix::{self, bit_width};
use crate::flat::{Gather, Lookup, Positions};

/// The scratch words that ordering takes for each row.
pub(super) const SCRATCH_WORDS: usize = 2;
pub(super) const SCRATCH_BYTES: usize = SCRATCH_WORDS * size_of::<u64>();

/// Ties this few are settled by comparing their rows.
const FEW_TIES: usize = 8;
/// A word of a string holds this many of its bytes, then a byte for how many there were.
const STRING_WORD_BYTES: usize = 7;

/// The order of all rows of `rows`. `scratch` holds [`SCRATCH_WORDS`] words for each.
pub(super) fn order<'a>(keys: &[FlatKey], rows: &Gather, scratch: &'a mut [u64]) -> Positions<'a> {
    let counts = rows.row_counts();
    let (entries, words) = scratch.split_at_mut(counts.iter().sum());
    let format = Positions {
        entries: &[],
        row_bits: bit_width(counts.iter().max().map_or(0, |&most| most as u64)),
        source_bits: bit_width(counts.len() as u64 - 1),
    };
    let mut filled = 0;
    for (source, &count) in counts.iter().enumerate() {
        let first = (source as u64) << format.row_bits;
        for (entry, position) in entries[filled..filled + count].iter_mut().zip(first..) {
            *entry = position;
        }
        filled += count;
    }
    Orderer { keys, rows, format }.sort(entries, words);
    Positions { entries, ..format }
}

/// A place in the sequence of words that stands for a row's keys.
#[derive(Clone, Copy)]
enum Digit {
    /// Whether this key is NULL.
    Nulls(usize),
    /// This key's lane, or its bytes from this offset.
    Value(usize, usize),
}

impl Digit {
    fn key(self) -> usize {
        let (Self::Nulls(key) | Self::Value(key, _)) = self;
        key
    }
}

struct Orderer<'a> {
    keys: &'a [FlatKey],
    rows: &'a Gather<'a>,
    format: Positions<'static>,
}

impl Orderer<'_> {
    fn position_bits(&self) -> u32 {
        self.format.row_bits + self.format.source_bits
    }

    fn sort(&self, entries: &mut [u64], words: &mut [u64]) {
        let mut unsorted: Vec<(Range<usize>, Digit)> = vec![(0..entries.len(), Digit::Nulls(0))];
        let mut row_counts = Some(self.rows.row_counts());
        while let Some((range, digit)) = unsorted.pop() {
            let (group, words) = (&mut entries[range.clone()], &mut words[..range.len()]);
            let (low_bit, rest) = self.pack(group, row_counts.take(), words, digit);
            if low_bit < u64::BITS && !group.is_sorted() {
                radix::sort(group, words, low_bit);
            }
            if rest.key() == self.keys.len() {
                continue;
            }
            let position_bits = self.position_bits();
            let tie = |a: u64, b: u64| (a ^ b) >> position_bits == 0;
            let mut end = 0;
            while let Some(found) = group[end..]
                .windows(2)
                .position(|pair| tie(pair[0], pair[1]))
            {
                let start = end + found;
                end = start
                    + group[start..]
                        .iter()
                        .take_while(|&&e| tie(e, group[start]))
                        .count();
                let ties = &mut group[start..end];
                if ties.len() <= FEW_TIES {
                    ties.sort_by(|&left, &right| self.compare(rest.key(), left, right));
                } else {
                    ties.iter_mut()
                        .for_each(|entry| *entry &= (1 << position_bits) - 1);
                    unsorted.push((range.start + start..range.start + end, rest));
                }
            }
        }
    }

    fn compare(&self, first_key: usize, left: u64, right: u64) -> Ordering {
        let (left, right) = (self.format.decode(left), self.format.decode(right));
        first_difference(self.keys[first_key..].iter().map(|key| {
            let column = self.rows.column(key.column);
            key.compare(column.get(left), column.get(right))
        }))
    }

    /// Packs the words from `digit` on into the top of the entries, which hold only positions.
    /// Returns the lowest bit that it set, and the first digit that is not wholly in.
    fn pack(
        &self,
        entries: &mut [u64],
        row_counts: Option<&[usize]>,
        words: &mut [u64],
        mut digit: Digit,
    ) -> (u32, Digit) {
        let mut low_bit = u64::BITS;
        while digit.key() < self.keys.len() && low_bit > self.position_bits() {
            if let Digit::Nulls(key) = digit
                && !self.rows.column(self.keys[key].column).is_nullable()
            {
                digit = Digit::Value(key, 0);
            }
            let positions = Positions {
                entries,
                ..self.format
            };
            let next = self.read(
                digit,
                Rows {
                    positions,
                    row_counts,
                },
                words,
            );
            let (min, max) = radix::bounds(words);
            let bits = bit_width(max - min);
            let dropped_bits = bits.saturating_sub(low_bit - self.position_bits());
            if bits > 0 {
                low_bit -= bits - dropped_bits;
                for (entry, word) in entries.iter_mut().zip(&*words) {
                    *entry |= (word - min) >> dropped_bits << low_bit;
                }
            }
            if dropped_bits > 0 {
                break;
            }
            digit = next;
        }
        (low_bit, digit)
    }

    /// Reads each row's word at `digit`, and returns the digit that follows.
    fn read(&self, digit: Digit, rows: Rows, words: &mut [u64]) -> Digit {
        let key = &self.keys[digit.key()];
        let column = self.rows.column(key.column);
        let Digit::Value(index, part) = digit else {
            rows.fill(words, |at| {
                u64::from(column.is_valid(at) == key.options.nulls_first)
            });
            return Digit::Value(digit.key(), 0);
        };
        let next_part = match key.lanes.get(part) {
            Some(lane) => {
                read_lane(column, *lane, rows, words);
                Some(part + 1).filter(|&next| next < key.lanes.len())
            }
            None => read_string(column, part, rows, words),
        };
        if column.is_nullable() {
            // NULLs must tie with each other, and should not widen the range.
            let filler = (rows.positions.iter())
                .position(|at| column.is_valid(at))
                .map_or(0, |row| words[row]);
            rows.update(words, |word, at| {
                select_unpredictable(column.is_valid(at), word, filler)
            });
        }
        if key.options.descending {
            words.iter_mut().for_each(|word| *word = !*word);
        }
        next_part.map_or(Digit::Nulls(index + 1), |part| Digit::Value(index, part))
    }
}

/// The rows whose keys are being read.
#[derive(Clone, Copy)]
struct Rows<'a> {
    positions: Positions<'a>,
    /// For each source, while these are all the rows and none has moved. Then no position is decoded.
    row_counts: Option<&'a [usize]>,
}

impl Rows<'_> {
    /// Replaces each row's word.
    #[inline]
    fn update(self, mut words: &mut [u64], mut change: impl FnMut(u64, (usize, usize)) -> u64) {
        let Some(row_counts) = self.row_counts else {
            let rows = words.iter_mut().zip(self.positions.iter());
            return rows.for_each(|(word, at)| *word = change(*word, at));
        };
        for (source, &count) in row_counts.iter().enumerate() {
            let own;
            (own, words) = words.split_at_mut(count);
            for (row, word) in own.iter_mut().enumerate() {
                *word = change(*word, (source, row));
            }
        }
    }

    #[inline]
    fn fill(self, words: &mut [u64], mut word_of: impl FnMut((usize, usize)) -> u64) {
        self.update(words, |_, at| word_of(at));
    }
}

fn read_lane(column: &Lookup, lane: Lane, rows: Rows, words: &mut [u64]) {
    match (column.width(), lane.width) {
        (Some(8), 8) => rows.fill(words, |at| {
            lane.normalise(u64::from_le_bytes(column.fixed(at)))
        }),
        (Some(4), 4) => {
            rows.fill(words, |at| {
                lane.normalise(u32::from_le_bytes(column.fixed(at)).into())
            });
        }
        _ => rows.fill(words, |at| lane.word(column.value(at))),
    }
}

/// Reads the first word from `offset` on in which the strings differ. Returns the offset after it,
/// unless every string ends within it.
fn read_string(column: &Lookup, offset: usize, rows: Rows, words: &mut [u64]) -> Option<usize> {
    let suffix = |at, offset: usize| column.get(at).map(|v| v.get(offset..).unwrap_or_default());
    let offset =
        offset + shared_prefix_len(rows.positions.iter().filter_map(|at| suffix(at, offset)));
    let mut any_longer = false;
    rows.fill(words, |at| {
        let rest = suffix(at, offset).unwrap_or_default();
        any_longer |= rest.len() > STRING_WORD_BYTES;
        let bytes = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 8];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        u64::from_be_bytes(bytes) & !0xff | rest.len().min(STRING_WORD_BYTES + 1) as u64
    });
    any_longer.then_some(offset + STRING_WORD_BYTES)
}

fn shared_prefix_len<'a>(mut strings: impl Iterator<Item = &'a [u8]>) -> usize {
    let mut shared = strings.next().unwrap_or_default();
    for string in strings {
        if shared.is_empty() {
            break;
        }
        if !string.starts_with(shared) {
            shared = &shared[..shared
                .iter()
                .zip(string)
                .take_while(|(a, b)| a == b)
                .count()];
        }
    }
    shared.len()
}
