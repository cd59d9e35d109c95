//! Plans `COPY`, `DataFrame::write_*` and `INSERT` into an external table on our writers.
//!
//! The statement becomes an insert into a stand-in table, which any physical planner can lower.
//! With `PARTITIONED BY` the rows are sorted by those columns first, so one file is open at a
//! time however many partitions there are. A format that the host has added is left to the host.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, SchemaExt, plan_datafusion_err, plan_err};
use datafusion::config::{ConfigField, ParquetOptions};
use datafusion::datasource::file_format::arrow::ArrowFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::file_format::{FileFormat, file_type_to_format};
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::dml::{CopyTo, InsertOp};
use datafusion::logical_expr::{DmlStatement, Expr, LogicalPlan, TableType, WriteOp};
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlanProperties;

use super::destination::Existing;
use super::extensions::Extension;
use super::format::Format;
use super::sink::{FileSink, Location};
use crate::exec::{Plan, canonical, column};

#[derive(Debug)]
pub(super) struct CopyPlanner(pub Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for CopyPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        use LogicalPlan::{Analyze, Copy, Dml, Explain};
        if !matches!(plan, Copy(_) | Dml(_) | Explain(_) | Analyze(_)) {
            return self.0.create_physical_plan(plan, session).await;
        }
        let rewritten = plan.clone().transform_down(|node| {
            let (sink, input) = match &node {
                Copy(copy) => (sink(copy, session)?, Arc::clone(&copy.input)),
                Dml(insert) => (table_sink(insert, session), Arc::clone(&insert.input)),
                _ => return Ok(Transformed::no(node)),
            };
            let Some(sink) = sink else {
                return Ok(Transformed::no(node));
            };
            let insert = DmlStatement::new(
                "copy".into(),
                provider_as_source(Arc::new(CopyTarget(sink))),
                WriteOp::Insert(InsertOp::Append),
                input,
            );
            Ok(Transformed::new(Dml(insert), true, TreeNodeRecursion::Stop))
        });
        self.0.create_physical_plan(&rewritten?.data, session).await
    }
}

fn sink(copy: &CopyTo, session: &dyn Session) -> Result<Option<FileSink>> {
    let mut options = copy.options.clone();
    let mut flag = |keys: &[&str]| {
        let value = keys.iter().filter_map(|key| options.remove(*key)).last();
        let parsed = value.map(|value| value.trim().to_lowercase().parse::<bool>());
        let wrong = |_| plan_datafusion_err!("the option {} is true or false", keys[0]);
        parsed.transpose().map_err(wrong)
    };
    let single_file = flag(&["single_file_output", "format.single_file_output"])?;
    let overwrite = flag(&["overwrite", "format.overwrite"])?;
    let keep_keys = flag(&["execution.keep_partition_by_columns"])?;
    let Some(format) = format(copy, options, session)? else {
        return Ok(None);
    };

    let schema = Arc::clone(copy.input.schema().inner());
    let mut keys = Vec::new();
    for name in &copy.partition_by {
        let key = schema.index_of(name)?;
        if schema.field(key).data_type().is_nested() || keys.contains(&key) {
            return plan_err!("cannot partition by \"{name}\": it is nested, or named twice");
        }
        keys.push(key);
    }
    let defaults = &session.config_options().execution;
    let keep_keys = keep_keys.unwrap_or(defaults.keep_partition_by_columns);
    let all = 0..schema.fields().len();
    let stored: Vec<_> = all.filter(|c| keep_keys || !keys.contains(c)).collect();
    if stored.is_empty() {
        return plan_err!("PARTITIONED BY names every column, which leaves none for the files");
    }

    let target = &copy.output_url;
    let location = match target.contains("://") {
        false => Location::Local(PathBuf::from(target)),
        true => location_of(ListingTableUrl::parse(target)?),
    };
    let names_a_file = match &location {
        _ if target.ends_with('/') => false,
        Location::Local(path) if path.exists() => !path.is_dir(),
        _ => Path::new(target).extension().is_some(),
    };
    Ok(Some(FileSink {
        name: target.clone(),
        location,
        is_single_file: keys.is_empty() && single_file.unwrap_or(names_a_file),
        existing: match overwrite {
            Some(true) => Existing::Replace,
            _ => Existing::Keep,
        },
        format,
        schema,
        keys,
        stored,
    }))
}

