//! Finds the rows of a table that have a given key.
//!
//! A directory gives the first row of each distinct key, and a chain links the others. Packed codes
//! that lie close together index an array, directly or by their rank in a bitmap. Others go to an
//! open-addressing table with linear probing. A lookup works on a whole batch in stages that have
//! no unpredictable branch, so that its cache misses overlap.

use std::hash::{BuildHasher, RandomState};

use spillring::Pool;

use super::words::{NONE, Words};
use crate::Result;
use crate::flat::{Column, View};
use crate::hash::mark_unequal;
use crate::join::codes::{CodeRange, KeyCoder};

const SLOTS_PER_ROW: usize = 3;
/// A range of up to this many codes indexes an array, however few of them occur.
const SHORT_RANGE: usize = 4096;
/// Codes are computed for this many rows at a time.
const STEP_ROWS: usize = 1024;

pub(in crate::join) struct KeyIndex {
    directory: Directory,
    /// For each row the next with its key. `None` if no two rows share a key.
    chains: Option<Words<u32>>,
}

enum Directory {
    /// The first row of each code in the range, and then [`NONE`].
    Direct(CodeRange, Words<u32>),
    Ranked(Ranks, Words<u32>),
    Hashed(Slots),
}

#[derive(PartialEq)]
enum Density {
    Dense,
    Sparse,
    Scattered,
}

impl Density {
    fn of(rows: usize, range: Option<CodeRange>) -> Self {
        match range.map(CodeRange::len) {
            Some(len) if len <= rows + rows / 2 + SHORT_RANGE => Self::Dense,
            Some(len) if len <= 64 * rows + 16 * SHORT_RANGE => Self::Sparse,
            _ => Self::Scattered,
        }
    }
}

impl KeyIndex {
    /// The most that the index of `rows` rows takes, if their packed codes lie within `range`.
    pub fn bytes(rows: usize, range: Option<CodeRange>) -> usize {
        let len = range.map_or(0, CodeRange::len);
        let directory = match Density::of(rows, range) {
            Density::Dense | Density::Sparse => (6 * rows).max(4 * rows + len / 4),
            Density::Scattered => (4 * SLOTS_PER_ROW + 8) * rows,
        };
        directory + 4 * rows + 4 * SHORT_RANGE
    }

    pub fn new(pool: &Pool, coder: &KeyCoder, keys: &View) -> Result<Self> {
        let range = coder.is_exact().then(|| {
            let mut range = CodeRange::EMPTY;
            for_each_step(coder, keys, |_, codes| {
                range = range.union(CodeRange::of(codes.iter().copied()));
            });
            range
        });
        let mut chains = Words::filled(pool, keys.rows, NONE)?;
        let directory = match (Density::of(keys.rows, range), range) {
            (Density::Dense, Some(range)) => {
                let len = range.len();
                let mut heads = Words::filled(pool, len + 1, NONE)?;
                link(coder, keys, &mut heads, &mut chains, |code| {
                    range.offset(code, len)
                });
                Directory::Direct(range, heads)
            }
            (Density::Sparse, Some(range)) => {
                let ranks = Ranks::new(pool, coder, keys, range)?;
                let mut heads = Words::filled(pool, ranks.distinct + 1, NONE)?;
                link(coder, keys, &mut heads, &mut chains, ranks.ranker());
                Directory::Ranked(ranks, heads)
            }
            _ => Directory::Hashed(Slots::new(pool, coder, keys, &mut chains)?),
        };
        let has_duplicates = chains.iter().any(|&next| next != NONE);
        Ok(Self {
            directory,
            chains: has_duplicates.then_some(chains),
        })
    }

    pub fn chains(&self) -> Option<&[u32]> {
        self.chains.as_deref()
    }

    /// Whether some key has more than `rows` rows.
    pub fn has_chain_longer_than(&self, rows: usize) -> bool {
        let Some(chains) = self.chains() else {
            return false;
        };
        let heads: &[u32] = match &self.directory {
            Directory::Direct(_, heads) | Directory::Ranked(_, heads) => heads,
            Directory::Hashed(slots) => &slots.heads,
        };
        let next = |&row: &u32| chains.get(row as usize).copied();
        let is_long = |&head| {
            std::iter::successors(Some(head), next)
                .nth(rows + 1)
                .is_some()
        };
        heads.iter().any(is_long)
    }

