//! Makes an external table find a partition whose folder name is percent-encoded.
//!
//! For `k = 'a@b'` DataFusion lists only the folder `k=a@b`, although DuckDB and our own writer name
//! it `k=a%40b`. Written as `(k = 'a@b') IS TRUE`, the filter is instead tested against the decoded
//! name of every folder.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct MatchEncodedFolders;

impl OptimizerRule for MatchEncodedFolders {
    fn name(&self) -> &str {
        "spillring_match_encoded_folders"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        mut plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let mut has_changed = false;
        if let LogicalPlan::TableScan(scan) = &mut plan
            && let Ok(provider) = source_as_provider(&scan.source)
            && let Some(table) = provider.downcast_ref::<ListingTable>()
        {
            let keys = &table.options().table_partition_cols;
            for filter in &mut scan.filters {
                if let Some((column, value)) = as_equality(filter)
                    && keys.iter().any(|(key, _)| key == column)
                    && !has_one_spelling(value)
                {
                    *filter = filter.clone().is_true();
                    has_changed = true;
                }
            }
        }
        Ok(Transformed::new_transformed(plan, has_changed))
    }
}

/// The column and the constant of `column = constant`.
fn as_equality(filter: &Expr) -> Option<(&str, &ScalarValue)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else {
        return None;
    };
    match (left.as_ref(), right.as_ref()) {
        (Expr::Column(column), Expr::Literal(value, _))
        | (Expr::Literal(value, _), Expr::Column(column)) => {
            (*op == Operator::Eq).then_some((column.name.as_str(), value))
        }
        _ => None,
    }
}

/// Whether every writer spells the value in a folder's name as DataFusion prints it.
fn has_one_spelling(value: &ScalarValue) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    match value.try_as_str().flatten() {
        Some(text) => text.chars().all(is_plain) && !text.eq_ignore_ascii_case("null"),
        None => value.data_type().is_integer() || matches!(value, ScalarValue::Date32(_)),
    }
}
