//! What the footers prove about the values in row groups.
//!
//! Floating-point columns have no bounds here. Parquet leaves NaN out of its statistics while SQL
//! orders it beyond every number, so such a bound would prune rows that match.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, UInt64Array, new_null_array};
use datafusion::arrow::compute::{SortOptions, cast, concat, sort_limit};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::{Column, ColumnStatistics, ScalarValue, Statistics};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{SortOrder, Type};

use super::error::in_file;
use super::file::RowGroup;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bound {
    Lower,
    Upper,
}

/// One bound of a column for each row group, NULL where it is unknown.
pub(super) fn bounds(groups: &[RowGroup], field: &Field, bound: Bound) -> Option<ArrayRef> {
    if field.data_type().is_floating() || field.data_type().is_nested() {
        return None;
    }
    let per_file: Vec<ArrayRef> = groups
        .chunk_by(|a, b| Arc::ptr_eq(&a.file, &b.file))
        .map(|groups| {
            bounds_in_file(groups, field, bound)
                .unwrap_or_else(|| new_null_array(field.data_type(), groups.len()))
        })
        .collect();
    concat(&per_file.iter().map(AsRef::as_ref).collect::<Vec<_>>()).ok()
}

fn bounds_in_file(groups: &[RowGroup], field: &Field, bound: Bound) -> Option<ArrayRef> {
    let file = &groups.first()?.file;
    // Dictionaries of many files may not fit one array.
    if let Some(value) = file.partition_value(field.name())
        && !matches!(value, ScalarValue::Dictionary(..))
    {
        return value.to_array_of_size(groups.len()).ok();
    }
    let (leaf, stored) = bounded_leaf(groups, field)?;
    let found = in_file(&file.source, || {
        let descriptor = file.footer.file_metadata().schema_descr();
        let converter = StatisticsConverter::from_column_index(leaf, stored, descriptor)?;
        let groups = groups.iter().map(RowGroup::metadata);
        match bound {
            Bound::Lower => converter.row_group_mins(groups),
            Bound::Upper => converter.row_group_maxes(groups),
        }
    });
    cast(&found.ok()?, field.data_type()).ok()
}

/// The leaf and the stored field of a column, if its bounds in these groups of one file hold for the
/// table's `field`.
pub(super) fn bounded_leaf<'a>(
    groups: &'a [RowGroup],
    field: &Field,
) -> Option<(usize, &'a Field)> {
    let column = groups.first()?.column(field.name())?;
    let (leaf, stored) = (column.flat_leaf()?, &column.field);
    let lossless = stored.data_type() == field.data_type()
        || (stored.data_type().is_numeric() && field.data_type().is_numeric())
        || (stored.data_type().is_temporal() && field.data_type().is_temporal())
        || (stored.data_type().is_string() && field.data_type().is_string());
    let is_ordered = groups.iter().all(|group| is_ordered_rightly(group, leaf));
    (lossless && is_ordered && !field.data_type().is_floating()).then_some((leaf, stored))
}

/// Early writers compared every type as signed numbers or signed bytes.
fn is_ordered_rightly(group: &RowGroup, leaf: usize) -> bool {
    let chunk = group.metadata().column(leaf);
    let early = chunk
        .statistics()
        .is_some_and(|found| found.is_min_max_deprecated() && found.min_bytes_opt().is_some());
    match (chunk.column_descr().sort_order(), chunk.column_type()) {
        (SortOrder::UNDEFINED, _) | (_, Type::INT96) => false,
        (SortOrder::SIGNED, Type::INT32 | Type::INT64) => true,
        _ => !early,
    }
}

pub(super) fn null_count(group: &RowGroup, name: &str) -> Option<u64> {
    let Some(column) = group.column(name) else {
        let is_null =
            group.file.partition_value(name).is_none() && group.numbers_from(name).is_none();
        return Some(if is_null { group.rows() as u64 } else { 0 });
    };
    let chunk = group.metadata().column(column.flat_leaf()?);
    if chunk.column_descr().max_def_level() == 0 {
        return Some(0);
    }
    let nulls = chunk.statistics()?.null_count_opt()?;
    (nulls <= group.rows() as u64).then_some(nulls)
}

