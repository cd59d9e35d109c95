//! Turns expressions into the column indexes that operators work on.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use spillring_operators::SortKey;

use super::convert::Batches;
use super::{Expression, column, from_host, without_canonical};

/// The columns that an operator is given: each expression that it reads, once, and no others.
pub(super) struct Operands {
    source: SchemaRef,
    expressions: Vec<Expression>,
}

impl Operands {
    pub(super) fn new(source: SchemaRef) -> Self {
        let expressions = Vec::new();
        Self {
            source,
            expressions,
        }
    }

    pub(super) fn source(&self) -> &SchemaRef {
        &self.source
    }

    /// The index of the operand that holds `expression`.
    pub(super) fn add(&mut self, expression: &Expression) -> usize {
        let known = self.expressions.iter().position(|e| e == expression);
        known
            .filter(|_| !is_volatile(expression))
            .unwrap_or_else(|| {
                self.expressions.push(expression.clone());
                self.expressions.len() - 1
            })
    }

    /// Adds the source columns among `columns`, for an operator that keeps them and then appends
    /// columns of its own. Returns the operands to keep, and where each of `columns` will be.
    pub(super) fn add_payload(&mut self, columns: &[usize]) -> (Vec<usize>, Vec<usize>) {
        let source = self.source.clone();
        let mut kept: Vec<_> = columns.to_vec();
        kept.retain(|&column| column < source.fields().len());
        kept.sort_unstable();
        kept.dedup();
        let place = |column: &usize| {
            let appended = |_| kept.len() + column - source.fields().len();
            kept.binary_search(column).unwrap_or_else(appended)
        };
        let picks = columns.iter().map(place).collect();
        let kept = kept.into_iter().map(|index| column(&source, index));
        (kept.map(|column| self.add(&column)).collect(), picks)
    }

    pub(super) fn add_key(&mut self, key: &PhysicalSortExpr) -> SortKey {
        SortKey::new(self.add(without_canonical(&key.expr)), key.options)
    }

    pub(super) fn schema(&self) -> Result<SchemaRef> {
        let fields = self.expressions.iter().map(|e| {
            let field = e.return_field(&self.source)?;
            // DataFusion's idea of which computed values can be NULL is not always right.
            let nullable = field.is_nullable() || !e.is::<Column>();
            Ok(field.as_ref().clone().with_nullable(nullable))
        });
        Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
    }

    pub(super) fn finish(self) -> Result<Evaluator> {
        let schema = self.schema()?;
        let reads = columns_read(&self.expressions);
        let read = self.source.project(&reads)?;
        let expressions = self.expressions.iter().map(|e| renumber(e, &reads, &read));
        Ok(Evaluator {
            expressions: expressions.collect::<Result<_>>()?,
            reads,
            schema,
        })
    }
}

/// The indexes of the columns that `expressions` read, ascending.
pub(crate) fn columns_read<'a>(
    expressions: impl IntoIterator<Item = &'a Expression>,
) -> Vec<usize> {
    let columns = expressions.into_iter().flat_map(collect_columns);
    let indexes: BTreeSet<_> = columns.map(|column| column.index()).collect();
    indexes.into_iter().collect()
}

/// `expression` over batches of `schema`, which have only the ascending columns `reads`.
pub(crate) fn renumber(
    expression: &Expression,
    reads: &[usize],
    schema: &Schema,
) -> Result<Expression> {
    let renumbered = expression.clone().transform_up(|node| {
        Ok(match node.downcast_ref::<Column>() {
            Some(old) => Transformed::yes(column(
                schema,
                reads.partition_point(|&read| read < old.index()),
            )),
            None => Transformed::no(node),
        })
    });
    Ok(renumbered?.data)
}

/// Computes the operands from the source columns that they read.
#[derive(Clone)]
pub(super) struct Evaluator {
    pub(super) reads: Vec<usize>,
    pub(super) schema: SchemaRef,
    expressions: Arc<[Expression]>,
}

impl Evaluator {
    /// `batches` have the columns in `reads`.
    pub(super) fn over(&self, batches: Batches) -> Batches {
        let this = self.clone();
        Box::new(batches.map(move |batch| this.evaluate(&batch?).map_err(from_host)))
    }

    pub(super) fn evaluate(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let columns = self.expressions.iter();
        let columns = columns.map(|e| e.evaluate(batch)?.into_array(rows));
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns.collect::<Result<_>>()?,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?)
    }
}
