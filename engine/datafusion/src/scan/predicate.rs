//! One conjunct of a scan's filter, and what the scan has observed of it.
//!
//! The observations decide the order of the conjuncts and which shortcuts are tried. They change
//! the speed of a scan, and never the rows that its query returns.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use parking_lot::Mutex;

use super::file::RowGroup;
use super::like::SubstringPattern;
use crate::exec::{Expression, columns_read, renumber};

/// A run-time filter that passes more than this share of its rows costs more than it saves.
const USEFUL_PASS_RATE: f32 = 0.7;
/// Such a filter is tried on one batch in this many, in case the data has changed.
const RETRY_BATCHES: usize = 32;
/// A page index that has excluded nothing this many times in a row is read only this seldom.
const INDEX_MISSES: usize = 4;
const RETRY_GROUPS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// It fails on no row, so it may be evaluated at any point.
    Infallible,
    /// It is evaluated last and in the order of the query, whose earlier conjuncts may guard it.
    Fallible,
    /// A join's filter. The join drops the same rows, so the scan need not.
    Runtime,
}

#[derive(Debug)]
pub(super) struct Predicate {
    expression: Expression,
    /// The columns that it reads.
    schema: SchemaRef,
    kind: Kind,
    pattern: Option<SubstringPattern>,
    pruner: OnceLock<Option<Arc<PruningPredicate>>>,
    history: Mutex<History>,
}

#[derive(Debug)]
struct History {
    /// A moving average over its last batches.
    pass_rate: f32,
    idle_batches: usize,
    /// The row groups since the page index last excluded a page.
    unpruned_groups: usize,
}

impl Predicate {
    /// `expression` is over the columns of `input`.
    pub fn new(expression: &Expression, input: &Schema, kind: Kind) -> Result<Self> {
        let reads = columns_read([expression]);
        let schema = Arc::new(input.project(&reads)?);
        Ok(Self {
            expression: renumber(expression, &reads, &schema)?,
            schema,
            kind,
            pattern: SubstringPattern::of(expression),
            pruner: OnceLock::new(),
            history: Mutex::new(History {
                pass_rate: 0.5,
                idle_batches: 0,
                unpruned_groups: 0,
            }),
        })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The form that is evaluated on statistics, if they can tell anything.
    pub fn pruner(&self) -> Option<&PruningPredicate> {
        let pruner = self.pruner.get_or_init(|| {
            let builder = PruningPredicateBuilder::new().with_file_schema(Arc::clone(&self.schema));
            builder.build(Arc::clone(&self.expression))
        });
        pruner.as_deref()
    }

    /// The rows for which it is true.
    pub fn evaluate(&self, rows: usize, columns: Vec<ArrayRef>) -> Result<BooleanBuffer> {
        let text = columns.first().and_then(|column| column.as_string_opt());
        let outcome = if let Some((pattern, text)) = self.pattern.as_ref().zip(text) {
            pattern.evaluate(text)
        } else {
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let schema = Arc::clone(&self.schema);
            let batch = RecordBatch::try_new_with_options(schema, columns, &options)?;
            as_boolean_array(&self.expression.evaluate(&batch)?.into_array(rows)?)?.clone()
        };
        Ok(match outcome.nulls() {
            Some(nulls) => outcome.values() & nulls.inner(),
            None => outcome.values().clone(),
        })
    }

    /// An estimate of its work for each row of the group, in bytes to decompress.
    pub fn cost(&self, group: &RowGroup) -> f32 {
        let columns = self.schema.fields().iter();
        let columns = columns.filter_map(|field| group.column(field.name()));
        let chunks = columns.flat_map(|column| group.chunks(column));
        let bytes: f32 = chunks.map(|chunk| chunk.uncompressed_size() as f32).sum();
        let evaluation = if self.kind == Kind::Runtime { 3.0 } else { 1.0 };
        bytes / group.rows() as f32 + evaluation * self.schema.fields().len() as f32
    }

    /// Its place in the order of evaluation: its `cost` for each row that it drops.
    pub fn rank(&self, cost: f32) -> u32 {
        match self.kind {
            Kind::Fallible => u32::MAX,
            _ => (cost / (1.01 - self.history.lock().pass_rate)).to_bits(),
        }
    }

    pub fn observe(&self, passed_rows: usize, rows: usize) {
        let pass_rate = &mut self.history.lock().pass_rate;
        *pass_rate = (*pass_rate + passed_rows as f32 / rows as f32) / 2.0;
    }

    /// Whether to let the next batch pass untested.
    pub fn skips_batch(&self) -> bool {
        let mut history = self.history.lock();
        let is_idle = self.kind == Kind::Runtime && history.pass_rate > USEFUL_PASS_RATE;
        history.idle_batches += usize::from(is_idle);
        is_idle && !history.idle_batches.is_multiple_of(RETRY_BATCHES)
    }

    /// Whether to read the page index of the next row group.
    pub fn tries_page_index(&self) -> bool {
        let groups = &mut self.history.lock().unpruned_groups;
        *groups += 1;
        *groups <= INDEX_MISSES || groups.is_multiple_of(RETRY_GROUPS)
    }

    pub fn observe_pruned_pages(&self) {
        self.history.lock().unpruned_groups = 0;
    }
}

impl fmt::Display for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.expression.fmt_sql(f)
    }
}

/// Whether the expression only compares and combines columns and constants.
pub(super) fn is_infallible(expression: &Expression) -> bool {
    let operator = expression.downcast_ref().map(BinaryExpr::op);
    let is_total = operator.is_some_and(|op| op.is_logic_operator() || op.negate().is_some())
        || expression.is::<Column>()
        || expression.is::<Literal>()
        || expression.is::<InListExpr>()
        || expression.is::<LikeExpr>()
        || expression.is::<IsNullExpr>()
        || expression.is::<IsNotNullExpr>()
        || expression.is::<NotExpr>();
    is_total && expression.children().into_iter().all(is_infallible)
}
