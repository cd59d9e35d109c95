//! Where DataFusion's own operators join a query's admission. They keep their own memory pool.

use datafusion::error::Result;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use spillring::{Pool, Runtime, Share};

use crate::exec::Plan;

pub(crate) fn install(builder: SessionStateBuilder, _: &Runtime) -> Result<SessionStateBuilder> {
    Ok(builder)
}

pub(crate) fn shares(_: &Plan, _: &Runtime) -> [Share; 2] {
    ["operators", "spill files"].map(|name| Share::named(name).at_most(0))
}

pub(crate) fn enter(
    context: &TaskContext,
    _: &Plan,
    _: &Runtime,
    _: [Pool; 2],
) -> Result<TaskContext> {
    Ok(TaskContext::new(
        context.task_id(),
        context.session_id(),
        context.session_config().clone(),
        context.scalar_functions().clone(),
        context.higher_order_functions().clone(),
        context.aggregate_functions().clone(),
        context.window_functions().clone(),
        context.runtime_env(),
    ))
}
