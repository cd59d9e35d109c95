//! Checks every interleaving of pins, writes, eviction and loading on one block, with loom.
//!
//! The latch is the real one. Around it is the least of the shard that drives it the same way.
//! Loom reports any access to the bytes that the latch has not ordered.

use loom::{
    cell::UnsafeCell,
    sync::{
        Arc, Mutex,
        atomic::{AtomicIsize, AtomicU64},
    },
    thread,
};
use std::sync::atomic::Ordering::*;

use super::{Access, Attempt, Entry, Latch, Release, Word};

impl Word for AtomicU64 {
    fn get(&self) -> u64 {
        self.load(super::LOAD)
    }

    fn replace_if(&self, old: u64, new: u64) -> Result<u64, u64> {
        self.compare_exchange(old, new, super::UPDATE, super::LOAD)
    }

    fn decrement(&self) -> u64 {
        self.fetch_sub(1, super::UPDATE)
    }
}

struct Slot {
    is_resident: bool,
    is_queued: bool,
}

struct Block {
    latch: Latch<AtomicU64>,
    bytes: UnsafeCell<()>,
    payments: AtomicIsize,
    slot: Mutex<Slot>,
}

impl Block {
    fn unpinned() -> Self {
        let block = Self {
            latch: Latch::held_by_writer(0),
            bytes: UnsafeCell::new(()),
            payments: AtomicIsize::new(1),
            slot: Mutex::new(Slot {
                is_resident: true,
                is_queued: false,
            }),
        };
        block.end_write();
        block
    }

    fn pin(&self, entry: Entry) -> bool {
        let attempt = self
            .latch
            .pin(entry, 0, || self.payments.fetch_add(1, Relaxed) >= 0);
        if let Attempt::Joined { paid: true } | Attempt::Refused { paid: true } = attempt {
            self.payments.fetch_sub(1, Relaxed);
        }
        !matches!(attempt, Attempt::Refused { .. })
    }

    fn pin_locked(&self, access: Access) -> bool {
        let mut slot = self.slot.lock().unwrap();
        let is_pinned = self.pin(Entry::Locked(access));
        if is_pinned {
            slot.is_queued = false;
            if !std::mem::replace(&mut slot.is_resident, true) {
                self.bytes.with_mut(|_| ());
                self.latch.open();
            }
        }
        is_pinned
    }

    fn settle(&self, slot: &mut Slot) {
        slot.is_queued = !self.latch.watch().pinned && slot.is_resident;
        if slot.is_queued {
            self.latch.unwatch();
        }
    }

    fn read(&self) {
        if !self.pin(Entry::Unlocked) && !self.pin_locked(Access::Read) {
            return;
        }
        self.bytes.with(|_| ());
        let release = self.latch.unpin_reader();
        if release == Release::ReportAndRefund {
            self.settle(&mut self.slot.lock().unwrap());
        }
        if release != Release::Nothing {
            self.payments.fetch_sub(1, Relaxed);
        }
    }

    fn write(&self) {
        if self.pin_locked(Access::Write) {
            self.bytes.with_mut(|_| ());
            self.end_write();
        }
    }

    fn end_write(&self) {
        let mut slot = self.slot.lock().unwrap();
        self.latch.unpin_writer();
        self.payments.fetch_sub(1, Relaxed);
        self.latch.open();
        self.settle(&mut slot);
    }

    /// The second try finds the block untouched, if the first found it used.
    fn evict(&self) {
        let mut slot = self.slot.lock().unwrap();
        for _ in 0..2 {
            if slot.is_queued && self.latch.close() {
                self.bytes.with_mut(|_| ());
                *slot = Slot {
                    is_resident: false,
                    is_queued: false,
                };
            } else if slot.is_queued {
                self.settle(&mut slot);
            }
        }
    }
}

fn check(parts: &'static [fn(&Block)]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(if parts.len() > 2 { 2 } else { 5 });
    model.check(move || {
        let block = Arc::new(Block::unpinned());
        let spawn = |&part: &fn(&Block)| {
            let block = Arc::clone(&block);
            thread::spawn(move || part(&block))
        };
        let threads: Vec<_> = parts[1..].iter().map(spawn).collect();
        parts[0](&block);
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());

        let slot = block.slot.lock().unwrap();
        assert_eq!(
            block.payments.load(Relaxed),
            0,
            "a charge was lost or refunded twice"
        );
        assert_eq!(
            slot.is_queued, slot.is_resident,
            "eviction has lost sight of the block"
        );
        assert_eq!(block.latch.is_open(), slot.is_resident);
    });
}

#[test]
fn no_frame_is_taken_from_under_a_reader() {
    check(&[Block::read, Block::evict]);
    check(&[Block::read, Block::read, Block::evict]);
}

#[test]
fn a_writer_is_alone() {
    check(&[Block::read, Block::write]);
    check(&[Block::write, Block::write]);
    check(&[Block::read, Block::write, Block::evict]);
}

#[test]
fn overlapping_readers_pay_once() {
    check(&[Block::read, Block::read]);
}
