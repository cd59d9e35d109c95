//! Aggregates that are DataFusion's or the user's, and what is left to DataFusion's operator.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    Accumulator, PartitionEvaluator, Volatility, create_udaf, create_udwf,
};

use super::Engine;

/// A product modulo a prime. It cannot retract a row, so stock DataFusion refuses it a moving frame.
#[derive(Debug)]
struct Product(i64);

const PRIME: i64 = 1_000_003;

impl Accumulator for Product {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Int64Type>().iter().flatten() {
            assert!(value >= 0, "a negative factor");
            self.0 = self.0 * value % PRIME;
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.0.into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

fn with_product_named(name: &str) -> Engine {
    let engine = Engine::new();
    engine.ctx.register_udaf(create_udaf(
        name,
        vec![DataType::Int64],
        Arc::new(DataType::Int64),
        Volatility::Immutable,
        Arc::new(|_| Ok(Box::new(Product(1)))),
        Arc::new(vec![DataType::Int64]),
    ));
    engine
}

#[tokio::test]
async fn a_users_aggregate_runs_on_the_segment_tree() {
    let engine = with_product_named("product");
    let sql = "select product(value) filter (where value % 3 > 0) \
        over (order by value rows 299 preceding) from range(1, 1001) order by value";
    let product = |last: i64| {
        let factors = ((last - 299).max(1)..=last).filter(|value| value % 3 > 0);
        factors
            .fold(1, |product, value| product * value % PRIME)
            .to_string()
    };
    assert_eq!(
        engine.rows(sql).await,
        (1..=1000).map(product).collect::<Vec<_>>()
    );

    let analysis = engine.text(&format!("explain analyze {sql}")).await;
    assert!(analysis.contains("CURRENT ROW: segment tree"), "{analysis}");
    let (_, tree_frames) = analysis.split_once("tree_frames=").unwrap();
    assert!(!tree_frames.starts_with('0'), "{analysis}");
}

#[tokio::test]
async fn a_users_aggregate_may_take_the_name_of_a_built_in() {
    let sql = "select sum(value) over (order by value) from range(2, 5) order by value";
    assert_eq!(with_product_named("sum").text(sql).await, "2|6|24");
}

#[tokio::test]
async fn a_panic_in_a_users_aggregate_fails_the_query_and_frees_its_memory() {
    let engine = with_product_named("product");
    let error = engine
        .error("select product(value) over (order by -value) from range(-5, 5)")
        .await;
    assert!(error.contains("a negative factor"), "{error}");
    engine
        .until("memory is back", |engine| engine.held_bytes() == 0)
        .await;
}

#[tokio::test]
async fn sketches_and_regressions_run_on_the_segment_tree() {
    let engine = Engine::new();
    let sql = "select approx_distinct(value % 2) over w, regr_slope(3 * value, value) over w, \
        approx_median(value * 0) over w from range(3) window w as (order by value rows 1 preceding) \
        order by value";
    assert_eq!(engine.text(sql).await, "1 NULL 0.0|2 3.0 0.0|2 3.0 0.0");
    assert!(!engine.plan(sql).await.contains("Fallback"));
}

/// A user's window function that gives each row its own value.
#[derive(Debug)]
struct Same;

impl PartitionEvaluator for Same {
    fn evaluate_all(&mut self, values: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        Ok(values[0].clone())
    }
}

fn with_window_function() -> Engine {
    let engine = Engine::new();
    let (result, same) = (
        Arc::new(DataType::Int64),
        Arc::new(|| Ok(Box::new(Same) as _)),
    );
    engine.ctx.register_udwf(create_udwf(
        "same",
        DataType::Int64,
        result,
        Volatility::Immutable,
        same,
    ));
    engine
}

#[tokio::test]
async fn only_a_users_window_function_is_left_to_datafusion_with_a_warning() {
    let engine = with_window_function();
    let sql = "select array_agg(x) over w, sum(x) over w, string_agg(x::text, '-') over (order by x), same(x) over w \
        from (values (3), (1), (2)) t(x) window w as (order by x range 1 preceding) order by x";
    assert_eq!(
        engine.text(sql).await,
        "[1] 1 1 1|[1, 2] 3 1-2 2|[2, 3] 5 1-2-3 3"
    );

    let analysis = engine.text(&format!("explain analyze {sql}")).await;
    assert!(analysis.contains("warning=same runs on"), "{analysis}");
    assert!(analysis.contains("memory is not bounded"), "{analysis}");
    assert!(analysis.contains("fallback_frames=3"), "{analysis}");
    assert!(analysis.contains("calls=[array_agg("), "{analysis}");
}

#[tokio::test]
async fn the_fallback_refuses_an_offset_that_it_would_misread() {
    let sql =
        "select same(x) over (order by x::tinyint range 200 preceding) from (values (1)) t(x)";
    let error = with_window_function().error(sql).await;
    assert!(error.contains("cast the key"), "{error}");
}

#[tokio::test]
async fn an_endless_stream_is_left_to_datafusion_only_where_it_would_need_a_sort() {
    let engine = Engine::new();
    let file = engine.folder.path().join("stream.csv");
    std::fs::write(&file, "ts,k\n1,7\n2,8\n3,7\n4,8\n").unwrap();
    let source = format!(
        "stored as csv with order (ts) location '{}'",
        file.display()
    );
    let create = "create unbounded external table u (ts bigint, k bigint)";
    engine
        .rows(&format!(
            "{create} {source} options ('format.has_header' 'true')"
        ))
        .await;
    for (window, falls_back, want) in [("", false, "1|3|6|10"), ("partition by k", true, "1|2|4|6")]
    {
        let sql = format!("select sum(ts) over ({window} order by ts) from u");
        assert_eq!(
            engine.plan(&sql).await.contains("Fallback"),
            falls_back,
            "{sql}"
        );
        let mut rows = engine.rows(&sql).await;
        rows.sort_by_key(|row| row.parse::<i64>().unwrap());
        assert_eq!(rows.join("|"), want, "{sql}");
    }
}
