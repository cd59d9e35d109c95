//! A view's name in the catalog.
//!
//! The name stands for the defining query, which is planned anew on each use so that it follows a
//! replaced table. The stored rows then answer it as they would if it had been written out.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::config::{CatalogOptions, SqlParserOptions};
use datafusion::datasource::{ViewTable, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::content::Content;
use super::source::scans;
use super::view::View;

/// A query, with the settings that its text is read by.
#[derive(Clone, Debug)]
pub(super) struct Definition {
    pub sql: String,
    /// Its name, in full.
    name: String,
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

    /// The analysed plan, with the views that it names written out.
    pub async fn plan(&self, state: &SessionState) -> Result<LogicalPlan> {
        self.plan_within(state, &[]).await
    }

    async fn plan_within(&self, state: &SessionState, outer: &[&str]) -> Result<LogicalPlan> {
        if outer.contains(&self.name.as_str()) {
            return plan_err!(
                "the materialized view {} would be defined by itself",
                self.name
            );
        }
        let mut reading = state.clone();
        let options = reading.config_mut().options_mut();
        (options.catalog, options.sql_parser) = (self.catalog.clone(), self.parser.clone());
        let plan = crate::sql::plan_sql(&reading, &self.sql).await?;
        if matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_)) {
            return plan_err!("a materialized view's query may not write");
        }
        let plan = state
            .analyzer()
            .execute_and_check(plan, state.config_options(), |_, _| {})?;
        expand_within(plan, state, &[outer, &[self.name.as_str()]].concat()).await
    }
}

#[derive(Debug)]
pub(super) struct NamedView {
    pub view: Arc<View>,
    schema: SchemaRef,
}

impl NamedView {
    /// `plan` is that of the view's definition.
    pub fn new(view: Arc<View>, plan: &LogicalPlan) -> Result<Self> {
        let fields = columns_of(plan);
        for (index, field) in fields.iter().enumerate() {
            if fields[..index]
                .iter()
                .any(|other| other.name() == field.name())
            {
                let (view, column) = (&view.name, field.name());
                return plan_err!(
                    "{view} would have two columns named {column}: give one an alias"
                );
            }
        }
        let schema = Arc::new(Schema::new_with_metadata(
            fields,
            plan.schema().metadata().clone(),
        ));
        Ok(Self { view, schema })
    }

    pub fn definition(&self) -> &Definition {
        self.view
            .definition
            .as_ref()
            .expect("a named view has a definition")
    }

    async fn plan(&self, state: &SessionState, outer: &[&str]) -> Result<LogicalPlan> {
        let plan = self.definition().plan_within(state, outer).await?;
        if !columns_of(&plan)
            .iter()
            .eq(self.schema.fields().iter().map(AsRef::as_ref))
        {
            let name = &self.view.name;
            return plan_err!(
                "the columns of {name} have changed with its tables: run REFRESH MATERIALIZED VIEW {name}"
            );
        }
        if let Ok(content) = Content::new(&plan) {
            self.view.rebind(content);
        }
        Ok(plan)
    }
}

/// They are all nullable, as a replaced table may make them.
fn columns_of(plan: &LogicalPlan) -> Vec<Field> {
    let fields = plan.schema().fields().iter();
    fields
        .map(|field| field.as_ref().clone().with_nullable(true))
        .collect()
}

pub(super) fn is_named_view(scan: &TableScan) -> bool {
    source_as_provider(&scan.source).is_ok_and(|table| table.is::<NamedView>())
}

/// Writes out the views that an analysed plan names.
pub(super) async fn expand(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    expand_within(plan, state, &[]).await
}

fn expand_within<'a>(
    plan: LogicalPlan,
    state: &'a SessionState,
    outer: &'a [&'a str],
) -> BoxFuture<'a, Result<LogicalPlan>> {
    async move {
        let mut expansions = Vec::new();
        for scan in scans(&plan).into_iter().filter(is_named_view) {
            let table = source_as_provider(&scan.source)?;
            if let Some(named) = table.downcast_ref::<NamedView>() {
                let input = named.plan(state, outer).await?;
                expansions.push(as_scanned(input, scan)?);
            }
        }
        // Leaves are met in the same order both times, and a replacement is not entered.
        let mut expansions = expansions.into_iter();
        let expanded = plan.transform_up_with_subqueries(|node| match &node {
            LogicalPlan::TableScan(scan) if is_named_view(scan) => Ok(Transformed::yes(
                expansions.next().expect("one for each scan"),
            )),
            _ => Ok(Transformed::no(node)),
        });
        Ok(expanded?.data)
    }
    .boxed()
}

fn as_scanned(input: LogicalPlan, scan: TableScan) -> Result<LogicalPlan> {
    let plan = LogicalPlanBuilder::from(input).alias(scan.table_name)?;
    match scan.projection {
        Some(columns) => plan.select(columns)?.build(),
        None => plan.build(),
    }
}

#[async_trait]
impl TableProvider for NamedView {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn get_table_definition(&self) -> Option<&str> {
        Some(&self.definition().sql)
    }

    /// Only a plan that did not pass through our planner gets here.
    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let state = state_of(session)?;
        let table = ViewTable::new(self.plan(state, &[]).await?, None);
        table.scan(session, projection, &[], limit).await
    }
}

pub(super) fn state_of(session: &dyn Session) -> Result<&SessionState> {
    let state = session.as_any().downcast_ref();
    state.ok_or_else(|| plan_datafusion_err!("materialized views need a SessionState"))
}
