//! Hashes and compares keys a column at a time. Here NULL equals NULL.

use std::hash::{BuildHasher, Hasher, RandomState};

use foldhash::SharedSeed;
use foldhash::quality::FoldHasher;

use crate::flat::Column;

/// Hashes keys with a random seed. A value's hash does not depend on how its column is laid out.
#[derive(Clone, Debug)]
pub(crate) struct KeyHasher {
    seed: u64,
    shared: SharedSeed,
}

impl KeyHasher {
    pub fn random() -> Self {
        let random = RandomState::new();
        Self {
            seed: random.hash_one(0),
            shared: SharedSeed::from_u64(random.hash_one(1)),
        }
    }

    /// Replaces `hashes` with one hash for each of `rows` rows of these columns.
    pub fn hash<'a>(
        &self,
        keys: impl IntoIterator<Item = Column<'a>>,
        rows: usize,
        hashes: &mut Vec<u64>,
    ) {
        hashes.clear();
        hashes.resize(rows, self.seed);
        for key in keys {
            match key.width() {
                Some(1) => self.add_fixed::<1>(key, hashes),
                Some(4) => self.add_fixed::<4>(key, hashes),
                Some(8) => self.add_fixed::<8>(key, hashes),
                Some(16) => self.add_fixed::<16>(key, hashes),
                _ => self.add(key.valid, (0..rows).map(|row| key.value(row)), hashes),
            }
        }
    }

    fn add_fixed<const WIDTH: usize>(&self, key: Column, hashes: &mut [u64]) {
        let values = key.bytes.as_chunks::<WIDTH>().0.iter();
        self.add(key.valid, values.map(|value| value.as_slice()), hashes);
    }

    /// Mixes one value into each hash.
    #[inline]
    fn add<'a>(
        &self,
        valid: Option<&[u8]>,
        values: impl Iterator<Item = &'a [u8]>,
        hashes: &mut [u64],
    ) {
        let mix = |hash: u64, value: &[u8]| {
            let mut hasher = FoldHasher::with_seed(hash, &self.shared);
            hasher.write(value);
            hasher.finish()
        };
        let rows = hashes.iter_mut().zip(values);
        match valid {
            None => rows.for_each(|(hash, value)| *hash = mix(*hash, value)),
            Some(valid) => rows.zip(valid).for_each(|((hash, value), &valid)| {
                let (present, null) = (mix(*hash, value), mix(!*hash, &[]));
                *hash = if valid != 0 { present } else { null };
            }),
        }
    }
}

/// Clears `equal[i]` for each pair `i` of a left row and a right row whose values differ.
#[inline]
pub(crate) fn mark_unequal(
    left: Column,
    right: Column,
    pairs: impl Iterator<Item = (usize, usize)>,
    equal: &mut [bool],
) {
    #[inline]
    fn mark(
        (left, right): (Column, Column),
        pairs: impl Iterator<Item = (usize, usize)>,
        equal: &mut [bool],
        same: impl Fn(usize, usize) -> bool,
    ) {
        let pairs = equal.iter_mut().zip(pairs);
        if left.valid.is_none() && right.valid.is_none() {
            return pairs.for_each(|(equal, (a, b))| *equal &= same(a, b));
        }
        for (equal, (a, b)) in pairs {
            let valid = left.is_valid(a);
            *equal &= (valid == right.is_valid(b)) & (!valid | same(a, b));
        }
    }

    fn fixed<'a, const WIDTH: usize>(
        (left, right): (Column<'a>, Column<'a>),
    ) -> impl Fn(usize, usize) -> bool + 'a {
        let [left, right] = [left, right].map(|column| column.bytes.as_chunks::<WIDTH>().0);
        move |a, b| left[a] == right[b]
    }

    let both = (left, right);
    match left.width().filter(|&width| right.width() == Some(width)) {
        Some(1) => mark(both, pairs, equal, fixed::<1>(both)),
        Some(4) => mark(both, pairs, equal, fixed::<4>(both)),
        Some(8) => mark(both, pairs, equal, fixed::<8>(both)),
        Some(16) => mark(both, pairs, equal, fixed::<16>(both)),
        _ => mark(both, pairs, equal, |a, b| left.value(a) == right.value(b)),
    }
}
