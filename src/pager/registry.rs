//! The pagers of one runtime, as the runtime sees them.

use std::sync::{Arc, Weak};

use futures::channel::oneshot;
use parking_lot::Mutex;

use super::command::Command;
use super::link::Link;
use super::meter::Meter;
use crate::{handle::Pool, stats::PagerStats};

#[derive(Default)]
pub(crate) struct PagerRegistry {
    pub(super) meter: Arc<Meter>,
    links: Mutex<Vec<Weak<Link>>>,
}

impl PagerRegistry {
    pub(super) fn of(pool: &Pool) -> &Self {
        pool.extension()
            .expect("a runtime gives its registry to every pool")
    }

    /// Whether any pager is running.
    pub(crate) fn has_pagers(&self) -> bool {
        self.links.lock().iter().any(|link| link.strong_count() > 0)
    }

    pub(super) fn add(&self, link: &Arc<Link>) {
        let mut links = self.links.lock();
        links.retain(|link| link.strong_count() > 0);
        links.push(Arc::downgrade(link));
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
