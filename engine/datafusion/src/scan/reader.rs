//! Turns row groups into batches, within an allowance of memory.
//!
//! Normally every column is open at once. Where a page of each would exceed the allowance, the
//! columns are read a band at a time into spill files, and the rows are put together from those.
//! Readers that divide the columns between them each evaluate the whole filter, and so keep the
//! same rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use futures::{StreamExt, TryStreamExt, stream};
use parquet::basic::Compression;

use super::coalesce::coalesce;
use super::decode::{BatchSize, Buffers, GroupDecoder};
use super::file::RowGroup;
use super::filter::ScanFilter;
use super::predicate::Kind;
use super::wide_struct::WideStruct;
use super::zip::{Batches, ColumnStream, zip};
use super::{bloom, page_index};

pub(super) const BATCH_BYTES: usize = 1 << 20;
const MIN_ALLOWANCE_BYTES: usize = 12 << 20;
/// What the reader of a band's spill file holds beside its batch.
const SPILL_READER_BYTES: usize = 64 << 10;

/// What the pages that a scan has open may take.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    /// For all its readers together.
    pub bytes: usize,
    /// For a reader that holds two pages of each column.
    paired_bytes: usize,
    /// For the batches that wait in its lanes.
    pub queue_bytes: usize,
}

impl Allowance {
    pub fn within(limit_bytes: usize) -> Self {
        Self {
            bytes: (limit_bytes / 4).max(MIN_ALLOWANCE_BYTES),
            paired_bytes: limit_bytes / 16,
            queue_bytes: limit_bytes / 8,
        }
    }

    /// What one reader of these groups holds at most, as far as the footers tell. Never zero.
    pub fn reader_bytes(self, groups: &[RowGroup], schema: &Schema) -> usize {
        let held = groups.iter().map(|group| self.apply(group, schema));
        held.max().unwrap_or(0).max(1)
    }

    /// Whether a filter on these columns leaves room for others. Its columns cannot be banded.
    pub fn fits_filter(self, groups: &[RowGroup], columns: &Schema) -> bool {
        let fits = |group| open_bytes(group, columns) <= self.bytes / 2;
        columns.fields().len() < 2 || groups.iter().all(fits)
    }

    /// The pages and the batch that a reader of the group holds.
    fn apply(self, group: &RowGroup, schema: &Schema) -> usize {
        let costs = schema.fields().iter().map(|field| group.cost(field.name()));
        let decoded: usize = costs.map(|cost| cost.decoded_bytes).sum();
        let pages = if self.allows_pairs(group, schema) {
            2
        } else {
            1
        };
        (pages * open_bytes(group, schema)).min(self.bytes) + decoded.min(BATCH_BYTES)
    }

    /// Only Snappy gains by it.
    fn allows_pairs(self, group: &RowGroup, schema: &Schema) -> bool {
        let first = group.metadata().columns().first();
        first.is_some_and(|chunk| chunk.compression() == Compression::SNAPPY)
            && 2 * open_bytes(group, schema) <= self.paired_bytes
    }
}

/// Reads some of the columns of a scan, one row group after another.
pub(super) struct Reader {
    pub groups: Arc<[RowGroup]>,
    pub filter: ScanFilter,
    /// All the scan's columns, with the filter's. They decide the size of batches, so all readers cut alike.
    scanned: SchemaRef,
    /// The columns of this reader.
    pub schema: SchemaRef,
    max_rows: usize,
    pub allowance: Allowance,
    pub env: Arc<RuntimeEnv>,
    buffers: Arc<Buffers>,
}

impl Reader {
    pub fn new(
        groups: Arc<[RowGroup]>,
        schema: SchemaRef,
        filter: ScanFilter,
        limit: Option<usize>,
        context: &TaskContext,
    ) -> Self {
        let env = context.runtime_env();
        let batch_rows = context.session_config().batch_size();
        Self {
            scanned: Arc::new(filter.columns_with(&schema)),
            groups,
            filter,
            schema,
            max_rows: batch_rows.min(limit.unwrap_or(usize::MAX)).max(1),
            allowance: Allowance::within(limit_bytes(&env)),
            buffers: buffers(&env),
            env,
        }
    }

