//! The way back from disk, and the pins that wait for it.
//!
//! A block is checked and unpacked by the first thread that pins it. That keeps the work off the IO
//! thread, saves a hand-off, and leaves the bytes in the cache of the core that will read them.

use std::sync::atomic::Ordering::Relaxed;

use futures::channel::oneshot;
use spillring_io::Class;

use super::{
    demand::Grant,
    effects::{Arrival, Read},
    latch::{Access, Attempt, Entry},
    shard::{Shard, ShardState},
    slot::{BlockId, BlockState, Flag},
};
use crate::{
    arena::Frame,
    budget::Holding,
    error::{Error, Result},
};

/// What a thread that has pinned a block must do next.
pub(crate) enum PinStep {
    Ready,
    /// The block is on disk, and no memory is at hand to read it into.
    NeedsFrame,
    Wait(oneshot::Receiver<Result<()>>),
    Unpack(Arrival),
}

impl Shard {
    pub(super) fn submit(&self, Read { block, into, class }: Read<Self>) {
        let (id, pool, bytes) = (
            block.id,
            self.account.share.name(),
            into.copy.extent.bytes(),
        );
        let is_prefetch = class == Class::Prefetch;
        let span = if is_prefetch {
            tracing::debug_span!(parent: None, "prefetch", pool, bytes)
        } else {
            tracing::debug_span!(parent: None, "demand_read", pool, bytes)
        };
        let request = self.manager.storage.files.read(into.copy.extent, into);
        // Held across the submission, so that the ticket is filed before the callback removes it.
        let tickets = is_prefetch.then(|| (self.tickets.lock(), block.clone()));
        let client = &self.account.query.client;
        let ticket = client.submit_with(request.with_class(class), move |result, arrival| {
            drop(span);
            let shard = block.owner();
            if is_prefetch {
                shard.tickets.lock().prefetches.remove(&id);
            }
            shard.maintain(|state| state.finish_read(id, arrival, result));
        });
        if let Some((mut tickets, block)) = tickets {
            // A pin that came just before this found no ticket to promote.
            if block.latch.peek().pinned {
                ticket.promote();
            }
            tickets.prefetches.insert(id, ticket);
        }
    }
}

impl ShardState {
    /// Counts a pin wherever the block is, so that once in memory it stays. A charge that turned
    /// out to be needless is added to `refund_bytes`.
    pub(crate) fn begin_pin(
        &mut self,
        id: BlockId,
        access: Access,
        refund_bytes: &mut usize,
    ) -> Result<()> {
        self.account.check_live()?;
        let state = self.table[id].state;
        if state == BlockState::Discarded {
            return Err(Error::Discarded);
        }
        let is_returning = matches!(
            state,
            BlockState::Disk | BlockState::Reading | BlockState::Arrived
        );
        let has_shown_reuse = is_returning && self.has_shown_reuse(id);

        let (header, mut charge) = (self.table.header(id), Ok(()));
        let attempt = header.latch.pin(Entry::Locked(access), self.clock, || {
            charge = self
                .manager
                .ledger
                .spend(&self.account, header.frame_bytes(), Holding::Pin);
            charge.is_ok()
        });
        if let Attempt::Joined { paid: true } | Attempt::Refused { paid: true } = attempt {
            *refund_bytes += header.frame_bytes();
        }
        if let Attempt::Refused { .. } = attempt {
            return charge.and(Err(Error::Pinned));
        }
        self.dequeue(id);
        if is_returning && attempt == Attempt::First {
            self.table[id].set(Flag::Reused, has_shown_reuse);
            self.note_arrival_pin(id);
        }
        Ok(())
    }

    /// Takes a pinned block as far towards being ready for `access` as it can go now.
    pub(crate) fn continue_pin(&mut self, id: BlockId, access: Access) -> Result<PinStep> {
        self.account.check_live()?;
        if !self.try_load(id)? {
            return Ok(PinStep::NeedsFrame);
        }
        Ok(match (self.table[id].state, access) {
            (BlockState::Memory | BlockState::Writing, Access::Read) => PinStep::Ready,
            (BlockState::Memory, Access::Write) => {
                self.drop_copy(id);
                PinStep::Ready
            }
            (BlockState::Arrived, _) => {
                self.table[id].state = BlockState::Unpacking;
                PinStep::Unpack(Arrival {
                    frame: self.table.header(id).take_frame(),
                    copy: self.table[id]
                        .copy
                        .expect("a block that was read has a copy"),
                })
            }
            _ => PinStep::Wait(self.listen_to_block(id)),
        })
    }

