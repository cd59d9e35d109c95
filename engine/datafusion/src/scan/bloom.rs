//! Rules out a row group whose Bloom filter has none of the values that a predicate asks for.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee};
use parquet::bloom_filter::Sbbf;
use parquet::schema::types::ColumnDescriptor;

use super::decode::FixedWidth;
use super::error::in_file;
use super::file::RowGroup;
use super::predicate::Predicate;

/// A larger filter is not read.
const MAX_FILTER_BYTES: i32 = 2 << 20;

pub(super) fn may_match(group: &RowGroup, predicate: &Predicate) -> bool {
    let has_filter = |name| {
        let chunks = group.column(name).map(|column| group.chunks(column));
        matches!(chunks, Some([chunk]) if chunk.bloom_filter_length().is_some())
    };
    let mut columns = predicate.schema().fields().iter();
    let pruner = columns.any(|field| has_filter(field.name()));
    let pruner = pruner.then(|| predicate.pruner()).flatten();
    let mut demands = pruner.iter().flat_map(|pruner| pruner.literal_guarantees());
    demands.all(|demand| may_hold(group, demand) != Some(false))
}

/// `None` if the file does not tell.
fn may_hold(group: &RowGroup, demand: &LiteralGuarantee) -> Option<bool> {
    let column = group.column(demand.column.name());
    let column = column.filter(|_| demand.guarantee == Guarantee::In)?;
    let chunk = group.metadata().column(column.flat_leaf()?);
    let values = demand.literals.iter();
    let values = values.map(|value| stored(value, column.field.data_type(), chunk.column_descr()));
    let values: Vec<Vec<u8>> = values.collect::<Option<_>>()?;

    let offset = chunk.bloom_filter_offset()?;
    let len = chunk.bloom_filter_length();
    let len = len.filter(|len| (1..=MAX_FILTER_BYTES).contains(len))?;
    let source = &group.file.source;
    let found = in_file(source, || {
        let bytes = source.open()?.slice(offset as u64, len as u64)?;
        let filter = Sbbf::from_bytes(&bytes.into_bytes()?)?;
        Ok(values.iter().any(|value| filter.check(&value[..])))
    });
    found.ok()
}

/// The bytes that a writer hashes for `value`. Equal floats need not have equal bytes.
fn stored(value: &ScalarValue, of: &DataType, column: &ColumnDescriptor) -> Option<Vec<u8>> {
    if value.is_null() || value.data_type() != *of || of.is_floating() {
        return None;
    }
    let array = value.to_array().ok()?;
    let width = match of {
        DataType::Utf8 => return Some(array.as_string::<i32>().value(0).into()),
        DataType::Binary => return Some(array.as_binary::<i32>().value(0).into()),
        _ => FixedWidth::of(column, of)?,
    };
    let array = array.to_data();
    let mut bytes = array.buffers()[0].get(..width.stored_bytes())?.to_vec();
    if let FixedWidth::BigEndianTo128(_) = width {
        bytes.reverse();
    }
    Some(bytes)
}
