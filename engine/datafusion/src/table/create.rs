//! Runs `CREATE TABLE`.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Fields, Schema};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::sink::DataSink;
use datafusion::logical_expr::{CreateMemoryTable, DdlStatement, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::{DataFrame, SessionContext};
use spillring::Runtime;

use super::provider::BlockTable;
use super::sink::Change;

/// Like [`SessionContext::execute_logical_plan`], but `CREATE TABLE` keeps its rows in blocks of the
/// runtime, which spill when memory is short. So do later `INSERT`, `UPDATE` and `DELETE` statements
/// on that table, however they are run.
///
/// # Errors
///
/// If a definition fails. A table that it would have replaced stays as it was.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use spillring_datafusion::{execute_plan, plan_sql};
///
/// let ctx = datafusion::prelude::SessionContext::new();
/// let runtime = spillring::Runtime::builder().with_memory_limit(64 << 20).build()?;
/// spillring_datafusion::install(&ctx, &runtime)?;
///
/// let plan = plan_sql(&ctx.state(), "create temp table t as select * from range(1000)").await?;
/// execute_plan(&ctx, plan).await?;
/// assert_eq!(ctx.table("t").await?.count().await?, 1000);
/// # Ok(())
/// # }
/// ```
pub async fn execute_plan(ctx: &SessionContext, plan: LogicalPlan) -> Result<DataFrame> {
    match (plan, ctx.copied_config().get_extension::<Runtime>()) {
        (LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(definition)), Some(runtime)) => {
            create(ctx, &runtime, definition).await?;
            let nothing = LogicalPlanBuilder::empty(false).build()?;
            Ok(DataFrame::new(ctx.state(), nothing))
        }
        (plan, _) => ctx.execute_logical_plan(plan).await,
    }
}

async fn create(
    ctx: &SessionContext,
    runtime: &Runtime,
    definition: CreateMemoryTable,
) -> Result<()> {
    let (name, query) = (definition.name, Arc::unwrap_or_clone(definition.input));
    let exists = ctx.table_exist(name.clone())?;
    match (definition.if_not_exists, definition.or_replace) {
        (true, true) => return plan_err!("OR REPLACE and IF NOT EXISTS exclude each other"),
        (true, false) if exists => return Ok(()),
        (false, false) if exists => {
            return plan_err!("table {name} already exists: CREATE OR REPLACE TABLE replaces it");
        }
        _ => {}
    }
    let mut names = HashSet::new();
    let mut columns = query.schema().fields().iter().map(|field| field.name());
    if let Some(column) = columns.find(|column| !names.insert(*column)) {
        return plan_err!("table {name} would have two columns named \"{column}\": rename one");
    }

    // Only a declared column is NOT NULL. One that a query fills may get NULLs later.
    let is_declared = matches!(query, LogicalPlan::EmptyRelation(_));
    let query = DataFrame::new(ctx.state(), query);
    let task = Arc::new(query.task_ctx());
    let input = query.create_physical_plan().await?;
    let schema = input.schema();
    let fields = schema
        .fields()
        .iter()
        .map(|field| Field::clone(field).with_nullable(field.is_nullable() || !is_declared));
    let fields = Fields::from_iter(fields);
    let table = BlockTable {
        schema: Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())),
        constraints: definition.constraints,
        defaults: definition.column_defaults.into_iter().collect(),
        runtime: runtime.clone(),
        contents: Arc::default(),
        rewrite: None,
    };
    let sink = table.sink(&input, Change::Append);
    let batches = execute_stream(input, Arc::clone(&task))?;
    sink.write_all(batches, &task).await?;
    if definition.or_replace {
        ctx.deregister_table(name.clone())?;
    }
    ctx.register_table(name, Arc::new(table)).map(drop)
}
