//! One view: what it holds now, and when it is computed again.
//!
//! Rows are served only with the stamp that was taken before they were computed and seen again
//! after. A view without rows is computed when queries have missed it twice on the same data. Each
//! computation that is never read doubles that number, so a hopeless view wastes little.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::Result;
use datafusion::physical_plan::execute_stream;
use parking_lot::Mutex;
use spillring::Runtime;

use super::content::Content;
use super::named::Definition;
use super::pages::Pages;
use super::scan::ViewRows;
use super::stamp::{Stamp, Stamper};
use super::{Settings, ViewInfo, ViewOptions, ViewState, defer};

const MISSES_BEFORE_COMPUTING: u64 = 2;
/// The automatic mode's views take up to this many times the memory limit, mostly on disk.
pub(super) const AUTOMATIC_LIMITS: u64 = 4;

#[derive(Debug)]
pub(super) struct View {
    pub name: String,
    /// `None` for a view of the automatic mode.
    pub definition: Option<Definition>,
    pub options: ViewOptions,
    pub usage: Arc<Mutex<Usage>>,
    held: Mutex<Held>,
    computing: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    pub hits: u64,
    pub misses: u64,
    /// What the hits would have cost to compute, and what they cost to read.
    pub spared: Duration,
    pub spent: Duration,
}

#[derive(Debug)]
struct Held {
    content: Arc<Content>,
    /// Of the data that `pages` and `misses` are about.
    stamp: Option<Stamp>,
    pages: Option<Arc<Pages>>,
    misses: u64,
    patience: u64,
    hits_when_computed: u64,
}

impl Held {
    fn new(content: Arc<Content>) -> Self {
        Self {
            content,
            stamp: None,
            pages: None,
            misses: 0,
            patience: MISSES_BEFORE_COMPUTING,
            hits_when_computed: 0,
        }
    }

    /// Forgets all that is about other data. False if `content` is no longer the view's.
    fn follow(&mut self, content: &Arc<Content>, stamp: &Stamp) -> bool {
        let is_current = Arc::ptr_eq(&self.content, content);
        if is_current && self.stamp.as_ref() != Some(stamp) {
            (self.stamp, self.pages, self.misses) = (Some(stamp.clone()), None, 0);
        }
        is_current
    }
}

impl View {
    pub fn new(
        name: String,
        definition: Option<Definition>,
        options: ViewOptions,
        content: Arc<Content>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            definition,
            options,
            usage: Arc::default(),
            held: Mutex::new(Held::new(content)),
            computing: tokio::sync::Mutex::default(),
        })
    }

    pub fn content(&self) -> Arc<Content> {
        self.held.lock().content.clone()
    }

    pub fn pages(&self) -> Option<Arc<Pages>> {
        self.held.lock().pages.clone()
    }

    pub fn discard(&self) {
        self.held.lock().pages = None;
    }

    /// Follows the definition to the tables that it names now.
    pub fn rebind(&self, content: Content) {
        let mut held = self.held.lock();
        if held.content.plan != content.plan {
            *held = Held::new(Arc::new(content));
        }
    }

    /// Notes the data as it is, for a view that is new.
    pub fn start_from(&self, stamp: Stamp) {
        self.held.lock().stamp = Some(stamp);
    }

    /// The rows of `content`, if they are those of the data as it is.
    pub fn rows(&self, content: &Arc<Content>, stamp: &Stamp) -> Option<ViewRows> {
        let mut held = self.held.lock();
        held.follow(content, stamp).then_some(())?;
        Some(ViewRows {
            name: self.name.clone(),
            content: content.clone(),
            lease: Arc::new(held.pages.as_ref()?.lease()?),
            usage: Some(self.usage.clone()),
        })
    }

    /// Notes that a query could have used the rows, and says whether to compute them.
    pub fn miss(&self) -> bool {
        let (mut held, mut usage) = (self.held.lock(), self.usage.lock());
        if usage.hits > held.hits_when_computed {
            held.patience = MISSES_BEFORE_COMPUTING;
        }
        usage.misses += 1;
        held.misses += 1;
        held.misses >= held.patience && self.computing.try_lock().is_ok()
    }

    /// Computes and stores the rows. `None` if they found no room, or the data changed meanwhile.
    pub async fn compute(
        &self,
        stamper: &Stamper<'_>,
        runtime: &Runtime,
    ) -> Result<Option<ViewRows>> {
        let _turn = self.computing.lock().await;
        let content = {
            let mut held = self.held.lock();
            held.patience = held.patience.saturating_mul(2);
            (held.pages, held.misses) = (None, 0);
            held.hits_when_computed = self.usage.lock().hits;
            held.content.clone()
        };
        let (state, stamp) = (
            stamper.state,
            stamper.renewed().stamp(content.tables()).await?,
        );
        stamp.settle().await;
        let plan = defer::optimize(content.plan.attach()?, state, |_, _| {})?;
        let plan = state
            .query_planner()
            .create_physical_plan(&plan, state)
            .await?;
        let batches = execute_stream(plan, state.task_ctx())?;

        let (largest_bytes, least_cost) = match self.definition {
            Some(_) => (u64::MAX, Duration::ZERO),
            None => (
                AUTOMATIC_LIMITS * runtime.limit_bytes() as u64,
                Settings::of(state.config_options()).least_cost(),
            ),
        };
        let lease = Pages::store(
            batches,
            &content.schema,
            runtime,
            self.options,
            largest_bytes,
        );
        let Some(lease) = lease.await? else {
            return Ok(None);
        };
        if stamp != stamper.renewed().stamp(content.tables()).await? {
            return Ok(None);
        }
        let mut held = self.held.lock();
        if held.follow(&content, &stamp) && lease.pages.cost >= least_cost {
            held.pages = Some(lease.pages.clone());
        }
        Ok(Some(ViewRows {
            name: self.name.clone(),
            content,
            lease: Arc::new(lease),
            usage: None,
        }))
    }

    /// Forgives the computations so far, since a user asked for them.
    pub fn reset_patience(&self) {
        self.held.lock().patience = MISSES_BEFORE_COMPUTING;
    }

    pub async fn info(&self, stamper: &mut Stamper<'_>) -> ViewInfo {
        let stamp = stamper.stamp(self.content().tables()).await.ok();
        let (held, usage) = (self.held.lock(), *self.usage.lock());
        let state = match &held.pages {
            _ if stamp.is_none() || stamp != held.stamp => ViewState::Stale,
            Some(pages) => pages.state(),
            None => ViewState::Discarded,
        };
        let is_stored = matches!(state, ViewState::InMemory | ViewState::OnDisk);
        let pages = held.pages.as_ref().filter(|_| is_stored);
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
            time_saved: usage.spared.saturating_sub(usage.spent),
        }
    }
}
