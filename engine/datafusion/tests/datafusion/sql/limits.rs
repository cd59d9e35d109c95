use super::Session;

fn steps(count: usize, step: &str) -> String {
    let steps =
        (0..count).map(|n| format!(", s{} as ({})", n + 1, step.replace('#', &format!("s{n}"))));
    let steps: String = steps.collect();
    format!("with s0 as (select value v from range(1)){steps} select v from s{count} where v >= 0")
}

fn nested(count: usize, before: &str, after: &str) -> String {
    let (before, after) = (before.repeat(count), after.repeat(count));
    format!("select {before}value{after} from range(1)")
}

#[tokio::test]
async fn what_would_run_away_is_refused() {
    let keys: Vec<_> = (0..13).map(|n| format!("value + {n}")).collect();
    let chained = "limit of 1000 chained";
    Session::new()
        .refuses(&[
            ("explain ".repeat(50_000) + "select 1", chained),
            (nested(50_000, "", " in (1)"), chained),
            (nested(5_000, "", " = true"), chained),
            (nested(5_000, "", " like 'a'"), chained),
            (nested(9, "(", &(" + 1".repeat(900) + ")")), chained),
            (nested(40, "coalesce(", ", 1)"), "expands past its limit"),
            (
                nested(40, "(", " between true and true)"),
                "expands past its limit",
            ),
            (
                steps(40, "select v from # union all select v from #"),
                "expands past its limit",
            ),
            (
                steps(40, "select v + v v from #"),
                "a filter passes the limit",
            ),
            (steps(300, "select v from #"), "limit of 256 queries"),
            (
                format!("select 1 from range(1) group by cube ({})", keys.join(", ")),
                "limit of 4096 grouping sets",
            ),
            (
                format!("select 1 from t{}", ", t".repeat(300)),
                "limit of 256 tables",
            ),
        ])
        .await;
}

#[tokio::test]
async fn views_that_double_are_refused_before_they_grow_large() {
    let session = Session::new();
    session.run("create view v0 as select 1 v").await.unwrap();
    for n in 0..20 {
        let view = format!("create view v{} as from v{n} union all from v{n}", n + 1);
        if let Err(error) = session.run(&view).await {
            assert!(
                error.to_string().contains("limit of 20000 operators"),
                "{error}"
            );
            return;
        }
    }
    panic!("a view of a million tables was planned");
}

#[tokio::test]
async fn long_statements_that_do_not_grow_run() {
    Session::new()
        .gives(&[
            (nested(25, "coalesce(null, ", ")"), "0"),
            (nested(100, "", " + value"), "0"),
            (steps(20, "select v + 1 v from #"), "20"),
        ])
        .await;
}
