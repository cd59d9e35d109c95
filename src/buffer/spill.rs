//! The bookkeeping of writes: from a dirty victim to a block with a copy on disk.
//!
//! A block whose write fails is placed again, elsewhere. If no tier takes it, it is *stuck* in
//! memory, and write-behind pauses. The failure reaches only a caller who cannot otherwise be served.

use std::{collections::VecDeque, sync::Arc};

use super::{
    Need,
    guard::Outgoing,
    state::State,
    table::{BlockId, Mark, Place, Queue},
};
use crate::{
    Compression, Error,
    memory::PoolId,
    tier::{Placed, Stored, TierId},
};

/// The writer takes this much at a time, so that the disk starts before all of it is checksummed.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Spills {
    /// Victims that the writer has yet to take.
    queued: VecDeque<BlockId>,
    /// The frames of all blocks in [`Place::Writing`].
    pub(super) writing_bytes: usize,
    /// Compressed blocks on their way to disk. They get half of the headroom.
    pub(super) packed_bytes: usize,
    /// Why the latest stuck block could not be placed, until a write succeeds.
    jam: Option<Error>,
    /// False only if no block is discardable, so that a full disk need not look for one.
    pub(super) may_hold_discardable: bool,
}

impl Spills {
    pub(super) fn is_jammed(&self) -> bool {
        self.jam.is_some()
    }
}

/// A block for the writer to encode.
pub(super) struct Spill {
    pub(super) block: Outgoing,
    pub(super) tier: TierId,
    pub(super) compression: Compression,
}

impl State {
    pub(super) fn queue_write(&mut self, id: BlockId) {
        let slot = &mut self.table[id];
        slot.place = Place::Writing;
        self.spills.writing_bytes += slot.bytes();
        self.spills.queued.push_back(id);
    }

    /// The most that one compressed block may take. The writer starts on one only if it would fit.
    pub(super) fn packed_limit_bytes(&self) -> usize {
        self.budget().headroom_bytes() / 4
    }

    pub(super) fn has_spills(&self) -> bool {
        !self.spills.queued.is_empty() && self.spills.packed_bytes <= self.packed_limit_bytes()
    }

    /// The next victims, in the order in which they were allocated and will likely be read.
    pub(super) fn take_spills(&mut self) -> Vec<Spill> {
        let (mut ids, mut bytes) = (Vec::new(), 0);
        while self.has_spills() && bytes < BATCH_BYTES {
            let id = self.spills.queued.pop_front().expect("there are spills");
            if self.is_worth_writing(id) {
                bytes += self.table[id].bytes();
                ids.push(id);
            } else {
                self.leave_writing(id);
            }
        }
        ids.sort_by_key(|&id| (self.table[id].pool(), self.table[id].sequence));
        let spill = |id| {
            let slot = &self.table[id];
            let is_cold = self.policy.tiering && slot.need == Some(Need::Later);
            let tier = self.tiers.choose(slot.bytes() as u64, is_cold);
            let block = Outgoing::new(Arc::clone(&slot.header));
            Spill {
                block,
                tier,
                compression: self.tiers.compression(tier),
            }
        };
        ids.into_iter().map(spill).collect()
    }

    /// A victim that was used again is spared, unless somebody waits: then progress comes first.
    fn is_worth_writing(&mut self, id: BlockId) -> bool {
        let pinned = self.observe(id);
        let slot = &self.table[id];
        !pinned && !slot.is(Mark::Abandoned) && (slot.is(Mark::Leaving) || !self.demands.is_empty())
    }

    /// Puts back victims that the writer had no headroom for.
    pub(super) fn return_spills(&mut self, spills: impl DoubleEndedIterator<Item = Spill>) {
        spills
            .rev()
            .for_each(|spill| self.spills.queued.push_front(spill.block.header().id));
    }

    /// Finds room on disk for an encoded block. If there is none, the block stays in memory.
    pub(super) fn place(&mut self, id: BlockId, tier: TierId, bytes: usize) -> Option<Placed> {
        let is_discardable = self.table[id].worth.is_some();
        let cause = loop {
            match self.tiers.place(tier, bytes as u64) {
                Ok(placed) => return Some(placed),
                Err(_) if !is_discardable && self.discard_from_disk() => {}
                Err(cause) => break cause,
            }
        };
        if is_discardable {
            self.table[id].need = None;
        }
        self.leave_writing(id);
        if !is_discardable && self.table.get(id).is_some_and(|slot| slot.queue.is_some()) {
            self.dequeue(id);
            self.enqueue(id, Queue::Stuck);
            if self.observe(id) {
                self.dequeue(id);
            }
            self.spills.jam = Some(cause);
        }
        None
    }

    pub(super) fn finish_write(
        &mut self,
        id: BlockId,
        copy: Stored,
        result: spillring_io::Result<()>,
    ) {
        let packed_bytes = copy.codec.map_or(0, |_| copy.extent.bytes() as usize);
        self.spills.packed_bytes -= packed_bytes;
        if let Err(cause) = result {
            self.tiers.fail(copy.extent, cause);
            return self.spills.queued.push_back(id);
        }
        let stats = self.tiers.stats_of(copy.extent);
        stats.bytes_written += copy.extent.bytes();
        stats.bytes_saved += self.table[id].bytes() as u64 - copy.extent.bytes();
        self.pool(self.table[id].pool()).stats.bytes_written += copy.extent.bytes();
        self.table[id].copy = Some(copy);
        self.rank_written(id);
        self.leave_writing(id);
        self.unjam();
    }

    fn leave_writing(&mut self, id: BlockId) {
        let slot = &mut self.table[id];
        slot.place = Place::Memory;
        self.spills.writing_bytes -= slot.bytes();
        self.announce(id, Ok(()));
        self.settle(id);
    }

    /// Why some blocks cannot leave memory, if any cannot.
    pub(super) fn jam(&self) -> Option<Error> {
        let is_stuck = self
            .pools
            .iter()
            .any(|(_, pool)| pool.line(Queue::Stuck).list.len() > 0);
        self.spills.jam.clone().filter(|_| is_stuck)
    }

    /// Lets the stuck blocks be chosen again.
    pub(super) fn unjam(&mut self) {
        if self.spills.jam.take().is_some() {
            let pools: Vec<PoolId> = self.pools.iter().map(|(key, _)| PoolId(key)).collect();
            for pool in pools {
                while let Some(id) = self.pool(pool).line(Queue::Stuck).list.front() {
                    self.settle(id);
                }
            }
        }
    }
}
