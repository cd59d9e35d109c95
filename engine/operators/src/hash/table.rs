//! A hash table that numbers distinct keys: open addressing with linear probing.
//!
//! A batch is looked up in stages. Each row first finds a slot by its tag alone. Then the keys are
//! compared a column at a time, and the rare rows whose tag matched by chance probe again.

use std::mem::take;

use super::direct::DirectIndex;
use super::{KeyHasher, mark_unequal};
use crate::flat::{Columns, Table, View};

/// A table with more slots than this does not stay in a core's own cache.
const CACHED_SLOTS: usize = 64 << 10;

pub(crate) struct KeyTable {
    /// Zero if empty. Otherwise the low half of the key's hash, and below it the key's number plus
    /// one. At most half are in use.
    slots: Vec<u64>,
    keys: Table,
    direct: DirectIndex,
    hashes: Vec<u64>,
    new_rows: Vec<u32>,
    equal: Vec<bool>,
}

impl KeyTable {
    /// What a key costs beside its bytes, at most.
    pub const KEY_OVERHEAD_BYTES: usize = 4 * size_of::<u64>();

    pub fn new(column_count: usize) -> Self {
        Self {
            slots: Vec::new(),
            keys: Table::new(column_count),
            direct: DirectIndex::default(),
            hashes: Vec::new(),
            new_rows: Vec::new(),
            equal: Vec::new(),
        }
    }

    /// The distinct keys, by number.
    pub fn keys(&self) -> &Table {
        &self.keys
    }

    pub fn len(&self) -> usize {
        self.keys.row_count()
    }

    pub fn size_bytes(&self) -> usize {
        self.keys.total_bytes() + size_of_val(self.slots.as_slice()) + self.direct.size_bytes()
    }

    /// By how much the slots would grow before a lookup of so many rows.
    pub fn growth_bytes(&self, rows: usize) -> usize {
        slots_for(self.len() + rows).saturating_sub(self.slots.len()) * size_of::<u64>()
    }

    /// Forgets the keys and keeps their memory.
    pub fn clear(&mut self) {
        self.slots.fill(0);
        self.keys.clear();
        self.direct.clear();
    }

    /// Replaces `numbers` with the number of each row's key, adding those that are new. The keys
    /// are the first columns of `source`. `hasher` must be the same until the table is cleared.
    pub fn intern(&mut self, source: &impl Columns, hasher: &KeyHasher, numbers: &mut Vec<u32>) {
        let keys = View::of(source, 0..self.keys.column_count(), 0..source.row_count());
        let (mut direct, mut hashes) = (take(&mut self.direct), take(&mut self.hashes));
        if direct.encode(&keys) {
            direct.look_up(numbers, |rows| {
                let (mut missing, mut numbers) = (Table::new(keys.column_count()), Vec::new());
                missing.append_selected(&keys, rows);
                hasher.hash(missing.columns(), rows.len(), &mut hashes);
                self.intern_hashed(&missing, &hashes, &mut numbers);
                numbers
            });
        } else {
            hasher.hash(keys.columns(), keys.rows, &mut hashes);
            self.intern_hashed(&keys, &hashes, numbers);
        }
        (self.direct, self.hashes) = (direct, hashes);
    }

    /// [`intern`](Self::intern) for a caller that has the hashes.
    pub fn intern_hashed(&mut self, source: &impl Columns, hashes: &[u64], numbers: &mut Vec<u32>) {
        numbers.clear();
        numbers.resize(hashes.len(), 0);
        if self.keys.column_count() == 0 {
            let missing = usize::from(self.len() == 0).min(hashes.len());
            return self.keys.append(source, 0..missing);
        }
        self.reserve(self.len() + hashes.len());
        self.match_tags(hashes, numbers);
        self.keys.append_selected(source, &self.new_rows);
        if self.new_rows.len() == hashes.len() {
            return;
        }

        self.equal.clear();
        self.equal.resize(hashes.len(), true);
        for (held, given) in self.keys.columns().zip(source.columns()) {
            let pairs = numbers.iter().map(|&number| number as usize).zip(0..);
            mark_unequal(held, given, pairs, &mut self.equal);
        }
        if self.equal.iter().fold(true, |all, equal| all & equal) {
            return;
        }
        for row in 0..hashes.len() {
            if !self.equal[row] {
                numbers[row] = self.intern_row(source, row, hashes[row] as u32);
            }
        }
    }

    fn match_tags(&mut self, hashes: &[u64], numbers: &mut [u32]) {
        let (mut next, slots) = (self.len() as u32, self.slots.as_mut_slice());
        let mask = slots.len() - 1;
        if slots.len() > CACHED_SLOTS {
            // Without branches between them, these loads miss the cache side by side.
            let first_slots = hashes.iter().map(|&hash| slots[hash as usize & mask]);
            std::hint::black_box(first_slots.fold(0, |seen, slot| seen | slot));
        }
        self.new_rows.clear();
        for (row, (&hash, number)) in hashes.iter().zip(numbers).enumerate() {
            let (tag, mut at) = (hash as u32, hash as usize & mask);
            *number = loop {
                match slots[at] {
                    0 => {
                        slots[at] = slot(tag, next);
                        self.new_rows.push(row as u32);
                        next += 1;
                        break next - 1;
                    }
                    slot if tag_of(slot) == tag => break number_of(slot),
                    _ => at = (at + 1) & mask,
                }
            };
        }
    }

