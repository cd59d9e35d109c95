use super::Session;

type Value = Option<i64>;
type Row = [Value; 3];

fn show<T: ToString>(value: Option<T>) -> String {
    value.map_or("NULL".to_owned(), |value| value.to_string())
}

/// Creates a table `(id, x, y, g)` of small numbers and NULLs.
async fn table(session: &Session, name: &str, count: usize, rng: &mut fastrand::Rng) -> Vec<Row> {
    let mut value = || (rng.u8(..6) > 0).then(|| rng.i64(0..4));
    let rows: Vec<Row> = (0..count).map(|_| [value(), value(), value()]).collect();
    let text = rows.iter().enumerate();
    let text = text.map(|(id, row)| format!("({id}, {})", row.map(show).join(", ")));
    let text = text.collect::<Vec<_>>().join(", ");
    let create = format!("create table {name}(id int, x int, y bigint, g int) as values {text}");
    session.run(&create).await.unwrap();
    rows
}

fn compare(left: Value, right: Value, holds: fn(&i64, &i64) -> bool) -> Option<bool> {
    Some(holds(&left?, &right?))
}

fn any(tests: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let tests: Vec<_> = tests.collect();
    match tests.contains(&Some(true)) {
        true => Some(true),
        false => (!tests.contains(&None)).then_some(false),
    }
}

fn not(test: Option<bool>) -> Option<bool> {
    test.map(|test| !test)
}

#[tokio::test]
async fn membership_follows_three_valued_logic() {
    type Test = fn(&Row, &Row) -> Option<bool>;
    let both: Test = |a, b| not(any((0..2).map(|i| compare(a[i], b[i], i64::ne))));
    // Each is NOT ANY of its comparison.
    let tests: [(&str, Test); 4] = [
        ("a.x not in (select x", |a, b| compare(a[0], b[0], i64::eq)),
        ("2 not in (select y", |_, b| compare(Some(2), b[1], i64::eq)),
        ("a.x >= all (select y", |a, b| compare(a[0], b[1], i64::lt)),
        ("(a.x, a.y) not in (select x, y", both),
    ];
    let filters: [(&str, Test); 5] = [
        ("", |_, _| Some(true)),
        ("where g = 1", |_, b| compare(b[2], Some(1), i64::eq)),
        ("where b.g = a.g", |a, b| compare(b[2], a[2], i64::eq)),
        ("where b.g < a.g", |a, b| compare(b[2], a[2], i64::lt)),
        ("where b.g = a.g or a.g is null limit 99", |a, b| {
            Some(a[2].is_none() || a[2] == b[2])
        }),
    ];
    for seed in 0..2 {
        let (session, mut rng) = (Session::new(), fastrand::Rng::with_seed(seed));
        let outer = table(&session, "a", 40, &mut rng).await;
        let inner = table(&session, "b", 7, &mut rng).await;
        let mut cases = Vec::new();
        for ((test, compare), (filter, keeps)) in tests.iter().flat_map(|t| filters.map(|f| (t, f)))
        {
            let values = outer.iter().map(|a| {
                let rows = inner.iter().filter(|b| keeps(a, b) == Some(true));
                not(any(rows.map(|b| compare(a, b))))
            });
            let values: Vec<_> = values.collect();
            let ids = |keeps: fn(usize, Option<bool>) -> bool| {
                let ids = (0..values.len()).filter(|&id| keeps(id, values[id]));
                ids.map(|id| id.to_string()).collect::<Vec<_>>().join("|")
            };
            let test = format!("{test} from b {filter})");
            let shown: Vec<_> = values.iter().copied().map(show).collect();
            cases.extend([
                (format!("select {test} from a order by id"), shown.join("|")),
                (
                    format!("select id from a where {test} order by id"),
                    ids(|_, value| value == Some(true)),
                ),
                (
                    format!("select id from a where {test} or id < 3 order by id"),
                    ids(|id, value| value == Some(true) || id < 3),
                ),
            ]);
        }
        println!("seed {seed}");
        session.gives(&cases).await;
    }
}

#[tokio::test]
async fn a_correlated_subquery_sees_only_its_own_rows() {
    let session = Session::new();
    let table = "create table t(n int, g int) as values (1, 1), (2, 1), (3, 1), (4, 2), (5, null)";
    session.run(table).await.unwrap();
    let tests = [
        (
            "3 in (select count(*) over () from t u where u.g = t.g)",
            "1|2|3",
        ),
        (
            "2 in (select count(*) over () from t u where u.n < t.n)",
            "3",
        ),
        ("0 in (select count(*) from t u where u.g = t.g)", "5"),
        (
            "exists (select max(n) from t u where u.n > t.n)",
            "1|2|3|4|5",
        ),
        (
            "exists (select 1 from t u where u.g = t.g limit 1 offset 1)",
            "1|2|3",
        ),
        (
            "n in (select n from t u where u.g = t.g order by n desc limit 2)",
            "2|3|4",
        ),
        (
            "n = (select n from t u where u.g = t.g order by -n limit 1)",
            "3|4",
        ),
        (
            "n in (select distinct on (g) n from t u where u.n >= t.n order by g, n)",
            "1|2|3|4|5",
        ),
        (
            "(select max(r) from (select rank() over (order by n) r from t u where u.g = t.g)) = 1",
            "4",
        ),
        ("(select count(*) from t u where u.n > t.n) < 2", "4|5"),
        (
            "2 in (select g from t u where u.n = t.n union all select t.n)",
            "2|4",
        ),
        (
            "exists (select 1 from t u where u.n not in (select v.n from t v where v.n >= t.n))",
            "2|3|4|5",
        ),
    ];
    let cases = tests.map(|(test, ids)| (format!("select n from t where {test} order by n"), ids));
    session.gives(&cases).await;
    session
        .gives(&[
            (
                "select c from t, lateral (select count(*) over () c from t u where u.g = t.g limit 1) \
                 order by n",
                "3|3|3|1",
            ),
            ("select count(*) from t group by n in (select g from t) order by 1", "2|3"),
            ("select n from t order by exists (select 1 from t u where u.g = t.n), n", "3|4|5|1|2"),
            ("select exists (select 1 from t), exists (select 1 from t where n > 9)", "true false"),
            (
                "select count(u.n) from t left join t u on t.n = u.n and u.n not in (select g from t)",
                "0",
            ),
        ])
        .await;
}

#[tokio::test]
async fn each_of_several_equal_select_lists_is_applied() {
    let rows = "(select 2 x, 7 y union all select 3, 8)";
    let nested = |lists: &[&str]| {
        let select = |from: String, list: &&str| format!("(select {list} from {from})");
        let query = lists.iter().fold(rows.to_owned(), select);
        format!("select * from {query} order by 1")
    };
    let cases = [
        (nested(&["x + 1 x", "x + 1 x", "x + 1 x"]), "5|6"),
        (nested(&["x + 1 x", "x + 1 x", "x"]), "4|5"),
        (nested(&["x * x x", "x * x x, 1 y", "x * x x"]), "256|6561"),
        (nested(&["y x, x y", "y x, x y"]), "2 7|3 8"),
        (nested(&["x z", "z + 1 x", "x z", "z + 1 x"]), "4|5"),
    ];
    Session::new().gives(&cases).await;
}
