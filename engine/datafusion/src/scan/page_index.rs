//! Rules out the pages of a row group whose bounds in the page index fail a predicate.
//!
//! The index of one column chunk is read when its row group is, and is not kept.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::Field;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::errors::Result;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader,
    RowGroupMetaData,
};
use parquet::schema::types::{SchemaDescriptor, Type};

use super::error::{corrupt, in_file};
use super::file::RowGroup;
use super::predicate::Predicate;
use super::statistics::bounded_leaf;

/// A larger index is not read.
const MAX_INDEX_BYTES: i32 = 1 << 20;

/// The ascending ranges of the rows that may pass all the predicates.
pub(super) fn candidate_rows(group: &RowGroup, predicates: &[Arc<Predicate>]) -> Vec<Range<usize>> {
    let excluded = predicates.iter().filter_map(|p| excluded_rows(group, p));
    let mut excluded: Vec<_> = excluded.flatten().collect();
    excluded.sort_unstable_by_key(|rows| rows.start);
    excluded.push(group.rows()..group.rows());
    let (mut candidates, mut start) = (Vec::new(), 0);
    for rows in excluded {
        candidates.extend((start < rows.start).then_some(start..rows.start));
        start = start.max(rows.end);
    }
    candidates
}

/// `None` if there is no usable index. A damaged one is no obstacle to reading the pages.
fn excluded_rows(group: &RowGroup, predicate: &Predicate) -> Option<Vec<Range<usize>>> {
    let [field] = &predicate.schema().fields()[..] else {
        return None;
    };
    let (leaf, stored) = bounded_leaf(std::slice::from_ref(group), field)?;
    let chunk = group.metadata().column(leaf);
    let parts = [
        (chunk.column_index_offset()?, chunk.column_index_length()?),
        (chunk.offset_index_offset()?, chunk.offset_index_length()?),
    ];
    let is_small = |(_, len): &(i64, i32)| (1..=MAX_INDEX_BYTES).contains(len);
    if !parts.iter().all(is_small) || !predicate.tries_page_index() {
        return None;
    }
    let pruner = predicate.pruner()?;
    let pages = in_file(&group.file.source, || {
        Pages::new(&read(group, chunk, parts)?, stored, field, group.rows())
    });
    let pages = pages.ok()?;
    let may_match = pruner.prune(&pages).ok()?;
    if may_match.contains(&false) {
        predicate.observe_pruned_pages();
    }
    let pages = pages.rows.into_iter().zip(may_match);
    Some(
        pages
            .filter_map(|(rows, may)| (!may).then_some(rows))
            .collect(),
    )
}

/// The `parquet` crate reads the indexes of a whole file at once. So it is given the footer of a
/// file that has only this chunk, and whose content is the two `parts` of the chunk's index.
fn read(
    group: &RowGroup,
    chunk: &ColumnChunkMetaData,
    parts: [(i64, i32); 2],
) -> Result<ParquetMetaData> {
    let file = group.file.source.open()?;
    let [bounds, offsets] = parts.map(|(at, len)| file.slice(at as u64, len as u64)?.into_bytes());
    let (bounds, offsets) = (bounds?, offsets?);
    let leaf = chunk.column_descr().self_type_ptr();
    let schema = Type::group_type_builder("schema").with_fields(vec![leaf]);
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(schema.build()?)));
    let chunk = (chunk.clone().into_builder())
        .set_column_index_offset(Some(0))
        .set_offset_index_offset(Some(bounds.len() as i64));
    let only = RowGroupMetaData::builder(Arc::clone(&schema)).add_column_metadata(chunk.build()?);
    let header = FileMetaData::new(1, 0, None, None, schema, None);
    let footer = ParquetMetaData::new(header, vec![only.build()?]);
    let mut reader = ParquetMetaDataReader::new_with_metadata(footer)
        .with_page_index_policy(PageIndexPolicy::Required);
    let content = [&bounds[..], &offsets, &[0; FOOTER_SIZE]].concat();
    reader.read_page_indexes(&Bytes::from(content))?;
    reader.finish()
}

/// The statistics of the pages of one column.
struct Pages {
    rows: Vec<Range<usize>>,
    lower: ArrayRef,
    upper: ArrayRef,
    nulls: ArrayRef,
}

impl Pages {
    fn new(footer: &ParquetMetaData, stored: &Field, field: &Field, rows: usize) -> Result<Self> {
        let malformed = || corrupt("its page index is malformed");
        let indexes = footer.column_index().zip(footer.offset_index());
        let (bounds, offsets) = indexes.ok_or_else(malformed)?;
        let starts = offsets[0][0].page_locations().iter();
        let starts = starts.map(|page| page.first_row_index as usize);
        let ends = starts.clone().skip(1).chain([rows]);
        let rows: Vec<_> = starts.zip(ends).map(|(start, end)| start..end).collect();
        if rows.iter().any(Range::is_empty) || bounds[0][0].num_pages() != rows.len() as u64 {
            return Err(malformed());
        }
        let schema = footer.file_metadata().schema_descr();
        let converter = StatisticsConverter::from_column_index(0, stored, schema)?;
        let lower = converter.data_page_mins(bounds, offsets, &[0])?;
        let upper = converter.data_page_maxes(bounds, offsets, &[0])?;
        Ok(Self {
            rows,
            lower: cast(&lower, field.data_type())?,
            upper: cast(&upper, field.data_type())?,
            nulls: Arc::new(converter.data_page_null_counts(bounds, offsets, &[0])?),
        })
    }
}

impl PruningStatistics for Pages {
    fn min_values(&self, _: &Column) -> Option<ArrayRef> {
        Some(Arc::clone(&self.lower))
    }

    fn max_values(&self, _: &Column) -> Option<ArrayRef> {
        Some(Arc::clone(&self.upper))
    }

    fn num_containers(&self) -> usize {
        self.rows.len()
    }

    fn null_counts(&self, _: &Column) -> Option<ArrayRef> {
        Some(Arc::clone(&self.nulls))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        let counts = self.rows.iter().map(|rows| rows.len() as u64);
        Some(Arc::new(UInt64Array::from_iter_values(counts)))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
