//! Puts a DataFusion context on a spillring runtime.
//!
//! After [`install`], windows and sorts run on spillring's operators, and DataFusion's own
//! operators take their memory and their spill files from the runtime. [`ParquetTable`] scans
//! files in bounded memory.

#![forbid(unsafe_code)]

mod exec;
mod host;
mod plan;
mod scan;
mod views;

use datafusion::common::{Result, config_err};
use datafusion::prelude::SessionContext;
use spillring::Runtime;

pub use plan::frame_rule;
pub use scan::ParquetTable;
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
    let builder = host::install(plan::install(state.clone(), runtime), runtime)?;
    *state = views::install(builder, runtime).build();
    Ok(())
}
