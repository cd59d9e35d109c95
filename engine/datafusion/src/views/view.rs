//! One view: the rows that it holds now, and when they are computed again.
//!
//! Rows are kept only if the fingerprint of their inputs is the same before and after computing them,
//! and are served only while it stays so. A view without rows is computed once queries have missed it
//! twice on the same data. That threshold backs off exponentially: it doubles after each computation
//! that is never read.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::Result;
use datafusion::physical_plan::execute_stream;
use parking_lot::Mutex;
use spillring::Runtime;

use super::benefit::Usage;
use super::definition::Definition;
use super::fingerprint::{Fingerprint, Fingerprinter};
use super::info::{ViewInfo, ViewOptions, ViewState};
use super::optimize::optimize;
use super::pages::Pages;
use super::scan::ViewRows;
use super::settings::Settings;
use super::stored_plan::StoredPlan;

const MISSES_BEFORE_COMPUTING: u64 = 2;
/// The automatic mode's views take up to this many times the memory limit, mostly on disk.
pub(super) const AUTOMATIC_SIZE_FACTOR: u64 = 4;

#[derive(Debug)]
pub(super) struct View {
    pub name: String,
    /// `None` for a view of the automatic mode.
    pub definition: Option<Definition>,
    pub options: ViewOptions,
    pub usage: Arc<Mutex<Usage>>,
    contents: Mutex<Contents>,
    computing: tokio::sync::Mutex<()>,
}

#[derive(Debug)]
struct Contents {
    stored: Arc<StoredPlan>,
    /// The fingerprint of the data that `pages` were computed from, and `misses` counted on.
    fingerprint: Option<Fingerprint>,
    pages: Option<Arc<Pages>>,
    misses: u64,
    miss_threshold: u64,
    hits_when_computed: u64,
}

impl Contents {
    fn new(stored: Arc<StoredPlan>) -> Self {
        Self {
            stored,
            fingerprint: None,
            pages: None,
            misses: 0,
            miss_threshold: MISSES_BEFORE_COMPUTING,
            hits_when_computed: 0,
        }
    }

    /// Drops the rows and the misses if the data has changed. Returns false, and does nothing, if
    /// the view has been rebound to another plan.
    fn invalidate_if_changed(
        &mut self,
        stored: &Arc<StoredPlan>,
        fingerprint: &Fingerprint,
    ) -> bool {
        let is_current = Arc::ptr_eq(&self.stored, stored);
        if is_current && self.fingerprint.as_ref() != Some(fingerprint) {
            (self.fingerprint, self.pages, self.misses) = (Some(fingerprint.clone()), None, 0);
        }
        is_current
    }
}