    /// Asks for the memory before reading. Otherwise the reader takes it without asking.
    pub fn try_reserve(&self, bytes: usize) -> bool {
        self.buffers.try_reserve(bytes)
    }

    /// Another reader of the same scan, for the columns of `schema` and with buffers of its own.
    pub fn sibling(&self, schema: SchemaRef, allowance_bytes: usize) -> Self {
        Self {
            groups: Arc::clone(&self.groups),
            filter: self.filter.clone(),
            scanned: Arc::clone(&self.scanned),
            schema,
            max_rows: self.max_rows,
            allowance: Allowance {
                bytes: allowance_bytes,
                ..self.allowance
            },
            env: Arc::clone(&self.env),
            buffers: buffers(&self.env),
        }
    }

    /// What it holds at most, as far as the footers tell.
    pub fn held_bytes(&self) -> usize {
        self.allowance.reader_bytes(&self.groups, &self.scanned)
    }

    /// The number of batches in the group, before any filter.
    pub fn batches_in(&self, group: &RowGroup) -> usize {
        group.rows().div_ceil(self.batch_size(group).rows())
    }

    fn batch_size(&self, group: &RowGroup) -> BatchSize {
        BatchSize::new(group, &self.scanned, self.max_rows, BATCH_BYTES)
    }

    /// Decodes the groups with these indexes on the thread that polls. No batch is empty.
    pub fn read(self: Arc<Self>, groups: impl Iterator<Item = usize> + Send + 'static) -> Batches {
        let (is_filtered, max_rows) = (!self.filter.is_empty(), self.max_rows);
        let batches = stream::iter(groups).map(move |group| self.read_group(group));
        let batches = batches.try_flatten().boxed();
        match is_filtered {
            true => coalesce(batches, max_rows, BATCH_BYTES),
            false => batches,
        }
    }

    /// The pages of the filter's columns.
    pub fn filter_bytes(&self, group: &RowGroup) -> usize {
        open_bytes(group, &self.filter.columns_with(&Schema::empty()))
    }

    /// Where the filter leaves nothing, the batches are empty.
    fn read_group(&self, index: usize) -> Result<Batches> {
        let group = &self.groups[index];
        let predicates = self.filter.current(&self.groups, index)?;
        let predicates = predicates.filter(|all| all.iter().all(|p| bloom::may_match(group, p)));
        let Some(mut predicates) = predicates else {
            let none = RecordBatch::new_empty(Arc::clone(&self.schema));
            return Ok(stream::iter([Ok(none)]).boxed());
        };
        let rows = page_index::candidate_rows(group, &predicates);
        let size = self.batch_size(group);
        let opened = self.filter.columns_with(&self.schema);
        self.buffers.expect(self.allowance.apply(group, &opened));
        (self.buffers).allow_pairs(self.allowance.allows_pairs(group, &opened));

        let wide = self.wide_structs(group);
        let bands = self.bands(group, &wide);
        let is_banded =
            (bands.len() > 1 || !wide.is_empty()) && self.env.disk_manager.tmp_files_enabled();
        predicates.retain(|predicate| !is_banded || predicate.kind() != Kind::Runtime);
        let (group, buffers) = (group.clone(), Arc::clone(&self.buffers));
        let decode = move |schema: &SchemaRef| {
            GroupDecoder::new(&group, rows.clone(), schema, &predicates, size, &buffers)
        };
        if !is_banded {
            return Ok(stream::iter(decode(&self.schema)?).boxed());
        }
        let schema = Arc::clone(&self.schema);
        let (env, buffers) = (Arc::clone(&self.env), Arc::clone(&self.buffers));
        let transpose = async move {
            let (mut streams, mut files) = (Vec::new(), bands.len());
            for columns in bands {
                let band = Arc::new(schema.project(&columns)?);
                let batches = through_spill_file(decode(&band)?, band, &env).await?;
                streams.push(ColumnStream { columns, batches });
            }
            for (column, wide) in wide {
                let mut parts = Vec::new();
                for (field, leaves) in wide.parts.clone() {
                    let part = Arc::new(Schema::new([field]));
                    let decoder = decode(&part)?.with_leaves(leaves);
                    parts.push(through_spill_file(decoder, part, &env).await?);
                }
                files += parts.len();
                let columns = vec![column];
                let batches = wide.assemble(parts, Arc::new(schema.project(&columns)?));
                streams.push(ColumnStream { columns, batches });
            }
            buffers.expect(BATCH_BYTES + files * SPILL_READER_BYTES);
            buffers.free_idle();
            Result::<_>::Ok(zip(schema, streams))
        };
        Ok(stream::once(transpose).try_flatten().boxed())
    }

