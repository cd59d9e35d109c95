//! Turns SQL into a logical plan, and that into a physical plan for each execution.
//!
//! A partitioned table takes its schema from the files that have been opened so far. Either step
//! may open more, and find more columns or wider types. The catalog then replaces the table with a
//! wider one, and the statement is planned again from its text.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext};
use spillring_datafusion::{Views, execute_plan, plan_sql};
use tokio::sync::Mutex;

use super::execution::Execution;
use crate::input::Catalog;
use crate::{Content, Error, Result};

/// The values of a statement's placeholders, each under its name or number without the `$`.
pub type Parameters = HashMap<String, ScalarValue>;

/// A planned statement, which can be executed any number of times.
#[derive(Clone, Debug)]
pub struct Query {
    frame: DataFrame,
    max_rows: Option<usize>,
    sql: Arc<str>,
    parameters: Parameters,
    lookups: Lookups,
}

/// What a statement found in the catalog.
#[derive(Clone, Debug)]
struct Lookups {
    tables: Vec<String>,
    /// The planner's generation at that time.
    generation: u64,
}

impl Query {
    /// The logical plan.
    pub fn frame(&self) -> &DataFrame {
        &self.frame
    }

    /// The same query, ending after `rows` rows.
    pub fn with_max_rows(self, rows: usize) -> Self {
        Self {
            max_rows: Some(rows),
            ..self
        }
    }

    /// `None` for a statement that acts and has no result, or only a count.
    pub fn content(&self) -> Option<Content> {
        match self.frame.logical_plan() {
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => Some(Content::Plan),
            LogicalPlan::Dml(_) | LogicalPlan::Copy(_) => None,
            plan if plan.schema().fields().is_empty() => None,
            _ => Some(Content::Rows),
        }
    }
}

enum Logical {
    /// A statement about materialized views, which has been carried out, and its result.
    Done(Box<DataFrame>),
    Pending(Box<LogicalPlan>),
}

pub(super) struct Planner {
    context: SessionContext,
    catalog: Arc<Catalog>,
    /// How many times tables have been widened. The catalog follows one statement at a time, so
    /// this lock is also held while a statement looks up its tables.
    generation: Mutex<u64>,
}

impl Planner {
    pub(super) fn new(context: SessionContext, catalog: Arc<Catalog>) -> Self {
        Self {
            context,
            catalog,
            generation: Mutex::default(),
        }
    }

    pub(super) async fn plan(&self, sql: Arc<str>, parameters: Parameters) -> Result<Query> {
        loop {
            let (logical, lookups) = self.resolve(&sql).await?;
            let frame = match logical {
                Logical::Done(frame) => *frame,
                Logical::Pending(plan) => {
                    let plan = bind(*plan, &parameters)?;
                    match execute_plan(&self.context, plan).await {
                        Ok(frame) => frame,
                        Err(_) if self.has_widened_since(&lookups).await? => continue,
                        Err(error) => return Err(error.into()),
                    }
                }
            };
            return Ok(Query {
                frame,
                max_rows: None,
                sql,
                parameters,
                lookups,
            });
        }
    }

    pub(super) async fn start(&self, query: &Query) -> Result<Execution> {
        let (mut query, max_rows) = (query.clone(), query.max_rows);
        loop {
            let content = query.content();
            let frame = match max_rows {
                Some(_) => query.frame.limit(0, max_rows)?,
                None => query.frame,
            };
            match Execution::of(frame, content).await {
                Err(_) if self.has_widened_since(&query.lookups).await? => {
                    query = self.plan(query.sql, query.parameters).await?;
                }
                started => return started,
            }
        }
    }

    /// Parses `sql`, and resolves its names against the current files of each table.
    async fn resolve(&self, sql: &str) -> Result<(Logical, Lookups)> {
        let mut generation = self.generation.lock().await;
        self.catalog.begin_statement(sql).await?;
        loop {
            let logical = self.resolve_once(sql).await;
            let tables = self.catalog.tables_of_statement();
            let needs_all_files = match &logical {
                // It may name a column that only unopened files have.
                Err(_) => true,
                // A view keeps the schemas that its tables have now.
                Ok(Logical::Pending(plan)) => {
                    matches!(**plan, LogicalPlan::Ddl(DdlStatement::CreateView(_)))
                }
                Ok(Logical::Done(_)) => false,
            };
            if !(needs_all_files && self.catalog.widen(&tables, true)?) {
                let generation = *generation;
                return Ok((logical?, Lookups { tables, generation }));
            }
            *generation += 1;
        }
    }

    async fn resolve_once(&self, sql: &str) -> Result<Logical> {
        if let Some(frame) = Views::of(&self.context)?.execute(sql).await? {
            return Ok(Logical::Done(Box::new(frame)));
        }
        let plan = plan_sql(&self.context.state(), sql).await?;
        Ok(Logical::Pending(Box::new(plan)))
    }

    /// Whether a statement that has failed may succeed if it is planned again.
    async fn has_widened_since(&self, lookups: &Lookups) -> Result<bool> {
        let mut generation = self.generation.lock().await;
        *generation += u64::from(self.catalog.widen(&lookups.tables, false)?);
        Ok(*generation != lookups.generation)
    }
}

fn bind(plan: LogicalPlan, parameters: &Parameters) -> Result<LogicalPlan> {
    if parameters.is_empty() {
        return Ok(plan);
    }
    let placeholders = plan.get_parameter_names()?;
    let names = parameters.keys().map(|name| format!("${name}"));
    match names.filter(|name| !placeholders.contains(name)).min() {
        Some(unused) => Err(Error::Usage(format!(
            "a value is given for {unused}, and the statement has no such placeholder"
        ))),
        None => Ok(plan.with_param_values(parameters.clone())?),
    }
}
