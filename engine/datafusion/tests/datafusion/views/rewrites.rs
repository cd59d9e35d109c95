//! Which queries a view answers without being named, and which it must leave alone.

use super::{Fixture, TOTALS};

#[tokio::test]
async fn averages_of_one_region_come_from_counts_and_sums() {
    let db = Fixture::new().await;
    db.view(TOTALS).await;
    let sql = "select dept, avg(pay) from staff where region = 'north' group by dept";
    db.answered(&[
        sql,
        "select dept, avg(pay) from staff where region = 'nowhere' group by dept",
        "select avg(pay), sum(pay), count(pay), count(*) from staff where region = 'nowhere'",
        "select avg(pay), sum(pay), count(pay), count(*) from staff where dept = 3",
        "select avg(pay), count(*) from staff where region is null",
    ])
    .await;
    assert!(db.run(sql).await.contains(&"3|NULL".to_owned()));

    let hits = db.hits().await;
    let plans = db.run(&format!("explain {sql}")).await;
    assert!(plans[0].contains("TableScan: v"), "{plans:?}");
    assert!(plans[1].contains("SpillringViewExec: view=v"), "{plans:?}");
    assert!(!plans[1].contains("DataSourceExec"), "{plans:?}");
    assert_eq!(db.hits().await, hits, "EXPLAIN reads nothing");
    let analysed = db.run(&format!("explain analyze {sql}")).await;
    assert!(analysed[0].contains("SpillringViewExec"), "{analysed:?}");
}

#[tokio::test]
async fn groups_roll_up_only_where_that_is_exact() {
    let db = Fixture::new().await;
    db.view(
        "select dept, region, day, count(*), sum(pay), avg(bonus), avg(score), min(pay), max(score) as top,
            median(pay), count(distinct pay), sum(pay) filter (where score > 3) as good, bool_or(pay > 90), bit_xor(id)
        from staff where id >= 10 group by day, dept, region",
    )
    .await;
    db.answered(&[
        "select region, sum(bonus), avg(bonus), avg(score), count(score) from staff where id >= 10 group by region",
        "select min(pay), max(day), count(distinct region) from staff s where s.id >= 10",
        "select dept % 2, max(score), bool_or(pay > 90), bit_xor(id) from staff where id >= 10 group by 1",
        "select date_trunc('month', day), avg(pay) filter (where score > 3) from staff where id >= 10 group by 1",
        "select dept, count(*) from staff where id >= 10 and day > '2024-11-01' group by dept having sum(pay) > 9",
        "select median(pay), count(distinct pay) from staff where dept = 1 and id >= 10 group by region, day, dept",
        "select distinct region from staff where id >= 10",
        "select dept, rank() over (order by sum(pay)) from staff where id >= 10 group by dept",
        "select id from staff where pay > (select avg(pay) from staff where id >= 10)",
    ])
    .await;
    db.unanswered(&[
        "select dept, count(*) from staff group by dept",
        "select dept, count(*) from staff where id >= 11 group by dept",
        "select dept, count(*) from staff where id >= 10 and pay > 5 group by dept",
        "select dept, median(pay) from staff where id >= 10 group by dept",
        "select dept, count(distinct pay) from staff where id >= 10 group by dept",
        "select dept, max(pay) from staff where id >= 10 group by dept",
        "select sum(dept) from staff where id >= 10",
        "select max(score) from staff where id >= 10",
        "select dept, sum(pay) filter (where score > 4) from staff where id >= 10 group by dept",
        "select dept, count(*) from staff where id >= 10 group by rollup(dept)",
    ])
    .await;
}

#[tokio::test]
async fn a_view_that_lost_groups_or_has_none_is_not_rolled_up() {
    let db = Fixture::new().await;
    db.view(&format!("{TOTALS} having count(*) > 20")).await;
    db.answered(&["select sum(pay), region from staff group by region, dept having count(*) > 30"])
        .await;
    db.unanswered(&["select dept, count(*) from staff group by dept", TOTALS])
        .await;

    db.view("select count(*) as n from staff where id < 0")
        .await;
    db.check("select count(*) from staff where id < 0 and 1 = 0")
        .await;
    db.answered(&["select count(*) + 1 from staff where id < 0"])
        .await;
    db.unanswered(&["select count(*) from staff where id < 0 group by 'a' || 'b'"])
        .await;
}

#[tokio::test]
async fn an_average_is_right_where_the_sum_of_all_groups_overflows() {
    let db = Fixture::new().await;
    db.table(
        "big",
        "select value % 2 as k, 1152921504606846976 as x from range(8)",
    )
    .await;
    db.view("select k, sum(x), count(x) from big group by k")
        .await;
    db.answered(&["select avg(x) from big"]).await;
}

#[tokio::test]
async fn nothing_is_computed_from_a_key_that_stands_for_both_zeros() {
    let db = Fixture::new().await;
    db.table(
        "zeros",
        "select cast(column1 as double) as x, 1 as k from (values ('0'), ('-0'), ('-0'))",
    )
    .await;
    db.view("select x, k, count(*) from zeros group by x, k")
        .await;
    db.unanswered(&["select count(*) from zeros where cast(x as varchar) like '-%'"])
        .await;
    db.answered(&["select count(*) from zeros group by x"])
        .await;
}

