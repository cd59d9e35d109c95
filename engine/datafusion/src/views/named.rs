//! A view's entry in the catalog, and the expansion of view names in a plan.
//!
//! A name stands for the defining query, which is planned again on each use, so that it reads a table
//! that has been replaced. View matching then substitutes the stored rows, just as it would if the
//! user had written that query out.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::datasource::{ViewTable, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::definition::Definition;
use super::source::scans;
use super::stored_plan::StoredPlan;
use super::view::View;

/// The analysed plan of a definition, with the views that it names expanded.
pub(super) async fn plan_of(definition: &Definition, state: &SessionState) -> Result<LogicalPlan> {
    plan_within(definition, state, &[]).await
}

/// `outer` names the views that are being expanded around this one.
async fn plan_within(
    definition: &Definition,
    state: &SessionState,
    outer: &[&str],
) -> Result<LogicalPlan> {
    let name = definition.name.as_str();
    if outer.contains(&name) {
        return plan_err!("the materialized view {name} would be defined by itself");
    }
    let plan = definition.analysed(state).await?;
    expand_within(plan, state, &[outer, &[name]].concat()).await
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
        let plan = plan_within(self.definition(), state, outer).await?;
        if !columns_of(&plan)
            .iter()
            .eq(self.schema.fields().iter().map(AsRef::as_ref))
        {
            let name = &self.view.name;
            return plan_err!(
                "the columns of {name} have changed with its tables: run REFRESH MATERIALIZED VIEW {name}"
            );
        }
        if let Ok(stored) = StoredPlan::new(&plan) {
            self.view.rebind(stored);
        }
        Ok(plan)
    }
}

/// The columns are all declared nullable, because a table may be replaced by one that has NULLs.
fn columns_of(plan: &LogicalPlan) -> Vec<Field> {
    let fields = plan.schema().fields().iter();
    fields
        .map(|field| field.as_ref().clone().with_nullable(true))
        .collect()
}

pub(super) fn is_named_view(scan: &TableScan) -> bool {
    source_as_provider(&scan.source).is_ok_and(|table| table.is::<NamedView>())
}

/// Replaces each scan of a named view in an analysed plan with that view's query.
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
        // Both traversals visit the scans in the same order, and this one does not enter replacements.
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
