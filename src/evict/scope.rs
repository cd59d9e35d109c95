//! Eviction among a set of pools that share some room: all pools under the limit, or one query's
//! pools under its cap.
//!
//! Victims are chosen ahead of need, between a high and a low watermark. Blocks hinted `Later` go
//! first. After them, pools that are over their share lose blocks before those that are not.

use std::{
    cmp::Reverse,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use crate::{
    budget::Query,
    buffer::{Manager, Rank, Shard, Shortage, Summary},
};

/// The most that is kept spare, and that is chosen at a time, however large the budget.
const LARGEST_SPARE_BYTES: usize = 256 << 20;
const LARGEST_BATCH_BYTES: usize = 4 << 20;
/// The most that one pool gives before the pools are compared again.
const LARGEST_STEP_BYTES: usize = 512 << 10;

/// How badly memory is wanted, which decides who may be chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pressure {
    /// Memory is three quarters full: only blocks that are needed later.
    Mild,
    /// It is nearly full: also blocks without a hint, and what pools have beyond their shares.
    Firm,
    /// Somebody waits: any block that is not pinned.
    Urgent,
}

/// What became of a round of choosing.
pub(super) struct Outcome {
    pub(super) has_new_standby: bool,
    pub(super) shortage: Shortage,
}

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub(super) manager: &'a Manager,
    pub(super) shards: &'a [Arc<Shard>],
    /// The query and its cap, if that is the room.
    cap: Option<(&'a Query, usize)>,
}

impl<'a> Scope<'a> {
    pub(super) fn whole(manager: &'a Manager, shards: &'a [Arc<Shard>]) -> Self {
        let cap = None;
        Self {
            manager,
            shards,
            cap,
        }
    }

    /// A scope for each query that has a cap.
    pub(super) fn capped(
        manager: &'a Manager,
        shards: &'a [Arc<Shard>],
    ) -> impl Iterator<Item = Self> {
        by_query(shards).filter_map(move |shards| {
            let query = &*shards[0].account.query;
            let cap = Some((query, query.cap_bytes()?));
            Some(Self {
                manager,
                shards,
                cap,
            })
        })
    }

    pub(super) fn summaries(&self) -> impl Iterator<Item = (&'a Arc<Shard>, Summary)> + use<'a> {
        self.shards.iter().map(|shard| (shard, shard.summary()))
    }

    fn sum(&self, of: impl Fn(Summary) -> usize) -> usize {
        self.summaries().map(|(_, summary)| of(summary)).sum()
    }

    /// What frames may take.
    fn room_bytes(&self) -> usize {
        self.cap
            .map_or_else(|| self.manager.central.frame_room_bytes(), |(_, cap)| cap)
    }

    /// What is free. It is negative while there is a debt.
    pub(super) fn free_bytes(&self) -> isize {
        let central = &self.manager.central;
        let (room, taken) = match self.cap {
            Some((query, cap)) => (cap, query.charged_bytes()),
            None => (central.room_bytes(), central.committed_bytes()),
        };
        signed(room) - signed(taken)
    }

    /// What is free, or will be without any more victims.
    fn spare_bytes(&self) -> isize {
        let counts_caches = usize::from(self.cap.is_none());
        self.free_bytes()
            + signed(self.sum(|pool| pool.standby + pool.writing + counts_caches * pool.cached))
    }

    /// What the pool must leave free for more urgent queries.
    fn spared_bytes(&self, shard: &Shard) -> usize {
        self.cap
            .map_or_else(|| self.manager.spared_bytes(&shard.account), |_| 0)
    }

    pub(super) fn step_bytes(&self) -> usize {
        (self.room_bytes() / 32).clamp(1, LARGEST_STEP_BYTES)
    }

    /// Takes about `bytes` from the standby of the pool that is furthest over its share. Returns
    /// whether any pool had blocks on standby.
    pub(super) fn reclaim_standby(&self, bytes: usize) -> bool {
        let donors = self.summaries().filter(|(_, summary)| summary.standby > 0);
        let excess = |(shard, summary): &(&Arc<Shard>, Summary)| {
            signed(summary.used) - signed(shard.account.share_bytes())
        };
        let Some((shard, _)) = donors.max_by_key(excess) else {
            return false;
        };
        let freed_bytes = shard.maintain(|state| state.surrender_standby(bytes));
        self.manager
            .reclaimed_bytes
            .fetch_add(freed_bytes as u64, Relaxed);
        true
    }

    /// Takes back what the pools keep at hand. Returns whether they kept any.
    pub(super) fn flush_caches(&self) -> bool {
        let keepers = self
            .summaries()
            .filter(|(_, summary)| self.cap.is_none() && summary.cached > 0);
        keepers
            .map(|(shard, _)| shard.maintain(|state| state.flush_cache()))
            .count()
            > 0
    }

    /// Drops the discardable block of least worth. Returns whether there was one.
    pub(super) fn discard_one(&self) -> bool {
        let offers = self
            .summaries()
            .filter_map(|(shard, summary)| Some((summary.least_worth?, shard)));
        let least = offers.min_by_key(|&(worth, _)| worth);
        least
            .map(|(_, shard)| shard.maintain(|state| state.discard_from_memory()))
            .is_some()
    }

    /// Frees some memory that needs no write, aiming at `bytes`. Returns whether there was any.
    pub(super) fn free_some(&self, bytes: usize) -> bool {
        self.reclaim_standby(bytes) || self.flush_caches() || self.discard_one()
    }

    pub(super) fn repay_debt(&self) {
        while let debt @ ..0 = self.free_bytes()
            && self.free_some(debt.unsigned_abs())
        {}
    }

    /// Frees memory for the pools' next prefetches and starts them, unless a caller waits.
    pub(super) fn feed_prefetches(&self) {
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) && self.manager.demands.is_empty() {
            for (shard, summary) in self.summaries().filter(|(_, summary)| summary.prefetch > 0) {
                let is_ours = self.cap.is_some()
                    || self.free_bytes()
                        < signed(summary.prefetch + self.manager.central.margin_bytes());
                // Each pool starts a step's worth in its turn.
                let count = self.step_bytes().div_ceil(summary.prefetch);
                let started = shard
                    .maintain(|state| (0..count).take_while(|_| state.start_prefetch()).count());
                let is_short =
                    self.free_bytes() < signed(summary.prefetch + self.spared_bytes(shard));
                has_moved |= started > 0
                    || (is_ours && self.reclaim_standby(count * summary.prefetch))
                    || (is_short && self.free_some(summary.prefetch));
            }
        }
    }

