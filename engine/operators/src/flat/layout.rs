//! Turns the batches of one schema into flat columns and back.

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::codec::{Codec, FlatBatch};
use super::size::flat_bytes;
use super::{Columns, Table};
use crate::key::holds_floats;
use crate::{Error, Result, SortKey, canonical};

/// Larger batches are flattened piece by piece, since flattening may copy.
const PIECE_BYTES: usize = 2 << 20;

/// The flat columns that stand for an input's: those that come back out, then any that are only keys.
#[derive(Debug)]
pub(crate) struct Layout {
    input: SchemaRef,
    output: SchemaRef,
    columns: Vec<Source>,
    batch_rows: usize,
}

/// Where a flat column comes from.
#[derive(Debug)]
struct Source {
    column: usize,
    codec: Codec,
    /// Whether equal values must get equal bytes.
    canonical: bool,
}

impl Layout {
    pub fn new(schema: SchemaRef) -> Result<Self> {
        let all: Vec<_> = (0..schema.fields().len()).collect();
        Self::keeping(schema, &all)
    }

    /// A layout of unnamed columns that may hold NULLs.
    pub fn of_types<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Result<Self> {
        let field = |data_type: &DataType| Field::new("", data_type.clone(), true);
        let fields: Vec<_> = types.into_iter().map(field).collect();
        Self::new(Schema::new(fields).into())
    }

    /// A layout of only these columns of the input.
    pub fn keeping(input: SchemaRef, kept: &[usize]) -> Result<Self> {
        let output = SchemaRef::new(input.project(kept)?);
        let limits = output
            .fields()
            .iter()
            .map(|field| most_rows(field.data_type()));
        let batch_rows = limits.min().unwrap_or(usize::MAX);
        let mut layout = Self {
            input,
            output,
            columns: Vec::new(),
            batch_rows,
        };
        for &column in kept {
            layout.push_column(column)?;
        }
        Ok(layout)
    }

    fn push_column(&mut self, column: usize) -> Result<usize> {
        let codec = Codec::new(self.input.field(column).data_type())?;
        self.columns.push(Source {
            column,
            codec,
            canonical: false,
        });
        Ok(self.columns.len() - 1)
    }

    /// The index of the flat column for an input column, which is added if it is not kept.
    pub fn store(&mut self, column: usize) -> Result<usize> {
        match self
            .columns
            .iter()
            .position(|source| source.column == column && !source.canonical)
        {
            Some(index) => Ok(index),
            None => self.push_column(column),
        }
    }

    /// The index of a flat column in which equal values of an input column have equal bytes, as
    /// hashing needs. It is the kept column unless that holds floats.
    pub fn store_key(&mut self, column: usize) -> Result<usize> {
        if !holds_floats(self.input.field(column).data_type()) {
            return self.store(column);
        }
        let index = self.push_column(column)?;
        self.columns[index].canonical = true;
        Ok(index)
    }

    /// Adds a flat column whose bytes ascend in the order of `key`, and returns its index.
    pub fn derive_key(&mut self, key: SortKey) -> Result<usize> {
        let codec = Codec::rows(self.input.field(key.column()).data_type(), key.options())?;
        self.columns.push(Source {
            column: key.column(),
            codec,
            canonical: true,
        });
        Ok(self.columns.len() - 1)
    }

    pub fn input(&self) -> &SchemaRef {
        &self.input
    }

    pub fn output(&self) -> &SchemaRef {
        &self.output
    }

    pub fn column_count(&self) -> usize {
        self.columns.len()
    }

    /// The most rows that [`Self::restore`] can put in one batch.
    pub fn batch_rows(&self) -> usize {
        self.batch_rows
    }

    /// Refuses a batch whose types are not the schema's.
    pub fn check(&self, batch: &RecordBatch) -> Result<()> {
        let expected = || self.input.fields().iter().map(|field| field.data_type());
        let found = || batch.columns().iter().map(|array| array.data_type());
        let same = |(a, b): (&DataType, &DataType)| a.equals_datatype(b);
        if batch.num_columns() == expected().len() && expected().zip(found()).all(same) {
            return Ok(());
        }
        let (expected, found): (Vec<_>, Vec<_>) = (expected().collect(), found().collect());
        Err(Error::Invalid(format!(
            "an input batch has the columns {found:?}, but the schema has {expected:?}"
        )))
    }

    /// Hands the batch's rows to `consume`, in order, in one or more pieces.
    pub fn flatten(
        &self,
        batch: &RecordBatch,
        consume: &mut impl FnMut(&FlatBatch) -> Result<()>,
    ) -> Result<()> {
        self.check(batch)?;
        let rows = batch.num_rows();
        let bytes: usize = batch.columns().iter().map(|array| flat_bytes(array)).sum();
        if rows > 1 && bytes > PIECE_BYTES {
            self.flatten(&batch.slice(0, rows / 2), consume)?;
            return self.flatten(&batch.slice(rows / 2, rows - rows / 2), consume);
        }
        consume(&self.flatten_arrays(batch.columns(), rows)?)
    }

    /// Flattens the input's columns in one piece. The caller has checked their types and size.
    pub fn flatten_arrays(&self, arrays: &[ArrayRef], rows: usize) -> Result<FlatBatch> {
        let flatten = |source: &Source| match &arrays[source.column] {
            array if source.canonical => source.codec.flatten(&canonical(array)?),
            array => source.codec.flatten(array),
        };
        Ok(FlatBatch {
            arrays: self.columns.iter().map(flatten).collect::<Result<_>>()?,
            rows,
        })
    }

    /// [`flatten_arrays`](Self::flatten_arrays) for the columns of a batch.
    pub fn flatten_batch(&self, batch: &RecordBatch) -> Result<FlatBatch> {
        self.flatten_arrays(batch.columns(), batch.num_rows())
    }

    /// Makes a batch of a copy of the first columns of `source`.
    pub fn restore_copy(&self, source: &impl Columns) -> Result<RecordBatch> {
        let mut table = Table::new(self.output.fields().len());
        table.append(source, 0..source.row_count());
        self.restore(table)
    }

    /// Makes a batch of the table's first columns.
    pub fn restore(&self, table: Table) -> Result<RecordBatch> {
        let columns = self
            .output
            .fields()
            .iter()
            .zip(&self.columns)
            .zip(table.buffers);
        let arrays = columns
            .map(|((field, source), flat)| {
                source.codec.restore(flat, table.rows, field.data_type())
            })
            .collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(table.rows));
        Ok(RecordBatch::try_new_with_options(
            self.output.clone(),
            arrays,
            &options,
        )?)
    }
}

/// Rows from many batches may all differ, so a narrow dictionary key limits how many share one.
fn most_rows(data_type: &DataType) -> usize {
    match data_type {
        DataType::Dictionary(keys, _) => most_distinct(keys),
        DataType::RunEndEncoded(ends, _) => most_distinct(ends.data_type()),
        DataType::Struct(fields) => {
            let limits = fields.iter().map(|field| most_rows(field.data_type()));
            limits.min().unwrap_or(usize::MAX)
        }
        // One list may use up a narrow key by itself.
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _)
            if most_rows(item.data_type()) < usize::MAX =>
        {
            1
        }
        _ => usize::MAX,
    }
}

fn most_distinct(index_type: &DataType) -> usize {
    match index_type {
        DataType::Int8 | DataType::UInt8 => i8::MAX as usize,
        DataType::Int16 | DataType::UInt16 => i16::MAX as usize,
        _ => usize::MAX,
    }
}
