//! How many chunks a pager may have in memory, and the budget that pays for them.
//!
//! Invariant: chunks are paid for by a reservation, and beyond the pool's minimum by claims too.
//! So the blocks that the handler pins to move chunks always lie within the pool's guarantee.

use std::task::{Context, Poll, Waker};

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::error::Size;
use crate::handle::PagedPool;
use crate::{Claim, Error, Pool, Reservation, Result};

/// Blocks that are pinned at once to bring chunks in. One more is pinned to move a chunk out.
pub(super) const MOST_LOADS: usize = 3;
const WORKING_CHUNKS: usize = MOST_LOADS + 1;
/// Chunks that guards cannot hold, since one instruction may need several present at once.
const ROTATING_CHUNKS: usize = 8;
pub(super) const SMALLEST_CHUNKS: usize = WORKING_CHUNKS + ROTATING_CHUNKS + 4;
/// A quarter of the share, up to this, is left for blocks on their way to and from the disk.
const MOST_TRANSIT_BYTES: usize = 32 << 20;

pub(super) struct Room {
    paged: PagedPool,
    recall: BoxFuture<'static, Result<bool>>,
    chunk_bytes: usize,
    reservation: Reservation,
    /// The chunks that the pool's minimum pays for.
    basic_chunks: usize,
    /// One for each further chunk.
    claims: Vec<Claim>,
}

impl Room {
    pub(super) fn new(pool: Pool, chunk_bytes: usize) -> Result<Self> {
        let chunks = pool.minimum_bytes() / chunk_bytes;
        if chunks < SMALLEST_CHUNKS {
            return Err(Error::Config(format!(
                "the pool {:?} has a minimum of {}, too little for a pager: admit it with at least {}",
                pool.name(),
                Size::of(pool.minimum_bytes()),
                Size::of(SMALLEST_CHUNKS.saturating_mul(chunk_bytes))
            )));
        }
        let paged = PagedPool::new(pool)?;
        Ok(Self {
            reservation: paged.pool().empty_reservation(),
            recall: paged.recall().boxed(),
            paged,
            chunk_bytes,
            basic_chunks: chunks - WORKING_CHUNKS,
            claims: Vec::new(),
        })
    }

    pub(super) fn pool(&self) -> &Pool {
        self.paged.pool()
    }

    pub(super) fn chunk_bytes(&self) -> usize {
        self.chunk_bytes
    }

    /// The chunks that are paid for now.
    pub(super) fn chunks(&self) -> usize {
        self.reservation.bytes() / self.chunk_bytes
    }

    /// The chunks that the pool's share has room for.
    pub(super) fn fair_chunks(&self) -> usize {
        let share = self.pool().share_bytes();
        let transit = (share / 4)
            .min(MOST_TRANSIT_BYTES)
            .max(WORKING_CHUNKS * self.chunk_bytes);
        (share.saturating_sub(transit) / self.chunk_bytes).max(self.basic_chunks)
    }

    pub(super) fn check_holdable(&self, chunks: usize) -> Result<()> {
        if chunks <= self.basic_chunks - ROTATING_CHUNKS {
            return Ok(());
        }
        Err(Error::Config(format!(
            "{} of paged memory cannot be kept resident at once: keep less, or admit the pool {:?} \
             with at least {}",
            Size::of(chunks * self.chunk_bytes),
            self.pool().name(),
            Size::of((chunks + ROTATING_CHUNKS + WORKING_CHUNKS) * self.chunk_bytes)
        )))
    }

    /// Pays for one more chunk, if the share has room and nobody else waits for it.
    pub(super) fn try_grow(&mut self) -> bool {
        let chunks = self.chunks();
        if chunks >= self.fair_chunks() {
            return false;
        }
        let claim = (chunks >= self.basic_chunks).then(|| self.pool().claim(self.chunk_bytes));
        let granted = claim
            .as_ref()
            .is_none_or(|claim| claim.bytes() == self.chunk_bytes)
            && self
                .reservation
                .resize_blocking((chunks + 1) * self.chunk_bytes)
                .is_ok();
        self.claims.extend(claim.filter(|_| granted));
        granted
    }

    /// Takes one more chunk as a debt.
    pub(super) fn overdraw(&mut self) {
        self.reservation
            .force_resize((self.chunks() + 1) * self.chunk_bytes);
    }

    pub(super) fn shrink_to(&mut self, chunks: usize) {
        self.reservation.force_resize(chunks * self.chunk_bytes);
        self.claims
            .truncate(chunks.saturating_sub(self.basic_chunks));
    }

    /// Whether a chunk should be given back. `waker` is woken when that may have changed.
    pub(super) fn is_recalled(&mut self, waker: &Waker) -> bool {
        let (mut cx, mut wanted) = (Context::from_waker(waker), false);
        while !wanted && let Poll::Ready(recall) = self.recall.poll_unpin(&mut cx) {
            self.recall = self.paged.recall().boxed();
            wanted = recall.unwrap_or(true);
        }
        self.chunks()
            > if wanted {
                self.basic_chunks
            } else {
                self.fair_chunks()
            }
    }
}