    /// Chooses victims until `demanded_bytes` are spare or soon will be, and then for write-behind.
    pub(super) fn choose_victims(&self, demanded_bytes: usize) -> Outcome {
        let standby_bytes = self.sum(|pool| pool.standby);
        self.choose_until(demanded_bytes, 0, Pressure::Urgent);

        let prefetch_bytes = self.sum(|pool| pool.prefetch);
        let (room, wanted) = (self.room_bytes(), demanded_bytes + prefetch_bytes);
        // Discardable blocks are memory to spare, and all go before anything is written.
        let has_discardable = self.summaries().any(|(_, pool)| pool.least_worth.is_some());
        let (has_mild, has_firm) = if self.manager.policy.write_behind && !has_discardable {
            let batch = (room / 32).min(LARGEST_BATCH_BYTES);
            let spare = |divisor: usize| (room / divisor).min(LARGEST_SPARE_BYTES);
            (
                self.choose_until(wanted + spare(4), batch, Pressure::Mild),
                self.choose_until(wanted + spare(6), batch, Pressure::Firm),
            )
        } else {
            (true, self.choose_until(wanted, 0, Pressure::Firm))
        };
        Outcome {
            has_new_standby: self.sum(|pool| pool.standby) > standby_bytes,
            shortage: match (has_mild, has_firm) {
                _ if prefetch_bytes > 0 => Shortage::AnyMemory,
                (_, false) => Shortage::AnyVictims,
                (false, true) => Shortage::LaterVictims,
                (true, true) => Shortage::Nothing,
            },
        }
    }

    /// If less than `bytes` are spare, chooses victims for those and a batch more. Returns whether
    /// there were enough for `bytes`.
    fn choose_until(&self, bytes: usize, batch_bytes: usize, pressure: Pressure) -> bool {
        let lacking = || signed(bytes) - self.spare_bytes();
        if lacking() <= 0 {
            return true;
        }
        while let wanted @ 1.. = lacking() + signed(batch_bytes)
            && let Some((shard, rank)) = self.next_donor(pressure)
        {
            // Write-behind goes in whole steps, which make whole operations on the device.
            let step = match batch_bytes {
                0 => self.step_bytes().min(wanted.unsigned_abs()),
                _ => self.step_bytes(),
            };
            shard.maintain(|state| state.choose_victims(step, rank));
        }
        lacking() <= 0
    }

    fn next_donor(&self, pressure: Pressure) -> Option<(&'a Arc<Shard>, Rank)> {
        let offers = self.summaries().filter_map(|(shard, summary)| {
            let share_bytes = shard.account.share_bytes();
            let is_over = summary.staying() > share_bytes;
            // Pools write behind in proportion to their shares, so the faster has the longer queue.
            let fill = ((summary.staying() as u128) << 16) / share_bytes.max(1) as u128;
            let rank = summary.rank?;
            let is_allowed = match pressure {
                Pressure::Mild => rank == Rank::Later,
                Pressure::Firm => rank <= Rank::Unhinted || (rank == Rank::Soon && is_over),
                Pressure::Urgent => true,
            };
            is_allowed.then_some(((rank != Rank::Later, !is_over, rank, Reverse(fill)), shard))
        });
        let (order, shard) = offers.min_by_key(|&(order, _)| order)?;
        Some((shard, order.2))
    }
}

/// The shards of each query. They were registered together, so they lie together.
pub(super) fn by_query(shards: &[Arc<Shard>]) -> impl Iterator<Item = &[Arc<Shard>]> {
    shards.chunk_by(|a, b| a.account.query.id == b.account.query.id)
}

/// Keeps sums and differences of sizes from overflowing.
pub(super) fn signed(bytes: usize) -> isize {
    bytes.min(usize::MAX >> 4).cast_signed()
}
