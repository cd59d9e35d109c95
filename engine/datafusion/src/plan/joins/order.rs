//! Chooses the order of inner joins, by greedy operator ordering.
//!
//! Each step joins the two parts whose result is expected to be smallest, and resorts to a cross
//! product only when no condition connects any two. Columns that must be equal form classes, so
//! `a.x = b.x AND b.x = c.x` connects `a` with `c` too.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_plan::projection::ProjectionExec;
use spillring_operators::join::{JoinColumn, JoinKind, Side};

use super::condition::substitute;
use super::estimate::{Estimate, matching_pairs};
use super::selectivity::{ColumnEstimate, UNKNOWN_SELECTIVITY};
use super::single::{self, Estimated};
use crate::exec::{Expression, Plan, columns_read};

/// Relations and the conditions between them. Columns are numbered across all relations.
#[derive(Default)]
pub(super) struct JoinGraph {
    fields: Vec<FieldRef>,
    estimates: Vec<ColumnEstimate>,
    parts: Vec<Part>,
    /// Columns whose equality no join has enforced yet.
    classes: Vec<BTreeSet<usize>>,
    /// The other conditions that no join has enforced yet.
    conjuncts: Vec<Conjunct>,
}

/// A relation, or a join of several.
struct Part {
    planned: Estimated,
    columns: Vec<usize>,
}

struct Conjunct {
    expression: Expression,
    reads: Vec<usize>,
}

impl Conjunct {
    fn is_within(&self, parts: [&Part; 2]) -> bool {
        self.reads
            .iter()
            .all(|read| parts.iter().any(|part| part.columns.contains(read)))
    }

    fn is_equality(&self) -> bool {
        let binary = self.expression.downcast_ref::<BinaryExpr>();
        binary
            .is_some_and(|binary| matches!(binary.op(), Operator::Eq | Operator::IsNotDistinctFrom))
    }
}

impl JoinGraph {
    /// Returns the relation's columns.
    pub fn add_relation(&mut self, planned: Estimated) -> Vec<Expression> {
        let first = self.fields.len();
        self.fields
            .extend(planned.plan.schema().fields().iter().cloned());
        self.estimates.extend(&planned.estimate.columns);
        let columns = (first..self.fields.len()).collect();
        self.parts.push(Part { planned, columns });
        (first..self.fields.len())
            .map(|id| self.column(id, id))
            .collect()
    }

    pub fn add_conjunct(&mut self, expression: Expression) {
        let Some(pair) = self.equated_columns(&expression) else {
            let reads = columns_read([&expression]);
            return self.conjuncts.push(Conjunct { expression, reads });
        };
        let touched = self
            .classes
            .extract_if(.., |class| pair.iter().any(|id| class.contains(id)));
        let merged = touched.flatten().chain(pair).collect();
        self.classes.push(merged);
    }

    /// The columns of two relations that a conjunct equates.
    fn equated_columns(&self, conjunct: &Expression) -> Option<[usize; 2]> {
        let binary = conjunct.downcast_ref::<BinaryExpr>()?;
        let a = binary.left().downcast_ref::<Column>()?.index();
        let b = binary.right().downcast_ref::<Column>()?.index();
        let has_both = |part: &Part| part.columns.contains(&a) && part.columns.contains(&b);
        let is_edge = *binary.op() == Operator::Eq && !self.parts.iter().any(has_both);
        is_edge.then_some([a, b])
    }

    /// The column `id` as it is read from position `at` of a batch.
    fn column(&self, id: usize, at: usize) -> Expression {
        Arc::new(Column::new(self.fields[id].name(), at))
    }

    /// `expression` over batches that have these columns.
    fn localize(&self, expression: &Expression, columns: &[usize]) -> Result<Expression> {
        let place = |id| columns.iter().position(|&column| column == id);
        substitute(expression, |id| {
            self.column(id, place(id).expect("a column that is read is kept"))
        })
    }

    /// Joins all relations, and computes `output` from them as a batch of `schema`.
    pub fn plan(
        mut self,
        output: &[Expression],
        schema: &SchemaRef,
        config: &ConfigOptions,
    ) -> Result<Estimated> {
        let wanted = columns_read(output);
        while let Some([first, second]) = self.best_pair() {
            let (right, left) = (self.parts.remove(second), self.parts.remove(first));
            let joined = self.join([left, right], &wanted, schema, config)?;
            self.parts.insert(first, joined);
        }
        let whole = self.parts.pop();
        let whole = whole.ok_or_else(|| internal_datafusion_err!("a join has no inputs"))?;
        let named = output
            .iter()
            .zip(schema.fields())
            .map(|(expression, field)| {
                Ok((
                    self.localize(expression, &whole.columns)?,
                    field.name().clone(),
                ))
            });
        let named = named.collect::<Result<Vec<_>>>()?;
        let Estimated { plan, estimate } = whole.planned;
        let plan: Plan = Arc::new(ProjectionExec::try_new_with_schema_metadata(
            named, plan, schema,
        )?);
        let estimate = Estimate::of(&plan, &[estimate])?;
        Ok(Estimated { plan, estimate })
    }