    /// The first row of `table` with the keys of each row of `probe`.
    pub fn find(&self, coder: &KeyCoder, table: &View, probe: &View) -> Vec<u32> {
        fn look_up(codes: &[u64], heads: &[u32], place: impl Fn(u64) -> usize) -> Vec<u32> {
            codes.iter().map(|&code| heads[place(code)]).collect()
        }
        let mut codes = Vec::new();
        coder.encode(&probe.columns, probe.rows, &mut codes);
        match &self.directory {
            Directory::Direct(range, heads) => {
                let len = range.len();
                look_up(&codes, heads, |code| range.offset(code, len))
            }
            Directory::Ranked(ranks, heads) => look_up(&codes, heads, ranks.ranker()),
            Directory::Hashed(slots) => {
                let mut heads = slots.find(&codes);
                if !coder.is_exact() {
                    slots.verify(table, probe, &codes, &mut heads);
                }
                heads
            }
        }
    }
}

/// Visits the codes of all rows, a step at a time from the last step to the first.
fn for_each_step(coder: &KeyCoder, keys: &View, mut visit: impl FnMut(usize, &[u64])) {
    let mut codes = Vec::new();
    for start in (0..keys.rows).step_by(STEP_ROWS).rev() {
        let rows = start..keys.rows.min(start + STEP_ROWS);
        let step = View::of(keys, 0..keys.columns.len(), rows);
        coder.encode(&step.columns, step.rows, &mut codes);
        visit(start, &codes);
    }
}

/// Chains the rows of each key in their order, from the head at the key's `place`.
fn link(
    coder: &KeyCoder,
    keys: &View,
    heads: &mut [u32],
    chains: &mut [u32],
    place: impl Fn(u64) -> usize,
) {
    for_each_step(coder, keys, |start, codes| {
        for (row, &code) in (start..start + codes.len()).zip(codes).rev() {
            chains[row] = std::mem::replace(&mut heads[place(code)], row as u32);
        }
    });
}

/// Numbers the distinct codes of a range.
struct Ranks {
    range: CodeRange,
    /// For each 32 codes: a bit for each that occurs, and how many occur before them.
    words: Words<[u32; 2]>,
    distinct: usize,
}

impl Ranks {
    fn new(pool: &Pool, coder: &KeyCoder, keys: &View, range: CodeRange) -> Result<Self> {
        let len = range.len();
        let mut block = Words::filled(pool, len / 32 + 1, [0u32; 2])?;
        let words = &mut *block;
        for_each_step(coder, keys, |_, codes| {
            for offset in codes.iter().map(|&code| range.offset(code, len)) {
                words[offset / 32][0] |= 1 << (offset % 32);
            }
        });
        let mut distinct = 0;
        for [bits, before] in words {
            *before = distinct;
            distinct += bits.count_ones();
        }
        Ok(Self {
            range,
            words: block,
            distinct: distinct as usize,
        })
    }

    /// Gives a code its rank, or `distinct` if it does not occur.
    fn ranker(&self) -> impl Fn(u64) -> usize {
        let (words, len) = (&*self.words, self.range.len());
        move |code| {
            let offset = self.range.offset(code, len);
            let ([bits, before], bit) = (words[offset / 32], 1 << (offset % 32));
            let rank = before + (bits & (bit - 1)).count_ones();
            std::hint::select_unpredictable(bits & bit != 0, rank as usize, self.distinct)
        }
    }
}

struct Slots {
    seed: u64,
    /// The first row of one key in each, or [`NONE`].
    heads: Words<u32>,
    /// The code of each row.
    codes: Words<u64>,
}

