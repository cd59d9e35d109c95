//! Gives the bounded scan to local files that were registered through DataFusion's own calls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::all_alias_free_columns;
use datafusion::physical_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};

use super::exec::{ParquetScanExec, Resources};
use super::file::{ParquetFile, RowGroup};
use super::statistics::prune;
use crate::exec::Plan;
use crate::schema::{plain, widen};

/// Runs first, while a scan has no more than a choice of columns and a limit. It leaves alone any
/// scan that it could not reproduce exactly.
#[derive(Debug)]
pub(crate) struct BoundedScans {
    pub limit_bytes: usize,
}

impl PhysicalOptimizerRule for BoundedScans {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let resources = Resources {
            threads: config.execution.target_partitions,
            limit_bytes: self.limit_bytes,
        };
        plan.transform_down(|node| {
            if let Some(filter) = node.downcast_ref::<FilterExec>()
                && let Some(scan) = adopt(filter.input(), Some(filter.predicate()), resources)
            {
                let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
                return node
                    .replace_children(vec![scan], options)
                    .map(Transformed::yes);
            }
            Ok(adopt(&node, None, resources).map_or(Transformed::no(node), Transformed::yes))
        })
        .data()
    }

    fn name(&self) -> &str {
        "spillring_bounded_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn adopt(
    plan: &Plan,
    filter: Option<&Arc<dyn PhysicalExpr>>,
    resources: Resources,
) -> Option<Plan> {
    let (scan, _) = plan
        .downcast_ref::<DataSourceExec>()?
        .downcast_to_file_source::<ParquetSource>()?;
    let schema = plan.schema();
    let mut groups: Vec<RowGroup> = Vec::new();
    for path in plain_local_files(scan)? {
        let file = ParquetFile::open(&path).ok()?;
        if !schema.fields().iter().all(|field| can_read(&file, field)) {
            return None;
        }
        groups.extend(Arc::new(file).row_groups());
    }
    // A limit below the filter counts the rows that pruning would drop.
    if let (Some(filter), None) = (filter, scan.limit) {
        prune(&mut groups, &schema, Arc::clone(filter));
    }
    Some(Arc::new(ParquetScanExec::new(
        groups, schema, scan.limit, resources,
    )))
}

/// The files of a scan that reads whole local files, and only columns that are stored in them.
fn plain_local_files(scan: &FileScanConfig) -> Option<Vec<PathBuf>> {
    let (source, table) = (&scan.file_source, scan.file_source.table_schema());
    let simple = scan.object_store_url == ObjectStoreUrl::local_filesystem()
        && scan.expr_adapter_factory.is_none()
        && scan.output_partitioning.is_none()
        && table.table_schema().fields().len() == table.file_schema().fields().len()
        && source.filter().is_none()
        && source
            .projection()
            .is_none_or(|columns| all_alias_free_columns(columns.as_ref()));
    let files = scan.file_groups.iter().flat_map(|group| group.iter());
    let paths = files.map(|file| {
        let path = Path::new("/").join(file.object_meta.location.as_ref());
        // Another store may be registered under the local address.
        let same = path.metadata().ok()?.len() == file.object_meta.size;
        (same && file.range.is_none() && file.extensions.is_empty()).then_some(path)
    });
    simple.then(|| paths.collect())?
}

/// Whether the table's column holds every value of the file's.
fn can_read(file: &ParquetFile, field: &Field) -> bool {
    let Some(stored) = file.layout.find(field.name()) else {
        return field.is_nullable();
    };
    let wider = widen(field.data_type(), stored.field.data_type());
    wider.is_some_and(|wider| plain(&wider) == plain(field.data_type()))
}
