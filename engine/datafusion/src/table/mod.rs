//! The tables of `CREATE TABLE`, whose rows are in blocks that the runtime may spill.
//!
//! A table's `contents` are a list of immutable segments. A `scan` reads the list as it was when the
//! query was planned. The `sink` of a statement writes new segments, and changes the list only once
//! all are complete, so a failed statement changes nothing. `UPDATE` and `DELETE` are planned as
//! queries that `rewrite` the whole table.

mod contents;
mod create;
mod provider;
mod rewrite;
mod scan;
mod segment;
mod sink;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;

pub use create::execute_plan;
pub(crate) use provider::BlockTable;

/// Adds the rule that plans `UPDATE` and `DELETE`. It runs first, before their subqueries are planned.
pub(crate) fn install(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let analyzers = &mut builder.analyzer().get_or_insert_default().rules;
    analyzers.insert(0, Arc::new(rewrite::RewriteTable));
    builder
}
