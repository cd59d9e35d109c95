//! Fails a job that Ballista would finish with some rows twice.
//!
//! When a running stage loses an input, Ballista 55 starts it again from its first task. The next
//! stage keeps what the finished tasks of the earlier attempt had sent, and so reads those rows twice.
//! A stage that reads a shuffle therefore refuses any attempt but its first.

use std::fmt;
use std::sync::Arc;

use ballista_core::execution_plans::{RangeShuffleReaderExec, ShuffleReaderExec};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties,
};

use crate::exec::Plan;

/// Puts the check on top of `plan`, if that reads a shuffle.
pub(crate) fn guard(plan: Plan) -> Plan {
    if plan.is::<ShuffleReaderExec>() || plan.is::<RangeShuffleReaderExec>() {
        return Arc::new(FirstAttemptExec(plan));
    }
    plan
}

/// Ballista names a task `TID job/stage.attempt/task.attempt`, and gives the attempt no other way.
fn stage_attempt(task: &str) -> Option<u32> {
    task.rsplit('/').nth(1)?.split_once('.')?.1.parse().ok()
}

/// It has no metrics, so an executor's list of them still matches the scheduler's plan.
#[derive(Debug)]
struct FirstAttemptExec(Plan);

impl DisplayAs for FirstAttemptExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for FirstAttemptExec {
    fn name(&self) -> &str {
        "SpillringFirstAttemptExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if context
            .task_id()
            .and_then(|task| stage_attempt(&task))
            .is_some_and(|attempt| attempt > 0)
        {
            return exec_err!(
                "an executor was lost with part of a shuffle, and resuming could count rows twice: \
                 run the query again"
            );
        }
        self.0.execute(partition, context)
    }
}
