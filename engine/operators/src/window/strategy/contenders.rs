//! The values that may yet be the least, or the greatest, of a frame that moves forward.
//!
//! A row is a contender until a later one is at least as good, so the contenders form a queue, best
//! and oldest first. Rows join and are beaten at its back and expire at its front: even a queue as
//! long as the frame is only ever touched at its ends.

use bytemuck::{Pod, Zeroable};

use crate::Result;
use crate::fold::Rank;
use crate::window::tape::{Reader, Space, Tape};

/// The score of a row that is NULL or filtered out. Every value's is greater.
pub(super) const ABSENT: u64 = 0;

impl Rank {
    /// Of a value's first bytes. Greater is better, and equal says nothing.
    #[inline]
    pub(super) fn score(self, value: &[u8]) -> u64 {
        let first_bytes = value.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 8];
            padded
                .iter_mut()
                .zip(value)
                .for_each(|(slot, byte)| *slot = *byte);
            padded
        });
        let score = u64::from_be_bytes(first_bytes);
        (if self == Self::Least { !score } else { score }).max(ABSENT + 1)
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
struct Contender {
    row: u64,
    score: u64,
    /// Where the value lies in the queue's bytes.
    start: u64,
    end: u64,
}

pub(super) struct Contenders {
    rank: Rank,
    queue: Tape<Contender>,
    bytes: Tape<u8>,
    /// The index of the first contender that has not expired.
    front: u64,
    at_front: Reader<Contender>,
    front_bytes: Reader<u8>,
    back_bytes: Reader<u8>,
}

impl Contenders {
    pub fn new(rank: Rank, space: &Space) -> Self {
        Self {
            rank,
            queue: Tape::new(space),
            bytes: Tape::new(space),
            front: 0,
            at_front: Reader::new(),
            front_bytes: Reader::new(),
            back_bytes: Reader::new(),
        }
    }

    pub fn join(&mut self, row: u64, score: u64, value: &[u8]) -> Result<()> {
        while self.queue.len() > self.front {
            let last = self.queue.last()?;
            if last.score > score
                || (last.score == score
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
        self.queue.push(Contender {
            row,
            score,
            start,
            end: self.bytes.len(),
        })
    }

    /// Expires the contenders before `row`, and returns the row, score and value of the best left.
    pub fn best_from(&mut self, row: u64) -> Result<Option<(u64, u64, &[u8])>> {
        let Some(best) = self.first_from(row)? else {
            return Ok(None);
        };
        let value = self.front_bytes.slice(&self.bytes, best.start..best.end)?;
        Ok(Some((best.row, best.score, value)))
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

    fn first_from(&mut self, row: u64) -> Result<Option<Contender>> {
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
