//! What a change to a shard leaves to be done once its lock is released.

use futures::channel::oneshot;
use spillring_io::Class;

use super::{header::HeaderRef, slot::BlockId};
use crate::{
    arena::{Frame, PendingAdvice},
    budget::Lease,
    error::Result,
    tier::{Extent, Seal, Stored},
};

/// Tells a waiter that it should look again, or why it cannot go on.
pub(super) type Wakeup = oneshot::Sender<Result<()>>;

pub(super) struct Effects<O> {
    pub(super) advice: PendingAdvice,
    pub(super) released: Vec<Extent>,
    pub(super) reads: Vec<Read<O>>,
    /// Blocks whose prefetch a caller now waits for.
    pub(super) promotions: Vec<BlockId>,
    pub(super) wakeups: Vec<(Wakeup, Result<()>)>,
    /// Set when the pool closes.
    pub(super) lease: Option<Lease>,
}

impl<O> Default for Effects<O> {
    fn default() -> Self {
        Self {
            advice: PendingAdvice::default(),
            released: Vec::new(),
            reads: Vec::new(),
            promotions: Vec::new(),
            wakeups: Vec::new(),
            lease: None,
        }
    }
}

impl<O> Effects<O> {
    pub(super) fn is_empty(&self) -> bool {
        self.released.len() + self.reads.len() + self.promotions.len() + self.wakeups.len() == 0
            && self.advice.is_empty()
            && self.lease.is_none()
    }
}

/// A read to submit.
pub(super) struct Read<O> {
    pub(super) block: HeaderRef<O>,
    pub(super) into: Arrival,
    pub(super) class: Class,
}

/// A frame, and the stored block that belongs at its front.
pub(crate) struct Arrival {
    pub(super) frame: Frame,
    pub(super) copy: Stored,
}

impl Arrival {
    /// Turns the stored bytes into the block's own. Returns whether they were intact.
    pub(crate) fn unpack(&mut self, seal: &Seal) -> bool {
        let (copy, stored_bytes) = (self.copy, self.as_mut().len());
        seal.open(self.as_mut(), copy.digest)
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
