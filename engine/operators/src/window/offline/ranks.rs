//! Replaces values of any type by their ranks, with the external sort.
//!
//! The other algorithms then work on small integers, whatever the types and the ordering.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::{SortOptions, take_arrays};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};

use super::scratch::items_in_memory;
use crate::spool::Spool;
use crate::window::buffer::{SpillableBuffer, Workspace, pieces};
use crate::window::chunk::Boundaries;
use crate::{Result, Sort, SortKey};

/// The number that each row is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Numbering {
    /// Its place in the order, from 0. Of rows with equal keys, the earlier comes first.
    Unique,
    /// The number of distinct keys before its own.
    Dense,
    /// One more than the last earlier row that has the same keys, or 0 if there is none.
    PreviousEqual,
}

/// Takes the columns of consecutive rows.
pub(super) type Sink<'a> = &'a mut dyn FnMut(&[ArrayRef]) -> Result<()>;

/// Rows of unnamed columns, by their number.
pub(super) struct StoredColumns {
    pub spool: Spool,
    schema: SchemaRef,
}

impl StoredColumns {
    pub fn new(types: &[DataType], space: &Workspace) -> Result<Self> {
        let schema = schema_of(types.iter().cloned());
        Ok(Self {
            spool: space.spool(schema.clone())?,
            schema,
        })
    }

    pub fn types(&self) -> Vec<DataType> {
        self.schema
            .fields()
            .iter()
            .map(|field| field.data_type().clone())
            .collect()
    }

    pub fn append(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.spool.append(&RecordBatch::try_new(
            self.schema.clone(),
            columns.to_vec(),
        )?)
    }

    /// A number for each of `rows`, which count from the first of them here and in the result.
    ///
    /// `each_rank` is given the first `kept` columns in the order of `keys`: of every row if ranks are
    /// unique, and otherwise of one row for each distinct key.
    pub fn number(
        &mut self,
        rows: Range<u64>,
        keys: &[SortKey],
        numbering: Numbering,
        (kept, each_rank): (usize, Sink),
        space: &Workspace,
    ) -> Result<SpillableBuffer<u64>> {
        let row_column = self.schema.fields().len();
        let schema = schema_of(self.types().into_iter().chain([DataType::UInt64]));
        let by_row = SortKey::new(row_column, SortOptions::default());
        let mut sort = Sort::new(
            schema.clone(),
            keys.iter().copied().chain([by_row]).collect(),
        )?;
        if numbering == Numbering::Unique {
            sort = sort.with_kept_columns((0..kept).chain([row_column]).collect())?;
        }
        let (spool, mut next) = (&mut self.spool, rows.start);
        let input = std::iter::from_fn(move || {
            (next < rows.end).then(|| {
                let (_, mut columns, len) = spool.read(next..rows.end)?.into_parts();
                let first = next - rows.start;
                columns.push(Arc::new(UInt64Array::from_iter_values(
                    first..first + len as u64,
                )));
                next += len as u64;
                Ok(RecordBatch::try_new(schema.clone(), columns)?)
            })
        });

        let mut runs = Boundaries::new(keys.iter().map(SortKey::column).collect());
        let (mut pairs, mut distinct, mut previous) = (SpillableBuffer::new(space), 0, 0);
        for batch in sort.run(&space.pool, vec![input])? {
            let (batch, first) = (batch?, pairs.len());
            let rows = integers(batch.column(batch.num_columns() - 1));
            if numbering == Numbering::Unique {
                (first..)
                    .zip(rows)
                    .try_for_each(|(rank, &row)| pairs.push([row, rank]))?;
                each_rank(&batch.columns()[..kept])?;
                continue;
            }
            runs.find(&batch, first, &[])?;
            let mut starts = runs.starts.iter().peekable();
            for (place, &row) in (first..).zip(rows) {
                if starts.next_if_eq(&&place).is_some() {
                    (distinct, previous) = (distinct + 1, 0);
                }
                pairs.push([
                    row,
                    if numbering == Numbering::Dense {
                        distinct - 1
                    } else {
                        previous
                    },
                ])?;
                previous = row + 1;
            }
            let starts = UInt32Array::from_iter_values(
                runs.starts.iter().map(|start| (start - first) as u32),
            );
            each_rank(&take_arrays(&batch.columns()[..kept], &starts, None)?)?;
        }

        let mut numbers = SpillableBuffer::new(space);
        for pair in sort_pairs(pairs, space)?.all() {
            numbers.push(pair?[1])?;
        }
        numbers.park()?;
        Ok(numbers)
    }
}

/// Ascending by each of the first `count` columns.
pub(super) fn by_columns(count: usize) -> Vec<SortKey> {
    (0..count)
        .map(|column| SortKey::new(column, SortOptions::default()))
        .collect()
}

pub(super) fn schema_of(types: impl IntoIterator<Item = DataType>) -> SchemaRef {
    let fields = types
        .into_iter()
        .map(|data_type| Field::new("", data_type, true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn integers(column: &ArrayRef) -> &[u64] {
    column.as_primitive::<UInt64Type>().values()
}

/// Sorts by the first number of each pair.
pub(super) fn sort_pairs(
    mut pairs: SpillableBuffer<[u64; 2]>,
    space: &Workspace,
) -> Result<SpillableBuffer<[u64; 2]>> {
    let (len, mut sorted) = (pairs.len(), SpillableBuffer::new(space));
    if len <= items_in_memory(size_of::<[u64; 2]>(), space) {
        let mut pairs = pairs.read_next(0..len)?;
        pairs.sort_unstable_by_key(|pair| pair[0]);
        sorted.extend(&pairs)?;
        return Ok(sorted);
    }
    let schema = schema_of([DataType::UInt64, DataType::UInt64]);
    let sort = Sort::new(schema.clone(), by_columns(1))?.with_expected_rows(len as usize);
    let input = pieces(0..len, space.batch_rows()).map(move |piece| {
        let pairs = pairs.read_next(piece)?;
        let column = |index: usize| {
            Arc::new(UInt64Array::from_iter_values(
                pairs.iter().map(|pair| pair[index]),
            )) as ArrayRef
        };
        Ok(RecordBatch::try_new(
            schema.clone(),
            vec![column(0), column(1)],
        )?)
    });
    for batch in sort.run(&space.pool, vec![input])? {
        let batch = batch?;
        let mut pairs = integers(batch.column(0))
            .iter()
            .zip(integers(batch.column(1)));
        pairs.try_for_each(|(&first, &second)| sorted.push([first, second]))?;
    }
    Ok(sorted)
}
