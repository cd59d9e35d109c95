//! Late materialization for windows: the columns that they only pass on are not sorted.
//!
//! One scan numbers the rows and reads what the windows need. Their results are put back in the order
//! of those numbers, and attached to the rows of a second scan.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::expressions::{Column, lit};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{
    ExecutionPlan, StatisticsArgs, StatisticsContext, replace_children_if_necessary,
};

use super::order::Wanted;
use super::rescan::{self, Numbered};
use crate::exec::{self, Expression, Plan, RejoinExec, SortExec, WindowExec, WindowSpec, column};
use crate::scan::RowOrder;

/// What each row's second scan and second sort cost beside its results, in bytes of a sort.
const OVERHEAD_BYTES: usize = 16;

/// Windows on top of each other, perhaps with projections between them.
pub(super) struct Stack {
    top: Plan,
    /// What lies below the lowest window.
    source: Plan,
    /// For each column of `top`, the column of `source` that it passes on.
    origins: Vec<Option<usize>>,
    /// The columns of `source` from which anything is computed.
    reads: BTreeSet<usize>,
    /// Whether an operator further up could use the order of a window.
    is_order_wanted: bool,
}

/// The calls of a window node, if they are ours to plan.
pub(super) type Specs = fn(&WindowAggExec) -> Result<Option<Vec<WindowSpec>>>;

impl Stack {
    /// The windows at the top of `plan`, which may be none.
    pub(super) fn of(plan: &Plan, wanted: &Wanted, specs: Specs) -> Result<Self> {
        let mut stack;
        if let Some(window) = plan.downcast_ref::<WindowAggExec>()
            && let Some(own) = specs(window)?
        {
            stack = Self::of(window.input(), wanted, specs)?;
            stack.read(own.iter().flat_map(WindowSpec::expressions));
            let is_wanted = |spec| wanted.could_use_order_of(spec, &plan.schema());
            stack.is_order_wanted |= own.iter().any(is_wanted);
            stack.origins.resize(plan.schema().fields().len(), None);
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>()
            && let below = Self::of(projection.input(), wanted, specs)?
            && !Arc::ptr_eq(&below.top, &below.source)
        {
            stack = below;
            let outputs = projection.expr().iter().map(|output| &output.expr);
            stack.read(outputs.clone().filter(|output| !output.is::<Column>()));
            let origin = |e: &Expression| stack.origins[e.downcast_ref::<Column>()?.index()];
            stack.origins = outputs.map(origin).collect();
        } else {
            stack = Self {
                top: plan.clone(),
                source: plan.clone(),
                origins: (0..plan.schema().fields().len()).map(Some).collect(),
                reads: BTreeSet::new(),
                is_order_wanted: false,
            };
        }
        stack.top = plan.clone();
        Ok(stack)
    }

    fn read<'a>(&mut self, expressions: impl Iterator<Item = &'a Expression>) {
        let columns = exec::columns_read(expressions).into_iter();
        self.reads.extend(columns.filter_map(|at| self.origins[at]));
    }

    /// A plan for the same rows that sorts fewer bytes, if there is one and the source is larger than
    /// `limit_bytes`. `plan_windows` gives the windows their operators.
    pub(super) fn materialize_late(
        &self,
        limit_bytes: usize,
        plan_windows: impl FnOnce(Plan) -> Result<Plan>,
    ) -> Result<Option<Plan>> {
        let is_passenger = |origin: &Option<_>| origin.is_some_and(|at| !self.reads.contains(&at));
        // The row numbers travel in the place of a column that no window reads.
        let Some(carrier) = self.origins.iter().position(is_passenger) else {
            return Ok(None);
        };
        let Some(Numbered { plan: rows, end }) = rescan::numbered(&self.source, RowOrder::File)?
        else {
            return Ok(None);
        };
        if self.is_order_wanted || !self.pays(limit_bytes)? {
            return Ok(None);
        }
        let Some(narrow) = self.narrow_source(self.origins[carrier])? else {
            return Ok(None);
        };
        let windows = plan_windows(self.on_source(&self.top, narrow)?)?;
        let stores_rows = |plan: &Plan| {
            Ok(plan.is::<SortExec>() || plan.downcast_ref().is_some_and(WindowExec::drains_all))
        };
        if !windows.exists(stores_rows)? {
            return Ok(None);
        }
        let (schema, width) = (windows.schema(), rows.schema().fields().len());
        let results = std::iter::once(carrier).chain(self.results());
        let results = rescan::project(windows, results.map(|at| column(&schema, at)))?;
        let rejoin = Arc::new(RejoinExec::try_new(rows, results, end)?);

        let (wanted, schema, mut results) = (self.top.schema(), rejoin.schema(), width..);
        let places = (self.origins.iter()).filter_map(|origin| origin.or_else(|| results.next()));
        let names = wanted.fields().iter().map(|field| field.name().clone());
        let columns = places.map(|at| column(&schema, at)).zip(names);
        let original = ProjectionExec::try_new_with_schema_metadata(columns, rejoin, &wanted)?;
        Ok(Some(Arc::new(original)))
    }

