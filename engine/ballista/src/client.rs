//! A context whose queries run on a cluster.

use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::extension::SessionStateExt;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::exec::Plan;
use crate::fragment::check_carried;

/// A context that sends its queries to the scheduler at `url`, such as `http://127.0.0.1:50050`.
///
/// `config` is usually [`session_config`](crate::session_config). Unlike Ballista's own client, this
/// one has spillring's corrections to SQL, and refuses a window that would not arrive intact. Plan
/// text with [`plan_sql`](spillring_datafusion::plan_sql) to get those that need the syntax.
pub fn connect(url: &str, config: SessionConfig) -> Result<SessionContext> {
    let stock = SessionStateBuilder::new()
        .with_default_features()
        .with_config(config)
        .build();
    let state = spillring_datafusion::install_dialect(stock.upgrade_for_ballista(url.to_owned())?);
    let planner = Checked(state.query_planner().clone());

    let id = state.session_id().to_owned();
    let builder = SessionStateBuilder::new_from_existing(state).with_session_id(id);
    Ok(builder.with_query_planner(Arc::new(planner)).build().into())
}

#[derive(Debug)]
struct Checked(Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for Checked {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let context = TaskContext::from(session);
        let check = |expr: &Expr| {
            if let Expr::WindowFunction(call) = expr {
                check_carried(call, &context)?;
            }
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(check)))?;
        self.0.create_physical_plan(plan, session).await
    }
}
