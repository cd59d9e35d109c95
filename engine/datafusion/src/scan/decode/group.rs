//! Turns one row group into batches by late materialization.
//!
//! The rows are taken a batch at a time. Each predicate reads its columns for the rows that have
//! passed so far, and the other columns are read only for the rows that pass them all.
//!
//! A column may return fewer rows than it was asked for, such as when they are long. The batch is
//! then split there, and its second part waits until the first is done. So every column is asked for
//! its rows in ascending order, and holds at most one array at a time.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::error::Result;

use super::batch_size::BatchSize;
use super::buffers::Buffers;
use super::chunks::Chunks;
use super::column::ColumnReader;
use super::flat::Values;
use super::selection::{Selection, set_indexes};
use super::truth_table::TruthTable;
use crate::scan::error::in_file;
use crate::scan::file::RowGroup;
use crate::scan::predicate::Predicate;

/// Yields the rows that pass, in their order. A batch in which none does is empty.
pub(in crate::scan) struct GroupDecoder {
    group: RowGroup,
    schema: SchemaRef,
    columns: Vec<ColumnReader>,
    /// The place in `columns` of each column of `schema`.
    outputs: Vec<usize>,
    /// In the order in which they are applied to the current batch.
    steps: Vec<Step>,
    batch_rows: usize,
    /// The rows that are not yet in a batch, and the parts of a batch that wait. The next is last.
    unread: Vec<Range<usize>>,
    waiting: Vec<Partial>,
}

/// A predicate, as it applies to this row group.
struct Step {
    predicate: Arc<Predicate>,
    columns: Vec<usize>,
    /// What it costs for each row, in bytes to decompress.
    cost: f32,
    /// `Some(None)` once the predicate has failed on the dictionary.
    table: Option<Option<TruthTable>>,
}

/// A batch on its way through the steps.
struct Partial {
    rows: Selection,
    /// Of each column that has been read.
    values: Vec<Option<Values>>,
    next_step: usize,
}

impl GroupDecoder {
    /// Reads the ascending ranges `rows`, and leaves out the rows that fail any of the `predicates`.
    pub fn new(
        group: &RowGroup,
        mut rows: Vec<Range<usize>>,
        schema: &SchemaRef,
        predicates: &[Arc<Predicate>],
        size: BatchSize,
        buffers: &Arc<Buffers>,
    ) -> Result<Self> {
        let file = in_file(&group.file.source, || Ok(group.file.source.open()?))?;
        let (mut columns, mut places) = (Vec::new(), HashMap::new());
        let mut place = |field: &FieldRef| {
            *places.entry(field.name().clone()).or_insert_with(|| {
                let stored = group.column(field.name());
                let chunks = Chunks {
                    group: group.clone(),
                    file: file.clone(),
                    buffers: Arc::clone(buffers),
                    first_leaf: stored.map_or(0, |column| column.leaves.start),
                };
                columns.push(ColumnReader::new(chunks, Arc::clone(field), size));
                columns.len() - 1
            })
        };
        let outputs = schema.fields().iter().map(&mut place).collect();
        let steps = predicates.iter().map(|predicate| Step {
            predicate: Arc::clone(predicate),
            columns: predicate.schema().fields().iter().map(&mut place).collect(),
            cost: predicate.cost(group),
            table: None,
        });
        let steps = steps.collect();
        rows.reverse();
        Ok(Self {
            group: group.clone(),
            schema: Arc::clone(schema),
            columns,
            outputs,
            steps,
            batch_rows: size.rows,
            unread: rows,
            waiting: Vec::new(),
        })
    }

    /// Reads only these leaves of the first column, whose field in the schema has no others.
    pub fn with_leaves(mut self, leaves: Range<usize>) -> Self {
        self.columns[self.outputs[0]].leaves = Some(leaves);
        self
    }

    fn start_batch(&mut self) -> Option<Partial> {
        let Range { start, end } = self.unread.pop()?;
        let cut = end.min((start + 1).next_multiple_of(self.batch_rows));
        self.unread.extend((cut < end).then_some(cut..end));
        (self.steps).sort_by_cached_key(|step| step.predicate.rank(step.cost));
        Some(Partial {
            rows: Selection::Range(start..cut),
            values: vec![None; self.columns.len()],
            next_step: 0,
        })
    }

