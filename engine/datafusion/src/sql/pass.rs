//! A depth-first walk over a statement's syntax tree that may change it, or fail.
//!
//! All passes share one sqlparser visitor, because each type of visitor compiles a walk of its own
//! over hundreds of node types.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{Expr, Query, Select, TableFactor, VisitMut, VisitorMut};

/// `enter` is called before a node's children are visited, and `leave` after.
pub(super) trait Pass {
    fn enter_query(&mut self, _: &mut Query) -> Result<()> {
        Ok(())
    }
    fn leave_query(&mut self, _: &mut Query) -> Result<()> {
        Ok(())
    }
    fn enter_select(&mut self, _: &mut Select) -> Result<()> {
        Ok(())
    }
    fn leave_select(&mut self, _: &mut Select) -> Result<()> {
        Ok(())
    }
    fn leave_table(&mut self, _: &mut TableFactor) -> Result<()> {
        Ok(())
    }
    fn enter_expr(&mut self, _: &mut Expr) -> Result<()> {
        Ok(())
    }
    fn leave_expr(&mut self, _: &mut Expr) -> Result<()> {
        Ok(())
    }
}

/// A pass that calls a function on each expression, from the leaves up.
pub(super) struct EachExpr<F>(pub F);

impl<F: FnMut(&mut Expr) -> Result<()>> Pass for EachExpr<F> {
    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        self.0(expr)
    }
}

pub(super) fn run(statement: &mut Statement, pass: &mut dyn Pass) -> Result<()> {
    match statement {
        Statement::Statement(inner) => run_on(inner.as_mut(), pass),
        Statement::Explain(explain) => run(&mut explain.statement, pass),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => run_on(query, pass),
            CopyToSource::Relation(_) => Ok(()),
        },
        Statement::CreateExternalTable(_) | Statement::Reset(_) => Ok(()),
    }
}

pub(super) fn run_on(tree: &mut impl VisitMut, pass: &mut dyn Pass) -> Result<()> {
    match tree.visit(&mut Walk(pass)) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(error) => Err(*error),
    }
}

struct Walk<'a>(&'a mut dyn Pass);

type Flow = ControlFlow<Box<DataFusionError>>;

fn flow(outcome: Result<()>) -> Flow {
    outcome.map_or_else(|error| Flow::Break(Box::new(error)), Flow::Continue)
}

impl VisitorMut for Walk<'_> {
    type Break = Box<DataFusionError>;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        flow(self.0.enter_query(query))
    }
    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        flow(self.0.leave_query(query))
    }
    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        flow(self.0.enter_select(select))
    }
    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        flow(self.0.leave_select(select))
    }
    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> Flow {
        flow(self.0.leave_table(table))
    }
    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        flow(self.0.enter_expr(expr))
    }
    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        flow(self.0.leave_expr(expr))
    }
}
