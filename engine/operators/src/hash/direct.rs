//! An array in front of a hash table, for keys that are short and lie close together.
//!
//! Each key column is one digit of a row's code: zero for NULL, and otherwise the value's distance
//! from the least that has been seen. The code indexes an array of the keys' numbers, so a row is
//! neither hashed nor compared. The array is only a cache, and is emptied whenever the digits change.

use crate::flat::{Column, Columns};

/// The array stays within a core's own cache.
const MOST_CODES: u64 = 16 << 10;
/// It also takes no more memory than one batch of new keys would take in the hash table.
const CODES_PER_ROW: u64 = 8;
/// After a batch whose keys have no codes, this many are not looked at.
const PAUSE_BATCHES: u32 = 32;
/// A smaller batch would not repay the emptying of the array.
const FEWEST_ROWS: usize = 256;
const UNKNOWN: u32 = u32::MAX;
const REQUESTED: u32 = u32::MAX - 1;

/// The values of one column that have codes: `2^bits` of them, from `least` on.
#[derive(Clone, Copy)]
struct Digit {
    width: usize,
    least: i64,
    bits: u32,
}

#[derive(Default)]
pub(super) struct DirectIndex {
    digits: Vec<Digit>,
    numbers: Vec<u32>,
    codes: Vec<u32>,
    pause_batches: u32,
}

/// Evaluates `$body` with `$words` as an iterator over a column's values, or else `$otherwise`.
macro_rules! with_words {
    ($column:expr, $words:ident => $body:expr, $otherwise:expr) => {
        with_words!($column, $words => $body, $otherwise; 1 i8, 2 i16, 4 i32, 8 i64)
    };
    ($column:expr, $words:ident => $body:expr, $otherwise:expr; $($width:literal $int:ty),*) => {
        match $column.width() {
            $(Some($width) => {
                let values = $column.bytes.as_chunks::<$width>().0.iter();
                let $words = values.map(|&value| i64::from(<$int>::from_le_bytes(value)));
                $body
            })*
            _ => $otherwise,
        }
    };
}

impl Digit {
    fn radix(self) -> u64 {
        (1 << self.bits) + 1
    }

    /// A digit for the first `rows` values of `column`, and for those of an `old` digit.
    fn covering(column: Column, rows: usize, old: Option<Self>) -> Option<Self> {
        let width = column.width()?;
        let old = old.filter(|old| old.width == width);
        let start = old.map(|old| (old.least, old.least.saturating_add((1 << old.bits) - 1)));
        let widen = |range: Option<(i64, i64)>, (row, word): (usize, i64)| match range {
            _ if !column.is_valid(row) => range,
            Some((least, greatest)) => Some((least.min(word), greatest.max(word))),
            None => Some((word, word)),
        };
        let range = with_words!(column, words => (0..rows).zip(words).fold(start, widen), None?);
        let (least, greatest) = range.unwrap_or_default();
        let distance = Some(greatest.abs_diff(least)).filter(|&far| far < MOST_CODES)?;
        let bits = u64::BITS - distance.leading_zeros();
        Some(Self { width, least, bits })
    }

    /// Appends the digit to each code. Returns whether it covers every value.
    fn append(self, column: Column, codes: &mut [u32]) -> bool {
        let (radix, mut distances) = (self.radix() as u32, 0);
        let mut append = |code: &mut u32, word: i64, is_valid: bool| {
            let distance = word.wrapping_sub(self.least) as u64 * u64::from(is_valid);
            distances |= distance;
            let digit = (distance as u32).wrapping_add(is_valid.into());
            *code = code.wrapping_mul(radix).wrapping_add(digit);
        };
        with_words!(column, words => {
            let rows = codes.iter_mut().zip(words);
            match column.valid {
                None => rows.for_each(|(code, word)| append(code, word, true)),
                Some(valid) => (rows.zip(valid))
                    .for_each(|((code, word), &valid)| append(code, word, valid != 0)),
            }
        }, return false);
        column.width() == Some(self.width) && distances >> self.bits == 0
    }
}

impl DirectIndex {
    pub fn size_bytes(&self) -> usize {
        size_of_val(self.numbers.as_slice())
    }

    /// Forgets the numbers.
    pub fn clear(&mut self) {
        self.numbers.fill(UNKNOWN);
    }

    /// Computes the codes of a batch of keys. Returns whether all of them have one.
    pub fn encode(&mut self, keys: &impl Columns) -> bool {
        if self.pause_batches > 0 || keys.row_count() < FEWEST_ROWS {
            self.pause_batches = self.pause_batches.saturating_sub(1);
            return false;
        }
        if self.try_encode(keys) {
            return true;
        }
        let old = |index| self.digits.get(index).copied();
        let columns = keys.columns().enumerate();
        let digits = columns.map(|(at, key)| Digit::covering(key, keys.row_count(), old(at)));
        let digits: Vec<_> = digits.collect::<Option<_>>().unwrap_or_default();
        let radixes = digits.iter().map(|digit| digit.radix());
        let count = radixes.fold(1, u64::saturating_mul);
        if digits.is_empty() || count > MOST_CODES.min(CODES_PER_ROW * keys.row_count() as u64) {
            *self = Self::default();
            self.pause_batches = PAUSE_BATCHES;
            return false;
        }
        (self.digits, self.numbers) = (digits, vec![UNKNOWN; count as usize]);
        self.try_encode(keys)
    }

    fn try_encode(&mut self, keys: &impl Columns) -> bool {
        self.codes.clear();
        self.codes.resize(keys.row_count(), 0);
        let mut columns = self.digits.iter().zip(keys.columns());
        !self.numbers.is_empty() && columns.all(|(digit, key)| digit.append(key, &mut self.codes))
    }

    /// Replaces `numbers` with those of the rows that were last encoded. `intern` is given the first
    /// row of each key that the array lacks, and returns their numbers.
    pub fn look_up(&mut self, numbers: &mut Vec<u32>, intern: impl FnOnce(&[u32]) -> Vec<u32>) {
        self.gather(numbers);
        if !numbers.iter().fold(false, |any, &n| any | (n == UNKNOWN)) {
            return;
        }
        let mut first_rows = Vec::new();
        for (row, &code) in (0..).zip(&self.codes) {
            if self.numbers[code as usize] == UNKNOWN {
                self.numbers[code as usize] = REQUESTED;
                first_rows.push(row);
            }
        }
        for (&row, number) in first_rows.iter().zip(intern(&first_rows)) {
            self.numbers[self.codes[row as usize] as usize] = number;
        }
        self.gather(numbers);
    }

    fn gather(&self, numbers: &mut Vec<u32>) {
        numbers.clear();
        numbers.extend(self.codes.iter().map(|&code| self.numbers[code as usize]));
    }
}
