//! A DataFusion context on a runtime, with its tables and its threads.
//!
//! The command, the Python package and the Ballista client all run statements through this module.
//! [`Session::plan`] gives a [`Query`], and each [`Session::start`] of that gives an [`Execution`].

mod execution;
mod planner;
mod script;
mod threads;

use std::num::NonZero;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::prelude::{SessionConfig, SessionContext};
use spillring::{Runtime, RuntimeBuilder};

pub use self::execution::{Execution, Progress};
use self::planner::Planner;
pub use self::planner::{Parameters, Query};
pub(crate) use self::script::is_complete;
pub use self::script::{Statement, split_statements};
pub use self::threads::STACK_BYTES;
use self::threads::Threads;
use crate::input::Catalog;
use crate::{Error, Result, TableArgs, remote};

/// Each thread keeps a few batches and a heap of its own outside the budget. With one thread for
/// each this much of the limit, their sum stays within the 32 MiB that the process may add to it.
const LIMIT_BYTES_PER_THREAD: usize = 8 << 20;

/// Tables, and the memory and threads to query them with. Several threads may use it at once.
pub struct Session {
    context: SessionContext,
    catalog: Arc<Catalog>,
    planner: Planner,
    runtime: Runtime,
    threads: Threads,
}

impl Session {
    /// Builds the runtime, starts up to `threads` threads (by default, one for each core) and opens
    /// `tables`. Their options also apply to the paths that statements name in quotes.
    pub fn open(
        builder: RuntimeBuilder,
        threads: Option<NonZero<usize>>,
        tables: &TableArgs,
    ) -> Result<Self> {
        let tiers = builder.tiers();
        let runtime = builder.build().map_err(Error::usage)?;

        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let affordable = (runtime.limit_bytes() / LIMIT_BYTES_PER_THREAD).max(1);
        let partitions = threads.map_or(cores, NonZero::get).min(affordable);
        let threads = Threads::start(partitions.min(cores))?;

        let config = SessionConfig::new()
            .with_target_partitions(partitions)
            // Our scans have statistics of their own, without a copy for every file.
            .with_collect_statistics(false)
            .with_information_schema(true);
        let context = SessionContext::new_with_config_rt(config, remote::runtime_env()?);
        spillring_datafusion::install(&context, &runtime)?;

        let scratch = tiers.iter().flat_map(|tier| tier.folders()).next();
        let catalog = tables.install(&context, scratch.unwrap_or(".".as_ref()))?;
        Ok(Self {
            planner: Planner::new(context.clone(), catalog.clone()),
            context,
            catalog,
            runtime,
            threads,
        })
    }

    /// The runtime, for its statistics and its pools.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Opens more tables of files, each in place of any table of its name.
    pub fn register(&self, tables: &TableArgs) -> Result<()> {
        tables.add_to(&self.catalog)
    }

    /// Registers any other kind of table, in place of any table of that name.
    pub fn register_provider(&self, name: &str, table: Arc<dyn TableProvider>) -> Result<()> {
        let name = TableReference::bare(name.to_lowercase());
        self.context.deregister_table(name.clone())?;
        self.context.register_table(name, table)?;
        Ok(())
    }

    /// Runs `work` on this thread, which needs a stack of [`STACK_BYTES`] if it plans.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.threads.block_on(work)
    }

    /// Plans one statement. One that defines something, such as `CREATE VIEW`, also takes effect.
    pub async fn plan(&self, sql: &str, parameters: Parameters) -> Result<Query> {
        self.planner.plan(sql.into(), parameters).await
    }

    /// Makes the physical plan for one execution of `query`.
    pub async fn start(&self, query: &Query) -> Result<Execution> {
        self.planner.start(query).await
    }
}
