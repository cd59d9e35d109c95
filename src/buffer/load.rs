//! The way back from disk, and the pins that wait for it.
//!
//! A block is checked and unpacked by the first thread that pins it. That keeps the work off the IO
//! thread, saves a hand-off, and leaves the bytes in the cache of the core that will read them.

use std::sync::Arc;

use spillring_io::Class;

use super::{
    header::Header,
    latch::{Access, Attempt, Entry},
    state::State,
    table::{BlockId, Mark, Place},
};
use crate::{
    Error, Result,
    memory::Frame,
    tier::{Stored, checksum},
};

/// Why a block is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Demand,
    Prefetch,
}

/// A frame, and the stored block that belongs at its front.
pub(super) struct Arrival {
    frame: Frame,
    pub(super) copy: Stored,
}

impl Arrival {
    /// Turns the stored bytes into the block's own. Returns whether they were intact.
    pub(super) fn unpack(&mut self) -> bool {
        let (copy, stored_bytes) = (self.copy, self.as_mut().len());
        checksum(self.as_mut()) == copy.checksum
            && copy.codec.is_none_or(|codec| {
                codec
                    .unpack_in_place(self.frame.bytes_mut(), stored_bytes)
                    .is_some()
            })
    }
}

impl AsMut<[u8]> for Arrival {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.frame.bytes_mut()[..self.copy.extent.bytes() as usize]
    }
}

/// A read for the manager to submit.
pub(super) struct Read {
    pub(super) header: Arc<Header>,
    pub(super) into: Arrival,
    pub(super) class: Class,
}

/// What a thread that has pinned a block must do next.
pub(super) enum PinStep {
    Ready,
    Wait,
    Unpack(Arrival),
}

impl State {
    /// Counts a pin wherever the block is, so that once in memory it stays.
    pub(super) fn begin_pin(&mut self, id: BlockId, access: Access) -> Result<PinStep> {
        let header = Arc::clone(&self.table[id].header);
        let (account, place) = (&header.account, self.table[id].place);
        account.check_live()?;
        if place == Place::Gone {
            return Err(Error::Discarded);
        }
        let is_returning = matches!(place, Place::Disk | Place::Reading | Place::Arrived);
        let has_shown_reuse = is_returning && self.has_shown_reuse(id);

        let mut payment = Ok(());
        let attempt = header.latch.pin(Entry::Locked(access), self.clock, || {
            payment = self.ledger.spend(account.id, header.frame_bytes());
            payment.is_ok()
        });
        if let Attempt::Joined { paid: true } | Attempt::Refused { paid: true } = attempt {
            account.refund(header.frame_bytes());
        }
        if let Attempt::Refused { .. } = attempt {
            return payment.and(Err(Error::Pinned));
        }
        self.dequeue(id);
        if is_returning && attempt == Attempt::First {
            self.table[id].set(Mark::Proven, has_shown_reuse);
            self.note_arrival_pin(id);
        }
        Ok(self.continue_pin(id, access))
    }

    pub(super) fn continue_pin(&mut self, id: BlockId, access: Access) -> PinStep {
        let slot = &mut self.table[id];
        match (slot.place, access) {
            (Place::Memory | Place::Writing, Access::Read) => PinStep::Ready,
            (Place::Memory, Access::Write) => {
                self.drop_copy(id);
                PinStep::Ready
            }
            (Place::Arrived, _) => {
                slot.place = Place::Unpacking;
                let copy = slot.copy.expect("a block that was read has a copy");
                PinStep::Unpack(Arrival {
                    frame: slot.header.take_frame(),
                    copy,
                })
            }
            _ => PinStep::Wait,
        }
    }

    /// Starts to read a block for which room has been made.
    pub(super) fn start_read(&mut self, id: BlockId, purpose: Purpose) {
        self.dequeue(id);
        let frame = match self.take_frame(self.table[id].bytes()) {
            Ok(frame) => frame,
            Err(cause) => return self.announce(id, Err(cause)),
        };
        self.unrank(id);
        let slot = &mut self.table[id];
        slot.place = Place::Reading;
        self.pools[slot.pool().0].stats.grow(slot.bytes());
        let class = match purpose {
            Purpose::Demand => Class::DemandRead,
            Purpose::Prefetch => {
                slot.set(Mark::Prefetched, true);
                self.pools[slot.pool().0].prefetched_bytes += slot.bytes();
                Class::Prefetch
            }
        };
        let into = Arrival {
            frame,
            copy: slot.copy.expect("a block on disk has a copy"),
        };
        self.effects.reads.push(Read {
            header: Arc::clone(&slot.header),
            into,
            class,
        });
        self.reads_in_flight += 1;
    }

    pub(super) fn finish_read(
        &mut self,
        id: BlockId,
        arrival: Arrival,
        result: spillring_io::Result<()>,
    ) {
        self.reads_in_flight -= 1;
        self.rank_read(id);
        let slot = &mut self.table[id];
        slot.place = Place::Arrived;
        slot.header.put_frame(arrival.frame);
        if result.is_ok() {
            self.pools[slot.pool().0].stats.bytes_read += arrival.copy.extent.bytes();
            let stats = self.tiers.stats_of(arrival.copy.extent);
            stats.bytes_read += arrival.copy.extent.bytes();
            stats.blocks_read += 1;
        } else {
            self.drop_frame(id);
        }
        self.announce(id, result.map_err(Error::io));
        self.settle(id);
    }

    pub(super) fn finish_unpack(
        &mut self,
        id: BlockId,
        arrival: Arrival,
        is_intact: bool,
    ) -> Result<()> {
        let slot = &mut self.table[id];
        slot.header.put_frame(arrival.frame);
        let news = if is_intact {
            slot.place = Place::Memory;
            slot.header.latch.open();
            self.promote_if_hot(id);
            Ok(())
        } else {
            self.drop_frame(id);
            Err(self.tiers.corruption(arrival.copy.extent))
        };
        self.announce(id, news.clone());
        news
    }
}
