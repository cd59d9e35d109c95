//! The memory limit, and the part of it that the runtime keeps for itself.

use crate::error::{Error, Result};

const SMALLEST_LIMIT_BYTES: usize = 64 << 10;
/// Keeps every sum of sizes far from overflow. No machine has so much.
const LARGEST_LIMIT_BYTES: usize = usize::MAX >> 8;
/// The headroom is this fraction of the limit, up to [`LARGEST_HEADROOM_BYTES`].
const HEADROOM_DIVISOR: usize = 16;
const LARGEST_HEADROOM_BYTES: usize = 32 << 20;

/// A memory limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    limit_bytes: usize,
}

impl Budget {
    pub(crate) fn new(limit_bytes: usize) -> Result<Self> {
        if limit_bytes < SMALLEST_LIMIT_BYTES {
            let what = "the runtime".into();
            return Err(Error::LimitTooSmall {
                what,
                limit_bytes,
                needed_bytes: SMALLEST_LIMIT_BYTES,
            });
        }
        Ok(Self {
            limit_bytes: limit_bytes.min(LARGEST_LIMIT_BYTES),
        })
    }

    /// For a limit that [`new`](Self::new) has accepted, or that lies between two such.
    pub(super) fn of_valid(limit_bytes: usize) -> Self {
        Self { limit_bytes }
    }

    pub(crate) fn limit_bytes(self) -> usize {
        self.limit_bytes
    }

    /// Room for compressed, encrypted and migrating blocks, so that freeing memory never needs memory.
    pub(crate) fn headroom_bytes(self) -> usize {
        (self.limit_bytes / HEADROOM_DIVISOR).min(LARGEST_HEADROOM_BYTES)
    }

    /// What pools can have.
    pub(crate) fn admissible_bytes(self) -> usize {
        self.limit_bytes - self.headroom_bytes()
    }

    /// A limit that is just enough for pools to have `bytes`.
    pub(crate) fn limit_for(bytes: usize) -> usize {
        bytes.saturating_add((bytes / (HEADROOM_DIVISOR - 1)).min(LARGEST_HEADROOM_BYTES))
    }

    /// The error for `what`, which needs `bytes` and could never have them.
    pub(crate) fn too_small(self, what: String, bytes: usize) -> Error {
        let needed_bytes = Self::limit_for(bytes);
        Error::LimitTooSmall {
            what,
            limit_bytes: self.limit_bytes,
            needed_bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_that_an_error_asks_for_is_enough() {
        for bytes in (100_000..100_100).chain([1 << 20, 480 << 20, (480 << 20) + 1, 1 << 40]) {
            let admissible = Budget::new(Budget::limit_for(bytes))
                .unwrap()
                .admissible_bytes();
            assert_eq!(admissible, bytes);
        }
    }
}
