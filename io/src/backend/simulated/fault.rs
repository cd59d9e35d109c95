//! What a simulated disk does wrong, and when.

use std::collections::BTreeMap;

use fastrand::Rng;
use rustix::io::{Errno, pread, pwrite};

use crate::Direction;
use crate::aligned::SIMULATED_ALIGNMENT;
use crate::op::{Op, Step};

/// A misbehaviour of a [`SimulatedDisk`](crate::SimulatedDisk).
///
/// It strikes an operation, which may be several merged requests or a part of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// A write fails with `ENOSPC`.
    DiskFull,
    /// A write fails with `EIO`.
    WriteError,
    /// A read fails with `EIO`.
    ReadError,
    /// A read succeeds, but one of its bits has flipped on the disk, for good.
    FlippedBit,
    /// A read succeeds with the bytes of another place in its file.
    MisdirectedRead,
    /// A write reports success and changes nothing.
    LostWrite,
    /// Only some of the bytes move. The scheduler goes on with the rest.
    ShortTransfer,
    /// The answer is `EINTR`, `EAGAIN` or `EBUSY`. The scheduler tries again.
    Interrupted,
    /// A direct transfer fails with `EINVAL`. The scheduler turns to buffered IO.
    DirectIoRefused,
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) count: u64,
    pub(super) probability: f64,
    pub(super) strikes: u64,
}

pub(super) struct Faults {
    rng: Rng,
    plans: BTreeMap<Fault, Plan>,
}

impl Faults {
    pub(super) fn new(rng: Rng) -> Self {
        Self {
            rng,
            plans: BTreeMap::new(),
        }
    }

    pub(super) fn plan(&mut self, fault: Fault) -> &mut Plan {
        self.plans.entry(fault).or_default()
    }

    /// Performs the op's current step, or what a fault makes of it.
    pub(super) fn perform(&mut self, op: &Op) -> Result<usize, Errno> {
        if op.step() != Step::Transfer {
            return op.perform();
        }
        let (position, len) = (op.position(), op.remaining_bytes());
        let file_len = rustix::fs::fstat(op.file.fd())?.st_size as u64;
        match self.draw(op, file_len) {
            None => op.perform(),
            Some(Fault::DiskFull) => Err(Errno::NOSPC),
            Some(Fault::WriteError | Fault::ReadError) => Err(Errno::IO),
            Some(Fault::DirectIoRefused) => Err(Errno::INVAL),
            Some(Fault::Interrupted) => {
                Err([Errno::INTR, Errno::AGAIN, Errno::BUSY][self.rng.usize(..3)])
            }
            Some(Fault::LostWrite) => Ok(len),
            Some(Fault::ShortTransfer) => {
                let sectors = self.rng.usize(1..len / SIMULATED_ALIGNMENT);
                op.transfer_at(position, sectors * SIMULATED_ALIGNMENT)
            }
            Some(Fault::FlippedBit) => {
                let (place, mut byte) = (position + self.rng.u64(..len as u64), [0]);
                pread(op.file.fd(), &mut byte, place)?;
                pwrite(op.file.fd(), &[byte[0] ^ 1 << self.rng.u8(..8)], place)?;
                op.perform()
            }
            Some(Fault::MisdirectedRead) => {
                // A whole number of its own lengths away, where a like block may well begin.
                let (len, own) = (len as u64, position / len as u64);
                let others = (file_len - position % len) / len - 1;
                let other = self.rng.u64(..others);
                op.transfer_at(
                    position % len + len * (other + u64::from(other >= own)),
                    usize::MAX,
                )
            }
        }
    }

    fn draw(&mut self, op: &Op, file_len: u64) -> Option<Fault> {
        let (position, len) = (op.position(), op.remaining_bytes() as u64);
        let reads_data = op.direction == Direction::Read && position + len <= file_len;
        let can_strike = |fault| match fault {
            Fault::DiskFull | Fault::WriteError | Fault::LostWrite => {
                op.direction == Direction::Write
            }
            Fault::ReadError => op.direction == Direction::Read,
            Fault::FlippedBit => reads_data,
            Fault::MisdirectedRead => reads_data && position % len + 2 * len <= file_len,
            Fault::ShortTransfer => len >= 2 * SIMULATED_ALIGNMENT as u64,
            Fault::Interrupted => true,
            Fault::DirectIoRefused => op.file.is_direct(),
        };
        let mut candidates = self
            .plans
            .iter_mut()
            .filter(|(fault, _)| can_strike(**fault));
        let (&fault, plan) =
            candidates.find(|(_, plan)| plan.count > 0 || self.rng.f64() < plan.probability)?;
        plan.count = plan.count.saturating_sub(1);
        plan.strikes += 1;
        Some(fault)
    }
}
