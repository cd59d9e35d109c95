//! Refuses, by name, the SQL that sqlparser reads and DataFusion does not.
//!
//! [`Ignored`] finds the clauses that DataFusion's planner would drop without a word. [`by_name`]
//! replaces its message for those that it refuses with a dump of the syntax tree.

use std::fmt::Display;

use datafusion::common::{DataFusionError, Result, not_impl_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgumentClause, FunctionArguments, GroupByExpr, Join,
    JoinConstraint, JoinOperator, OrderByKind, PipeOperator, Query, Select, SelectItem, SetExpr,
    TableAlias, TableFactor, Value,
};

use super::build::name_of;
use super::pass::{self, Pass};

/// Fails with the name of the first clause that is present.
fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    match clauses.iter().find(|(is_present, _)| *is_present) {
        Some((_, name)) => not_impl_err!("{name} is not supported"),
        None => Ok(()),
    }
}

pub(super) struct Ignored<'a> {
    pub state: &'a SessionState,
}

impl Pass for Ignored<'_> {
    fn leave_query(&mut self, query: &mut Query) -> Result<()> {
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            refuse([(cte.from.is_some(), "FROM after a WITH query")])?;
            check_alias(&cte.alias)?;
        }
        let is_select = query.body.as_select().is_some();
        let order = query.order_by.as_ref().map(|order| &order.kind);
        let orders_all = matches!(order, Some(OrderByKind::All(_)));
        let orders_aggregate = query.pipe_operators.iter().any(|pipe| match pipe {
            PipeOperator::Aggregate {
                full_table_exprs,
                group_by_expr,
            } => (full_table_exprs.iter().chain(group_by_expr))
                .any(|item| item.order_by.asc.is_some() || item.order_by.nulls_first.is_some()),
            _ => false,
        });
        let fetch = query.fetch.as_ref();
        refuse([
            (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (query.for_clause.is_some(), "FOR XML, JSON or BROWSE"),
            (query.settings.is_some(), "SETTINGS"),
            (query.format_clause.is_some(), "FORMAT"),
            (fetch.is_some_and(|f| f.percent), "FETCH with PERCENT"),
            (fetch.is_some_and(|f| f.with_ties), "FETCH WITH TIES"),
            (orders_all && !is_select, "ORDER BY ALL on a compound query"),
            (orders_aggregate, "ASC or DESC in |> AGGREGATE"),
            (
                !is_select && selects_into(&query.body),
                "SELECT INTO in a compound query",
            ),
        ])
    }

    fn leave_select(&mut self, select: &mut Select) -> Result<()> {
        for item in &select.projection {
            if let SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) = item
            {
                refuse([
                    (options.opt_ilike.is_some(), "* ILIKE"),
                    (options.opt_rename.is_some(), "* RENAME"),
                    (options.opt_alias.is_some(), "an alias of *"),
                ])?;
            }
        }
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) =
            &select.group_by;
        if let Some(modifier) = modifiers.first() {
            return not_impl_err!("GROUP BY ... {modifier} is not supported here");
        }
        refuse([
            (select.select_modifiers.is_some(), "a modifier of SELECT"),
            (
                select.value_table_mode.is_some(),
                "SELECT AS STRUCT or VALUE",
            ),
            (select.exclude.is_some(), "EXCLUDE after a select list"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (joins(select).any(|join| join.global), "GLOBAL JOIN"),
        ])
    }

    fn leave_table(&mut self, table: &mut TableFactor) -> Result<()> {
        let alias = match table {
            TableFactor::Table {
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                index_hints,
                name,
                sample: _,
            } => {
                let has_settings = args.as_ref().is_some_and(|args| args.settings.is_some());
                refuse([
                    (!with_hints.is_empty(), "a table hint, WITH (...),"),
                    (version.is_some(), "a table's version, such as AS OF,"),
                    (*with_ordinality, "WITH ORDINALITY"),
                    (!partitions.is_empty(), "PARTITION after a table"),
                    (json_path.is_some(), "a JSON path after a table"),
                    (!index_hints.is_empty(), "an index hint"),
                    (has_settings, "SETTINGS"),
                    (
                        args.is_some() && name.0.len() > 1,
                        "a schema before a table function",
                    ),
                ])?;
                alias
            }
            TableFactor::Function {
                alias,
                args,
                with_ordinality,
                ..
            } => {
                let is_named = |arg: &FunctionArg| !matches!(arg, FunctionArg::Unnamed(_));
                refuse([
                    (*with_ordinality, "WITH ORDINALITY"),
                    (
                        args.iter().any(is_named),
                        "a named argument of a table function",
                    ),
                ])?;
                alias
            }
            TableFactor::Derived { alias, .. }
            | TableFactor::UNNEST { alias, .. }
            | TableFactor::NestedJoin { alias, .. } => alias,
            _ => return Ok(()),
        };
        alias.iter().try_for_each(check_alias)
    }

    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        match expr {
            Expr::Function(function) => self.check_call(function),
            Expr::Trim {
                trim_characters: Some(characters),
                ..
            } => refuse([(characters.len() > 1, "TRIM with more than two arguments")]),
            _ => Ok(()),
        }
    }
}

