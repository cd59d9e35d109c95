//! One execution of a statement, and its progress.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::JoinSet;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{
    ExecutionPlan, StatisticsArgs, execute_stream, execute_stream_partitioned,
};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;

use crate::{Content, Error, Output, Result};

/// One run of a query. Dropping the future that runs it cancels it.
#[derive(Debug)]
pub struct Execution {
    plan: Arc<dyn ExecutionPlan>,
    task: Arc<TaskContext>,
    content: Option<Content>,
    progress: Progress,
}

impl Execution {
    /// Makes the physical plan of `frame`. Without `content`, its rows are not a result to write.
    pub async fn of(frame: DataFrame, content: Option<Content>) -> Result<Self> {
        let task = Arc::new(frame.task_ctx());
        let plan = frame.create_physical_plan().await?;
        let mut scans = Vec::new();
        find_leaves(&plan, &mut scans);
        Ok(Self {
            plan,
            task,
            content,
            progress: Progress {
                scans,
                output_rows: Arc::default(),
            },
        })
    }

    /// The columns of the result.
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema()
    }

    /// Counters that follow the run, and that another thread may read.
    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// Hands each batch of the result to `consume`, which may block.
    pub async fn for_each(self, mut consume: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let mut batches = execute_stream(self.plan, self.task)?;
        while let Some(batch) = batches.try_next().await? {
            let rows = batch.num_rows() as u64;
            consume(batch)?;
            self.progress.output_rows.fetch_add(rows, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Writes the result, if the statement has one. The writes block this thread.
    pub async fn write(self, output: &mut Output) -> Result<()> {
        let Some(content) = self.content.filter(|_| !output.discards()) else {
            return self.discard().await;
        };
        let mut writer = output.begin(self.schema(), content)?;
        self.for_each(|batch| {
            tracing::debug_span!("write output").in_scope(|| writer.write(&batch))
        })
        .await?;
        writer.finish()
    }

    /// Computes every batch and drops it on the thread that made it.
    pub async fn discard(self) -> Result<()> {
        // The count that an INSERT or a COPY returns is not a row of output.
        let output_rows = match self.content {
            Some(_) => self.progress.output_rows,
            None => Arc::default(),
        };
        let mut partitions = JoinSet::new();
        for batches in execute_stream_partitioned(self.plan, self.task)? {
            let output_rows = output_rows.clone();
            partitions.spawn(batches.try_for_each(move |batch| {
                output_rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
                std::future::ready(Ok(()))
            }));
        }
        while let Some(ended) = partitions.join_next().await {
            ended.map_err(Error::failed)??;
        }
        Ok(())
    }
}

fn find_leaves(plan: &Arc<dyn ExecutionPlan>, leaves: &mut Vec<Arc<dyn ExecutionPlan>>) {
    match &plan.children()[..] {
        [] => leaves.push(plan.clone()),
        children => children.iter().for_each(|child| find_leaves(child, leaves)),
    }
}

/// How far an [`Execution`] has come.
#[derive(Clone, Debug)]
pub struct Progress {
    scans: Vec<Arc<dyn ExecutionPlan>>,
    output_rows: Arc<AtomicU64>,
}

impl Progress {
    /// The rows that the scans have read.
    pub fn input_rows(&self) -> u64 {
        let rows_of = |scan: &Arc<dyn ExecutionPlan>| scan.metrics()?.output_rows();
        self.scans.iter().filter_map(rows_of).sum::<usize>() as u64
    }

    /// The rows that the scans will have read at the end, if each of them has an estimate.
    pub fn expected_input_rows(&self) -> Option<u64> {
        let rows_of = |scan: &Arc<dyn ExecutionPlan>| {
            let statistics = scan.statistics_from_inputs(&[], &StatisticsArgs::new());
            Some(*statistics.ok()?.num_rows.get_value()? as u64)
        };
        self.scans.iter().map(rows_of).sum()
    }

    /// The rows of the result so far.
    pub fn output_rows(&self) -> u64 {
        self.output_rows.load(Ordering::Relaxed)
    }
}