    fn best_pair(&self) -> Option<[usize; 2]> {
        let pairs =
            (0..self.parts.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
        let costs = pairs.map(|pair| (self.cost(pair.map(|at| &self.parts[at])), pair));
        let best = costs.min_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        best.map(|(_, pair)| pair)
    }

    /// Whether joining two parts is a cross product, and the rows that it makes or has to test.
    fn cost(&self, parts: [&Part; 2]) -> (bool, f64) {
        let rows = parts.map(|part| part.planned.estimate.rows);
        let keys = self.classes.iter().filter_map(|class| {
            let [left, right] = parts.map(|part| self.narrowest(class, &part.columns));
            Some([self.estimates[left?], self.estimates[right?]])
        });
        let keys: Vec<_> = keys.collect();
        let spans_both = |conjunct: &&Conjunct| {
            let is_read = |part: &&Part| conjunct.reads.iter().any(|id| part.columns.contains(id));
            conjunct.is_within(parts) && parts.iter().all(is_read)
        };
        let others: Vec<_> = self.conjuncts.iter().filter(spans_both).collect();
        if !keys.is_empty() {
            let kept = UNKNOWN_SELECTIVITY.powi(others.len() as i32);
            (false, matching_pairs(rows, &keys) * kept)
        } else if others.iter().any(|conjunct| conjunct.is_equality()) {
            (false, rows[0].max(rows[1]))
        } else {
            (others.is_empty(), rows[0] * rows[1])
        }
    }

    /// The member of a class among `columns` that has the fewest values. A tie goes to the larger table,
    /// in which the column may be part of a composite key.
    fn narrowest(&self, class: &BTreeSet<usize>, columns: &[usize]) -> Option<usize> {
        let members = class.iter().copied().filter(|id| columns.contains(id));
        members.min_by(|&a, &b| {
            let (a, b) = (self.estimates[a], self.estimates[b]);
            let by_values = a.domain.total_cmp(&b.domain);
            by_values.then(b.table_rows.total_cmp(&a.table_rows))
        })
    }

    /// Joins two parts on all conditions that they cover, and keeps the columns that are still needed.
    fn join(
        &mut self,
        parts: [Part; 2],
        wanted: &[usize],
        output: &Schema,
        config: &ConfigOptions,
    ) -> Result<Part> {
        let paired = [&parts[0].columns[..], &parts[1].columns].concat();
        let mut conjuncts = Vec::new();
        for mut class in std::mem::take(&mut self.classes) {
            let members = |part: &Part| -> Vec<_> {
                class
                    .iter()
                    .copied()
                    .filter(|id| part.columns.contains(id))
                    .collect()
            };
            let (lefts, rights) = (members(&parts[0]), members(&parts[1]));
            if let ([left, other_lefts @ ..], [right, ..]) = (&lefts[..], &rights[..]) {
                let pairs = rights.iter().map(|right| [*left, *right]);
                for pair in pairs.chain(other_lefts.iter().map(|left| [*left, *right])) {
                    let [left, right] = pair.map(|id| self.column(id, id));
                    conjuncts.push(Arc::new(BinaryExpr::new(left, Operator::Eq, right)) as _);
                }
                let representative = self.narrowest(&class, &paired);
                class.retain(|&id| Some(id) == representative || !paired.contains(&id));
            }
            self.classes.extend((class.len() > 1).then_some(class));
        }
        let covered = self
            .conjuncts
            .extract_if(.., |conjunct| conjunct.is_within(parts.each_ref()));
        conjuncts.extend(covered.map(|conjunct| conjunct.expression));
        let conjuncts = conjuncts
            .iter()
            .map(|conjunct| self.localize(conjunct, &paired));
        let conjuncts = conjuncts.collect::<Result<_>>()?;

        let is_needed = |id: &usize| {
            wanted.contains(id)
                || self.classes.iter().any(|class| class.contains(id))
                || self
                    .conjuncts
                    .iter()
                    .any(|conjunct| conjunct.reads.contains(id))
        };
        let sources = [Side::Left, Side::Right].into_iter().flat_map(|side| {
            let columns = parts[side].columns.iter().enumerate();
            columns.map(move |(at, &id)| (id, JoinColumn::Of(side, at)))
        });
        let (columns, sources): (Vec<_>, _) = sources.filter(|(id, _)| is_needed(id)).unzip();
        let fields: Vec<_> = columns.iter().map(|&id| self.fields[id].clone()).collect();
        let schema = Arc::new(Schema::new_with_metadata(fields, output.metadata().clone()));
        let inputs = parts.map(|part| part.planned);
        let planned = single::plan(JoinKind::Inner, inputs, conjuncts, sources, schema, config)?;
        Ok(Part { planned, columns })
    }
}
