//! Plans a second scan of the same rows, where reading a file again is cheaper than spilling them.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::WindowFrameUnits;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::{EmbeddedProjection, ProjectionExec};

use crate::exec::{self, Expression, Plan, TotalsExec, WindowCall, WindowSpec, column, frame};
use crate::scan::{ParquetScanExec, RowOrder};

/// `input` with a column for each call of `spec`, if they are all totals of a repeatable scan.
pub(super) fn totals(input: &Plan, spec: &WindowSpec, threads: usize) -> Result<Option<Plan>> {
    // Without an `ORDER BY` all rows are peers, and the current row's peers are the partition.
    let is_total = |call: &WindowCall| {
        let of_peers = call.frame.units != WindowFrameUnits::Rows;
        call.spans_partition() || of_peers && frame::offsets(&call.frame).next().is_none()
    };
    let is_unordered = spec.order_by.iter().all(|key| key.expr.is::<Literal>());
    if !is_unordered || !spec.calls.iter().all(is_total) || spec.expressions().any(is_volatile) {
        return Ok(None);
    }
    let Some(reads) = TotalsExec::reads(spec, input.schema())? else {
        return Ok(None);
    };
    let Some(preview) = again(input, &reads)? else {
        return Ok(None);
    };
    let totals = TotalsExec::try_new(input.clone(), preview, spec.clone(), threads)?;
    Ok(Some(Arc::new(totals)))
}

/// A new plan for the ascending `columns` of the rows of `plan`, in any order, that reads no more
/// than it needs. `None` if that might give other rows, or cost more than a scan.
pub(super) fn again(plan: &Plan, columns: &[usize]) -> Result<Option<Plan>> {
    let schema = plan.schema();
    let of_input = |input: &Plan, index| column(&input.schema(), index);
    let (input, outputs, predicate): (_, Vec<_>, _) = if plan.fetch().is_some() {
        return Ok(None);
    } else if let Some(scan) = plan.downcast_ref::<ParquetScanExec>() {
        return Ok(Some(Arc::new(
            scan.with_projection(Some(columns.to_vec()))?,
        )));
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let outputs = columns
            .iter()
            .map(|&index| projection.expr()[index].expr.clone());
        (projection.input(), outputs.collect(), None)
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        let origin = |&index: &usize| filter.projection().as_ref().map_or(index, |p| p[index]);
        let outputs = columns
            .iter()
            .map(|index| of_input(filter.input(), origin(index)));
        (filter.input(), outputs.collect(), Some(filter.predicate()))
    } else if exec::is_ours(plan) && matches!(plan.cardinality_effect(), CardinalityEffect::Equal) {
        // Sorts and windows keep every row, so only the columns that they add are out of reach.
        let input = plan.children()[0];
        let kept = input.schema().fields().clone();
        if !schema.fields().starts_with(&kept) || columns.iter().any(|&c| c >= kept.len()) {
            return Ok(None);
        }
        return again(input, columns);
    } else {
        return Ok(None);
    };
    if outputs.iter().chain(predicate).any(is_volatile) {
        return Ok(None);
    }
    let reads = exec::columns_read(outputs.iter().chain(predicate));
    let Some(mut plan) = again(input, &reads)? else {
        return Ok(None);
    };
    // The new input has only the columns that are read, and under the names of its own choice.
    let schema = plan.schema();
    let renumber = |expression| exec::renumber(expression, &reads, &schema);
    if let Some(predicate) = predicate {
        plan = Arc::new(FilterExec::try_new(renumber(predicate)?, plan)?);
    }
    let outputs = outputs.iter().map(renumber).collect::<Result<Vec<_>>>()?;
    project(plan, outputs).map(Some)
}

/// A plan whose last column has a number for each row, which is the same in every scan.
pub(super) struct Numbered {
    pub plan: Plan,
    /// All numbers are below this.
    pub end: u64,
}

/// A new plan for the rows of `plan` and their numbers. `None` unless they come straight from files,
/// and would be the same in a second scan.
pub(super) fn numbered(plan: &Plan, order: RowOrder) -> Result<Option<Numbered>> {
    if let Some(scan) = plan.downcast_ref::<ParquetScanExec>() {
        return Ok(scan.with_row_numbers(order)?.map(|(scan, end)| Numbered {
            plan: Arc::new(scan),
            end,
        }));
    }
    let (projection, filter) = (
        plan.downcast_ref::<ProjectionExec>(),
        plan.downcast_ref::<FilterExec>(),
    );
    let outputs = projection.into_iter().flat_map(ProjectionExec::expr);
    let mut expressions =
        (outputs.clone().map(|output| &output.expr)).chain(filter.map(FilterExec::predicate));
    let is_row_by_row = projection.is_some() || filter.is_some();
    if !is_row_by_row || plan.fetch().is_some() || expressions.any(is_volatile) {
        return Ok(None);
    }
    let Some(Numbered { plan: input, end }) = numbered(plan.children()[0], order)? else {
        return Ok(None);
    };
    let schema = input.schema();
    let last = schema.fields().len() - 1;
    let plan: Plan = if let Some(filter) = filter {
        let kept = filter.projection().as_ref();
        let kept = kept.map(|kept| [kept, &[last][..]].concat());
        let filter = FilterExecBuilder::new(filter.predicate().clone(), input);
        Arc::new(filter.apply_projection(kept)?.build()?)
    } else {
        let numbers = (column(&schema, last), schema.field(last).name().clone());
        let outputs = outputs.cloned().chain([numbers.into()]);
        Arc::new(ProjectionExec::try_new(outputs, input)?)
    };
    Ok(Some(Numbered { plan, end }))
}

pub(super) fn project(input: Plan, outputs: impl IntoIterator<Item = Expression>) -> Result<Plan> {
    let named = outputs.into_iter().map(|output| {
        let name = match output.downcast_ref::<Column>() {
            Some(column) => column.name().to_owned(),
            None => output.to_string(),
        };
        (output, name)
    });
    Ok(Arc::new(ProjectionExec::try_new(named, input)?))
}
