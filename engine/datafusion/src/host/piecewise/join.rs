//! A hash join, piecewise.
//!
//! Rows with equal keys go to the same pair of pieces, so pairs are joined independently. Where
//! division cannot help, because one key has too many rows or because `NOT IN` must see every NULL,
//! one side is joined a chunk at a time with all of the other.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder, PartitionMode};
use futures::{StreamExt, TryStreamExt, stream};

use super::pieces::{Batches, Division, Input, Piece, Size};
use super::workspace::{Grant, Workspace, source};

pub(super) struct Join {
    operator: HashJoinExec,
    left_keys: Vec<Arc<dyn PhysicalExpr>>,
    right_keys: Vec<Arc<dyn PhysicalExpr>>,
    workspace: Workspace,
}

/// The build side's batches, the one batch that they are copied into, and the hash entries.
pub(super) fn table_bytes(size: Size) -> usize {
    size.bytes
        .saturating_mul(2)
        .saturating_add(size.rows.saturating_mul(40))
}

/// The side of a join that the hash table is built from.
#[derive(Clone, Copy)]
enum Build {
    Left,
    Right,
}

impl Join {
    pub fn new(join: &HashJoinExec, workspace: Workspace) -> Result<Arc<Self>> {
        let (left_keys, right_keys) = join.on().iter().cloned().unzip();
        let operator = join
            .builder()
            .with_partition_mode(PartitionMode::CollectLeft)
            .build()?;
        Ok(Arc::new(Self {
            operator,
            left_keys,
            right_keys,
            workspace,
        }))
    }

    pub fn run(self: Arc<Self>, left: Input, right: Input) -> Batches {
        self.run_pair(left, right, 0)
    }

    fn run_pair(self: Arc<Self>, mut left: Input, right: Input, level: u32) -> Batches {
        let start = async move {
            let workspace = &self.workspace;
            let grant = workspace.hold(&mut left, table_bytes).await?;
            if grant.suffices {
                return self.join(self.operator.builder(), Build::Left, left, right, grant);
            }
            let mut division = workspace.division(&grant, left.size.map(table_bytes), level);
            if self.operator.null_aware {
                division = Division {
                    count: 1,
                    ..division
                };
            }
            let lefts = workspace.divide(left, &self.left_keys, division).await?;
            drop(grant);
            let rights = workspace.divide(right, &self.right_keys, division).await?;

            let rows: usize = lefts.iter().map(|piece| piece.size.rows).sum();
            let results = stream::iter(lefts.into_iter().zip(rights)).map(move |(left, right)| {
                if left.size.rows == rows {
                    return Arc::clone(&self).run_in_chunks(Arc::new(left), Arc::new(right));
                }
                let batch = self.workspace.batch();
                Ok(Arc::clone(&self).run_pair(left.read(batch)?, right.read(batch)?, level + 1))
            });
            Ok(results.try_flatten().boxed())
        };
        stream::once(start).try_flatten().boxed()
    }

    /// The side that goes in chunks must be the one whose unmatched rows matter, because only a
    /// row that has met all of the other side is known to have no match.
    fn run_in_chunks(self: Arc<Self>, left: Arc<Piece>, right: Arc<Piece>) -> Result<Batches> {
        use JoinType::*;
        let as_type = |join_type| self.operator.builder().with_type(join_type);
        let chunks = |join: HashJoinExecBuilder, build| {
            Arc::clone(&self).chunks(join.build()?, build, Arc::clone(&left), Arc::clone(&right))
        };
        match self.operator.join_type {
            Inner | Left | LeftSemi | LeftAnti | LeftMark => {
                chunks(self.operator.builder(), Build::Left)
            }
            Right | RightSemi | RightAnti | RightMark => {
                chunks(self.operator.builder(), Build::Right)
            }
            Full => {
                let of_left = chunks(as_type(Left).with_projection(None), Build::Left)?;
                let unmatched = chunks(as_type(RightAnti).with_projection(None), Build::Right)?;
                let both = of_left.chain(unmatched);
                Ok(both.map(move |batch| self.as_full_join(&batch?)).boxed())
            }
        }
    }

    fn chunks(
        self: Arc<Self>,
        join: HashJoinExec,
        build: Build,
        left: Arc<Piece>,
        right: Arc<Piece>,
    ) -> Result<Batches> {
        let (built, probed) = match build {
            Build::Left => (left, right),
            Build::Right => (right, left),
        };
        let (join, rest) = (Arc::new(join), built.read(self.workspace.batch())?);
        let results = stream::try_unfold(Some(rest), move |rest| {
            let (this, join, probed) = (Arc::clone(&self), Arc::clone(&join), Arc::clone(&probed));
            async move {
                let Some(mut rest) = rest else {
                    return Ok(None);
                };
                let grant = this.workspace.hold(&mut rest, table_bytes).await?;
                let (chunk, rest) = (rest.take_held(), (!grant.suffices).then_some(rest));
                let probe = probed.read(this.workspace.batch())?;
                Result::<_>::Ok(Some((
                    this.join(join.builder(), build, chunk, probe, grant)?,
                    rest,
                )))
            }
        });
        Ok(results.try_flatten().boxed())
    }

    fn join(
        &self,
        join: HashJoinExecBuilder,
        build: Build,
        built: Input,
        probe: Input,
        grant: Grant,
    ) -> Result<Batches> {
        let (join, built, probe) = (
            join.reset_state().recompute_properties(),
            source(built)?,
            source(probe)?,
        );
        let plan = match build {
            Build::Left => join.with_new_children(vec![built, probe])?.build_exec()?,
            Build::Right => {
                let join = join.with_new_children(vec![probe, built])?.build()?;
                join.swap_inputs(PartitionMode::CollectLeft)?
            }
        };
        self.workspace.run(&plan, grant)
    }

    /// Projects a batch that has the columns of both sides, or those of the right side alone.
    fn as_full_join(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (schema, all) = (
            self.operator.schema(),
            self.operator.join_schema().fields().len(),
        );
        let (rows, missing) = (batch.num_rows(), all - batch.num_columns());
        let columns = schema.fields().iter().enumerate().map(|(place, field)| {
            let column = self
                .operator
                .projection
                .as_ref()
                .map_or(place, |kept| kept[place]);
            match column.checked_sub(missing) {
                Some(present) => Arc::clone(batch.column(present)),
                None => new_null_array(field.data_type(), rows),
            }
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(
            Arc::clone(&schema),
            columns.collect(),
            &options,
        )?)
    }
}
