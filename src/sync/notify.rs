//! An event that wakes every task that listens for it.
//!
//! To wait for a condition, call `listen`, then check the condition, then await the listener. To
//! announce a change, make it, then call `notify_all`. Both sides have a full fence between their
//! two steps, so either the check sees the change or the listener is woken.

use std::sync::atomic::{AtomicBool, Ordering::*, fence};

use futures::channel::oneshot;
use parking_lot::Mutex;

/// Completes at the next notification. Its output has no meaning.
pub(crate) type Listener = oneshot::Receiver<()>;

#[derive(Debug, Default)]
pub(crate) struct Notify {
    listeners: Mutex<Vec<oneshot::Sender<()>>>,
    has_listeners: AtomicBool,
}

impl Notify {
    pub(crate) fn listen(&self) -> Listener {
        let (sender, listener) = oneshot::channel();
        let mut listeners = self.listeners.lock();
        if listeners.len() == listeners.capacity() {
            listeners.retain(|sender| !sender.is_canceled());
        }
        listeners.push(sender);
        self.has_listeners.store(true, Relaxed);
        drop(listeners);
        fence(SeqCst);
        listener
    }

    pub(crate) fn has_listeners(&self) -> bool {
        self.has_listeners.load(Relaxed)
    }

    /// It runs wakers, so no lock may be held.
    pub(crate) fn notify_all(&self) {
        fence(SeqCst);
        if self.has_listeners() {
            let mut listeners = self.listeners.lock();
            self.has_listeners.store(false, Relaxed);
            let senders = std::mem::take(&mut *listeners);
            drop(listeners);
            // Dropping a sender completes its receiver.
            drop(senders);
        }
    }
}
