//! States keys and inequalities as the overlap of two intervals of byte strings.
//!
//! Each row gets a `start` and an `end` in Arrow's row format, and two rows match if
//! `build.start <= probe.end` and `build.end >= probe.start`. Each inequality supplies the operands
//! of one comparison, encoded in descending order if it points the other way. The keys are a prefix
//! of all four strings, so both comparisons hold only where the keys are equal. With one
//! inequality, the build side's `end` lies past every value of its keys.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};

use super::spec::{JoinKind, Side, Spec};
use crate::{Result, canonical};

/// Which of the two comparisons leave out equal values.
#[derive(Clone, Copy, Debug)]
pub(super) struct Strictness {
    pub start: bool,
    pub end: bool,
}

impl Strictness {
    pub fn of(spec: &Spec) -> Self {
        let is_strict = |index: usize| {
            let inequality = spec.inequalities.get(index);
            inequality.is_some_and(|(_, inequality)| inequality.is_strict())
        };
        let start = is_strict(0);
        let end = match spec.kind {
            JoinKind::AsOf(_) => !start,
            _ => is_strict(1),
        };
        Self { start, end }
    }
}

/// Computes one bound of each row's interval.
#[derive(Debug)]
pub(super) struct BoundEncoder {
    keys: Vec<usize>,
    /// The input column after the keys and whether it descends. `None` is past all values.
    operand: Option<(usize, bool)>,
    converter: RowConverter,
}

impl BoundEncoder {
    /// The encoders of a side's start and end, or one encoder if those are the same.
    pub fn for_side(spec: &Spec, side: Side) -> Result<Vec<Self>> {
        let build = spec.build_side();
        let operand = |index: usize, smaller: Side| {
            let (columns, inequality) = spec.inequalities.get(index)?;
            Some((columns[side], inequality.smaller_side() != smaller))
        };
        let (first, second) = (operand(0, build), operand(1, build.other()));
        let mut operands = match side == build {
            true => vec![first, second],
            false => vec![second.or(first), first],
        };
        operands.dedup();
        let encoders = operands.into_iter();
        encoders
            .map(|operand| Self::new(spec, side, operand))
            .collect()
    }

    fn new(spec: &Spec, side: Side, operand: Option<(usize, bool)>) -> Result<Self> {
        let type_of = |column: usize| spec.schemas[side].field(column).data_type().clone();
        let keys: Vec<_> = spec.keys.iter().map(|key| key.columns[side]).collect();
        let (last_type, options) = match operand {
            Some((column, descending)) => {
                (type_of(column), SortOptions::new(descending, descending))
            }
            // A NULL that sorts last starts with a greater byte than any value.
            None => (DataType::UInt8, SortOptions::new(false, false)),
        };
        let fields = keys.iter().map(|&key| SortField::new(type_of(key)));
        let fields = fields.chain([SortField::new_with_options(last_type, options)]);
        Ok(Self {
            converter: RowConverter::new(fields.collect())?,
            keys,
            operand,
        })
    }

    pub fn encode(&self, input: &RecordBatch, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let last = match self.operand {
            Some((column, _)) => canonical(input.column(column)),
            None => Ok(new_null_array(&DataType::UInt8, input.num_rows())),
        };
        let keys = self.keys.iter().map(|&key| canonical(input.column(key)));
        let columns = keys.chain([last]).collect::<Result<Vec<_>>>()?;
        let rows = self.converter.convert_columns(&columns)?;
        let (offsets, bytes, _) = rows.try_into_binary()?.into_parts();
        Ok(Arc::new(BinaryArray::try_new(offsets, bytes, nulls)?))
    }
}

/// Ends each row's interval where the next one starts, which leaves a probe row only its nearest
/// match. The batch is sorted by start, and `following` comes after it.
pub(super) fn end_at_successors(
    batch: RecordBatch,
    following: Option<&RecordBatch>,
    [start, end]: [usize; 2],
) -> Result<RecordBatch> {
    let (schema, mut columns, rows) = batch.into_parts();
    let [starts, ends] = [start, end].map(|column| columns[column].as_binary::<i32>());
    let last = following.map(|batch| batch.column(start).as_binary::<i32>().value(0));
    let shortened = (0..rows).map(|row| {
        let next = (row + 1 < starts.len()).then(|| starts.value(row + 1));
        next.or(last)
            .map_or(ends.value(row), |next| next.min(ends.value(row)))
    });
    columns[end] = Arc::new(BinaryArray::from_iter_values(shortened));
    Ok(RecordBatch::try_new(schema, columns)?)
}

/// The least start and the greatest end of some rows, cut short.
#[derive(Debug)]
pub(super) struct Zone {
    start: Box<[u8]>,
    end: Box<[u8]>,
}

impl Zone {
    const PREFIX_BYTES: usize = 128;

    pub fn of<'a>(intervals: impl Iterator<Item = [&'a [u8]; 2]>) -> Self {
        let hull = intervals.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
        let cut = |bound: &[u8]| bound[..bound.len().min(Self::PREFIX_BYTES)].into();
        let [start, end] = hull.unwrap_or_default().map(cut);
        Self { start, end }
    }

    /// False only if no row of one zone matches a row of the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.start <= other.end && self.end >= other.start
    }
}
