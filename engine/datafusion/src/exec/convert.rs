//! The types that pass between DataFusion and our operators, and their conversions.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::error::DataFusionError;
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use datafusion::prelude::SessionConfig;
use spillring_operators::Error;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
pub(crate) type Expression = Arc<dyn PhysicalExpr>;
pub(super) type Batches = Box<dyn Iterator<Item = spillring_operators::Result<RecordBatch>> + Send>;

/// `context` with other settings and another environment.
pub(crate) fn derive_context(
    context: &TaskContext,
    config: SessionConfig,
    env: Arc<RuntimeEnv>,
) -> TaskContext {
    TaskContext::new(
        context.task_id(),
        context.session_id(),
        config,
        context.scalar_functions().clone(),
        context.higher_order_functions().clone(),
        context.aggregate_functions().clone(),
        context.window_functions().clone(),
        env,
    )
}

pub(crate) fn column(schema: &Schema, index: usize) -> Expression {
    Arc::new(Column::new(schema.field(index).name(), index))
}

/// An operator's error as DataFusion's. One that came from DataFusion is itself again.
pub(super) fn to_host(error: Error) -> DataFusionError {
    match error {
        Error::Arrow(error) => error.into(),
        Error::Invalid(message) => DataFusionError::Plan(message),
        Error::Runtime(error) => DataFusionError::External(Box::new(error)),
        Error::External(error) => match error.downcast() {
            Ok(error) => *error,
            Err(error) => DataFusionError::External(error),
        },
        error => DataFusionError::Execution(error.to_string()),
    }
}

pub(super) fn from_host(error: DataFusionError) -> Error {
    Error::External(Box::new(error))
}

/// The items with commas between them, for `EXPLAIN`.
pub(super) fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}