    /// Starts to read a pinned block if it is on disk. Returns false if no memory is at hand for that.
    pub(crate) fn try_load(&mut self, id: BlockId) -> Result<bool> {
        if self.table[id].state == BlockState::Disk {
            let Some(frame) = self.take_frame(self.table.bytes(id))? else {
                return Ok(false);
            };
            self.start_read(id, frame, Class::DemandRead);
        }
        Ok(true)
    }

    /// Whether the block is pinned, and no read of it has started.
    pub(crate) fn needs_frame(&self, id: BlockId) -> bool {
        self.table[id].state == BlockState::Disk && self.table.header(id).latch.peek().pinned
    }

    /// Reads the block into a granted frame, unless it has no need of one any more.
    pub(crate) fn load_in(&mut self, id: BlockId, grant: &mut Grant) {
        if self.needs_frame(id) {
            let frame = self.accept_frame(grant);
            self.start_read(id, frame, Class::DemandRead);
        }
    }

    /// Completes when the block's IO or unpacking next ends.
    pub(crate) fn listen_to_block(&mut self, id: BlockId) -> oneshot::Receiver<Result<()>> {
        let (wakeup, receiver) = oneshot::channel();
        let waiters = self.block_waiters.entry(id).or_default();
        waiters.retain(|waiter| !waiter.is_canceled());
        waiters.push(wakeup);
        receiver
    }

    /// Tells those who pin a block that it has moved on, or why it cannot.
    pub(super) fn wake_block_waiters(&mut self, id: BlockId, news: Result<()>) {
        for wakeup in self.block_waiters.remove(&id).into_iter().flatten() {
            self.effects.wakeups.push((wakeup, news.clone()));
        }
    }

    pub(super) fn start_read(&mut self, id: BlockId, frame: Frame, class: Class) {
        self.dequeue(id);
        self.unrank(id);
        self.reading_bytes += frame.len();
        let slot = &mut self.table[id];
        slot.state = BlockState::Reading;
        if class == Class::Prefetch {
            slot.set(Flag::Prefetched, true);
            self.prefetched_bytes += frame.len();
        }
        let copy = slot.copy.expect("a block on disk has a copy");
        self.effects.reads.push(Read {
            block: self.table.reference(id),
            into: Arrival { frame, copy },
            class,
        });
    }

    fn finish_read(&mut self, id: BlockId, arrival: Arrival, result: spillring_io::Result<()>) {
        let extent = arrival.copy.extent;
        self.reading_bytes -= arrival.frame.len();
        self.rank_as_hot(id);
        self.table[id].state = BlockState::Arrived;
        self.table.header(id).put_frame(arrival.frame);
        if result.is_ok() {
            let counters = self.manager.storage.counters_at(extent);
            counters.bytes_read.fetch_add(extent.bytes(), Relaxed);
            counters.blocks_read.fetch_add(1, Relaxed);
            self.stats.bytes_read += extent.bytes();
        } else {
            self.drop_frame(id);
        }
        self.wake_block_waiters(id, result.map_err(Error::io));
        self.settle(id);
    }

    pub(crate) fn finish_unpack(
        &mut self,
        id: BlockId,
        arrival: Arrival,
        is_intact: bool,
    ) -> Result<()> {
        let header = self.table.header(id);
        header.put_frame(arrival.frame);
        let news = if is_intact {
            header.latch.open();
            self.table[id].state = BlockState::Memory;
            self.promote_if_hot(id);
            Ok(())
        } else {
            self.drop_frame(id);
            Err(self.manager.storage.corruption(arrival.copy.extent))
        };
        self.wake_block_waiters(id, news.clone());
        news
    }
}
