//! The columns in which a join carries the rows of one input.
//!
//! An input batch is first *prepared*: it loses the columns that nothing reads, and gains canonical
//! keys or the bounds of its intervals. Pages and tables hold prepared rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::intervals::BoundEncoder;
use super::spec::{JoinColumn, Side, Spec, Unpaired};
use crate::flat::{Column, Columns, Layout, View, flat_bytes};
use crate::key::holds_floats;
use crate::{Result, canonical};

/// Where a prepared column comes from.
#[derive(Debug)]
enum Source {
    Input(usize),
    Canonical(usize),
    Bound(BoundEncoder),
}

/// Some of the prepared columns.
#[derive(Debug)]
pub(super) struct Projection {
    pub columns: Vec<usize>,
    pub layout: Layout,
}

impl Projection {
    fn new(prepared: &SchemaRef, columns: Vec<usize>) -> Result<Self> {
        let layout = Layout::keeping(prepared.clone(), &columns)?;
        Ok(Self { columns, layout })
    }

    /// These columns of prepared rows.
    pub fn view<'a>(&self, rows: &'a impl Columns) -> View<'a> {
        View {
            columns: self.columns.iter().map(|&at| rows.column(at)).collect(),
            rows: rows.row_count(),
        }
    }

    pub fn arrays<'a>(&self, batch: &'a RecordBatch) -> impl Iterator<Item = &'a ArrayRef> {
        self.columns.iter().map(|&at| batch.column(at))
    }
}

#[derive(Debug)]
pub(super) struct SideLayout {
    input: Layout,
    sources: Vec<Source>,
    /// The input columns in which a NULL rules out any match.
    required_inputs: Vec<usize>,
    /// The prepared columns in which a NULL does so.
    required: Vec<usize>,
    pub layout: Layout,
    /// None in a join on order, whose bounds hold the keys.
    pub keys: Projection,
    /// The prepared columns of the start and the end, in a join on order.
    pub bounds: Option<[usize; 2]>,
    pub output: Projection,
    pub residual: Projection,
    pub unpaired: Unpaired,
}

impl SideLayout {
    pub fn new(spec: &Spec, side: Side) -> Result<Self> {
        let schema = &spec.schemas[side];
        let mut sources = Vec::new();
        let mut carry = |columns: &[JoinColumn]| -> Vec<usize> {
            let own = columns.iter().filter_map(|column| match *column {
                JoinColumn::Of(of, index) if of == side => Some(index),
                _ => None,
            });
            own.map(|index| carried(&mut sources, index)).collect()
        };
        let output = carry(&spec.output);
        let residual = spec.residual.as_ref();
        let residual = carry(residual.map_or(&[], |residual| &residual.columns));

        let (mut keys, mut required, mut bounds) = (Vec::new(), Vec::new(), None);
        for key in spec.keys.iter().filter(|_| spec.is_hashed()) {
            let column = key.columns[side];
            keys.push(if holds_floats(schema.field(column).data_type()) {
                sources.push(Source::Canonical(column));
                sources.len() - 1
            } else {
                carried(&mut sources, column)
            });
            required.extend(keys.last().filter(|_| !key.nulls_equal));
        }
        if !spec.inequalities.is_empty() {
            let start = sources.len();
            let encoders = BoundEncoder::for_side(spec, side)?;
            sources.extend(encoders.into_iter().map(Source::Bound));
            bounds = Some([start, sources.len() - 1]);
            required.push(start);
        }
        let strict_keys = spec.keys.iter().filter(|key| !key.nulls_equal);
        let operands = spec.inequalities.iter().map(|(columns, _)| columns[side]);

        let field = |source: &Source| match *source {
            Source::Input(at) | Source::Canonical(at) => {
                schema.field(at).clone().with_nullable(true)
            }
            Source::Bound(_) => Field::new("bound", DataType::Binary, true),
        };
        let prepared = Arc::new(Schema::new(sources.iter().map(field).collect::<Vec<_>>()));
        Ok(Self {
            input: Layout::keeping(schema.clone(), &[])?,
            sources,
            required_inputs: strict_keys
                .map(|key| key.columns[side])
                .chain(operands)
                .collect(),
            required,
            keys: Projection::new(&prepared, keys)?,
            bounds,
            output: Projection::new(&prepared, output)?,
            residual: Projection::new(&prepared, residual)?,
            layout: Layout::new(prepared)?,
            unpaired: spec.unpaired(side),
        })
    }

    pub fn prepare(&self, input: &RecordBatch) -> Result<RecordBatch> {
        self.input.check(input)?;
        let columns = self.sources.iter().map(|source| match source {
            Source::Input(at) => Ok(input.column(*at).clone()),
            Source::Canonical(at) => canonical(input.column(*at)),
            Source::Bound(bound) => bound.encode(input, any_null(input, &self.required_inputs)),
        });
        let columns = columns.collect::<Result<_>>()?;
        new_batch(self.layout.input(), columns, input.num_rows())
    }

    /// Which prepared rows can have a match at all. `None` means all of them.
    pub fn matchable(&self, batch: &RecordBatch) -> Option<NullBuffer> {
        any_null(batch, &self.required)
    }

    /// The start and the end of prepared rows, in a join on order.
    pub fn bounds_of<'a>(&self, rows: &'a impl Columns) -> Option<[Column<'a>; 2]> {
        self.bounds.map(|bounds| bounds.map(|at| rows.column(at)))
    }
}

/// The index of the prepared column that is a copy of an input column.
fn carried(sources: &mut Vec<Source>, column: usize) -> usize {
    let is_copy = |source: &Source| matches!(source, Source::Input(at) if *at == column);
    sources.iter().position(is_copy).unwrap_or_else(|| {
        sources.push(Source::Input(column));
        sources.len() - 1
    })
}

fn any_null(batch: &RecordBatch, columns: &[usize]) -> Option<NullBuffer> {
    let each = columns
        .iter()
        .filter_map(|&at| batch.column(at).logical_nulls());
    each.filter(|nulls| nulls.null_count() > 0)
        .reduce(|a, b| NullBuffer::new(a.inner() & b.inner()))
}

pub(super) fn new_batch(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new()
        .with_row_count(Some(rows))
        .with_match_field_names(false);
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &options,
    )?)
}

/// Cuts a batch into slices within both limits, or of one row. An empty batch gives none.
pub(super) fn slices(
    batch: RecordBatch,
    most_rows: usize,
    most_bytes: usize,
) -> impl Iterator<Item = RecordBatch> + Send {
    let mut stack = vec![batch];
    std::iter::from_fn(move || {
        loop {
            let batch = stack.pop().filter(|batch| batch.num_rows() > 0)?;
            let rows = batch.num_rows();
            let bytes = || -> usize { batch.columns().iter().map(|c| flat_bytes(c)).sum() };
            let cut = match rows {
                _ if rows > most_rows => most_rows,
                2.. if bytes() > most_bytes => rows / 2,
                _ => return Some(batch),
            };
            stack.extend([batch.slice(cut, rows - cut), batch.slice(0, cut)]);
        }
    })
}