/// Drops the row groups in which no row can satisfy the predicate.
pub(super) fn prune(
    groups: &mut Vec<RowGroup>,
    schema: &SchemaRef,
    predicate: Arc<dyn PhysicalExpr>,
) {
    let builder = PruningPredicateBuilder::new().with_file_schema(Arc::clone(schema));
    let pruner = builder.build(predicate);
    if let Some(matches) = pruner.and_then(|pruner| may_match(groups, &pruner)) {
        let mut matches = matches.into_iter();
        groups.retain(|_| matches.next().unwrap_or(true));
    }
}

/// For each row group, whether any of its rows can satisfy the predicate.
pub(super) fn may_match(groups: &[RowGroup], pruner: &PruningPredicate) -> Option<Vec<bool>> {
    let schema = pruner.schema();
    pruner.prune(&Footers { groups, schema }).ok()
}

struct Footers<'a> {
    groups: &'a [RowGroup],
    schema: &'a Schema,
}

impl Footers<'_> {
    fn bounds(&self, column: &Column, bound: Bound) -> Option<ArrayRef> {
        let field = self.schema.field_with_name(column.name()).ok()?;
        bounds(self.groups, field, bound)
    }

    fn counts(&self, count: impl Fn(&RowGroup) -> Option<u64>) -> Option<ArrayRef> {
        let counts: UInt64Array = self.groups.iter().map(count).collect();
        Some(Arc::new(counts))
    }
}

impl PruningStatistics for Footers<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, Bound::Lower)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, Bound::Upper)
    }

    fn num_containers(&self) -> usize {
        self.groups.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        self.counts(|group| null_count(group, column.name()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        self.counts(|group| Some(group.rows() as u64))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

/// The statistics of all the rows in these groups, for the planner.
pub(super) fn summarize(groups: &[RowGroup], schema: &Schema) -> Statistics {
    let mut total_bytes = 0;
    let columns = schema.fields().iter().map(|field| {
        let name = field.name();
        let bytes: usize = groups.iter().map(|g| g.cost(name).decoded_bytes).sum();
        total_bytes += bytes;
        let nulls: Option<u64> = groups.iter().map(|group| null_count(group, name)).sum();
        let extreme =
            |bound| extreme(groups, field, bound).map_or(Precision::Absent, Precision::Inexact);
        ColumnStatistics {
            null_count: nulls.map_or(Precision::Absent, |nulls| Precision::Exact(nulls as usize)),
            min_value: extreme(Bound::Lower),
            max_value: extreme(Bound::Upper),
            byte_size: Precision::Inexact(bytes),
            ..ColumnStatistics::new_unknown()
        }
    });
    Statistics {
        column_statistics: columns.collect(),
        num_rows: Precision::Exact(groups.iter().map(RowGroup::rows).sum()),
        total_byte_size: Precision::Inexact(total_bytes),
    }
}

/// The statistics of a share of the rows. None of them is exact.
pub(super) fn filtered(all: Statistics, selectivity: f64) -> Statistics {
    let mut share = all.to_inexact();
    let columns = share.column_statistics.iter_mut();
    let counts = columns.flat_map(|column| [&mut column.null_count, &mut column.byte_size]);
    for count in counts.chain([&mut share.num_rows, &mut share.total_byte_size]) {
        *count = count.with_estimated_selectivity(selectivity);
    }
    share
}

fn extreme(groups: &[RowGroup], field: &Field, bound: Bound) -> Option<ScalarValue> {
    if !DataType::is_primitive(field.data_type()) {
        return None;
    }
    let bounds = bounds(groups, field, bound).filter(|bounds| bounds.null_count() == 0)?;
    let options = SortOptions::new(bound == Bound::Upper, false);
    ScalarValue::try_from_array(&sort_limit(&bounds, Some(options), Some(1)).ok()?, 0).ok()
}
