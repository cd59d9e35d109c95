//! Reading ahead: in the order that an owner declares, or along a scan that shows itself.
//!
//! A prefetch waits in its pool's queue until there is memory for it. It takes that only from
//! blocks on standby, and only while no caller is waiting, so it never evicts what is needed sooner.

use std::collections::VecDeque;

use super::{
    Need,
    load::Purpose,
    state::State,
    table::{BlockId, Mark, Place, Queue},
};
use crate::memory::PoolId;

/// The scans that a pool can have under way at once.
const FOLLOWED_SCANS: usize = 8;
/// Blocks pinned in the order of their allocation, before that counts as a scan.
const SCAN_EVIDENCE: u32 = 3;
const LONGEST_DISTANCE: usize = 256;

/// A reader that pins blocks in the order in which they were allocated.
#[derive(Clone, Copy, Debug)]
struct Scan {
    expected: BlockId,
    length: u32,
    /// How many blocks are read ahead. It doubles whenever the reader has had to wait, so it
    /// settles at what the tier's latency and the reader's pace call for.
    distance: usize,
}

/// A pool's scans, the most recently advanced first.
#[derive(Debug, Default)]
pub(super) struct Scans(VecDeque<Scan>);

impl State {
    pub(super) fn prefetch(&mut self, id: BlockId) {
        if !self.policy.prefetch || self.table[id].header.account.is_cancelled() {
            return;
        }
        self.observe(id);
        let slot = &mut self.table[id];
        slot.set(Mark::Declared, true);
        slot.set(Mark::Overdue, false);
        slot.set(Mark::Leaving, false);
        if slot.need != Some(Need::Once) {
            slot.need = Some(Need::Soon);
        }
        match slot.place {
            Place::Disk => self.want(id),
            _ => self.settle(id),
        }
    }

    fn want(&mut self, id: BlockId) {
        let slot = &self.table[id];
        let pool = slot.pool();
        if slot.place == Place::Disk && slot.queue.is_none() {
            self.enqueue(id, Queue::Wanted);
            if !self.prefetchers.contains(&pool) {
                self.prefetchers.push_back(pool);
            }
        }
    }

    /// Starts the prefetches that there is memory for. Pools take turns.
    pub(super) fn start_prefetches(&mut self) {
        let pools = &self.pools;
        self.prefetchers
            .retain(|pool| pools[pool.0].line(Queue::Wanted).list.len() > 0);
        while self.demands.is_empty()
            && let Some((turn, id)) = self.next_prefetch()
            && self.make_room(self.table[id].bytes())
        {
            self.prefetchers.rotate_left(turn + 1);
            self.start_read(id, Purpose::Prefetch);
        }
    }

    pub(super) fn next_prefetch_bytes(&self) -> usize {
        self.next_prefetch()
            .map_or(0, |(_, id)| self.table[id].bytes())
    }

    fn next_prefetch(&self) -> Option<(usize, BlockId)> {
        self.prefetchers
            .iter()
            .enumerate()
            .find_map(|(turn, &pool)| {
                let state = &self.pools[pool.0];
                let id = state.line(Queue::Wanted).list.front()?;
                let ahead = state.prefetched_bytes;
                let fits =
                    ahead == 0 || ahead + self.table[id].bytes() <= self.prefetch_limit_bytes(pool);
                fits.then_some((turn, id))
            })
    }

    /// What a pool may have read ahead: enough to leave room for the blocks that it is working on.
    pub(super) fn prefetch_limit_bytes(&self, pool: PoolId) -> usize {
        let share_bytes = self.ledger.account(pool).share_bytes();
        share_bytes.min(self.cache_bytes()) / 3 * 2
    }

    /// Notes that a block no longer counts as read ahead. Returns whether it did.
    pub(super) fn end_prefetch(&mut self, id: BlockId) -> bool {
        let slot = &mut self.table[id];
        slot.set(Mark::Overdue, false);
        let was_prefetched = slot.set(Mark::Prefetched, false);
        if was_prefetched {
            self.pools[slot.pool().0].prefetched_bytes -= slot.bytes();
        }
        was_prefetched
    }

    /// Scores the first pin of a block that was not in memory, and reads on if it is part of a scan.
    pub(super) fn note_arrival_pin(&mut self, id: BlockId) {
        let was_prefetched = self.end_prefetch(id);
        let place = self.table[id].place;
        match place {
            Place::Disk => self.prefetch_stats.misses += 1,
            Place::Reading if was_prefetched => {
                self.prefetch_stats.late += 1;
                self.effects.promotions.push(id);
            }
            _ => self.prefetch_stats.hits += u64::from(was_prefetched),
        }
        let is_declared = self.table[id].set(Mark::Declared, false);
        let pool = self.table[id].pool();
        self.pool(pool).period.has_kept_order |= is_declared && was_prefetched;
        self.note_work(pool, self.table[id].bytes());
        // A pager reads ahead by itself, since only it knows which blocks' bytes its regions have.
        let is_paged = self.table[id].header.account.is_paged();
        if self.policy.prefetch && !is_declared && !is_paged {
            self.follow_scan(id, place != Place::Arrived);
        }
    }

    fn follow_scan(&mut self, id: BlockId, has_waited: bool) {
        let Some(expected) = self.table.successor(id) else {
            return;
        };
        let (pool, block_bytes) = (self.table[id].pool(), self.table[id].bytes());
        let longest = (self.prefetch_limit_bytes(pool) / 4 / block_bytes).min(LONGEST_DISTANCE);
        let Scans(scans) = &mut self.pool(pool).scans;
        let known = scans
            .iter()
            .position(|scan| scan.expected == id)
            .and_then(|at| scans.remove(at));
        let mut scan = known.unwrap_or(Scan {
            expected,
            length: 0,
            distance: 0,
        });
        scan.expected = expected;
        scan.length = scan.length.saturating_add(1);
        if scan.length >= SCAN_EVIDENCE && has_waited {
            scan.distance = (scan.distance * 2).max(2).min(longest);
        }
        scans.truncate(FOLLOWED_SCANS - 1);
        scans.push_front(scan);

        let mut ahead = id;
        for _ in 0..scan.distance {
            let Some(next) = self.table.successor(ahead) else {
                break;
            };
            if self.table[next].place == Place::Disk && self.table[next].need == Some(Need::Later) {
                self.table[next].need = None;
            }
            self.want(next);
            ahead = next;
        }
    }
}
