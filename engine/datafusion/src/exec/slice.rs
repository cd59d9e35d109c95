//! Cuts batches before an operator whose expressions make large values from small ones.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use futures::{TryStreamExt, stream};

use super::growth::slices;
use super::{Expression, Plan};

/// Passes its input on in slices, from each of which `expressions` make a bounded number of bytes.
#[derive(Debug)]
pub(crate) struct SliceExec {
    input: Plan,
    expressions: Arc<[Expression]>,
}

impl SliceExec {
    pub(crate) fn new(input: Plan, expressions: Arc<[Expression]>) -> Self {
        Self { input, expressions }
    }
}

impl DisplayAs for SliceExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => Ok(()),
            _ => f.write_str(self.name()),
        }
    }
}

impl ExecutionPlan for SliceExec {
    fn name(&self) -> &str {
        "SpillringSliceExec"
    }

    pass_through!();

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let expressions = self.expressions.clone();
        Ok(Arc::new(Self::new(children.swap_remove(0), expressions)))
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let expressions = self.expressions.clone();
        let slices = move |batch| stream::iter(slices(&expressions, batch).map(Result::<_>::Ok));
        let batches = self.input.execute(partition, context)?;
        let batches = batches.map_ok(slices).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
