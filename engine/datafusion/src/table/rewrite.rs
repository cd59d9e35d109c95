//! Plans `UPDATE`, `DELETE` and `TRUNCATE` as a query whose result replaces the table.
//!
//! `UPDATE t SET a = x WHERE p` becomes `SELECT CASE WHEN m THEN x ELSE a END, b, m FROM (SELECT *,
//! p IS TRUE AS m FROM t)`. Subqueries in `p` and `x` are then planned like any others.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, not_impl_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{
    DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, WriteOp, ident, lit, when,
};
use datafusion::optimizer::AnalyzerRule;

use super::provider::BlockTable;
use super::sink::Change;

/// The column that tells whether a row passes the statement's `WHERE`.
const MATCHES: &str = "__matches";

#[derive(Debug)]
pub(super) struct RewriteTable;

impl AnalyzerRule for RewriteTable {
    fn name(&self) -> &str {
        "spillring_rewrite_table"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        if !matches!(plan, LogicalPlan::Dml(_) | LogicalPlan::Analyze(_)) {
            return Ok(plan);
        }
        let rewritten = plan.transform_down(|node| match &node {
            LogicalPlan::Dml(statement)
                if let WriteOp::Update | WriteOp::Delete | WriteOp::Truncate = statement.op
                    && let Ok(target) = source_as_provider(&statement.target)
                    && let Some(table) = target.downcast_ref::<BlockTable>() =>
            {
                as_overwrite(statement, table).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        });
        rewritten.data()
    }
}

fn as_overwrite(statement: &DmlStatement, table: &BlockTable) -> Result<LogicalPlan> {
    let name = statement.table_name.clone();
    let (values, rows) = match (&statement.op, statement.input.as_ref()) {
        (WriteOp::Update, LogicalPlan::Projection(values)) => {
            (Some(&values.expr), values.input.as_ref().clone())
        }
        (WriteOp::Truncate, _) => {
            let all = LogicalPlanBuilder::scan(name.clone(), Arc::clone(&statement.target), None);
            (None, all?.build()?)
        }
        (_, rows) => (None, rows.clone()),
    };
    let (predicate, scan) = match rows {
        LogicalPlan::Filter(filter) => (filter.predicate, Arc::unwrap_or_clone(filter.input)),
        scan => (lit(true), scan),
    };
    if !matches!(
        scan,
        LogicalPlan::TableScan(_) | LogicalPlan::SubqueryAlias(_)
    ) {
        return not_impl_err!("UPDATE and DELETE take no LIMIT and no join: use a subquery");
    }

    let columns = Vec::from_iter(scan.schema().columns().into_iter().map(Expr::Column));
    let marked = columns.iter().cloned();
    let marked = marked.chain([predicate.is_true().alias(MATCHES)]);
    let mut query = LogicalPlanBuilder::from(scan).project(marked)?;
    if let Some(values) = values {
        let mut updated = Vec::new();
        for ((old, new), field) in columns.into_iter().zip(values).zip(table.schema.fields()) {
            let value = match new.clone().unalias() {
                new if new == old => old,
                new => when(ident(MATCHES), new).otherwise(old)?,
            };
            updated.push(value.alias(field.name()));
        }
        query = query.project(updated.into_iter().chain([ident(MATCHES)]))?;
    }
    let target = BlockTable {
        rewrite: Some(values.map_or(Change::Delete, |_| Change::Update)),
        ..table.clone()
    };
    Ok(LogicalPlan::Dml(DmlStatement::new(
        name,
        provider_as_source(Arc::new(target)),
        WriteOp::Insert(InsertOp::Overwrite),
        Arc::new(query.build()?),
    )))
}
