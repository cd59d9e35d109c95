use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, StringArray};
use parquet::file::metadata::SortingColumn;

use super::{Files, batch, groups_of, integers};

/// A file in row groups of two that declares itself sorted by `a`, then `b`, with NULLs last.
fn sorted(a: ArrayRef, descending: bool) -> Files {
    let key = |column_idx| SortingColumn {
        column_idx,
        descending,
        nulls_first: false,
    };
    let b = integers(vec![0; a.len()]);
    let properties = groups_of(2).set_sorting_columns(Some(vec![key(0), key(1)]));
    Files::of(&batch([("a", a), ("b", b)]), properties)
}

async fn sorts(files: &Files, order: &str) -> bool {
    let plan = files
        .plan(&format!("select a, b from t order by {order}"))
        .await;
    plan.contains("SortExec")
}

#[tokio::test]
async fn a_declared_order_holds_where_the_row_groups_follow_one_another() {
    let rising = sorted(integers(0..6), false);
    assert!(!sorts(&rising, "a, b").await);
    assert!(!sorts(&rising, "a nulls first").await);
    assert!(sorts(&rising, "a desc").await);
    assert!(sorts(&rising, "b").await);
    assert!(!sorts(&sorted(integers((0..6).rev()), true), "a desc").await);
    let words = Arc::new(StringArray::from(vec!["a", "b", "z", "é"]));
    assert!(!sorts(&sorted(words, false), "a").await);

    let touching = sorted(integers([0, 1, 1, 2]), false);
    assert!(!sorts(&touching, "a").await);
    assert!(sorts(&touching, "a, b").await);
    assert!(sorts(&sorted(integers([0, 2, 1, 3]), false), "a").await);
}

#[tokio::test]
async fn nulls_keep_an_order_only_at_the_declared_end() {
    let at_end = sorted(integers([Some(0), Some(1), Some(2), None]), false);
    assert!(!sorts(&at_end, "a").await);
    assert!(sorts(&at_end, "a nulls first").await);
    assert!(
        sorts(
            &sorted(integers([Some(0), None, Some(2), Some(3)]), false),
            "a"
        )
        .await
    );
}

#[tokio::test]
async fn statistics_that_hide_a_nan_neither_order_nor_prune() {
    let files = sorted(
        Arc::new(Float64Array::from(vec![0.0, f64::NAN, 1.0, 2.0])),
        false,
    );
    assert!(sorts(&files, "a").await);
    assert_eq!(
        files
            .query(1, "select a from t where a > 5")
            .await
            .unwrap()
            .num_rows(),
        1
    );
}

#[tokio::test]
async fn a_scan_reads_only_the_columns_and_row_groups_that_it_needs() {
    let written = batch([("id", integers(0..1000)), ("other", integers(0..1000))]);
    let files = Files::of(&written, groups_of(100));
    for (clause, groups, rows) in [
        ("where id between 250 and 349", 2, 100),
        ("where id > 5000", 0, 0),
        ("where id % 2 = 0", 10, 500),
        ("limit 101", 2, 101),
        ("limit 5 offset 298", 4, 5),
        ("where id % 100 = 0 limit 7", 10, 7),
    ] {
        let sql = format!("select id from t {clause}");
        let plan = files.plan(&sql).await;
        assert!(
            plan.contains(&format!("columns=[id], row_groups={groups},")),
            "{plan}"
        );
        assert_eq!(
            files.query(2, &sql).await.unwrap().num_rows(),
            rows,
            "{sql}"
        );
    }
    let count = "select count(*) from t";
    assert!(!files.plan(count).await.contains("ParquetScanExec"));
    assert_eq!(
        files.query(2, count).await.unwrap().columns(),
        [integers([1000])]
    );
}
