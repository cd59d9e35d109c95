//! A final aggregate, piecewise. All states of a group go to the same piece, in their order.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use futures::{StreamExt, TryStreamExt, stream};

use super::exec::with_inputs;
use super::pieces::{Batches, Input, Size};
use super::workspace::{Workspace, source};
use crate::host::Plan;

pub(super) struct Aggregate {
    operator: Plan,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    workspace: Workspace,
}

/// If every row is a group: its keys and states, the growth of their vectors, and a hash entry.
fn table_bytes(size: Size) -> usize {
    2 * size.bytes + 48 * size.rows
}

impl Aggregate {
    pub fn new(aggregate: &AggregateExec, workspace: Workspace) -> Arc<Self> {
        Arc::new(Self {
            operator: Arc::new(aggregate.clone()),
            keys: aggregate.group_expr().input_exprs(),
            workspace,
        })
    }

    pub fn run(self: Arc<Self>, input: Input) -> Batches {
        self.run_piece(input, 0, true)
    }

    /// An input is not `divisible` if division has failed to part its rows. Then they are states
    /// of very few groups, which take little room once they are merged.
    fn run_piece(self: Arc<Self>, mut input: Input, level: u32, divisible: bool) -> Batches {
        let start = async move {
            let workspace = &self.workspace;
            let grant = workspace.hold(&mut input, table_bytes).await?;
            if grant.suffices || !divisible {
                return workspace.run(&with_inputs(&self.operator, vec![source(input)?])?, grant);
            }
            let division = workspace.division(&grant, input.size.map(table_bytes), level);
            let pieces = workspace.divide(input, &self.keys, division).await?;
            let rows: usize = pieces.iter().map(|piece| piece.size.rows).sum();
            let results = stream::iter(pieces).map(move |piece| {
                let input = piece.read(self.workspace.batch())?;
                Result::<_>::Ok(Arc::clone(&self).run_piece(
                    input,
                    level + 1,
                    piece.size.rows < rows,
                ))
            });
            Ok(results.try_flatten().boxed())
        };
        stream::once(start).try_flatten().boxed()
    }
}