impl Ignored<'_> {
    fn check_call(&self, call: &Function) -> Result<()> {
        let name = name_of(call);
        let (is_distinct, clauses) = match &call.args {
            FunctionArguments::List(list) => {
                (list.duplicate_treatment.is_some(), list.clauses.as_slice())
            }
            FunctionArguments::None => (false, [].as_slice()),
            FunctionArguments::Subquery(_) => {
                return not_impl_err!("{name}(SELECT ...) is not supported");
            }
        };
        if call.parameters != FunctionArguments::None {
            return not_impl_err!("a second list of arguments, {name}(...)(...), is not supported");
        }
        let is_scalar = self.state.scalar_functions().contains_key(&name)
            || self.state.higher_order_functions().contains_key(&name)
            || name == "unnest";
        let is_aggregate = !is_scalar && self.state.aggregate_functions().contains_key(&name);
        let is_window = !is_aggregate && self.state.window_functions().contains_key(&name);
        let has = |wanted: fn(&FunctionArgumentClause) -> bool| clauses.iter().any(wanted);
        let is_ordered = has(|clause| matches!(clause, FunctionArgumentClause::OrderBy(_)));
        let treats_nulls = call.null_treatment.is_some()
            || has(|clause| matches!(clause, FunctionArgumentClause::IgnoreOrRespectNulls(_)));
        let misplaced = [
            (is_distinct && (is_scalar || is_window), "DISTINCT"),
            (call.filter.is_some() && (is_scalar || is_window), "FILTER"),
            (is_scalar && call.over.is_some(), "OVER"),
            (is_scalar && is_ordered, "ORDER BY"),
            (is_scalar && !call.within_group.is_empty(), "WITHIN GROUP"),
            (is_scalar && treats_nulls, "IGNORE NULLS or RESPECT NULLS"),
        ];
        match misplaced.iter().find(|(is_present, _)| *is_present) {
            Some((_, clause)) => plan_err!("{name} is not an aggregate, so it takes no {clause}"),
            None => Ok(()),
        }
    }
}

fn check_alias(alias: &TableAlias) -> Result<()> {
    let is_typed = alias.columns.iter().any(|name| name.data_type.is_some());
    refuse([
        (is_typed, "a type in the column list of an alias"),
        (alias.at.is_some(), "AT after an alias"),
    ])
}

fn selects_into(mut body: &SetExpr) -> bool {
    while let SetExpr::SetOperation { left, .. } = body {
        body = left;
    }
    body.as_select().is_some_and(|select| select.into.is_some())
}

fn joins(select: &Select) -> impl Iterator<Item = &Join> {
    select.from.iter().flat_map(|from| &from.joins)
}

/// `error`, or if that prints a syntax tree, a refusal that quotes the SQL.
///
/// This runs only once planning has failed, so a host's own planner may still take the construct.
pub(super) fn by_name(error: DataFusionError, statement: &mut Statement) -> DataFusionError {
    let message = error.message();
    let signs = ["Span(", "span: ", "Unsupported JOIN operator"];
    if !signs.iter().any(|sign| message.contains(sign)) {
        return error;
    }
    let found = pass::run(statement, &mut Unsupported).and_then(|()| unsupported(statement));
    found.err().unwrap_or(error)
}

fn unsupported(sql: &impl Display) -> Result<()> {
    const QUOTED_CHARACTERS: usize = 120;
    let sql = sql.to_string();
    match sql.trim().char_indices().nth(QUOTED_CHARACTERS) {
        Some((end, _)) => not_impl_err!("`{}...` is not supported", &sql.trim()[..end]),
        None => not_impl_err!("`{}` is not supported", sql.trim()),
    }
}

struct Unsupported;

impl Pass for Unsupported {
    fn leave_select(&mut self, select: &mut Select) -> Result<()> {
        joins(select).try_for_each(|join| match join.join_operator {
            JoinOperator::CrossJoin(JoinConstraint::None) => Ok(()),
            JoinOperator::CrossJoin(_)
            | JoinOperator::CrossApply
            | JoinOperator::OuterApply
            | JoinOperator::StraightJoin(_)
            | JoinOperator::ArrayJoin
            | JoinOperator::LeftArrayJoin
            | JoinOperator::InnerArrayJoin => unsupported(join),
            _ => Ok(()),
        })
    }

    fn leave_table(&mut self, table: &mut TableFactor) -> Result<()> {
        match table {
            TableFactor::Table { .. }
            | TableFactor::Derived { .. }
            | TableFactor::NestedJoin { .. }
            | TableFactor::UNNEST { .. }
            | TableFactor::Function { .. } => Ok(()),
            TableFactor::Pivot { .. } => refuse([(true, "PIVOT")]),
            TableFactor::Unpivot { .. } => refuse([(true, "UNPIVOT")]),
            TableFactor::MatchRecognize { .. } => refuse([(true, "MATCH_RECOGNIZE")]),
            _ => unsupported(table),
        }
    }

    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        let is_text = |expr: &Expr| matches!(expr, Expr::Value(text) if matches!(text.value, Value::SingleQuotedString(_)));
        match expr {
            Expr::AtTimeZone { time_zone, .. } => refuse([(
                !is_text(time_zone),
                "AT TIME ZONE with a zone that is not a constant",
            )]),
            Expr::Interval(interval) if !matches!(*interval.value, Expr::Value(_)) => {
                not_impl_err!("`{interval}` is not supported: multiply a constant interval")
            }
            Expr::IsNormalized { .. }
            | Expr::InUnnest { .. }
            | Expr::RLike { .. }
            | Expr::Convert { .. }
            | Expr::Collate { .. }
            | Expr::Prefixed { .. }
            | Expr::MatchAgainst { .. }
            | Expr::OuterJoin(_)
            | Expr::Prior(_)
            | Expr::MemberOf(_) => unsupported(expr),
            _ => Ok(()),
        }
    }
}
