//! Translates clauses that DataFusion ignores or lacks into others that mean the same.

use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, GroupByWithModifier, Ident, JoinOperator, LimitClause, Query, Select,
    SelectFlavor, SelectItem, SetExpr, TableAlias, TableFactor, TableSample, TableSampleKind,
    TableSampleUnit, Value,
};

use super::build::{self, folded};
use super::pass::{self, Pass};

pub(super) struct Translate;

impl Pass for Translate {
    fn leave_query(&mut self, query: &mut Query) -> Result<()> {
        fetch_as_limit(query)?;
        let with = query.with.iter_mut().filter(|with| with.recursive);
        with.flat_map(|with| &mut with.cte_tables)
            .try_for_each(|cte| keep_outer_clauses(&cte.alias.name, &mut cte.query))
    }

    fn leave_select(&mut self, select: &mut Select) -> Result<()> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.flavor = SelectFlavor::Standard;
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        if let GroupByExpr::Expressions(keys, modifiers) = &mut select.group_by {
            let sets: Option<fn(_) -> _> = match modifiers.as_slice() {
                [GroupByWithModifier::Rollup] => Some(Expr::Rollup),
                [GroupByWithModifier::Cube] => Some(Expr::Cube),
                _ => None,
            };
            if let Some(sets) = sets {
                *keys = vec![sets(keys.drain(..).map(|key| vec![key]).collect())];
                modifiers.clear();
            }
        }
        for join in select.from.iter_mut().flat_map(|from| &mut from.joins) {
            match &join.join_operator {
                JoinOperator::Semi(on) => join.join_operator = JoinOperator::LeftSemi(on.clone()),
                JoinOperator::Anti(on) => join.join_operator = JoinOperator::LeftAnti(on.clone()),
                _ => {}
            }
        }
        Ok(())
    }

    fn leave_table(&mut self, table: &mut TableFactor) -> Result<()> {
        let (sample, name) = match table {
            TableFactor::Table {
                sample,
                alias,
                name,
                ..
            } => {
                let own = name.0.last().and_then(|part| part.as_ident());
                (sample, alias.as_ref().map(|alias| &alias.name).or(own))
            }
            TableFactor::Derived { sample, alias, .. } => {
                (sample, alias.as_ref().map(|alias| &alias.name))
            }
            _ => return Ok(()),
        };
        let (TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) =
            match sample.take() {
                Some(sample) => sample,
                None => return Ok(()),
            };
        let alias = name.map(|name| TableAlias {
            explicit: true,
            name: name.clone(),
            columns: Vec::new(),
            at: None,
        });
        let mut subquery = sampling_query(&sample)?;
        if let SetExpr::Select(select) = subquery.body.as_mut() {
            std::mem::swap(&mut select.from[0].relation, table);
        }
        *table = TableFactor::Derived {
            lateral: false,
            subquery,
            alias,
            sample: None,
        };
        Ok(())
    }
}

fn fetch_as_limit(query: &mut Query) -> Result<()> {
    let Some(fetch) = query.fetch.take_if(|f| !f.percent && !f.with_ties) else {
        return Ok(());
    };
    let offset = match query.limit_clause.take() {
        None => None,
        Some(LimitClause::LimitOffset {
            limit: None,
            offset,
            limit_by,
        }) if limit_by.is_empty() => offset,
        Some(_) => return plan_err!("a query may have LIMIT or FETCH, but not both"),
    };
    query.limit_clause = Some(LimitClause::LimitOffset {
        limit: Some(fetch.quantity.map_or_else(|| build::expr("1"), Ok)?),
        offset,
        limit_by: Vec::new(),
    });
    Ok(())
}

/// Under `WITH RECURSIVE`, DataFusion reads only the body of a query that is a `UNION`. Brackets
/// around the body make it read the rest, but only a query that does not recur may have them.
fn keep_outer_clauses(name: &Ident, query: &mut Query) -> Result<()> {
    struct RefuseRecursion<'a>(&'a Ident);
    impl Pass for RefuseRecursion<'_> {
        fn leave_table(&mut self, table: &mut TableFactor) -> Result<()> {
            if let TableFactor::Table { name, .. } = table
                && let [part] = name.0.as_slice()
                && part.as_ident().map(folded) == Some(folded(self.0))
            {
                return not_impl_err!(
                    "the recursive query {name} cannot have a WITH, ORDER BY or LIMIT of its own"
                );
            }
            Ok(())
        }
    }

    let has_more = query.with.is_some() || query.order_by.is_some() || query.limit_clause.is_some();
    if has_more && matches!(*query.body, SetExpr::SetOperation { .. }) {
        pass::run_on(query, &mut RefuseRecursion(name))?;
        let mut bracketed = build::query("SELECT 1")?;
        std::mem::swap(&mut bracketed.body, &mut query.body);
        *query.body = SetExpr::Query(bracketed);
    }
    Ok(())
}

/// A query that samples the one table in its `FROM`. Every method samples rows independently.
fn sampling_query(sample: &TableSample) -> Result<Box<Query>> {
    let is_plain = sample.seed.is_none() && sample.bucket.is_none() && sample.offset.is_none();
    let quantity = sample.quantity.as_ref();
    let Some(quantity) = quantity.filter(|q| is_plain && (q.parenthesized || q.unit.is_some()))
    else {
        return not_impl_err!(
            "`{sample}` is not supported: write TABLESAMPLE (10 PERCENT) or TABLESAMPLE (10 ROWS)"
        );
    };
    let amount = match &quantity.value {
        Expr::Value(value) if let Value::Number(text, _) = &value.value => text.as_str(),
        _ => "",
    };
    match (&quantity.unit, amount.parse::<i64>(), amount.parse::<f64>()) {
        (Some(TableSampleUnit::Rows), Ok(rows), _) => {
            build::query(&format!("SELECT * FROM t ORDER BY random() LIMIT {rows}"))
        }
        (Some(TableSampleUnit::Percent) | None, _, Ok(percent)) if percent <= 100.0 => {
            build::query(&format!("SELECT * FROM t WHERE random() * 100 < {amount}"))
        }
        _ => plan_err!("`{sample}` needs a percentage from 0 to 100, or a whole number of ROWS"),
    }
}