    /// The columns of `top` that are computed.
    fn results(&self) -> impl Iterator<Item = usize> {
        (0..self.origins.len()).filter(|&at| self.origins[at].is_none())
    }

    /// Whether the rows would spill, and what they could leave behind outweighs their results.
    fn pays(&self, limit_bytes: usize) -> Result<bool> {
        let known = StatisticsContext::new().compute(&*self.source, &StatisticsArgs::new())?;
        let (top, source) = (self.top.schema(), self.source.schema());
        let rows = known.num_rows.get_value().copied().unwrap_or(0);
        let bytes = |at: usize| match width(source.field(at)) {
            Some(width) => width.saturating_mul(rows),
            None => *known.column_statistics[at]
                .byte_size
                .get_value()
                .unwrap_or(&0),
        };
        let total = |columns: &BTreeSet<usize>| {
            (columns.iter().map(|&at| bytes(at))).fold(0, usize::saturating_add)
        };
        let passed = BTreeSet::from_iter(self.origins.iter().flatten().copied());
        let result_bytes: Option<usize> = self.results().map(|at| width(top.field(at))).sum();
        Ok(result_bytes.is_some_and(|result_bytes| {
            total(&(&passed | &self.reads)) > limit_bytes
                && total(&(&passed - &self.reads)) / rows.max(1) > result_bytes + OVERHEAD_BYTES
        }))
    }

    /// The source with row numbers in the column `carrier`, and NULLs in the others that are not read.
    fn narrow_source(&self, carrier: Option<usize>) -> Result<Option<Plan>> {
        let Some(Numbered { plan, .. }) = rescan::numbered(&self.source, RowOrder::Any)? else {
            return Ok(None);
        };
        let (source, mut reads) = (self.source.schema(), Vec::from_iter(self.reads.clone()));
        reads.push(source.fields().len());
        let Some(narrow) = rescan::again(&plan, &reads)? else {
            return Ok(None);
        };
        let schema = narrow.schema();
        let columns = source.fields().iter().enumerate().map(|(at, field)| {
            let value = match reads.binary_search(&at) {
                Ok(place) => column(&schema, place),
                Err(_) if Some(at) == carrier => column(&schema, reads.len() - 1),
                Err(_) => lit(ScalarValue::Null),
            };
            (value, field.name().clone())
        });
        Ok(Some(Arc::new(ProjectionExec::try_new(columns, narrow)?)))
    }

    /// `plan`, which is part of the stack, on another source.
    fn on_source(&self, plan: &Plan, source: Plan) -> Result<Plan> {
        if Arc::ptr_eq(plan, &self.source) {
            return Ok(source);
        }
        let input = self.on_source(plan.children()[0], source)?;
        match plan.downcast_ref::<ProjectionExec>() {
            // A projection that is only given a new child keeps its old types.
            Some(old) => Ok(Arc::new(ProjectionExec::try_new(
                old.expr().to_vec(),
                input,
            )?)),
            None => replace_children_if_necessary(plan.clone(), vec![input]),
        }
    }
}

/// The bytes of each value in a sort, unless they vary.
fn width(field: &Field) -> Option<usize> {
    match field.data_type() {
        DataType::Boolean => Some(1),
        other => other.primitive_width(),
    }
}
