//! Parquet scans whose memory does not depend on the size of a row group.
//!
//! A [`ParquetTable`] has a `file_list`. Planning picks row groups from their `statistics`, and
//! finds the `order` that they prove. Each partition of the scan then runs a `reader`, which
//! keeps one page of each column in memory and cuts its batches by bytes.
//!
//! `pushdown` moves the query's `filter` into the scan. A reader then skips what a `bloom` filter or
//! the `page_index` rules out, and `decode` reads the other columns only for the rows that pass.

mod adopt;
mod bloom;
mod coalesce;
mod cost;
mod decode;
mod deferred;
mod error;
mod exec;
mod file;
mod file_list;
mod file_order;
mod filter;
mod footer;
mod lanes;
mod layout;
mod like;
mod listing;
mod order;
mod page_index;
mod predicate;
mod pushdown;
mod reader;
mod request;
mod source;
mod statistics;
mod table;
mod task;
mod thrift;
mod wide_struct;
mod zip;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;

pub(crate) use adopt::BoundedScans;
pub(crate) use deferred::DeferredScanExec;
pub(crate) use exec::{ParquetScanExec, RowOrder};
pub use file::ParquetInput;
pub(crate) use listing::without_file_statistics;
pub use table::ParquetTable;
pub use task::bounded_partition;

const CACHE_BYTES: usize = 1 << 20;

/// Adds the rules that shape scans, and makes DataFusion's own tables read INT96 as ours do.
pub(crate) fn install(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let config = builder.config().get_or_insert_default();
    let parquet = &mut config.options_mut().execution.parquet;
    parquet.coerce_int96.get_or_insert_with(|| "us".to_owned());

    // DataFusion's caches of footers and statistics lie outside the budget, and our scans use neither.
    let caches = &builder.runtime_env().get_or_insert_default().cache_manager;
    let footers = caches.get_file_metadata_cache();
    footers.update_cache_limit(footers.cache_limit().min(CACHE_BYTES));
    if let Some(statistics) = caches.get_file_statistic_cache() {
        statistics.update_cache_limit(statistics.cache_limit().min(CACHE_BYTES));
    }

    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    let mut names = rules.iter().map(|rule| rule.name());
    let ensure = names.rposition(|name| name == EnsureRequirements::new().name());
    let at = ensure.map_or(0, |at| at + 1);
    rules.insert(at, Arc::new(file_order::KeepFileOrder));
    if let Some(ensure) = ensure {
        rules.insert(ensure, Arc::new(pushdown::PushFiltersIntoScans));
    }
    builder
}
