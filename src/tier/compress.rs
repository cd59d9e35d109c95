//! Whether a block is worth compressing.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::{Duration, Instant},
};

use super::{
    codec::{Codec, Packer},
    settings::Compression,
};
use crate::pages::PAGE_BYTES;

/// Shrinking by this factor is worth its time on any disk, for the space that it saves.
const ALWAYS_WORTHWHILE_RATIO: usize = 4;
const LONGEST_PAUSE_BLOCKS: u32 = 63;

/// Spaces out the tries of [`Compression::Auto`] on one pool's blocks while they do not pay.
///
/// Workers may race on it, which at worst adds or skips a try.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    blocks_to_skip: AtomicU32,
    next_pause_blocks: AtomicU32,
}

impl Backoff {
    fn is_due(&self) -> bool {
        self.blocks_to_skip
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
            .is_err()
    }

    /// One failure costs no pause, since pages of keys and of payload often alternate.
    fn record(&self, paid: bool) {
        let pause = if paid {
            0
        } else {
            self.next_pause_blocks.load(Relaxed)
        };
        self.blocks_to_skip.store(pause, Relaxed);
        let next = if paid {
            0
        } else {
            (2 * pause + 1).min(LONGEST_PAUSE_BLOCKS)
        };
        self.next_pause_blocks.store(next, Relaxed);
    }
}

/// Applies a tier's [`Compression`] setting to blocks.
#[derive(Default)]
pub(crate) struct Compressor(Packer);

impl Compression {
    /// The codec to try on a pool's next block of `len` bytes, if any.
    pub(crate) fn codec_for(self, len: usize, backoff: &Backoff) -> Option<Codec> {
        match self {
            _ if len <= PAGE_BYTES => None,
            Self::None => None,
            Self::Auto if !backoff.is_due() => None,
            Self::Auto | Self::Lz4 => Some(Codec::Lz4),
            Self::Zstd => Some(Codec::Zstd),
        }
    }
}

impl Compressor {
    /// Packs the block into the front of `output`, and returns the length there. Returns `None` if
    /// the block should be written as it is.
    pub(crate) fn compress(
        &mut self,
        codec: Codec,
        block: &[u8],
        output: &mut [u8],
        setting: Compression,
        backoff: &Backoff,
        disk_bytes_per_second: impl FnOnce() -> u64,
    ) -> Option<usize> {
        let start = Instant::now();
        let packed = self.0.pack(codec, block, output);
        if setting != Compression::Auto {
            return packed;
        }
        let took = start.elapsed();
        let paid = |len| pays(block.len(), len, took, disk_bytes_per_second());
        backoff.record(packed.is_some_and(paid));
        // The time is spent already, but a block that barely shrank is not worth unpacking.
        packed.filter(|len| len * 8 <= block.len() * 7)
    }

    /// Whether it holds a Zstandard context.
    pub(crate) fn has_context(&self) -> bool {
        self.0.zstd.is_some()
    }
}

/// Whether packing took less time than the disk would have over the bytes that it saved.
fn pays(raw_bytes: usize, packed_bytes: usize, took: Duration, disk_bytes_per_second: u64) -> bool {
    let saved_seconds = (raw_bytes - packed_bytes) as f64 / disk_bytes_per_second as f64;
    packed_bytes <= (raw_bytes / ALWAYS_WORTHWHILE_RATIO).max(PAGE_BYTES)
        || took.as_secs_f64() < saved_seconds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halving_pays_on_a_slow_disk_alone_and_quartering_on_any() {
        let took = Duration::from_millis(2);
        assert!(pays(1 << 20, 512 << 10, took, 150 << 20));
        assert!(!pays(1 << 20, 512 << 10, took, 3 << 30));
        assert!(pays(1 << 20, 256 << 10, took, 3 << 30));
    }

    #[test]
    fn tries_that_never_pay_become_rare_and_one_that_pays_ends_the_pauses() {
        let backoff = Backoff::default();
        let tries = (0..6400)
            .filter(|_| backoff.is_due())
            .inspect(|_| backoff.record(false));
        assert!((100..110).contains(&tries.count()));
        backoff.record(true);
        backoff.record(false);
        assert!(backoff.is_due());
    }
}