    /// The columns that have too many members to be open at once, by their places.
    fn wide_structs(&self, group: &RowGroup) -> BTreeMap<usize, WideStruct> {
        if open_bytes(group, &self.schema) <= self.allowance.bytes {
            return BTreeMap::new();
        }
        let tested = self.filter.columns_with(&Schema::empty());
        let names = self.schema.fields().iter().map(|field| field.name());
        let untested =
            (names.enumerate()).filter(|(_, name)| tested.column_with_name(name).is_none());
        let divided = untested.filter_map(|(column, name)| {
            let wide = WideStruct::divide(group, name, self.allowance.bytes / 2)?;
            Some((column, wide))
        });
        divided.collect()
    }

    /// Divides the columns that are not `wide` into runs that can be open together, beside the filter's.
    fn bands(&self, group: &RowGroup, wide: &BTreeMap<usize, WideStruct>) -> Vec<Vec<usize>> {
        let half = self.allowance.bytes / 2;
        let band_bytes = self.allowance.bytes - self.filter_bytes(group).min(half);
        let tested = self.filter.columns_with(&Schema::empty());
        let mut bands: Vec<Vec<usize>> = Vec::new();
        let mut room = 0;
        let fields = self.schema.fields().iter().enumerate();
        for (column, field) in fields.filter(|(column, _)| !wide.contains_key(column)) {
            // A page that is too large by itself is no reason to set its column apart.
            let bytes = match tested.column_with_name(field.name()) {
                Some(_) => 0,
                None => group.cost(field.name()).open_bytes.min(half),
            };
            match bands.last_mut() {
                Some(band) if bytes <= room => band.push(column),
                _ => {
                    bands.push(vec![column]);
                    room = band_bytes;
                }
            }
            room -= bytes;
        }
        bands
    }
}

/// The limit of the memory pool, which need not be ours.
pub(super) fn limit_bytes(env: &RuntimeEnv) -> usize {
    match env.memory_pool.memory_limit() {
        MemoryLimit::Finite(bytes) => bytes,
        _ => usize::MAX,
    }
}

/// What open readers of these columns hold.
fn open_bytes(group: &RowGroup, schema: &Schema) -> usize {
    let costs = schema.fields().iter().map(|field| group.cost(field.name()));
    costs.map(|cost| cost.open_bytes).sum()
}

fn buffers(env: &RuntimeEnv) -> Arc<Buffers> {
    Buffers::new(MemoryConsumer::new("ParquetScan").register(&env.memory_pool))
}

async fn through_spill_file(
    batches: GroupDecoder,
    schema: SchemaRef,
    env: &Arc<RuntimeEnv>,
) -> Result<Batches> {
    let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
    let spills = SpillManager::new(Arc::clone(env), metrics, schema);
    let mut file = spills.create_in_progress_file("scanning many columns")?;
    for batch in batches {
        let batch = batch?;
        if batch.num_rows() > 0 {
            file.append_batch(&batch)?;
        }
        // Lets a cancelled query stop here.
        tokio::task::consume_budget().await;
    }
    Ok(match file.finish()? {
        Some(file) => spills.read_spill_as_stream_unbuffered(file, None)?.boxed(),
        None => stream::empty().boxed(),
    })
}
