//! A join's description once it is checked, with all that its threads share and never change.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::codes::KeyCoder;
use super::intervals::Strictness;
use super::memory::Memory;
use super::side::{SideLayout, new_batch};
use super::spec::{JoinColumn, JoinKind, Side, Spec};
use crate::flat::PAGE_ROWS;
use crate::hash::KeyHasher;
use crate::{Error, Result};

pub(super) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Bounds the columns of fixed width in a batch, which include those filled with NULLs.
const FIXED_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Plan {
    pub spec: Spec,
    pub sides: [SideLayout; 2],
    pub coder: KeyCoder,
    pub strictness: Strictness,
    pub output_schema: SchemaRef,
    residual_schema: SchemaRef,
    /// The most rows in a batch.
    pub batch_rows: usize,
    pub memory: Memory,
}

impl Plan {
    pub fn new(spec: Spec, memory: Memory) -> Result<Self> {
        check(&spec)?;
        let sides = [
            SideLayout::new(&spec, Side::Left)?,
            SideLayout::new(&spec, Side::Right)?,
        ];
        let key_fields = sides[0].keys.layout.output().fields().iter();
        let coder = match spec.keys.iter().any(|key| key.nulls_equal) {
            true => KeyCoder::Hashed(KeyHasher::random()),
            false => KeyCoder::for_types(key_fields.map(|field| field.data_type())),
        };
        let output_schema = schema(&spec, &spec.output);
        let widths = output_schema.fields().iter();
        let row_bytes: usize = widths.map(|field| fixed_width(field.data_type())).sum();
        let most_rows = (FIXED_BYTES / row_bytes.max(1)).clamp(1, PAGE_ROWS);
        let limits = sides.iter().map(|side| side.layout.batch_rows());
        let residual = spec.residual.as_ref();
        Ok(Self {
            batch_rows: limits.fold(most_rows, usize::min),
            residual_schema: schema(&spec, residual.map_or(&[], |residual| &residual.columns)),
            strictness: Strictness::of(&spec),
            output_schema,
            coder,
            sides,
            spec,
            memory,
        })
    }

    /// An output batch of pairs, from each side's output columns.
    pub fn paired(&self, sides: [Vec<ArrayRef>; 2], rows: usize) -> Result<RecordBatch> {
        let columns = interleave(&self.spec.output, &self.output_schema, sides, None, rows);
        new_batch(&self.output_schema, columns, rows)
    }

    /// An output batch of one side's rows, which have or lack a match as `matched` says.
    pub fn unpaired(
        &self,
        side: Side,
        own: Vec<ArrayRef>,
        matched: BooleanBuffer,
    ) -> Result<RecordBatch> {
        let (mut sides, rows) = ([Vec::new(), Vec::new()], matched.len());
        sides[side] = own;
        let mark = Some(Arc::new(BooleanArray::new(matched, None)) as _);
        let columns = interleave(&self.spec.output, &self.output_schema, sides, mark, rows);
        new_batch(&self.output_schema, columns, rows)
    }

    /// Which pairs satisfy the residual filter, from each side's columns of it.
    pub fn test(&self, sides: [Vec<ArrayRef>; 2], rows: usize) -> Result<BooleanBuffer> {
        let Some(residual) = &self.spec.residual else {
            return Ok(BooleanBuffer::new_set(rows));
        };
        let columns = interleave(&residual.columns, &self.residual_schema, sides, None, rows);
        let batch = new_batch(&self.residual_schema, columns, rows)?;
        let (passed, nulls) = (residual.predicate)(&batch)?.into_parts();
        if passed.len() != rows {
            let found = passed.len();
            return Err(Error::Invalid(format!(
                "a join's filter gave {found} values for {rows} rows"
            )));
        }
        Ok(nulls.map_or(passed.clone(), |nulls| &passed & nulls.inner()))
    }
}

/// Puts each side's arrays in the order of `columns`. A side without arrays is all NULL.
fn interleave(
    columns: &[JoinColumn],
    schema: &Schema,
    sides: [Vec<ArrayRef>; 2],
    mark: Option<ArrayRef>,
    rows: usize,
) -> Vec<ArrayRef> {
    let mut sides = sides.map(Vec::into_iter);
    let arrays = columns.iter().zip(schema.fields()).map(|(column, field)| {
        let array = match *column {
            JoinColumn::Of(side, _) => sides[side].next(),
            JoinColumn::Mark => mark.clone(),
        };
        array.unwrap_or_else(|| new_null_array(field.data_type(), rows))
    });
    arrays.collect()
}

