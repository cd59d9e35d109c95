//! A DataFusion context on a runtime, and the one place where a statement is executed.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::common::runtime::JoinSet;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::physical_plan::{ExecutionPlan, execute_stream, execute_stream_partitioned};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use futures::TryStreamExt;
use spillring::{Runtime, RuntimeBuilder};
use spillring_datafusion::{Views, execute_plan, plan_sql};

use super::progress::Progress;
use super::signals::Interrupts;
use crate::command::STACK_BYTES;
use crate::input::Catalog;
use crate::{Content, Error, Output, Result, TableArgs, remote};

/// Each thread keeps a few batches and a heap of its own outside the budget. One for each this much
/// of the limit keeps their sum within the slack above a small one.
const LIMIT_BYTES_PER_THREAD: usize = 8 << 20;

pub(super) struct Session {
    context: SessionContext,
    runtime: Runtime,
    executor: tokio::runtime::Runtime,
    pub(super) interrupts: Arc<Interrupts>,
    output_rows: u64,
    catalog: Arc<Catalog>,
}

enum Logical {
    /// A statement about materialized views, which has been carried out, and its result.
    Done(Box<DataFrame>),
    Pending(Box<LogicalPlan>),
}

struct Planned {
    content: Option<Content>,
    task: Arc<TaskContext>,
    plan: Arc<dyn ExecutionPlan>,
}

impl Session {
    pub(super) fn start(
        builder: RuntimeBuilder,
        threads: Option<NonZero<usize>>,
        tables: &TableArgs,
        interrupts: Arc<Interrupts>,
    ) -> Result<Self> {
        let tiers = builder.tiers();
        let runtime = builder.build().map_err(Error::usage)?;

        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let affordable = (runtime.limit_bytes() / LIMIT_BYTES_PER_THREAD).max(1);
        let threads = threads.map_or(cores, NonZero::get).min(affordable);
        let executor = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads.min(cores))
            .thread_name("query")
            .thread_stack_size(STACK_BYTES / 4)
            .enable_time()
            .build()
            .map_err(|cause| Error::Failed(format!("cannot start threads: {cause}")))?;

        let config = SessionConfig::new()
            .with_target_partitions(threads)
            // Our scans have statistics of their own, without a copy for every file.
            .with_collect_statistics(false)
            .with_information_schema(true);
        let context = SessionContext::new_with_config_rt(config, remote::runtime_env()?);

        spillring_datafusion::install(&context, &runtime)?;
        let scratch = tiers.iter().flat_map(|tier| tier.folders()).next();
        let catalog = tables.install(&context, scratch.unwrap_or(".".as_ref()))?;
        Ok(Self {
            context,
            runtime,
            executor,
            interrupts,
            output_rows: 0,
            catalog,
        })
    }

    pub(super) fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// The rows of all results so far.
    pub(super) fn output_rows(&self) -> u64 {
        self.output_rows
    }

    /// Runs one statement to its end, or until it is interrupted.
    pub(super) fn execute(&mut self, sql: &str, output: &mut Output) -> Result<()> {
        let rows = Arc::new(AtomicU64::new(0));
        let outcome = self.executor.block_on(async {
            tokio::select! {
                biased;
                () = self.interrupts.next() => Err(Error::Interrupted),
                outcome = self.run(sql, output, &rows) => outcome,
            }
        });
        self.output_rows += rows.load(Ordering::Relaxed);
        outcome
    }

    /// Abandons the session to the process's exit, which frees memory and nameless files sooner
    /// than joining threads would.
    pub(super) fn leave(self) {
        std::mem::forget(self);
    }

    /// Plans `sql`, and carries it out if it is a definition. A partitioned table may find, while
    /// this runs, that it has more columns or wider types. The statement is then planned again.
    async fn plan(&self, sql: &str) -> Result<Planned> {
        self.catalog.begin_statement(sql).await?;
        loop {
            let (error, open_all) = match self.plan_logically(sql).await {
                // It may name a column that only unopened files have.
                Err(error) => (error, true),
                Ok(None) => continue,
                Ok(Some(plan)) => match self.plan_physically(plan).await {
                    Ok(planned) => return Ok(planned),
                    Err(error) => (error, false),
                },
            };
            if !self.catalog.widen(open_all)? {
                return Err(error);
            }
        }
    }

    /// `None` if a table has been replaced, so that planning must start again.
    async fn plan_logically(&self, sql: &str) -> Result<Option<Logical>> {
        if let Some(frame) = Views::of(&self.context)?.execute(sql).await? {
            return Ok(Some(Logical::Done(Box::new(frame))));
        }
        let plan = plan_sql(&self.context.state(), sql).await?;
        // A view keeps the schemas that its tables have now.
        let is_view = matches!(plan, LogicalPlan::Ddl(DdlStatement::CreateView(_)));
        let is_outdated = is_view && self.catalog.widen(true)?;
        Ok((!is_outdated).then(|| Logical::Pending(Box::new(plan))))
    }

    async fn plan_physically(&self, plan: Logical) -> Result<Planned> {
        let frame = match plan {
            Logical::Done(frame) => *frame,
            Logical::Pending(plan) => execute_plan(&self.context, *plan).await?,
        };
        Ok(Planned {
            content: content_of(frame.logical_plan()),
            task: Arc::new(frame.task_ctx()),
            plan: frame.create_physical_plan().await?,
        })
    }

    /// This runs on the thread that waits for the statement, so its writes may block.
    async fn run(&self, sql: &str, output: &mut Output, rows: &Arc<AtomicU64>) -> Result<()> {
        let Planned {
            content,
            task,
            plan,
        } = self.plan(sql).await?;
        let _progress = Progress::show(&plan, &self.runtime, rows);
        match content {
            None => drain(plan, task, &Arc::default()).await,
            Some(_) if output.discards() => drain(plan, task, rows).await,
            Some(content) => {
                let mut writer = output.begin(plan.schema(), content)?;
                let mut batches = execute_stream(plan, task)?;
                while let Some(batch) = batches.try_next().await? {
                    tracing::debug_span!("write output").in_scope(|| writer.write(&batch))?;
                    rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
                }
                writer.finish()
            }
        }
    }
}

/// `None` for a statement that acts and has no result, or only a count.
fn content_of(plan: &LogicalPlan) -> Option<Content> {
    match plan {
        LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => Some(Content::Plan),
        LogicalPlan::Dml(_) | LogicalPlan::Copy(_) => None,
        _ if plan.schema().fields().is_empty() => None,
        _ => Some(Content::Rows),
    }
}

/// Computes every batch and drops it where it was made.
async fn drain(
    plan: Arc<dyn ExecutionPlan>,
    task: Arc<TaskContext>,
    rows: &Arc<AtomicU64>,
) -> Result<()> {
    async fn count(mut batches: SendableRecordBatchStream, rows: Arc<AtomicU64>) -> Result<()> {
        while let Some(batch) = batches.try_next().await? {
            rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
        }
        Ok(())
    }
    let mut partitions = JoinSet::new();
    for batches in execute_stream_partitioned(plan, task)? {
        partitions.spawn(count(batches, rows.clone()));
    }
    while let Some(ended) = partitions.join_next().await {
        ended.map_err(Error::failed)??;
    }
    Ok(())
}
