//! The frames and credit that one pool keeps at hand.

use super::{central::CentralCache, frame::Frame};

/// Keeps the search for a frame short.
const MOST_FRAMES: usize = 32;

/// Memory that is committed to a pool and not in use. Any thread may flush it.
#[derive(Debug, Default)]
pub(crate) struct LocalCache {
    /// The most recently freed is last.
    frames: Vec<Frame>,
    frame_bytes: usize,
    credit_bytes: usize,
}

impl LocalCache {
    pub(crate) fn bytes(&self) -> usize {
        self.frame_bytes + self.credit_bytes
    }

    pub(crate) fn frame_bytes(&self) -> usize {
        self.frame_bytes
    }

    pub(crate) fn credit_bytes(&self) -> usize {
        self.credit_bytes
    }

    /// Cuts `len` bytes from the shortest frame that has them.
    pub(crate) fn take_frame(&mut self, len: usize) -> Option<Frame> {
        let frames = self.frames.iter_mut().enumerate().rev();
        let fitting = frames.filter(|(_, frame)| frame.len() >= len);
        let (index, best) = fitting.min_by_key(|(_, frame)| frame.len())?;
        let frame = best.split_to(len);
        if best.len() == 0 {
            self.frames.remove(index);
        }
        self.frame_bytes -= len;
        Some(frame)
    }

    pub(crate) fn put_frame(&mut self, frame: Frame) {
        self.frame_bytes += frame.len();
        let apart = match self.frames.last_mut() {
            Some(last) => last.merge(frame).err(),
            None => Some(frame),
        };
        self.frames.extend(apart.filter(|frame| frame.len() > 0));
    }

    pub(crate) fn take_credit(&mut self, bytes: usize) -> bool {
        let left = self.credit_bytes.checked_sub(bytes);
        self.credit_bytes = left.unwrap_or(self.credit_bytes);
        left.is_some()
    }

    pub(crate) fn put_credit(&mut self, bytes: usize) {
        self.credit_bytes += bytes;
    }

    /// Flushes the cache if it holds more than `limit_bytes`.
    pub(crate) fn enforce(&mut self, limit_bytes: usize, central: &CentralCache) {
        if self.bytes() > limit_bytes || self.frames.len() > MOST_FRAMES {
            self.flush(central);
        }
    }

    pub(crate) fn flush(&mut self, central: &CentralCache) {
        if self.bytes() > 0 {
            central.give_back(self.frames.drain(..), self.credit_bytes);
            (self.frame_bytes, self.credit_bytes) = (0, 0);
        }
    }
}
