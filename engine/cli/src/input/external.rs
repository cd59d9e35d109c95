//! Gives our scan to external tables of CSV, JSON and Arrow files.
//!
//! The table stays DataFusion's, which lists and prunes its files, knows its schema and inserts
//! into it. Only the scan in the physical plan is replaced. (`spillring-datafusion` does the same
//! for Parquet.)

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{ArrowSource, CsvSource, FileScanConfig, JsonSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result as PlanResult;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::object_store::{ObjectStoreRegistry, ObjectStoreUrl};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::all_alias_free_columns;
use datafusion::prelude::SessionContext;
use spillring_datafusion::remote::Object;

use super::csv::DeclaredCsv;
use super::file::InputFile;
use super::open::without_empty_parts;
use super::parallel::Workers;
use super::reader::Reader;
use super::table::FileTable;
use super::{ipc, json};
use crate::Result;

type Plan = Arc<dyn ExecutionPlan>;

/// Makes it the first physical rule, which sees scans before anything is pushed into them.
pub(super) fn install(context: &SessionContext, workers: Workers) {
    let stores = context.runtime_env().object_store_registry.clone();
    let state = context.state_ref();
    let mut state = state.write();
    let mut rules = state.physical_optimizers().to_vec();
    rules.insert(0, Arc::new(ExternalScans { stores, workers }));
    *state = SessionStateBuilder::new_from_existing(state.clone())
        .with_session_id(state.session_id().to_owned())
        .with_physical_optimizer_rules(rules)
        .build();
}

#[derive(Debug)]
struct ExternalScans {
    stores: Arc<dyn ObjectStoreRegistry>,
    workers: Workers,
}

impl PhysicalOptimizerRule for ExternalScans {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> PlanResult<Plan> {
        let replace = |node: Plan| {
            let source = node.downcast_ref::<DataSourceExec>();
            let scan = source.and_then(|source| source.data_source().downcast_ref());
            let ours = scan.map(|scan| self.replace(scan, &node.schema()));
            Ok(match ours.transpose()?.flatten() {
                Some(ours) => Transformed::yes(ours),
                None => Transformed::no(node),
            })
        };
        plan.transform_up(replace).data()
    }

    fn name(&self) -> &str {
        "spillring_external_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

impl ExternalScans {
    /// `None` for a scan that ours could not reproduce exactly.
    fn replace(&self, scan: &FileScanConfig, output: &Schema) -> Result<Option<Plan>> {
        let (source, schemas) = (&scan.file_source, scan.file_source.table_schema());
        let listed = || scan.file_groups.iter().flat_map(|group| group.iter());
        let is_plain = source.file_type() != "parquet"
            && listed().all(|file| file.range.is_none())
            && (source.projection()).is_none_or(|exprs| all_alias_free_columns(exprs.as_ref()));
        if !is_plain || listed().next().is_none() {
            return Ok(None);
        }
        let files = listed().map(|file| self.input_file(&scan.object_store_url, file));
        let mut files = without_empty_parts(files.collect::<Result<_>>()?);
        files.sort_by(|a, b| a.name().cmp(b.name()));
        let stored = schemas.file_schema().clone();
        let table = if let Some(csv) = source.downcast_ref::<CsvSource>() {
            DeclaredCsv::new(files.clone(), csv).map(|csv| {
                let reader = Reader::Parallel(Arc::new(csv), self.workers.clone());
                FileTable::new(files, reader, stored)
            })
        } else if source.is::<JsonSource>() {
            json::declared(files, stored, &self.workers)
        } else if source.is::<ArrowSource>() {
            Some(ipc::open(files)?)
        } else {
            None
        };
        let Some(table) = table else {
            return Ok(None);
        };
        let table = table.with_partition_columns(schemas.table_partition_cols());
        let Some(exec) = table.scan_as(output)? else {
            return Ok(None);
        };
        Ok(Some(match scan.limit {
            Some(limit) => Arc::new(GlobalLimitExec::new(exec, 0, Some(limit))),
            None => exec,
        }))
    }

    fn input_file(&self, url: &ObjectStoreUrl, listed: &PartitionedFile) -> Result<InputFile> {
        let meta = &listed.object_meta;
        let mut file = if *url == ObjectStoreUrl::local_filesystem() {
            let path = Path::new("/").join(meta.location.as_ref());
            InputFile::local(path.clone(), &path)?
        } else {
            let object = Object::new(self.stores.get_store(url.as_ref())?, meta.clone());
            InputFile::remote(object, &format!("{url}{}", meta.location))
        };
        file.partition_values = listed.partition_values.clone().into();
        Ok(file)
    }
}
