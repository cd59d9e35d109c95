//! The query that defines a named view.

use datafusion::common::{Result, plan_err};
use datafusion::config::{CatalogOptions, SqlParserOptions};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

/// The SQL of a view, with the catalog and parser settings that were in force when it was created.
#[derive(Clone, Debug)]
pub(super) struct Definition {
    pub sql: String,
    /// Its name, in full.
    pub name: String,
    catalog: CatalogOptions,
    parser: SqlParserOptions,
}

impl Definition {
    pub fn new(name: String, query: &str, state: &SessionState) -> Result<Self> {
        let options = state.config_options();
        let statement = crate::sql::parse(state, query)?;
        if !matches!(&statement, Statement::Statement(inner) if matches!(**inner, ast::Statement::Query(_)))
        {
            return plan_err!("a materialized view is defined by a query, not by `{query}`");
        }
        Ok(Self {
            sql: query.to_owned(),
            name,
            catalog: options.catalog.clone(),
            parser: options.sql_parser.clone(),
        })
    }

    /// The analysed plan, in which other views are still scans of their names.
    pub async fn analysed(&self, state: &SessionState) -> Result<LogicalPlan> {
        let mut reading = state.clone();
        let options = reading.config_mut().options_mut();
        (options.catalog, options.sql_parser) = (self.catalog.clone(), self.parser.clone());
        let plan = crate::sql::plan_sql(&reading, &self.sql).await?;
        if matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_)) {
            return plan_err!("a materialized view's query may not write");
        }
        state
            .analyzer()
            .execute_and_check(plan, state.config_options(), |_, _| {})
    }
}
