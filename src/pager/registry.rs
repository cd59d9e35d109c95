//! The pagers of one runtime, as the runtime sees them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use futures::channel::oneshot;
use parking_lot::Mutex;

use super::command::Command;
use super::link::Link;
use super::meter::Meter;
use crate::{
    error::{Error, Result},
    handle::Pool,
    stats::PagerStats,
};

#[derive(Default)]
pub(crate) struct PagerRegistry {
    meter: Arc<Meter>,
    is_closed: AtomicBool,
    links: Mutex<Vec<Weak<Link>>>,
}

impl PagerRegistry {
    pub(super) fn of(pool: &Pool) -> &Self {
        pool.extension()
            .expect("a runtime gives its registry to every pool")
    }

    /// Lets no more pagers start, unless one is running. Returns whether it did.
    pub(crate) fn close(&self) -> bool {
        let links = self.links.lock();
        let is_idle = links.iter().all(|link| link.strong_count() == 0);
        self.is_closed.fetch_or(is_idle, Relaxed);
        is_idle
    }

    /// Starts a pager under the lock, so that it cannot slip past a shutdown.
    pub(super) fn start(
        &self,
        start: impl FnOnce(Arc<Meter>) -> Result<Link>,
    ) -> Result<Arc<Link>> {
        let mut links = self.links.lock();
        if self.is_closed.load(Relaxed) {
            return Err(Error::ShutDown);
        }
        let link = Arc::new(start(Arc::clone(&self.meter))?);
        links.retain(|link| link.strong_count() > 0);
        links.push(Arc::downgrade(&link));
        Ok(link)
    }

    pub(crate) fn stats(&self) -> PagerStats {
        self.meter.stats()
    }

    /// Has the pagers move `bytes` out of their regions and into blocks. Returns how much moved.
    pub(crate) async fn page_out(&self, bytes: usize) -> usize {
        let links = self.links.lock().clone();
        let mut moved = 0;
        for link in links {
            let (reply, answer) = oneshot::channel();
            if let Some(link) = link.upgrade().filter(|_| moved < bytes) {
                link.send(Command::PageOut(bytes - moved, reply));
                drop(link);
                moved += answer.await.unwrap_or(0);
            }
        }
        moved
    }
}