#[tokio::test]
async fn narrower_filters_and_projections_read_the_view() {
    let db = Fixture::new().await;
    db.view("select pay * 2 as twice, region, id, dept from staff where id between 50 and 400 and region in ('north', 'west')").await;
    db.answered(&[
        "select id as x, pay * 2 + 1 from staff s where region = 'north' and id > 60 and 400 >= id",
        "select dept, sum(pay * 2) from staff where id in (50, 63, 400) and region in ('west', 'north') group by dept",
        "select count(*) from staff where region = 'west' and id >= 50 and id < 400",
        "select a.id, b.pay from (select id from staff where id = 70 and region = 'north') a join staff b using (id)",
    ])
    .await;
    db.unanswered(&[
        "select id from staff where region = 'north' and id > 48 and id < 60",
        "select id from staff where region = 'north' and id > 60",
        "select id from staff where region in ('north', 'south') and id = 57",
        "select id from staff where region not in ('north') and id = 57",
        "select id from staff where id = 57 and (region = 'north' or dept = 2)",
        "select pay from staff where region = 'north' and id = 70",
        "select id from staff where region = 'north' and id = 70 and score > 1",
    ])
    .await;
}

#[tokio::test]
async fn every_pair_of_comparisons_gives_the_right_rows() {
    let db = Fixture::new().await;
    db.table("n", "select nullif(value, 0) as x from range(6)")
        .await;
    let operators = ["<", "<=", "=", "<>", ">=", ">"];
    for held in operators {
        db.view(&format!("select x from n where x {held} 3")).await;
        for wanted in operators {
            for bound in 2..=4 {
                let is_answered = db
                    .check(&format!("select x from n where x {wanted} {bound}"))
                    .await;
                assert!(is_answered || (held, 3) != (wanted, bound));
            }
        }
    }
}

#[tokio::test]
async fn windows_and_joins_match_whatever_their_aliases() {
    let db = Fixture::new().await;
    db.view("select id, dept, rank() over (partition by dept order by pay) as r, sum(pay) over (order by id) as s from staff").await;
    db.answered(&[
        "select sum(x.pay) over (order by x.id), x.id from staff x",
        "select id from (select id, rank() over (partition by dept order by pay) as place from staff) where place <= 2",
    ])
    .await;
    db.unanswered(&[
        "select sum(pay) over (order by id) from staff where dept = 1",
        "select sum(pay) over (order by id desc) from staff",
        "select sum(pay) over (order by id rows 2 preceding) from staff",
    ])
    .await;

    db.view("select a.dept, b.region, sum(a.pay) from staff a left join staff b on a.pay = b.id group by 1, 2").await;
    db.answered(&[
        "select q.region, sum(p.pay) from staff p left join staff q on p.pay = q.id group by 1",
    ])
    .await;
    db.unanswered(&[
        "select a.region, sum(a.pay) from staff a left join staff b on a.pay = b.id group by 1",
        "select a.dept, sum(b.pay) from staff a left join staff b on a.pay = b.id group by 1",
        "select a.dept, sum(a.pay) from staff a join staff b on a.pay = b.id group by 1",
        "select a.dept, sum(a.pay) from staff a left join staff b on a.id = b.pay group by 1",
    ])
    .await;
}

#[tokio::test]
async fn one_level_of_aggregates_is_not_taken_for_another() {
    let db = Fixture::new().await;
    let inner = "(select dept, sum(dept) as s from staff group by dept)";
    db.view(&format!("select s, count(*) from {inner} group by s"))
        .await;
    db.unanswered(&[&format!("select sum(dept) from {inner} group by s")])
        .await;
}

#[tokio::test]
async fn a_view_keeps_its_order() {
    let db = Fixture::new().await;
    db.run("set datafusion.execution.batch_size = 16").await;
    for query in [
        "select id, pay from staff order by score desc, id",
        "select id, pay from staff order by score desc, id limit 100 offset 7",
        "select dept, sum(pay) as pay from staff group by dept order by max(score), dept desc",
        "select id, pay from staff where dept in (select id from staff where id < 3) order by id desc",
    ] {
        db.view(query).await;
        db.answered(&[&format!("{query} -- ordered")]).await;
        let expected = super::rows(&db.plain, query).await.unwrap();
        assert_eq!(db.run("select * from v").await, expected, "{query}");
    }
    db.view("select id from staff order by id limit 20").await;
    db.unanswered(&[
        "select id from staff order by id desc limit 20",
        "select id from staff where id > 5 order by id limit 20",
    ])
    .await;
}

#[tokio::test]
async fn any_repeatable_query_is_answered_by_name() {
    let db = Fixture::new().await;
    for query in [
        "select dept, region, count(*) as n, grouping(dept) as g from staff group by cube(dept, region)",
        "select id from staff where id < 3 union select pay from staff",
        "select id from staff a where pay > (select avg(pay) from staff b where a.dept = b.dept)",
        "select unnest([id, pay]) as x, named_struct('a', region) as s, [score] as l, null as nothing from staff",
        "select arrow_cast(region, 'Dictionary(Int32, Utf8)') as d, arrow_cast(repeat(region, 9), 'Utf8View') as w from staff",
        "select distinct on (dept) dept, id from staff order by dept, id desc",
        "select id from staff where id < 0",
        "values (1, 'a'), (2, null)",
    ] {
        db.view(query).await;
        db.answered(&["select * from v", "select count(*) from v a, v b"])
            .await;
    }
}

#[tokio::test]
async fn a_volatile_query_is_evaluated_for_each_row_of_a_view() {
    let db = Fixture::new().await;
    db.view("select id, day from staff").await;
    db.answered(&[
        "select count(distinct r) from (select id, random() as r from staff) where r = r",
        "select id from staff where day < current_date()",
    ])
    .await;
}

#[tokio::test]
async fn expressions_that_double_at_every_level_are_planned_in_time() {
    let db = Fixture::new().await;
    let doubled = (0..14).fold("select id as x from staff".to_owned(), |inner, _| {
        format!("select x + x as x from ({inner})")
    });
    db.view(&doubled).await;
    db.answered(&["select * from v"]).await;
}
