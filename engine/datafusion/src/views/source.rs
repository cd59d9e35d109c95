//! Identifies the tables that a plan reads by weak references, so that a view keeps none alive.

use std::sync::{Arc, Weak};

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{LogicalPlan, LogicalTableSource, TableScan, TableSource};

/// One registration of a table. Another table under the same name is not equal to it.
#[derive(Clone, Debug)]
pub(super) struct TableId {
    /// A weak reference also keeps the address from being reused.
    provider: Weak<dyn TableProvider>,
    pub name: String,
}

impl TableId {
    pub fn of(scan: &TableScan) -> Option<Self> {
        Some(Self {
            provider: Arc::downgrade(&source_as_provider(&scan.source).ok()?),
            name: scan.table_name.table().to_owned(),
        })
    }

    /// Every table of `plan` and of its subqueries.
    pub fn all(plan: &LogicalPlan) -> Vec<Self> {
        scans(plan).iter().filter_map(Self::of).collect()
    }

    pub fn provider(&self) -> Result<Arc<dyn TableProvider>> {
        let gone = || plan_datafusion_err!("the table {} was dropped", self.name);
        self.provider.upgrade().ok_or_else(gone)
    }

    pub fn is_dropped(&self) -> bool {
        self.provider.strong_count() == 0
    }
}

impl PartialEq for TableId {
    fn eq(&self, other: &Self) -> bool {
        self.provider.ptr_eq(&other.provider)
    }
}

pub(super) fn scans(plan: &LogicalPlan) -> Vec<TableScan> {
    let mut scans = Vec::new();
    let visited = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            scans.push(scan.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    });
    visited.map(|_| scans).unwrap_or_default()
}

/// A plan whose scans do not own their tables. Unlike two `LogicalPlan`s, two of these are equal
/// only if they read the same registrations of those tables.
#[derive(Debug, PartialEq)]
pub(super) struct DetachedPlan {
    plan: LogicalPlan,
    pub tables: Vec<TableId>,
}

impl DetachedPlan {
    pub fn new(plan: &LogicalPlan) -> Option<Self> {
        let mut tables = Vec::new();
        let plan = with_sources(plan, |scan| {
            tables.push(TableId::of(scan).ok_or_else(|| plan_datafusion_err!("not a table"))?);
            Ok(Arc::new(LogicalTableSource::new(scan.source.schema())))
        });
        plan.ok().map(|plan| Self { plan, tables })
    }

    pub fn attach(&self) -> Result<LogicalPlan> {
        let mut tables = self.tables.iter();
        with_sources(&self.plan, |_| {
            let table = tables.next().expect("a table was noted for each scan");
            Ok(provider_as_source(table.provider()?))
        })
    }
}

fn with_sources(
    plan: &LogicalPlan,
    mut source: impl FnMut(&TableScan) -> Result<Arc<dyn TableSource>>,
) -> Result<LogicalPlan> {
    let replaced = plan.clone().transform_up_with_subqueries(|node| {
        let LogicalPlan::TableScan(mut scan) = node else {
            return Ok(Transformed::no(node));
        };
        scan.source = source(&scan)?;
        Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
    });
    Ok(replaced?.data)
}