/// `None` unless the statement appends to a folder that DataFusion lists as a table, and any file of
/// ours would be a part of that table.
fn table_sink(insert: &DmlStatement, session: &dyn Session) -> Option<FileSink> {
    let provider = source_as_provider(&insert.target).ok()?;
    let table = provider.downcast_ref::<ListingTable>()?;
    let (url, options) = (table.table_paths().first()?, table.options());
    let format = of_file_format(options.format.as_ref(), session)?;
    let schema = provider.schema();
    let columns = schema.fields().len();
    let stored = columns - options.table_partition_cols.len();
    let is_ours = insert.op == WriteOp::Insert(InsertOp::Append)
        && url.is_collection()
        && stored > 0
        && options.file_sort_order.is_empty()
        && options.output_partitioning.is_none()
        && format!(".{}", format.extension()).ends_with(&options.file_extension)
        && (schema.logically_equivalent_names_and_types(insert.input.schema().inner())).is_ok();
    is_ours.then(|| FileSink {
        name: url.to_string(),
        location: location_of(url.clone()),
        is_single_file: false,
        existing: Existing::Append,
        format,
        schema,
        keys: (stored..columns).collect(),
        stored: (0..stored).collect(),
    })
}

fn location_of(url: ListingTableUrl) -> Location {
    match url.scheme() {
        "file" => Location::Local(Path::new("/").join(url.prefix().as_ref())),
        _ => Location::Remote(url),
    }
}

/// The format with the session's options and the statement's. `None` if it is the host's own.
fn format(
    copy: &CopyTo,
    mut options: HashMap<String, String>,
    session: &dyn Session,
) -> Result<Option<Format>> {
    let Ok(factory) = file_type_to_format(&copy.file_type) else {
        return Ok(None);
    };
    let (extension, named_codec) = Format::split_name(Path::new(&copy.output_url));
    let codec = options.remove("format.compression");
    let mut format = match factory.downcast_ref() {
        Some(Extension(own)) => of_extension(own, &extension, &options)?,
        None => match of_file_format(factory.create(session, &options)?.as_ref(), session) {
            Some(format) => format,
            None => return Ok(None),
        },
    };
    if named_codec.is_some() && !format.is_text() {
        return plan_err!(
            "only CSV and JSON are compressed as a whole: name the file without that extension, \
             and give OPTIONS (compression zstd)"
        );
    }
    if let Some(codec) = codec.as_deref().or(named_codec) {
        format.set_codec(codec).map_err(DataFusionError::Plan)?;
    }
    Ok(Some(format))
}

/// `own` is the extension that the SQL planner saw. If it is a codec's, `inner` is the format's.
fn of_extension(own: &str, inner: &str, options: &HashMap<String, String>) -> Result<Format> {
    let Some(mut format) = Format::of_extension(own).or_else(|| Format::of_extension(inner)) else {
        return plan_err!("the name does not tell a format: end it in .csv.{own} or .jsonl.{own}");
    };
    for (key, value) in options {
        let name = key.strip_prefix("format.").unwrap_or(key);
        match &mut format {
            Format::Csv { options, .. } => options.set(name, value)?,
            Format::Json(options) => options.set(name, value)?,
            Format::Parquet(options) => options.set(name, value)?,
            Format::Arrow { .. } => return plan_err!("Arrow files have no option {name}"),
        }
    }
    Ok(format)
}

fn of_file_format(format: &dyn FileFormat, session: &dyn Session) -> Option<Format> {
    if let Some(csv) = format.downcast_ref::<CsvFormat>() {
        let mut options = Box::new(csv.options().clone());
        let has_header = session.config_options().catalog.has_header;
        options.has_header.get_or_insert(has_header);
        Some(Format::Csv {
            options,
            escape_formulas: false,
        })
    } else if let Some(json) = format.downcast_ref::<JsonFormat>() {
        Some(Format::Json(json.options().clone()))
    } else if let Some(parquet) = format.downcast_ref::<ParquetFormat>() {
        let mut options = Box::new(parquet.options().clone());
        // DataFusion's default is Zstandard, which keeps a large state for each column.
        if options.global.compression == ParquetOptions::default().compression {
            options.global.compression = Some("snappy".to_owned());
        }
        Some(Format::Parquet(options))
    } else if format.is::<ArrowFormat>() {
        Format::of_extension("arrow")
    } else {
        None
    }
}

#[derive(Debug)]
struct CopyTarget(FileSink);

#[async_trait]
impl TableProvider for CopyTarget {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        plan_err!("the target of COPY cannot be read")
    }

    async fn insert_into(&self, _: &dyn Session, input: Plan, _: InsertOp) -> Result<Plan> {
        let (schema, mut order) = (input.schema(), Vec::new());
        for &key in &self.0.keys {
            let key = canonical(&column(&schema, key), &schema)?;
            order.push(PhysicalSortExpr::new_default(key));
        }
        // The query's own order holds within each partition.
        if !order.is_empty() {
            order.extend(input.output_ordering().into_iter().flatten().cloned());
        }
        let order = LexOrdering::new(order).map(Into::into);
        let sink = FileSink {
            // Rows are checked against the NOT NULL columns of a table.
            schema: match self.0.existing {
                Existing::Append => self.schema(),
                _ => schema,
            },
            ..self.0.clone()
        };
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), order)))
    }
}
