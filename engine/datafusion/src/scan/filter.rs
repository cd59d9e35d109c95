//! The filter of a scan: the query's own predicates, and the run-time filters of the joins above.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::physical_expr::conjunction;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr_common::physical_expr::{
    snapshot_generation, snapshot_physical_expr,
};
use parking_lot::Mutex;

use super::file::RowGroup;
use super::predicate::{Kind, Predicate, is_infallible};
use super::statistics;
use crate::exec::{Expression, columns_read};

#[derive(Clone, Debug, Default)]
pub(super) struct ScanFilter {
    predicates: Vec<Arc<Predicate>>,
    runtime: Vec<Arc<RuntimeFilter>>,
}

/// An expression that changes when its join has read the build side.
#[derive(Debug)]
struct RuntimeFilter {
    expression: Expression,
    input: SchemaRef,
    latest: Mutex<Option<Snapshot>>,
}

#[derive(Debug)]
struct Snapshot {
    generation: u64,
    /// `None` while it passes everything.
    predicate: Option<Arc<Predicate>>,
    /// For each of the scan's row groups, if their statistics tell.
    may_match: Option<Vec<bool>>,
}

impl ScanFilter {
    /// Adds conjuncts over the columns of `input`. Those that test the same column and cannot fail
    /// become one predicate, so that a range takes one pass.
    pub fn add(&mut self, conjuncts: Vec<Expression>, input: &Schema) -> Result<()> {
        let mut merged: Vec<(Kind, Vec<usize>, Vec<Expression>)> = Vec::new();
        for conjunct in conjuncts {
            let reads = columns_read([&conjunct]);
            let kind = match is_infallible(&conjunct) {
                true => Kind::Infallible,
                false => Kind::Fallible,
            };
            let mut earlier = merged.iter_mut();
            match earlier.find(|(other, columns, _)| (*other, columns) == (kind, &reads)) {
                Some((Kind::Infallible, _, parts)) => parts.push(conjunct),
                _ => merged.push((kind, reads, vec![conjunct])),
            }
        }
        for (kind, _, parts) in merged {
            let predicate = Predicate::new(&conjunction(parts), input, kind)?;
            self.predicates.push(Arc::new(predicate));
        }
        Ok(())
    }

    pub fn add_runtime(&mut self, expression: Expression, input: SchemaRef) {
        self.runtime.push(Arc::new(RuntimeFilter {
            expression,
            input,
            latest: Mutex::default(),
        }));
    }

    pub fn is_empty(&self) -> bool {
        self.predicates.is_empty() && self.runtime.is_empty()
    }

    /// Whether two readers of the same rows might keep different ones.
    pub fn has_runtime_filters(&self) -> bool {
        !self.runtime.is_empty()
    }

    /// The columns of `output`, and after them the others that the filter reads.
    pub fn columns_with(&self, output: &Schema) -> Schema {
        let fixed = self.predicates.iter();
        let fixed = fixed.flat_map(|predicate| predicate.schema().fields().iter());
        let (all, mut seen) = (output.fields().iter(), HashSet::new());
        let all = all.chain(fixed).chain(self.runtime_columns());
        let distinct = all.filter(|field| seen.insert(field.name()));
        Schema::new(distinct.cloned().collect::<Vec<_>>())
    }

    fn runtime_columns(&self) -> impl Iterator<Item = &FieldRef> {
        self.runtime.iter().flat_map(|filter| {
            let reads = columns_read([&filter.expression]).into_iter();
            reads.map(|column| &filter.input.fields()[column])
        })
    }

    /// The predicates as they are now, or `None` if they rule out this one of the scan's groups.
    pub fn current(&self, groups: &[RowGroup], at: usize) -> Result<Option<Vec<Arc<Predicate>>>> {
        let mut predicates = self.predicates.clone();
        for filter in &self.runtime {
            let generation = snapshot_generation(&filter.expression);
            let mut latest = filter.latest.lock();
            let snapshot = match &mut *latest {
                Some(snapshot) if snapshot.generation == generation => snapshot,
                stale => stale.insert(filter.snapshot(generation, groups)?),
            };
            if snapshot.may_match.as_ref().is_some_and(|may| !may[at]) {
                return Ok(None);
            }
            predicates.extend(snapshot.predicate.clone());
        }
        Ok(Some(predicates))
    }
}

impl RuntimeFilter {
    fn snapshot(&self, generation: u64, groups: &[RowGroup]) -> Result<Snapshot> {
        let expression = snapshot_physical_expr(Arc::clone(&self.expression))?;
        let predicate = Predicate::new(&expression, &self.input, Kind::Runtime)?;
        let predicate = (*expression != *lit(true)).then(|| Arc::new(predicate));
        let pruner = predicate.as_ref().and_then(|predicate| predicate.pruner());
        Ok(Snapshot {
            generation,
            may_match: pruner.and_then(|pruner| statistics::may_match(groups, pruner)),
            predicate,
        })
    }
}

/// The scan's part of a line of `EXPLAIN`.
impl fmt::Display for ScanFilter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.predicates.is_empty() {
            let predicates: Vec<_> = self.predicates.iter().map(|p| p.to_string()).collect();
            write!(f, ", filters=[{}]", predicates.join(", "))?;
        }
        if self.has_runtime_filters() {
            let columns = self.runtime_columns().map(|field| field.name().as_str());
            let columns: Vec<_> = columns.collect();
            write!(f, ", runtime_filters=[{}]", columns.join(", "))?;
        }
        Ok(())
    }
}
