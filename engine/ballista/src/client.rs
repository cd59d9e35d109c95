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
/// one keeps `RANGE` offsets from being rounded, and refuses a window that would not arrive intact.
pub fn connect(url: &str, config: SessionConfig) -> Result<SessionContext> {
    let stock = SessionStateBuilder::new()
        .with_default_features()
        .with_config(config)
        .build();
    let state = stock.upgrade_for_ballista(url.to_owned())?;
    let planner = Checked(state.query_planner().clone());
    let mut rules = state.analyzer().rules.clone();
    rules.insert(0, spillring_datafusion::frame_rule());

    let id = state.session_id().to_owned();
    let mut builder = SessionStateBuilder::new_from_existing(state).with_session_id(id);
    builder.analyzer().get_or_insert_default().rules = rules;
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
