use super::Session;

#[tokio::test]
async fn statements_change_a_table_and_count_their_rows() {
    let cases = [
        (
            "create temp table t as select value a, 'x' b from range(5)",
            "",
        ),
        ("insert into t values (5, null)", "1"),
        ("insert into t select a + 10, b from t where a < 2", "2"),
        (
            "update t set b = 'y', a = a * 2 where a between 3 and 5",
            "3",
        ),
        ("select * from t", "0 x|1 x|2 x|6 y|8 y|10 y|10 x|11 x"),
        (
            "update t u set a = 100 / u.a where u.a > 9 and b = 'y'",
            "1",
        ),
        ("delete from t where a in (select value from range(2))", "2"),
        (
            "delete from t where a > (select min(a) from t m where m.b = t.b)",
            "4",
        ),
        ("delete from t where null", "0"),
        ("select * from t order by a", "2 x|6 y"),
        ("create or replace table t as select b, a + 1 a from t", ""),
        ("create table if not exists t as select 1", ""),
        ("select * from t order by a", "x 3|y 7"),
        ("insert overwrite t select b, a from t where a = 7", "1"),
        ("truncate table t", "1"),
        ("select count(*) from t", "0"),
    ];
    Session::new().gives(&cases).await;
}

#[tokio::test]
async fn a_failed_statement_changes_nothing() {
    let session = Session::new();
    let setup = [
        ("create table t(a bigint not null, b text default 'd')", ""),
        ("insert into t(a) values (0), (1)", "2"),
    ];
    session.gives(&setup).await;
    let failing = [
        (
            "insert into t(a) select 1 / (value - 30000) from range(40000)",
            "zero",
        ),
        ("create or replace table t as select 1 / a from t", "zero"),
        ("update t set a = null where a = 1", "NOT NULL"),
        ("delete from t limit 1", "LIMIT"),
        ("create table t(a int)", "already exists"),
        ("create table u as select * from t, t v", "two columns"),
    ];
    session.refuses(&failing).await;
    session.gives(&[("select * from t", "0 d|1 d")]).await;
}

#[tokio::test]
async fn an_update_does_not_undo_a_concurrent_insert() {
    let session = Session::new();
    session.run("create table t as select 1 a").await.unwrap();
    let update = session.ctx.sql("update t set a = 2").await.unwrap();
    let update = update.create_physical_plan().await.unwrap();
    session.run("insert into t values (7)").await.unwrap();
    let outcome = datafusion::physical_plan::collect(update, session.ctx.task_ctx()).await;
    assert!(outcome.unwrap_err().to_string().contains("run this again"));
    session.gives(&[("select * from t", "1|7")]).await;
}

#[tokio::test]
async fn any_columns_of_a_wide_table_of_several_segments_come_back() {
    let session = Session::new();
    let columns = Vec::from_iter((0..20).map(|c| format!("value + {c} c{c}"))).join(", ");
    let rest = "[value] l, arrow_cast(value::text, 'Dictionary(Int32, Utf8)') d";
    let create = format!("create table t as select {columns}, {rest} from range(200000)");
    let cases = [
        (create.as_str(), ""),
        (
            "select count(*) from t where c19 - c0 = 19 and c7 = l[1] + 7",
            "200000",
        ),
        (
            "select d, c11, c10, c2 from t limit 1 offset 199999",
            "199999 200010 200009 200001",
        ),
    ];
    session.gives(&cases).await;
}
