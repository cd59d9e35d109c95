//! Writes out each reference to a window of the `WINDOW` clause.
//!
//! DataFusion resolves only a bare `OVER w`, and only in the select list. It drops the name from
//! `OVER (w ORDER BY x)`.

use std::collections::HashMap;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, NamedWindowDefinition, NamedWindowExpr, Query, Select, SetExpr, WindowSpec,
    WindowType,
};

use super::build::folded;
use super::frame_tokens::split_name;
use super::pass::{self, EachExpr, Pass};

type Windows = HashMap<String, WindowSpec>;

#[derive(Default)]
pub(super) struct Resolve {
    /// The windows of each query and select that the walk is within. Only the last are visible.
    scopes: Vec<Windows>,
}

impl Pass for Resolve {
    /// A query's `ORDER BY` sees the windows of its select.
    fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        self.scopes.push(match query.body.as_ref() {
            SetExpr::Select(select) => define(select.named_window.clone())?,
            _ => Windows::new(),
        });
        Ok(())
    }

    fn leave_query(&mut self, _: &mut Query) -> Result<()> {
        self.scopes.pop();
        Ok(())
    }

    fn enter_select(&mut self, select: &mut Select) -> Result<()> {
        let definitions = std::mem::take(&mut select.named_window);
        self.scopes.push(define(definitions)?);
        Ok(())
    }

    fn leave_select(&mut self, _: &mut Select) -> Result<()> {
        self.scopes.pop();
        Ok(())
    }

    fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
        if let Expr::Function(function) = expr
            && let Some(windows) = self.scopes.last()
            && let Some(over) = function.over.take()
        {
            function.over = Some(WindowType::WindowSpec(match over {
                WindowType::NamedWindow(name) => find(&name, windows)?,
                WindowType::WindowSpec(spec) => extend(spec, windows)?,
            }));
        }
        Ok(())
    }
}

/// Each definition may refer to those before it.
fn define(definitions: Vec<NamedWindowDefinition>) -> Result<Windows> {
    let mut windows = Windows::new();
    for NamedWindowDefinition(name, mut definition) in definitions {
        let mut refuse_window_calls = EachExpr(|expr: &mut Expr| match expr {
            Expr::Function(function) if function.over.is_some() => {
                plan_err!("the definition of the window {name} may not call a window function")
            }
            _ => Ok(()),
        });
        pass::run_on(&mut definition, &mut refuse_window_calls)?;
        let spec = match definition {
            NamedWindowExpr::NamedWindow(other) => find(&other, &windows)?,
            NamedWindowExpr::WindowSpec(spec) => extend(spec, &windows)?,
        };
        if windows.insert(folded(&name), spec).is_some() {
            return plan_err!("the window {name} is defined more than once");
        }
    }
    Ok(windows)
}

fn find(name: &Ident, windows: &Windows) -> Result<WindowSpec> {
    let found = windows.get(&folded(name)).cloned();
    found.ok_or_else(|| plan_datafusion_err!("the window {name} is not defined"))
}

/// `spec` with the clauses of the window that it names, none of which it may replace.
/// The name that is left holds only an `EXCLUDE` clause.
fn extend(mut spec: WindowSpec, windows: &Windows) -> Result<WindowSpec> {
    let name;
    (name, spec.window_name) = spec.window_name.map(split_name).unwrap_or_default();
    let Some(name) = &name else {
        return Ok(spec);
    };
    let mut base = find(name, windows)?;
    let replaced = [
        ("PARTITION BY", !spec.partition_by.is_empty()),
        (
            "ORDER BY",
            !spec.order_by.is_empty() && !base.order_by.is_empty(),
        ),
        (
            "frame",
            spec.window_frame.is_some() && base.window_frame.is_some(),
        ),
    ];
    if let Some((clause, _)) = replaced.iter().find(|(_, is_replaced)| *is_replaced) {
        return plan_err!("a window that extends {name} cannot override its {clause}");
    }
    base.order_by.extend(spec.order_by);
    base.window_frame = base.window_frame.or(spec.window_frame);
    base.window_name = base.window_name.or(spec.window_name);
    Ok(base)
}
