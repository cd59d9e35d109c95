//! Gives the bounded scan to one task of a plan that another process has optimised.
//!
//! By then DataFusion has divided the files into byte ranges, and moved expressions, a predicate and a
//! limit into its scan.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_expr::expressions::LambdaExpr;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::adopt::{BoundedScans, open_readable};
use super::exec::Resources;
use super::reader::limit_bytes;
use super::request::ScanRequest;
use crate::exec::{Expression, Plan, columns_read, renumber};

/// A plan of one partition that reads, in bounded memory, the rows of `partition` of DataFusion's
/// Parquet scan. `None` if `plan` is anything else, or could not be reproduced exactly.
pub fn bounded_partition(plan: &Plan, partition: usize, env: &RuntimeEnv) -> Option<Plan> {
    let source = plan.downcast_ref::<DataSourceExec>()?;
    let (scan, parquet) = source.downcast_to_file_source::<ParquetSource>()?;
    let (source, table) = (&scan.file_source, scan.file_source.table_schema());
    let (columns, partition_columns) = (table.table_schema(), table.table_partition_cols());
    let is_simple = scan.expr_adapter_factory.is_none()
        && columns.fields().len() == table.file_schema().fields().len() + partition_columns.len()
        // Otherwise the predicate only prunes, and a filter above the scan applies it.
        && !parquet.table_parquet_options().global.pushdown_filters;
    let outputs: Vec<Expression> = source.projection()?.expr_iter().collect();
    let has_lambda = |output: &Expression| output.exists(|part| Ok(part.is::<LambdaExpr>()));
    if !is_simple
        || outputs
            .iter()
            .any(|output| has_lambda(output).unwrap_or(true))
    {
        return None;
    }

    let scans = BoundedScans {
        limit_bytes: limit_bytes(env),
        stores: env.object_store_registry.clone(),
    };
    let input = |file: &PartitionedFile| {
        let input = scans.input(&scan.object_store_url, &file.object_meta)?;
        let values = file.partition_values.as_slice().into();
        let input = input.with_partition(partition_columns.clone(), values);
        let bytes = file.range.as_ref().map(|range| range.start..range.end);
        file.extensions.is_empty().then(|| input.within(bytes))
    };
    let inputs = scan.file_groups.get(partition)?.iter().map(input);
    let reads = columns_read(&outputs);
    let schema = Arc::new(columns.project(&reads).ok()?);
    let files = open_readable(inputs.collect::<Option<_>>()?, &schema)?;
    let request = ScanRequest {
        schema: schema.clone(),
        pruning: source.filter().map(|filter| (filter, columns.clone())),
        limit: None,
    };
    let resources = Resources {
        threads: 1,
        limit_bytes: scans.limit_bytes,
    };
    let rows = files.scan(request, resources).ok()?;

    let result = plan.schema();
    let named = outputs.iter().zip(result.fields()).map(|(output, field)| {
        Some((
            renumber(output, &reads, &schema).ok()?,
            field.name().clone(),
        ))
    });
    let named = named.collect::<Option<Vec<_>>>()?;
    let rows: Plan =
        Arc::new(ProjectionExec::try_new_with_schema_metadata(named, rows, &result).ok()?);
    Some(match scan.limit {
        Some(limit) => Arc::new(LocalLimitExec::new(rows, limit)),
        None => rows,
    })
}
