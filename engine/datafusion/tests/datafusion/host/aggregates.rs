use super::{MIB, Twins, random_keys};

#[tokio::test(flavor = "multi_thread")]
async fn groups_that_do_not_fit_spill_and_give_the_same_rows() {
    let queries = [
        "select count(*), sum(n * n), sum(m) from (select count(*) n, min(id) m from t group by s, k)",
        "select count(distinct s) from t",
        "select sum(n), max(m) from (select count(distinct id % 3) n, max(s) m from t group by k)",
        "select sum(f), max(m) from (select first_value(id order by s desc) f, max(s) m from t group by k)",
        "select count(*), sum(n * n) from (select count(*) n from t group by rollup (k, s))",
    ];
    for (limit_mib, threads) in [(4, 1), (16, 2), (1024, 3)] {
        let twins =
            Twins::new(limit_mib * MIB, threads).with("t", random_keys(8, 30_000, 40_000), 300);
        for sql in queries {
            twins.agree(sql).await;
        }
        let tiers = twins.runtime.stats().tiers;
        let has_spilled = tiers.iter().any(|tier| tier.bytes_written > 0);
        assert!(
            limit_mib == 16 || has_spilled == (limit_mib == 4),
            "{limit_mib} MiB"
        );
    }
}

#[tokio::test]
async fn one_list_of_a_quarter_of_the_limit_is_made() {
    let twins = Twins::new(24 * MIB, 1).with("t", random_keys(10, 6000, 1), 1000);
    twins
        .agree("select k, cardinality(array_agg(s)) from t group by k")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn distinct_rows_under_a_large_limit_clause_stay_within_memory() {
    let twins = Twins::new(4 * MIB, 1).with("t", random_keys(11, 30_000, 10), 300);
    for tail in ["limit 50000", "order by s limit 20000"] {
        let sql = format!("select count(*), max(s) from (select distinct s from t {tail})");
        twins.agree(&sql).await;
    }
    assert!(twins.runtime.stats().memory.peak_bytes <= 4 * MIB);
}

#[tokio::test(flavor = "multi_thread")]
async fn grouping_by_computed_text_on_several_threads_ends() {
    let twins = Twins::new(16 * MIB, 2).with("t", random_keys(12, 60_000, 60_000), 300);
    let groups = "select s || 'x', count(*) n from t group by 1";
    for _ in 0..3 {
        let sql = format!("select count(*), sum(n) from ({groups})");
        twins.agree(&sql).await;
    }
}
