//! Selection among more values than fit in memory, after Floyd and Rivest.
//!
//! A sample gives two pivots that very likely enclose the wanted rank. One reading of the values
//! counts those below and at the pivots, and keeps those between. If the rank lies elsewhere, or
//! too many lie between, the range of candidates has still shrunk, and it is sampled again.

use crate::Result;
use crate::ordinal::Ordinal;

/// Leaves about three values in a hundred between the pivots.
pub(super) const SAMPLE_VALUES: usize = 16 << 10;

/// Visits all the values, in chunks.
pub(super) type Scan<'a> = &'a mut dyn FnMut(&mut dyn FnMut(&[u8])) -> Result<()>;

#[inline]
pub(super) fn ordinals<K: Ordinal>(chunk: &[u8]) -> impl Iterator<Item = K> {
    (chunk.chunks_exact(size_of::<K>())).map(bytemuck::pod_read_unaligned)
}

/// A value and the ranks of its copies. Without copies, the range is empty but still in its place.
#[derive(Clone, Copy)]
struct Pivot<K> {
    value: K,
    first: u64,
    end: u64,
}

/// What one reading of the values has found.
struct Band<K> {
    low: Pivot<K>,
    high: Pivot<K>,
    /// The values between the pivots: all of them, if they fit.
    between: Vec<K>,
}

impl<K: Ordinal> Band<K> {
    fn read(low: K, high: K, capacity: usize, scan: Scan) -> Result<Self> {
        let (mut counts, mut between) = ([0; 4], Vec::new());
        scan(&mut |chunk| {
            let mut own = [0; 4];
            for value in ordinals::<K>(chunk) {
                let tests = [value < low, value <= low, value < high, value <= high];
                own = std::array::from_fn(|test| own[test] + u64::from(tests[test]));
                if (tests[2] & !tests[1]) && between.len() < capacity {
                    between.push(value);
                }
            }
            counts = std::array::from_fn(|test| counts[test] + own[test]);
        })?;
        let pivot = |value, first, end| Pivot { value, first, end };
        Ok(Self {
            low: pivot(low, counts[0], counts[1]),
            high: pivot(high, counts[2], counts[3]),
            between,
        })
    }

    fn value_at(&mut self, rank: u64) -> Option<K> {
        let mut pivots = [self.low, self.high].into_iter();
        if let Some(pivot) = pivots.find(|pivot| (pivot.first..pivot.end).contains(&rank)) {
            return Some(pivot.value);
        }
        let ranks = self.low.end..self.high.first;
        let is_whole = ranks.start + self.between.len() as u64 == ranks.end;
        let index = (is_whole && ranks.contains(&rank)).then(|| (rank - ranks.start) as usize)?;
        Some(*self.between.select_nth_unstable(index).1)
    }
}

pub(super) struct Narrowing<K> {
    count: u64,
    /// Of all the values, in order.
    sample: Vec<K>,
    capacity: usize,
    /// Often holds the next rank too.
    last: Option<Band<K>>,
}

impl<K: Ordinal> Narrowing<K> {
    /// It keeps no more than `capacity` of the `count` values in memory, beside its samples.
    pub fn new(count: u64, mut sample: Vec<K>, capacity: usize) -> Self {
        sample.sort_unstable();
        Self {
            count,
            sample,
            capacity: capacity.max(1024),
            last: None,
        }
    }

    pub fn value_at(&mut self, rank: u64, scan: Scan) -> Result<K> {
        if let Some(value) = self.last.as_mut().and_then(|band| band.value_at(rank)) {
            return Ok(value);
        }
        // The candidates lie strictly between two values, and have these ranks.
        let (mut low, mut high, mut ranks) = (K::MIN, K::MAX, 0..self.count);
        let mut sample = self.sample.clone();
        loop {
            let candidates = ranks.end - ranks.start;
            let (mut from, mut to) = (low, high);
            if candidates as usize > self.capacity && !sample.is_empty() {
                let part = (rank - ranks.start) as f64 / candidates as f64;
                let (middle, margin) =
                    ((part * sample.len() as f64) as usize, sample.len().isqrt());
                from = sample[middle.saturating_sub(2 * margin).min(sample.len() - 1)];
                to = sample[(middle + 2 * margin).min(sample.len() - 1)];
            }
            self.last = None;
            let band = self.last.insert(Band::read(from, to, self.capacity, scan)?);
            if let Some(value) = band.value_at(rank) {
                return Ok(value);
            }
            for pivot in [band.low, band.high] {
                if rank >= pivot.end {
                    (low, ranks.start) = (pivot.value, pivot.end);
                } else if pivot.value < high {
                    (high, ranks.end) = (pivot.value, pivot.first);
                }
            }
            sample = self.sample_between(low, high, ranks.end - ranks.start, scan)?;
        }
    }

    fn sample_between(&self, low: K, high: K, candidates: u64, scan: Scan) -> Result<Vec<K>> {
        let stride = candidates.div_ceil(SAMPLE_VALUES.min(self.capacity) as u64);
        let (mut sample, mut seen) = (Vec::new(), 0);
        scan(&mut |chunk| {
            for value in ordinals::<K>(chunk).filter(|&value| low < value && value < high) {
                sample.extend((seen % stride == 0).then_some(value));
                seen += 1;
            }
        })?;
        sample.sort_unstable();
        Ok(sample)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_rank_is_found_from_any_sample() {
        for seed in 0..24 {
            println!("seed {seed}");
            let mut rng = fastrand::Rng::with_seed(seed);
            let spread = rng.choice([1, 3, 500, 1 << 40]).unwrap();
            let mut values: Vec<i64> = (0..9000).map(|_| rng.i64(-spread..spread)).collect();
            let bytes = bytemuck::cast_slice(&values).to_vec();
            values.sort_unstable();
            // The least values make the worst sample.
            let mut narrowing = Narrowing::new(9000, values[..rng.usize(..50)].to_vec(), 0);
            for rank in [0, 8999, rng.usize(..9000), 4500, 4501] {
                let scan: Scan = &mut |visit| {
                    bytes.chunks(800).for_each(visit);
                    Ok(())
                };
                assert_eq!(narrowing.value_at(rank as u64, scan).unwrap(), values[rank]);
            }
        }
    }
}