    /// Whether the table has the key of this row.
    pub fn contains(&self, source: &impl Columns, row: usize, hash: u64) -> bool {
        !self.slots.is_empty() && self.find(source, row, hash as u32).is_ok()
    }

    #[cold]
    fn intern_row(&mut self, source: &impl Columns, row: usize, tag: u32) -> u32 {
        self.find(source, row, tag).unwrap_or_else(|empty| {
            let number = self.len() as u32;
            self.slots[empty] = slot(tag, number);
            self.keys.append(source, row..row + 1);
            number
        })
    }

    /// The number of a row's key, or else the empty slot where it belongs.
    fn find(&self, source: &impl Columns, row: usize, tag: u32) -> Result<u32, usize> {
        let mask = self.slots.len() - 1;
        let mut at = tag as usize & mask;
        while self.slots[at] != 0 {
            let number = number_of(self.slots[at]);
            let mut columns = self.keys.columns().zip(source.columns());
            if tag_of(self.slots[at]) == tag
                && columns.all(|(held, given)| held.get(number as usize) == given.get(row))
            {
                return Ok(number);
            }
            at = (at + 1) & mask;
        }
        Err(at)
    }

    fn reserve(&mut self, keys: usize) {
        let wanted = slots_for(keys);
        if wanted <= self.slots.len() {
            return;
        }
        let old = std::mem::replace(&mut self.slots, vec![0; wanted]);
        for slot in old.into_iter().filter(|&slot| slot != 0) {
            let mut at = tag_of(slot) as usize & (wanted - 1);
            while self.slots[at] != 0 {
                at = (at + 1) & (wanted - 1);
            }
            self.slots[at] = slot;
        }
    }
}

fn slots_for(keys: usize) -> usize {
    (keys * 2).next_power_of_two()
}

#[inline]
fn slot(tag: u32, number: u32) -> u64 {
    u64::from(tag) << 32 | u64::from(number + 1)
}

#[inline]
fn tag_of(slot: u64) -> u32 {
    (slot >> 32) as u32
}

#[inline]
fn number_of(slot: u64) -> u32 {
    slot as u32 - 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flat::{Column, Extents};

    #[test]
    fn keys_whose_hashes_collide_stay_apart() {
        let column = Column {
            valid: Some(&[1, 1, 0, 1, 0, 1]),
            extents: Extents::Uniform(1),
            bytes: b"abaabb",
        };
        let keys = View {
            columns: vec![column],
            rows: 6,
        };
        let (mut table, mut numbers) = (KeyTable::new(1), Vec::new());
        for _ in 0..2 {
            table.intern_hashed(&keys, &[7; 6], &mut numbers);
            assert_eq!(numbers, [0, 1, 2, 0, 2, 1]);
        }
    }

    #[test]
    fn a_key_keeps_its_number_while_the_range_of_keys_changes() {
        for seed in 0..20 {
            println!("seed {seed}");
            let (mut rng, hasher) = (fastrand::Rng::with_seed(seed), KeyHasher::random());
            let (mut table, mut numbers) = (KeyTable::new(2), Vec::new());
            let mut model = std::collections::HashMap::new();
            let mut least = rng.choice([-3, i64::MIN, i64::MAX - 5]).unwrap();
            for _ in 0..60 {
                least = least.wrapping_add(rng.choice([0, 0, 0, 0, 3, -40]).unwrap());
                let wide = Vec::from_iter((0..300).map(|_| least.wrapping_add(rng.i64(0..6))));
                let valid = Vec::from_iter((0..300).map(|_| rng.u8(..5)));
                let width = rng.choice([1, 1, 1, 1, 1, 2]).unwrap();
                let mut text = vec![0; 300 * width];
                text.iter_mut()
                    .step_by(width)
                    .for_each(|at| *at = rng.u8(..3));
                let column = |valid, width, bytes| Column {
                    valid,
                    extents: Extents::Uniform(width),
                    bytes,
                };
                let columns = vec![
                    column(
                        rng.bool().then_some(&valid[..]),
                        8,
                        bytemuck::cast_slice(&wide),
                    ),
                    column(None, width, &text),
                ];
                let keys = View { columns, rows: 300 };
                table.intern(&keys, &hasher, &mut numbers);
                for (row, &number) in numbers.iter().enumerate() {
                    let key = Vec::from_iter(keys.columns().map(|key| key.get(row).map(Vec::from)));
                    assert_eq!(*model.entry(key).or_insert(number), number);
                }
                assert_eq!(table.len(), model.len());
            }
        }
    }
}