impl View {
    pub fn new(
        name: String,
        definition: Option<Definition>,
        options: ViewOptions,
        stored: Arc<StoredPlan>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            definition,
            options,
            usage: Arc::default(),
            contents: Mutex::new(Contents::new(stored)),
            computing: tokio::sync::Mutex::default(),
        })
    }

    pub fn stored_plan(&self) -> Arc<StoredPlan> {
        self.contents.lock().stored.clone()
    }

    pub fn pages(&self) -> Option<Arc<Pages>> {
        self.contents.lock().pages.clone()
    }

    pub fn discard(&self) {
        self.contents.lock().pages = None;
    }

    /// Starts afresh if the definition now plans differently, as when a table has been replaced.
    pub fn rebind(&self, stored: StoredPlan) {
        let mut contents = self.contents.lock();
        if contents.stored.plan != stored.plan {
            *contents = Contents::new(Arc::new(stored));
        }
    }

    /// Sets the fingerprint of a new view.
    pub fn set_fingerprint(&self, fingerprint: Fingerprint) {
        self.contents.lock().fingerprint = Some(fingerprint);
    }

    /// The stored rows, if they are of this plan and have this fingerprint.
    pub fn rows(&self, stored: &Arc<StoredPlan>, fingerprint: &Fingerprint) -> Option<ViewRows> {
        let mut contents = self.contents.lock();
        contents
            .invalidate_if_changed(stored, fingerprint)
            .then_some(())?;
        Some(ViewRows {
            name: self.name.clone(),
            stored: stored.clone(),
            lease: Arc::new(contents.pages.as_ref()?.lease()?),
            usage: Some(self.usage.clone()),
        })
    }

    /// Notes that a query could have used the rows, and says whether to compute them.
    pub fn miss(&self) -> bool {
        let (mut contents, mut usage) = (self.contents.lock(), self.usage.lock());
        if usage.hits > contents.hits_when_computed {
            contents.miss_threshold = MISSES_BEFORE_COMPUTING;
        }
        usage.misses += 1;
        contents.misses += 1;
        contents.misses >= contents.miss_threshold && self.computing.try_lock().is_ok()
    }

    /// Computes and stores the rows. `None` if they found no room, or the data changed meanwhile.
    pub async fn compute(
        &self,
        fingerprinter: &Fingerprinter<'_>,
        runtime: &Runtime,
    ) -> Result<Option<ViewRows>> {
        let _computing = self.computing.lock().await;
        let stored = {
            let mut contents = self.contents.lock();
            contents.miss_threshold = contents.miss_threshold.saturating_mul(2);
            (contents.pages, contents.misses) = (None, 0);
            contents.hits_when_computed = self.usage.lock().hits;
            contents.stored.clone()
        };
        let (state, fingerprint) = (
            fingerprinter.state,
            fingerprinter
                .without_cache()
                .fingerprint(stored.tables())
                .await?,
        );
        fingerprint.wait_until_stable().await;
        let plan = optimize(stored.plan.attach()?, state, |_, _| {})?;
        let plan = state
            .query_planner()
            .create_physical_plan(&plan, state)
            .await?;
        let batches = execute_stream(plan, state.task_ctx())?;

        let (largest_bytes, least_cost) = match self.definition {
            Some(_) => (u64::MAX, Duration::ZERO),
            None => (
                AUTOMATIC_SIZE_FACTOR * runtime.limit_bytes() as u64,
                Settings::of(state.config_options()).least_cost(),
            ),
        };
        let lease = Pages::store(
            batches,
            &stored.schema,
            runtime,
            self.options,
            largest_bytes,
        );
        let Some(lease) = lease.await? else {
            return Ok(None);
        };
        if fingerprint
            != fingerprinter
                .without_cache()
                .fingerprint(stored.tables())
                .await?
        {
            return Ok(None);
        }
        let mut contents = self.contents.lock();
        if contents.invalidate_if_changed(&stored, &fingerprint) && lease.pages.cost >= least_cost {
            contents.pages = Some(lease.pages.clone());
        }
        Ok(Some(ViewRows {
            name: self.name.clone(),
            stored,
            lease: Arc::new(lease),
            usage: None,
        }))
    }

    /// Resets the back-off, after a computation that a user asked for.
    pub fn reset_backoff(&self) {
        self.contents.lock().miss_threshold = MISSES_BEFORE_COMPUTING;
    }

    pub async fn info(&self, fingerprinter: &mut Fingerprinter<'_>) -> ViewInfo {
        let fingerprint = fingerprinter
            .fingerprint(self.stored_plan().tables())
            .await
            .ok();
        let (contents, usage) = (self.contents.lock(), *self.usage.lock());
        let state = match &contents.pages {
            _ if fingerprint.is_none() || fingerprint != contents.fingerprint => ViewState::Stale,
            Some(pages) => pages.state(),
            None => ViewState::Discarded,
        };
        let is_stored = matches!(state, ViewState::InMemory | ViewState::OnDisk);
        let pages = contents.pages.as_ref().filter(|_| is_stored);
        ViewInfo {
            name: self.name.clone(),
            query: self
                .definition
                .as_ref()
                .map(|definition| definition.sql.clone()),
            state,
            size_bytes: pages.map_or(0, |pages| pages.bytes),
            rows: pages.map_or(0, |pages| pages.rows as u64),
            hits: usage.hits,
            time_saved: usage.compute_time.saturating_sub(usage.read_time),
        }
    }
}
