//! Puts a DataFusion context on a spillring runtime.
//!
//! After [`install`], windows and sorts run on spillring's operators, and DataFusion's own
//! operators take their memory and their spill files from the runtime. [`ParquetTable`] scans
//! files in bounded memory. [`plan_sql`] plans SQL text with corrections to DataFusion's dialect,
//! and [`execute_plan`] keeps the rows of `CREATE TABLE` in blocks.

#![forbid(unsafe_code)]

mod aggregates;
mod block_stream;
mod exec;
mod host;
mod plan;
mod rewrite;
mod scan;
mod sql;
mod table;
mod views;
mod window_clause;

// The project's commands share these. They are not a stable API.
#[doc(hidden)]
pub mod pieces;
#[doc(hidden)]
pub mod remote;
#[doc(hidden)]
pub mod schema;
#[doc(hidden)]
pub mod write;

use datafusion::common::{Result, config_err};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;
use spillring::Runtime;

pub use plan::frame_rule;
pub use scan::ParquetTable;
#[doc(hidden)]
pub use scan::{ParquetInput, bounded_partition};
pub use sql::plan_sql;
pub use table::execute_plan;
pub use views::{Suggestion, ViewInfo, ViewOptions, ViewState, Views};

/// Makes `ctx` run its queries within the memory limit of `runtime`, and spill to its tiers.
///
/// Any number of contexts may share one runtime. The context keeps its tables, functions, rules
/// and planner, but not its prepared statements. A planner that is set afterwards replaces ours.
///
/// # Errors
///
/// If `ctx` is on a runtime already.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use datafusion::prelude::SessionContext;
///
/// let runtime = spillring::Runtime::builder().with_memory_limit(64 << 20).build()?;
/// let ctx = SessionContext::new();
/// spillring_datafusion::install(&ctx, &runtime)?;
///
/// let sql = "select max(value) over (order by value % 7 rows 10 preceding) from range(1000)";
/// assert_eq!(ctx.sql(sql).await?.count().await?, 1000);
/// # Ok(())
/// # }
/// ```
pub fn install(ctx: &SessionContext, runtime: &Runtime) -> Result<()> {
    let state = ctx.state_ref();
    let mut state = state.write();
    if state.config().get_extension::<Runtime>().is_some() {
        return config_err!("this context is on a spillring runtime already: install only once");
    }
    let builder = host::install(
        plan::install(install_dialect(state.clone()), runtime),
        runtime,
    )?;
    let builder = table::install(write::install(scan::install(builder)));
    *state = views::install(builder, runtime).build();
    Ok(())
}

/// Adds the rules and functions that make results follow PostgreSQL, without a runtime.
///
/// [`install`] includes them. They are for a process that only plans queries for another to execute,
/// such as the client or the scheduler of a cluster. A state that has them is returned as it is.
pub fn install_dialect(state: SessionState) -> SessionState {
    if rewrite::is_installed(&state) {
        return state;
    }
    let session_id = state.session_id().to_owned();
    let mut builder = SessionStateBuilder::new_from_existing(state).with_session_id(session_id);
    let analyzers = &mut builder.analyzer().get_or_insert_default().rules;
    analyzers.insert(0, frame_rule());
    let functions = builder.aggregate_functions().get_or_insert_default();
    functions.splice(..0, aggregates::added());
    rewrite::install(builder).build()
}