impl Slots {
    fn new(pool: &Pool, coder: &KeyCoder, keys: &View, chains: &mut [u32]) -> Result<Self> {
        let mut slots = Self {
            seed: RandomState::new().hash_one(0),
            heads: Words::filled(pool, keys.rows * SLOTS_PER_ROW + 1, NONE)?,
            codes: Words::filled(pool, keys.rows, 0)?,
        };
        let (home, is_exact) = (slots.home(), coder.is_exact());
        let (heads, codes) = (&mut *slots.heads, &mut *slots.codes);
        for_each_step(coder, keys, |start, step| {
            codes[start..][..step.len()].copy_from_slice(step);
            // Loading the slots first overlaps the cache misses that the branches below would not.
            std::hint::black_box(step.iter().fold(0, |all, &code| all ^ heads[home(code)]));
            for (row, &code) in (start..start + step.len()).zip(step).rev() {
                let slot = search(heads, home(code), |head| {
                    codes[head] == code && (is_exact || same_keys(keys, head, keys, row))
                });
                chains[row] = std::mem::replace(&mut heads[slot], row as u32);
            }
        });
        Ok(slots)
    }

    /// Gives a code the slot at which its search starts.
    fn home(&self) -> impl Fn(u64) -> usize + use<> {
        let (seed, slots) = (self.seed, self.heads.len() as u64);
        move |code| {
            let product = u128::from(code ^ seed) * 0x9e37_79b9_7f4a_7c15;
            let folded = product as u64 ^ (product >> 64) as u64;
            let mixed = folded.wrapping_mul(0xd6e8_feb8_6659_fd93);
            (((mixed >> 32) * slots) >> 32) as usize
        }
    }

    /// The first head with each code. Each round advances every unfinished search by one slot.
    fn find(&self, wanted: &[u64]) -> Vec<u32> {
        let (heads, codes, home) = (&*self.heads, &*self.codes, self.home());
        let mut found = vec![NONE; wanted.len()];
        let homes = wanted.iter().map(|&code| home(code) as u32);
        let mut searches: Vec<(u32, u32)> = homes.zip(0..wanted.len() as u32).collect();
        while !searches.is_empty() {
            for &(slot, row) in &searches {
                found[row as usize] = heads[slot as usize];
            }
            let mut unfinished = 0;
            for index in 0..searches.len() {
                let (slot, row) = searches[index];
                let head = found[row as usize];
                let code = codes[(head as usize).min(codes.len() - 1)];
                searches[unfinished] = (following(slot as usize, heads.len()) as u32, row);
                unfinished += usize::from((head != NONE) & (code != wanted[row as usize]));
            }
            searches.truncate(unfinished);
        }
        found
    }

    /// Searches again, by the keys themselves, for any row whose hash has led to another key.
    fn verify(&self, table: &View, probe: &View, codes: &[u64], found: &mut [u32]) {
        let (mut hits, mut count) = (vec![0; found.len()], 0);
        for (row, &head) in found.iter().enumerate() {
            hits[count] = row;
            count += usize::from(head != NONE);
        }
        hits.truncate(count);
        let mut equal = vec![true; count];
        for (&own, &other) in table.columns.iter().zip(&probe.columns) {
            let pairs = hits.iter().map(|&row| (found[row] as usize, row));
            mark_unequal(own, other, pairs, &mut equal);
        }
        for (row, _) in hits.into_iter().zip(equal).filter(|(_, equal)| !equal) {
            let is_wanted = |head| same_keys(table, head, probe, row);
            found[row] = self.heads[search(&self.heads, self.home()(codes[row]), is_wanted)];
        }
    }
}

/// The first slot from `slot` on that is empty or holds the wanted row.
#[inline]
fn search(heads: &[u32], mut slot: usize, is_wanted: impl Fn(usize) -> bool) -> usize {
    while heads[slot] != NONE && !is_wanted(heads[slot] as usize) {
        slot = following(slot, heads.len());
    }
    slot
}

#[inline]
fn following(slot: usize, slots: usize) -> usize {
    if slot + 1 == slots { 0 } else { slot + 1 }
}

fn same_keys(a: &View, a_row: usize, b: &View, b_row: usize) -> bool {
    let same = |(a, b): (&Column, &Column)| a.get(a_row) == b.get(b_row);
    a.columns.iter().zip(&b.columns).all(same)
}
