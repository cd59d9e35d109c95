//! The executor behind the blocking form of each call.

use std::{
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
};

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs one of this crate's futures on the calling thread. Unlike most executors, it may be called
/// from within another.
#[inline]
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    let mut poll = |waker: &Waker| future.as_mut().poll(&mut Context::from_waker(waker));
    // Most calls do not wait, and need no waker.
    if let Poll::Ready(output) = poll(Waker::noop()) {
        return output;
    }
    let waker = Waker::from(Arc::new(Unparker(thread::current())));
    loop {
        if let Poll::Ready(output) = poll(&waker) {
            return output;
        }
        thread::park();
    }
}