    fn finish_batch(&mut self, mut batch: Partial) -> Result<RecordBatch> {
        while let Some(step) = self.steps.get(batch.next_step) {
            let predicate = Arc::clone(&step.predicate);
            if !predicate.skips_batch() {
                let passed = self.evaluate(&mut batch)?;
                let count = passed.count_set_bits();
                predicate.observe(count, passed.len());
                if count == 0 {
                    return Ok(RecordBatch::new_empty(Arc::clone(&self.schema)));
                } else if count < passed.len() {
                    self.keep(&mut batch, &passed)?;
                }
            }
            batch.next_step += 1;
        }
        let columns = self.arrays(&mut batch, self.outputs.clone())?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.rows.len()));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options);
        // A damaged file may have a NULL where the table allows none.
        in_file(&self.group.file.source, || Ok(batch?))
    }

    /// Which of the batch's rows pass its next step.
    fn evaluate(&mut self, batch: &mut Partial) -> Result<BooleanBuffer> {
        if let [column] = self.steps[batch.next_step].columns[..] {
            let Values { array, dictionary } = self.read(batch, column)?;
            let step = &mut self.steps[batch.next_step];
            // The rows that the predicate will see in this row group, if they go on as they are.
            let rest = self.group.rows() - batch.rows.position(0);
            let expected_rows = rest / self.batch_rows.min(rest) * batch.rows.len();
            if let Some(dictionary) = dictionary {
                if step.table.is_none() && 2 * dictionary.len() <= expected_rows {
                    let table =
                        TruthTable::new(&step.predicate, &self.columns[column], &dictionary);
                    step.table = Some(table.ok());
                }
                if let Some(Some(table)) = &step.table {
                    return Ok(table.look_up(array.as_primitive()));
                }
            }
        }
        let columns = self.arrays(batch, self.steps[batch.next_step].columns.clone())?;
        let predicate = &self.steps[batch.next_step].predicate;
        predicate.evaluate(batch.rows.len(), columns)
    }

    /// Drops the rows that have not `passed` the batch's next step.
    fn keep(&self, batch: &mut Partial, passed: &BooleanBuffer) -> Result<()> {
        let kept = UInt32Array::new(set_indexes(passed), None);
        batch.rows = batch.rows.take(kept.values());
        let later = &self.steps[batch.next_step + 1..];
        for (column, values) in batch.values.iter_mut().enumerate() {
            values.take_if(|_| {
                let is_tested = later.iter().any(|step| step.columns.contains(&column));
                !is_tested && !self.outputs.contains(&column)
            });
            if let Some(values) = values {
                values.array = take(&values.array, &kept, None)?;
            }
        }
        Ok(())
    }

    /// The arrays of these columns for the batch, which may become shorter.
    fn arrays(&mut self, batch: &mut Partial, columns: Vec<usize>) -> Result<Vec<ArrayRef>> {
        for &column in &columns {
            let values = self.read(batch, column)?;
            let array = self.columns[column].materialize(&values)?;
            self.split(batch, array.len());
            batch.values[column] = Some(array.into());
        }
        let values = columns.iter().filter_map(|&at| batch.values[at].as_ref());
        Ok(values.map(|values| Arc::clone(&values.array)).collect())
    }

    /// The values of a column for the batch, which may become shorter.
    fn read(&mut self, batch: &mut Partial, column: usize) -> Result<Values> {
        if let Some(values) = &batch.values[column] {
            return Ok(values.clone());
        }
        let values = self.columns[column].read(&batch.rows)?;
        self.split(batch, values.array.len());
        Ok(batch.values[column].insert(values).clone())
    }

    /// Makes all but the first `len` rows of the batch wait.
    fn split(&mut self, batch: &mut Partial, len: usize) {
        if len < batch.rows.len() {
            self.waiting.push(batch.slice(len..batch.rows.len()));
            *batch = batch.slice(0..len);
        }
    }
}

impl Partial {
    fn slice(&self, rows: Range<usize>) -> Self {
        let mut values = self.values.clone();
        for values in values.iter_mut().flatten() {
            values.array = values.array.slice(rows.start, rows.len());
        }
        Self {
            rows: self.rows.slice(rows),
            values,
            next_step: self.next_step,
        }
    }
}

impl Iterator for GroupDecoder {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.waiting.pop().or_else(|| self.start_batch())?;
        let outcome = self.finish_batch(batch);
        if outcome.is_err() {
            (self.unread, self.waiting) = Default::default();
        }
        Some(outcome)
    }
}
