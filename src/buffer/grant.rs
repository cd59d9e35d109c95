//! Handing out memory: frames for blocks, and room for reservations.
//!
//! A demand that gets here has been paid for in the ledger, so evicting everything else would make
//! room for it. It waits for the disk at worst.

use std::sync::Arc;

use super::{
    header::Header,
    load::Purpose,
    state::State,
    table::{Place, Slot},
    wait::{Grant, WaiterId, Want},
};
use crate::{
    Error, Result,
    memory::{Frame, PoolId},
    pages::padded,
};

/// How far a demand may go to be served.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Terms {
    WithinRoom,
    /// Nothing is left to evict. Only blocks' records or a debt can be in the way, and neither may
    /// stop a pool from having what it was promised.
    Regardless,
}

impl State {
    pub(super) fn serve_demands(&mut self) {
        while self
            .demands
            .front()
            .copied()
            .is_some_and(|id| self.serve(id, Terms::WithinRoom))
        {}
    }

    /// The memory that all waiters together lack.
    pub(super) fn demanded_bytes(&self) -> usize {
        self.demands
            .iter()
            .map(|&id| self.bytes_wanted_by(id))
            .sum()
    }

    fn bytes_wanted_by(&self, id: WaiterId) -> usize {
        let waiter = &self.waiters[id.0];
        match waiter.want {
            Want::Block(len) => padded(len),
            Want::Heap(bytes) | Want::HeapAtOnce(bytes) => bytes,
            Want::Turn(block, _) if self.table[block].place == Place::Disk => {
                self.table[block].bytes()
            }
            Want::Reclaim(bytes) => self
                .cache_bytes()
                .saturating_sub(waiter.resident_bytes.saturating_sub(bytes)),
            _ => 0,
        }
    }

    /// Serves the first demand in line, if there is room.
    fn serve(&mut self, id: WaiterId, terms: Terms) -> bool {
        let bytes = self.bytes_wanted_by(id);
        if bytes > 0 && !self.make_room(bytes) && terms == Terms::WithinRoom {
            return false;
        }
        let waiter = &self.waiters[id.0];
        let outcome = match (&waiter.want, waiter.pool) {
            (&Want::Block(len), Some(pool)) => self.create_block(pool, len).map(Grant::Block),
            (Want::Heap(_) | Want::HeapAtOnce(_), Some(pool)) => {
                self.pool(pool).stats.grow(bytes);
                self.reserved_bytes += bytes;
                Ok(Grant::Heap(bytes))
            }
            (&Want::Reclaim(bytes), _) => {
                let before = waiter.resident_bytes;
                self.arena.trim(before.saturating_sub(bytes));
                Ok(Grant::Bytes(
                    before.saturating_sub(self.arena.resident_bytes()),
                ))
            }
            (&Want::Turn(block, _), _) => {
                // Its turn comes when the read ends, whoever started that.
                self.demands.pop_front();
                if self.table[block].place == Place::Disk {
                    self.start_read(block, Purpose::Demand);
                }
                return true;
            }
            (want, _) => unreachable!("{want:?} is no demand for memory"),
        };
        self.resolve(id, outcome);
        true
    }

    /// Settles the first demand if nothing that is under way could ever serve it.
    pub(super) fn break_stall(&mut self) -> bool {
        let is_quiet = self.spills.writing_bytes == 0 && self.reads_in_flight == 0;
        let Some(&id) = self.demands.front().filter(|_| is_quiet) else {
            return false;
        };
        let bytes = self.bytes_wanted_by(id);
        let held_bytes = self.arena.used_bytes() + self.reserved_bytes;
        let fits = held_bytes + bytes <= self.budget().admissible_bytes();
        let jam = self.jam().filter(|_| !fits);
        let waiter = &mut self.waiters[id.0];
        let is_paged = |pool| self.ledger.account(pool).is_paged();
        let cannot_fail = match waiter.want {
            Want::Reclaim(_) => true,
            Want::Turn(..) => waiter.pool.is_some_and(is_paged),
            _ => false,
        };
        match jam {
            Some(_) if !waiter.has_retried => {
                waiter.has_retried = true;
                self.tiers.forgive();
                self.unjam();
            }
            Some(cause) if !cannot_fail => self.resolve(id, Err(cause)),
            _ => return self.serve(id, Terms::Regardless),
        }
        true
    }

    /// Frees frames that need no write, until `bytes` more would fit.
    pub(super) fn make_room(&mut self, bytes: usize) -> bool {
        while self.arena.used_bytes() + self.reserved_bytes + bytes > self.room_bytes() {
            if !self.reclaim_standby() && !self.discard_one() {
                return false;
            }
        }
        true
    }

    /// A frame for which room has been made.
    ///
    /// Faulting pages in costs more than writing them to a fast disk. So near the limit this
    /// evicts a little more, until a cached run is long enough, rather than trade the short runs
    /// for new pages. The margin that it leaves lets reservations vary without such trades either,
    /// and widens with what they have cost so far.
    pub(super) fn take_frame(&mut self, bytes: usize) -> Result<Frame> {
        self.clock = self.clock.wrapping_add(1);
        let cache = self.cache_bytes();
        let margin = self.trimmed_bytes.clamp(cache / 32, cache / 8);
        loop {
            if let Some(frame) = self.arena.take_cached(bytes) {
                return Ok(frame);
            }
            let may_grow = self.arena.resident_bytes() + bytes + margin <= cache;
            let is_shredded = self.arena.cached_bytes() > cache / 3 + bytes;
            if may_grow || is_shredded || !self.reclaim_standby() {
                break;
            }
        }
        self.arena.trim(cache.saturating_sub(bytes));
        // A huge page is resident at the first touch, which only a large budget can overlook.
        let spare = (cache - cache / 8).saturating_sub(self.arena.resident_bytes());
        self.arena
            .take_vacant(bytes, if cache >= 8 << 20 { spare } else { 0 })
    }

    fn create_block(&mut self, pool: PoolId, len: usize) -> Result<Arc<Header>> {
        let exhausted = || Error::system("keep more blocks", std::io::ErrorKind::OutOfMemory);
        let id = self.table.next_id().ok_or_else(exhausted)?;
        let frame = self.take_frame(padded(len))?;
        self.note_work(pool, padded(len));
        let account = Arc::clone(self.ledger.account(pool));
        let header = Arc::new(Header::new(account, id, len, frame, self.clock));
        let pool = &mut self.pools[pool.0];
        pool.blocks += 1;
        pool.stats.grow(padded(len));
        pool.allocations = pool.allocations.wrapping_add(1);
        self.table
            .insert(Slot::new(Arc::clone(&header), pool.allocations));
        if let Some(previous) = pool.newest.replace(id) {
            self.table[previous].successor = Some(id);
        }
        Ok(header)
    }

    pub(crate) fn force_reserve(&mut self, pool: PoolId, bytes: usize) {
        self.ledger.overspend(pool, bytes);
        self.pool(pool).stats.grow(bytes);
        self.reserved_bytes += bytes;
    }

    pub(crate) fn unreserve(&mut self, pool: PoolId, bytes: usize) {
        self.ledger.account(pool).refund(bytes);
        self.pool(pool).stats.used_bytes -= bytes;
        self.reserved_bytes -= bytes;
    }
}
