use super::{MIB, Twins, pieces, random_keys};

/// Every kind of join of `a` and `b`. Each keeps the text of both, so that neither side is small.
fn queries() -> Vec<String> {
    let on = "a.k = b.k and (a.id + b.id) % 3 > 0 and length(a.s || b.s) > 0";
    let of = |side: &str| format!("count({side}.s), sum({side}.id), max({side}.s)");
    let (a, b) = (of("a"), of("b"));
    let mut queries = Vec::new();
    for kind in ["inner", "left", "right", "full"] {
        queries.push(format!(
            "select count(*), sum(a.id * b.id), {a}, {b} from a {kind} join b on {on}"
        ));
    }
    for kind in ["semi", "anti"] {
        queries.push(format!("select {a} from a left {kind} join b on {on}"));
        queries.push(format!("select {b} from a right {kind} join b on {on}"));
    }
    queries.push(format!(
        "select {a} from a where id < 9 or exists (select 1 from b where {on})"
    ));
    queries
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_join_is_divided_when_its_build_side_does_not_fit() {
    for (limit_bytes, threads, rows) in [(4 * MIB, 1, 1000), (16 * MIB, 2, 3500)] {
        let twins = Twins::new(limit_bytes, threads)
            .with("a", random_keys(1, rows, 6000), 4000)
            .with("b", random_keys(2, rows + 100, 6000), 4000);
        for sql in queries() {
            assert!(pieces(&twins.agree(&sql).await) > 0, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_join_that_fits_is_not_divided() {
    let twins = Twins::new(256 * MIB, 2)
        .with("a", random_keys(3, 3000, 4000), 1000)
        .with("b", random_keys(4, 4000, 4000), 1000);
    for sql in queries() {
        assert_eq!(pieces(&twins.agree(&sql).await), 0, "{sql}");
    }
}

#[tokio::test]
async fn one_key_with_more_rows_than_fit_joins_in_blocks() {
    let hot = (0..4000).map(|row| Some(if row % 100 == 0 { row } else { 7 }));
    let twins = Twins::new(4 * MIB, 1).with("a", hot, 1000).with(
        "b",
        (0..5000).map(|row| Some(row / 2)),
        1000,
    );
    for sql in queries() {
        assert!(pieces(&twins.agree(&sql).await) > 0, "{sql}");
    }
    assert!(twins.runtime.stats().memory.peak_bytes <= 4 * MIB);
}

#[tokio::test]
async fn not_in_sees_a_null_anywhere_in_its_list() {
    let twins = Twins::new(4 * MIB, 2)
        .with("a", random_keys(5, 5000, 9000), 1000)
        .with("b", random_keys(6, 3000, 9000), 1);
    for others in ["true", "k is not null", "id < 0 or k > 99999"] {
        let sql = format!(
            "select count(*), sum(id), max(s) from a where k not in (select k from b where {others})"
        );
        twins.agree(&sql).await;
    }
}

#[tokio::test]
async fn a_divided_join_claims_no_order_and_can_match_nulls() {
    let twins = Twins::new(8 * MIB, 1)
        .with("a", random_keys(7, 4000, 5000), 1000)
        .with("b", (0..6000).map(|row| (row > 3).then_some(row)), 1000);
    let steps = "select b.id - lag(b.id) over (order by b.id) step, length(a.s || b.s) width
        from a join b on a.k is not distinct from b.k";
    let sql = format!("select sum(abs(step)), sum(width) from ({steps})");
    assert!(pieces(&twins.agree(&sql).await) > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_without_keys_neither_repeats_nor_loses_rows() {
    let twins = Twins::new(4 * MIB, 2)
        .with("a", random_keys(8, 600, 900), 8000)
        .with("b", random_keys(9, 500, 900), 8000);
    let on = "a.k > b.k + 300 and a.k < b.k + 303";
    let totals = "count(*), sum(a.id), sum(b.id), max(a.s), max(b.s)";
    for kind in ["inner", "left", "right", "full"] {
        let sql = format!("select {totals} from a {kind} join b on {on}");
        assert!(pieces(&twins.agree(&sql).await) > 0, "{sql}");
    }
    let absent = format!("not exists (select 1 from b where {on})");
    let sql = format!("select count(*), sum(id), max(s) from a where {absent}");
    twins.agree(&sql).await;
}
