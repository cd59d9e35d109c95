//! Plans the scan of an external table without a record for each column of each file.
//!
//! DataFusion's `ListingTable` gives every file statistics for every column, even if it is told to
//! collect none. They take half a kilobyte each, which for thousands of files passes a small limit.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::listing::helpers::pruned_partition_list;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::table_schema::TableSchemaBuilder;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::project_schema;
use futures::TryStreamExt;

use crate::exec::Plan;

/// Replaces the external tables of an optimised plan, where their scans would use no statistics.
pub(crate) fn without_file_statistics(
    plan: LogicalPlan,
    session: &dyn Session,
) -> Result<LogicalPlan> {
    let config = session.config();
    if config.collect_statistics() || config.options().optimizer.preserve_file_partitions > 0 {
        return Ok(plan);
    }
    let replace = |node| {
        let LogicalPlan::TableScan(mut scan) = node else {
            return Ok(Transformed::no(node));
        };
        let table = source_as_provider(&scan.source).ok();
        let table = table.as_ref().and_then(|table| table.downcast_ref());
        let plain = table.filter(|table| is_plain(table)).cloned();
        let is_replaced = plain.is_some();
        if let Some(table) = plain {
            scan.source = provider_as_source(Arc::new(PlainListing(table)));
        }
        Ok(Transformed::new_transformed(
            LogicalPlan::TableScan(scan),
            is_replaced,
        ))
    };
    plan.transform_up_with_subqueries(replace).data()
}

/// A table that has a definition was made by SQL, and so has no settings beside its options.
fn is_plain(table: &ListingTable) -> bool {
    let options = table.options();
    table.get_table_definition().is_some()
        && table.table_paths().len() == 1
        && options.file_sort_order.is_empty()
        && options.output_partitioning.is_none()
}

#[derive(Debug)]
struct PlainListing(ListingTable);

#[async_trait]
impl TableProvider for PlainListing {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        self.0.table_type()
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let (table, schema) = (&self.0, self.schema());
        let (options, url) = (table.options(), &table.table_paths()[0]);
        // The filters that the table applies exactly are those on its partition columns.
        let support = table.supports_filters_pushdown(&Vec::from_iter(filters))?;
        let exact = (filters.iter().zip(support))
            .filter(|(_, support)| *support == TableProviderFilterPushDown::Exact);
        let exact: Vec<_> = exact.map(|(filter, _)| filter.clone()).collect();
        let store = session.runtime_env().object_store(url)?;
        let (extension, partitions) = (&options.file_extension, &options.table_partition_cols);
        let files = pruned_partition_list(session, &*store, url, &exact, extension, partitions);
        let files: Vec<_> = files.await?.try_collect().await?;
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(project_schema(
                &schema, projection,
            )?)));
        }

        let stored = schema.fields().len() - partitions.len();
        let columns =
            TableSchemaBuilder::from(&Arc::new(schema.project(&Vec::from_iter(0..stored))?))
                .with_table_partition_cols(schema.fields()[stored..].to_vec());
        let source = options.format.file_source(columns.build());
        let groups = FileGroup::new(files).split_files(session.config().target_partitions());
        let scan = FileScanConfigBuilder::new(url.object_store(), source)
            .with_file_groups(groups)
            .with_constraints(table.constraints().cloned().unwrap_or_default())
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        options
            .format
            .create_physical_plan(session, scan.build())
            .await
    }
}
