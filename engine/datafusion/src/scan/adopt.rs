//! Gives the bounded scan to Parquet files that were registered through DataFusion's own calls.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::object_store::{ObjectStoreRegistry, ObjectStoreUrl};
use datafusion::object_store::ObjectMeta;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::all_alias_free_columns;
use datafusion::physical_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};

use super::exec::Resources;
use super::file::{ParquetFile, ParquetInput};
use super::file_list::FileList;
use super::request::ScanRequest;
use crate::exec::Plan;
use crate::remote::{Object, has_several_workers};
use crate::schema::{plain, widen};

/// Runs first, while a scan has no more than a choice of columns and a limit. It leaves alone any
/// scan that it could not reproduce exactly.
#[derive(Debug)]
pub(crate) struct BoundedScans {
    pub limit_bytes: usize,
    pub stores: Arc<dyn ObjectStoreRegistry>,
}

impl PhysicalOptimizerRule for BoundedScans {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let resources = Resources {
            threads: config.execution.target_partitions,
            limit_bytes: self.limit_bytes,
        };
        plan.transform_down(|node| {
            if let Some(filter) = node.downcast_ref::<FilterExec>()
                && let Some(scan) = self.adopt(filter.input(), Some(filter.predicate()), resources)
            {
                let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
                return node
                    .replace_children(vec![scan], options)
                    .map(Transformed::yes);
            }
            Ok(self
                .adopt(&node, None, resources)
                .map_or(Transformed::no(node), Transformed::yes))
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

impl BoundedScans {
    fn adopt(
        &self,
        plan: &Plan,
        filter: Option<&Arc<dyn PhysicalExpr>>,
        resources: Resources,
    ) -> Option<Plan> {
        let (scan, _) = plan
            .downcast_ref::<DataSourceExec>()?
            .downcast_to_file_source::<ParquetSource>()?;
        let schema = plan.schema();
        let files = open_readable(self.whole_files(scan)?, &schema)?;
        // A limit below the filter counts the rows that pruning would drop.
        let filter = filter.filter(|_| scan.limit.is_none());
        let request = ScanRequest {
            pruning: filter.map(|filter| (Arc::clone(filter), plan.schema())),
            schema,
            limit: scan.limit,
        };
        files.scan(request, resources).ok()
    }

    /// The files of a scan that reads all their rows, and only stored and partition columns.
    fn whole_files(&self, scan: &FileScanConfig) -> Option<Vec<ParquetInput>> {
        let (source, table) = (&scan.file_source, scan.file_source.table_schema());
        let partition_columns = table.table_partition_cols();
        let columns = table.file_schema().fields().len() + partition_columns.len();
        let is_simple = scan.expr_adapter_factory.is_none()
            && scan.output_partitioning.is_none()
            && table.table_schema().fields().len() == columns
            && source.filter().is_none()
            && source
                .projection()
                .is_none_or(|columns| all_alias_free_columns(columns.as_ref()));
        let files = scan.file_groups.iter().flat_map(|group| group.iter());
        let mut files = Vec::from_iter(files.filter(|file| file.object_meta.size > 0));
        files.sort_by_key(|file| &file.object_meta.location);
        let inputs = files.into_iter().map(|file| {
            let is_whole = file.range.is_none() && file.extensions.is_empty();
            let input =
                is_whole.then(|| self.input(&scan.object_store_url, &file.object_meta))??;
            let values = file.partition_values.as_slice().into();
            Some(input.with_partition(partition_columns.clone(), values))
        });
        is_simple.then(|| inputs.collect())?
    }

    pub(super) fn input(&self, url: &ObjectStoreUrl, meta: &ObjectMeta) -> Option<ParquetInput> {
        if *url == ObjectStoreUrl::local_filesystem() {
            let path = Path::new("/").join(meta.location.as_ref());
            // Another store may be registered under the local address.
            let is_same = path.metadata().ok()?.len() == meta.size;
            return is_same.then(|| ParquetInput::local(&path, &path).ok())?;
        }
        // A blocking read would stop a lone worker from driving the store's connections.
        let store = has_several_workers().then(|| self.stores.get_store(url.as_ref()).ok())??;
        let name = format!("{url}{}", meta.location);
        let object = Object::new(store, meta.clone());
        Some(ParquetInput::remote(object, name.as_ref()))
    }
}

/// The files, if they all open and `schema` holds every value of theirs.
pub(super) fn open_readable(inputs: Vec<ParquetInput>, schema: &Schema) -> Option<FileList> {
    let files = FileList::open(inputs, |file| {
        match schema.fields().iter().all(|field| can_read(file, field)) {
            true => Ok(()),
            false => plan_err!("the table declares other types than its files have"),
        }
    });
    files.ok()
}

/// Whether the table's column holds every value of the file's.
fn can_read(file: &ParquetFile, field: &Field) -> bool {
    let Some(stored) = file.layout.find(field.name()) else {
        return field.is_nullable() || file.partition_value(field.name()).is_some();
    };
    let wider = widen(field.data_type(), stored.field.data_type());
    wider.is_some_and(|wider| plain(&wider) == plain(field.data_type()))
}