fn fixed_width(data_type: &DataType) -> usize {
    match data_type {
        DataType::FixedSizeBinary(width) => *width as usize,
        DataType::FixedSizeList(item, len) => fixed_width(item.data_type()) * *len as usize,
        DataType::Struct(fields) => fields.iter().map(|f| fixed_width(f.data_type())).sum(),
        other => other.primitive_width().unwrap_or(size_of::<u32>()),
    }
}

/// The schema of these columns, which [`check`] has accepted.
pub(super) fn schema(spec: &Spec, columns: &[JoinColumn]) -> SchemaRef {
    let field = |column: &JoinColumn| match *column {
        JoinColumn::Of(side, index) => {
            let field = spec.schemas[side].field(index);
            let is_padded = spec.unpaired(side.other()).includes(false);
            field
                .clone()
                .with_nullable(field.is_nullable() || is_padded)
        }
        JoinColumn::Mark => Field::new("mark", DataType::Boolean, false),
    };
    Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
}

/// Refuses a description that makes no sense.
pub(super) fn check(spec: &Spec) -> Result<()> {
    let invalid = |message: String| Err(Error::Invalid(message));
    let type_of = |side: Side, index: usize| match spec.schemas[side].fields().get(index) {
        Some(field) => Ok(field.data_type()),
        None => Err(Error::Invalid(format!(
            "a join names column {index} of its {side:?} input, which has no such column"
        ))),
    };
    let compared = spec.keys.iter().map(|key| key.columns);
    for [left, right] in compared.chain(spec.inequalities.iter().map(|(columns, _)| *columns)) {
        let (left, right) = (type_of(Side::Left, left)?, type_of(Side::Right, right)?);
        if !plain(left).equals_datatype(plain(right)) {
            return invalid(format!(
                "a join cannot compare {left} with {right}: cast one of them"
            ));
        }
    }
    let (kind, tested) = (spec.kind, spec.tested_side());
    for &column in &spec.output {
        let is_made = match column {
            JoinColumn::Of(side, index) => {
                type_of(side, index)?;
                tested != Some(side.other())
            }
            JoinColumn::Mark => matches!(kind, JoinKind::Mark(_)),
        };
        if !is_made {
            return invalid(format!("a join of kind {kind:?} cannot yield {column:?}"));
        }
    }
    for &column in spec.residual.iter().flat_map(|residual| &residual.columns) {
        let JoinColumn::Of(side, index) = column else {
            return invalid("a join's filter cannot read the mark".into());
        };
        type_of(side, index)?;
    }
    let is_filterable = |key: usize| spec.keys.get(key).is_some_and(|key| !key.nulls_equal);
    let subscribed = |is: &dyn Fn(usize) -> bool| spec.subscribers.iter().all(|to| is(to.key));
    if !subscribed(&|key| spec.is_hashed() && is_filterable(key)) {
        return invalid("only a key of a hash join that matches no NULL has a key filter".into());
    }
    let shape = (
        spec.keys.len(),
        spec.inequalities.len(),
        spec.residual.is_some(),
    );
    match (kind, shape) {
        (_, (_, 3.., _)) => invalid("a join takes two inequalities: filter by the others".into()),
        (JoinKind::NotIn(_), (1, 0, false)) if is_filterable(0) => Ok(()),
        (JoinKind::NotIn(_), _) => invalid("NOT IN takes one key and no other condition".into()),
        (JoinKind::AsOf(_), (_, 1, false)) => Ok(()),
        (JoinKind::AsOf(_), _) => {
            invalid("an as-of join takes one inequality and no filter".into())
        }
        _ => Ok(()),
    }
}

/// A type whose values have the same bytes in flat form.
fn plain(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => plain(values),
        DataType::LargeUtf8 | DataType::Utf8View => &DataType::Utf8,
        DataType::LargeBinary | DataType::BinaryView => &DataType::Binary,
        other => other,
    }
}
