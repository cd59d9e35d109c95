use super::Session;

#[tokio::test]
async fn integer_arithmetic_is_exact_or_an_error() {
    let session = Session::new();
    let table = "create table t(k int, i int, b bigint) as values \
        (1, 2147483647, 9223372036854775807), (1, -2147483648, 5), (2, null, -9)";
    session.run(table).await.unwrap();
    let overflows = [
        "select i + k from t",
        "select i - k from t",
        "select -i from t",
        "select 2 * b from t",
        "select 9223372036854775807 + 1",
        "select v + 1 from (select 9223372036854775807 v)",
        "values (4611686018427387904 * 2)",
        "select k from t where b + 1 < 0",
        "select max(b * b) over () from t",
        "select count(*) from t group by rollup (b + k)",
        "select count(*) from t x join t y on x.b + 1 = y.b",
        "select (select max(b + 1) from t)",
        "select k, sum(b) from t group by k",
        "select sum(distinct b) from t where k = 1",
    ];
    session
        .refuses(&overflows.map(|sql| (sql, "overflow")))
        .await;
    session
        .gives(&[
            ("select sum(b) from t", "9223372036854775803"),
            (
                "select i::bigint + k from t order by b",
                "NULL|-2147483647|2147483648",
            ),
            (
                "select case when b < 9 then b * 2 end from t order by b",
                "-18|10|NULL",
            ),
            (
                "select nullif(b, 9223372036854775807) + 1 from t order by b",
                "-8|6|NULL",
            ),
            (
                "select up - down from (select b, rank() over (order by b) up, \
                 row_number() over (order by b desc) down from t) order by b",
                "-2|0|2",
            ),
        ])
        .await;
}

#[tokio::test]
async fn a_default_of_lead_is_not_truncated() {
    let last = |call: &str| {
        format!(
            "select v, arrow_typeof(v) from (select n, {call} over (order by n) v \
             from (values (1::int), (2::int)) t(n)) where n = 2"
        )
    };
    Session::new()
        .gives(&[
            (last("lead(n, 1, 2.25)"), "2.25 Float64"),
            (last("lead(n, 1, n / 8.0)"), "0.25 Float64"),
            (last("lead(n, 1, 3000000000)"), "3000000000 Int64"),
            (last("lead(n, 1, -1)"), "-1 Int32"),
        ])
        .await;
}

#[tokio::test]
async fn at_time_zone_keeps_an_instant() {
    Session::new()
        .gives(&[
            (
                "select v at time zone 'Asia/Tokyo' from (select timestamptz '2024-03-01 20:00:00+02' v)",
                "2024-03-02T03:00:00+09:00",
            ),
            ("select to_timestamp(0) at time zone 'Asia/Tokyo'", "1970-01-01T09:00:00+09:00"),
            ("select to_unixtime(now() at time zone 'Asia/Tokyo') = to_unixtime(now())", "true"),
            (
                "select timestamp '2024-03-01 20:00:00' at time zone 'Asia/Tokyo'",
                "2024-03-01T20:00:00+09:00",
            ),
        ])
        .await;
}

#[tokio::test]
async fn the_year_9999_can_be_compared() {
    let session = Session::new();
    let table = "create table t(id int, day date, us timestamp(6), ns timestamp(9)) as values \
        (1, '9999-12-31', '9999-12-31', '2020-01-01 00:00:00.000000001'), \
        (2, '2020-01-01', '2020-01-01', '2020-01-01 00:00:00.000000001'), \
        (3, '0001-01-01', null, null)";
    session.run(table).await.unwrap();
    let cases = [
        ("us = '9999-12-31'", "1"),
        ("us > '2021-01-01'", "1"),
        ("us in ('9999-12-31', '2020-01-01')", "1|2"),
        ("now() between '2001-01-01' and us", "1"),
        ("coalesce(us, now()) > now() - interval '1 day'", "1|3"),
        ("coalesce(ns, '9999-12-31') > now()", "3"),
        ("day > now()", "1"),
        ("day::timestamp < timestamp '2019-01-01'", "3"),
        ("day = us", "1|2"),
        ("ns < timestamp '9999-12-31'", "1|2"),
        ("ns < '9999-12-31'", "1|2"),
        ("ns > us", "2"),
        ("us < '2020-01-01 00:00:00.000000001' and id = 2", "2"),
        ("us - now() > us - us", "1"),
    ];
    let cases =
        cases.map(|(test, ids)| (format!("select id from t where {test} order by id"), ids));
    session.gives(&cases).await;
    let both = "values (timestamp '2020-01-01'), (timestamp '9999-12-31')";
    session
        .gives(&[(both, "2020-01-01T00:00:00|9999-12-31T00:00:00")])
        .await;
}
