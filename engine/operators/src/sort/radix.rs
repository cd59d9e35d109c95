//! Sorts 64-bit entries.
//!
//! Two counting passes over the top bits that vary put nearly every entry in its place. The few
//! groups that share those bits and are still out of order are then sorted by themselves.

/// Below this, counting costs more than comparing.
const FEW: usize = 96;
const DIGIT_BITS: u32 = 11;
const BUCKETS: usize = 1 << DIGIT_BITS;
/// Bits counted beyond those that number the entries, so that few entries share them all.
const SPARE_BITS: u32 = 6;

/// Sorts `entries`, among which those that are equal from `low_bit` up already ascend.
pub(super) fn sort(entries: &mut [u64], scratch: &mut [u64], low_bit: u32) {
    if entries.len() <= FEW {
        return entries.sort_unstable();
    }
    let (min, max) = bounds(entries);
    let base = min >> low_bit << low_bit;
    let top_bit = bit_width(max - base);
    if top_bit <= low_bit {
        return;
    }
    let wanted_bits = (bit_width(entries.len() as u64) + SPARE_BITS).min(2 * DIGIT_BITS);
    let shift = top_bit.saturating_sub(wanted_bits).max(low_bit);
    let prefix = move |entry: u64| ((entry - base) >> shift) as usize;
    count_and_place(
        entries,
        &mut scratch[..entries.len()],
        top_bit - shift,
        prefix,
    );
    if shift == low_bit {
        return;
    }

    let mut next = 0;
    while let Some(found) = entries[next..]
        .windows(2)
        .position(|pair| pair[0] > pair[1])
    {
        let at = next + found;
        let shared = prefix(entries[at]);
        let in_group = |entry: &&u64| prefix(**entry) == shared;
        let start = at - entries[..at].iter().rev().take_while(in_group).count();
        next = at + entries[at..].iter().take_while(in_group).count();
        match &mut entries[start..next] {
            [first, second] => std::mem::swap(first, second),
            group => sort(group, scratch, low_bit),
        }
    }
}

/// A stable sort by a prefix of `bits` bits.
fn count_and_place(
    entries: &mut [u64],
    scratch: &mut [u64],
    bits: u32,
    prefix: impl Fn(u64) -> usize,
) {
    let low_bits = bits / 2;
    let low = |entry| (prefix(entry) & ((1 << low_bits) - 1)) % BUCKETS;
    let high = |entry| (prefix(entry) >> low_bits) % BUCKETS;
    let (mut low_counts, mut high_counts) = ([0; BUCKETS], [0; BUCKETS]);
    for &entry in &*entries {
        low_counts[low(entry)] += 1;
        high_counts[high(entry)] += 1;
    }
    place(entries, scratch, &mut low_counts, low_bits, low);
    place(scratch, entries, &mut high_counts, bits - low_bits, high);
}

#[inline]
fn place(
    from: &[u64],
    to: &mut [u64],
    counts: &mut [u32; BUCKETS],
    bits: u32,
    digit: impl Fn(u64) -> usize,
) {
    let mut start = 0;
    for count in &mut counts[..1 << bits] {
        start += std::mem::replace(count, start);
    }
    for &entry in from {
        let slot = &mut counts[digit(entry)];
        to[*slot as usize] = entry;
        *slot += 1;
    }
}

/// The least and the greatest word.
pub(super) fn bounds(words: &[u64]) -> (u64, u64) {
    words.iter().fold((u64::MAX, 0), |(min, max), &word| {
        (min.min(word), max.max(word))
    })
}

pub(super) fn bit_width(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}
