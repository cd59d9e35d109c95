//! A monotonic deque: the values that may yet be the minimum, or the maximum, of a sliding frame.
//!
//! A row stays until a later one is at least as good, so the best and oldest is at the front. The
//! deque is only read and written at its ends, so it can be as long as the frame and spill.

use bytemuck::{Pod, Zeroable};

use crate::Result;
use crate::fold::Rank;
use crate::window::buffer::{Reader, SpillableBuffer, Workspace};

/// The prefix of a row that is NULL or filtered out. Every value's is greater.
pub(super) const ABSENT: u64 = 0;

impl Rank {
    /// A value's first bytes as an integer. A greater prefix means a better value; values with
    /// equal prefixes must be compared in full.
    #[inline]
    pub(super) fn prefix(self, value: &[u8]) -> u64 {
        let first_bytes = value.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 8];
            padded
                .iter_mut()
                .zip(value)
                .for_each(|(slot, byte)| *slot = *byte);
            padded
        });
        let prefix = u64::from_be_bytes(first_bytes);
        (if self == Self::Least { !prefix } else { prefix }).max(ABSENT + 1)
    }

    #[inline]
    pub(super) fn prefers(self, value: &[u8], other: &[u8]) -> bool {
        match self {
            Self::Least => value < other,
            Self::Greatest => value > other,
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    row: u64,
    prefix: u64,
    /// Where the value lies in the queue's bytes.
    start: u64,
    end: u64,
}

pub(super) struct MonotonicDeque {
    rank: Rank,
    queue: SpillableBuffer<Entry>,
    bytes: SpillableBuffer<u8>,
    /// The index of the first entry that has not expired.
    front: u64,
    at_front: Reader<Entry>,
    front_bytes: Reader<u8>,
    back_bytes: Reader<u8>,
}

impl MonotonicDeque {
    pub fn new(rank: Rank, space: &Workspace) -> Self {
        Self {
            rank,
            queue: SpillableBuffer::new(space),
            bytes: SpillableBuffer::new(space),
            front: 0,
            at_front: Reader::new(),
            front_bytes: Reader::new(),
            back_bytes: Reader::new(),
        }
    }

    pub fn push(&mut self, row: u64, prefix: u64, value: &[u8]) -> Result<()> {
        while self.queue.len() > self.front {
            let last = self.queue.last()?;
            if last.prefix > prefix
                || (last.prefix == prefix
                    && self.rank.prefers(
                        self.back_bytes.slice(&self.bytes, last.start..last.end)?,
                        value,
                    ))
            {
                break;
            }
            self.queue.truncate(self.queue.len() - 1)?;
            self.bytes.truncate(last.start)?;
        }
        let start = self.bytes.len();
        self.bytes.extend(value)?;
        self.queue.push(Entry {
            row,
            prefix,
            start,
            end: self.bytes.len(),
        })
    }

    /// Expires the entries before `row`, and returns the row, prefix and value of the best left.
    pub fn best_from(&mut self, row: u64) -> Result<Option<(u64, u64, &[u8])>> {
        let Some(best) = self.first_from(row)? else {
            return Ok(None);
        };
        let value = self.front_bytes.slice(&self.bytes, best.start..best.end)?;
        Ok(Some((best.row, best.prefix, value)))
    }

    #[inline]
    pub fn expire_all(&mut self) {
        self.front = self.queue.len();
    }

    pub fn release_expired(&mut self) -> Result<()> {
        let first_byte = self
            .first_from(0)?
            .map_or(self.bytes.len(), |best| best.start);
        self.bytes.release_before(first_byte);
        self.queue.release_before(self.front);
        Ok(())
    }

    fn first_from(&mut self, row: u64) -> Result<Option<Entry>> {
        while self.front < self.queue.len() {
            let first = self
                .at_front
                .slice(&self.queue, self.front..self.front + 1)?[0];
            if first.row >= row {
                return Ok(Some(first));
            }
            self.front += 1;
        }
        Ok(None)
    }
}
