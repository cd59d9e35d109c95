//! The views of one context, and of the contexts that are made from its state.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use parking_lot::Mutex;
use spillring::Runtime;

use super::fingerprint::{Fingerprinter, Watched};
use super::info::{ViewOptions, ViewState};
use super::named;
use super::source::{TableId, scans};
use super::stored_plan::StoredPlan;
use super::view::{AUTOMATIC_SIZE_FACTOR, View};

/// The automatic mode remembers this many subplans, with rows or without.
const MOST_AUTOMATIC_VIEWS: usize = 128;

#[derive(Debug)]
pub(super) struct Registry {
    pub runtime: Runtime,
    pub watched: Watched,
    is_in_use: AtomicBool,
    /// The catalog owns these, so a view is freed whenever its name is dropped or replaced.
    named: Mutex<Vec<Weak<View>>>,
    /// Oldest first.
    automatic: Mutex<Vec<Arc<View>>>,
    automatic_count: AtomicU64,
}

impl Registry {
    pub fn new(runtime: Runtime) -> Self {
        Self {
            runtime,
            watched: Watched::default(),
            is_in_use: false.into(),
            named: Mutex::default(),
            automatic: Mutex::default(),
            automatic_count: 0.into(),
        }
    }

    pub fn fingerprinter<'a>(&'a self, state: &'a SessionState) -> Fingerprinter<'a> {
        Fingerprinter::new(state, &self.watched)
    }

    /// False until there has been a view or a query in the automatic mode.
    pub fn is_in_use(&self, is_automatic: bool) -> bool {
        self.is_in_use.fetch_or(is_automatic, Relaxed) || is_automatic
    }

    /// A quick filter: if it is false, no view can answer any part of `plan`.
    pub fn may_match(&self, plan: &LogicalPlan, is_automatic: bool) -> bool {
        let stored_plans: Vec<_> = self.views().iter().map(|view| view.stored_plan()).collect();
        let is_read = |table: TableId| {
            let mut read = stored_plans.iter().flat_map(|stored| stored.tables());
            read.any(|other| *other == table || other.name == table.name)
        };
        scans(plan).iter().any(|scan| {
            is_automatic || named::is_named_view(scan) || TableId::of(scan).is_some_and(is_read)
        })
    }

    pub fn views(&self) -> Vec<Arc<View>> {
        let (mut named, mut automatic) = (self.named.lock(), self.automatic.lock());
        let is_orphan = |view: &View| view.stored_plan().tables().iter().any(TableId::is_dropped);
        named.retain(|view| view.strong_count() > 0);
        automatic.retain(|view| !is_orphan(view));
        let named = named.iter().filter_map(Weak::upgrade);
        let views: Vec<_> = named.chain(automatic.iter().cloned()).collect();
        views
            .iter()
            .filter(|view| is_orphan(view))
            .for_each(|view| view.discard());
        views
    }

    pub fn add_named(&self, view: &Arc<View>) {
        self.is_in_use.store(true, Relaxed);
        self.named.lock().push(Arc::downgrade(view));
    }

    /// Forgets `view` now, although plans that name it may live on.
    pub fn remove(&self, view: &Arc<View>) {
        self.named
            .lock()
            .retain(|other| other.as_ptr() != Arc::as_ptr(view));
        self.automatic
            .lock()
            .retain(|other| !Arc::ptr_eq(other, view));
        view.discard();
    }

    pub fn add_automatic(&self, stored: Arc<StoredPlan>) -> Arc<View> {
        let name = format!(
            "automatic_{}",
            self.automatic_count.fetch_add(1, Relaxed) + 1
        );
        let view = View::new(name, None, ViewOptions::default(), stored);
        let mut automatic = self.automatic.lock();
        if automatic.len() >= MOST_AUTOMATIC_VIEWS {
            let least = (0..automatic.len())
                .min_by(|&a, &b| rank(&automatic[a]).total_cmp(&rank(&automatic[b])));
            automatic.remove(least.unwrap_or(0));
        }
        automatic.push(view.clone());
        view
    }

    /// Drops the least valuable automatic views that pass the bound on their total size.
    pub fn trim(&self) {
        let stored = |view: &Arc<View>| {
            let pages = view
                .pages()
                .filter(|pages| pages.state() != ViewState::Discarded)?;
            Some((pages.rank(), pages.bytes, view.clone()))
        };
        let mut views: Vec<_> = self.automatic.lock().iter().filter_map(stored).collect();
        views.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut left_bytes = AUTOMATIC_SIZE_FACTOR * self.runtime.limit_bytes() as u64;
        for (_, bytes, view) in views {
            match left_bytes.checked_sub(bytes) {
                Some(left) => left_bytes = left,
                None => view.discard(),
            }
        }
    }
}

fn rank(view: &View) -> f64 {
    view.pages().map_or(0.0, |pages| pages.rank())
}
