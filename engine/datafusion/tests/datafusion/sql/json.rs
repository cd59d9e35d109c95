use super::Session;

async fn session() -> Session {
    let session = Session::new();
    let table = r#"create table t(n int, j text) as values
        (1, '{"a": {"b": 7, "c d": [10, "x"]}, "s": "one"}'), (2, '{"s": null}'), (3, null)"#;
    session.run(table).await.unwrap();
    session
}

#[tokio::test]
async fn arrows_and_paths_extract_json_or_text() {
    let first = |value: &str| format!("select {value} from t where n = 1");
    let cases = [
        (first("j -> 's'"), "\"one\""),
        (first("j ->> 's'"), "one"),
        (first("j -> 'a' ->> 'b'"), "7"),
        (first("(j -> 'a' -> 'b')::int + 1"), "8"),
        (first("j -> 'a' -> 'c d' ->> 1"), "x"),
        (first("j ->> 'missing'"), "NULL"),
        (first("j ->> '$.a.\"c d\"[0]'"), "10"),
        (first("json_extract(j, '$.a.b')"), "7"),
        (first("json_extract_string(j, 's')"), "one"),
        (first("json_get_int(j, 'a', 'b') * 2"), "14"),
    ];
    let session = session().await;
    session.gives(&cases).await;
    let refused = [
        (first("j ->> '$.a[*]'"), "JSON path"),
        (first("j -> -1"), "negative index"),
    ];
    session.refuses(&refused).await;
}

#[tokio::test]
async fn arrows_bind_more_tightly_than_comparisons() {
    let rows = |filter: &str| format!("select n from t where {filter} order by n");
    let cases = [
        (rows("j ->> 's' = 'one'"), "1"),
        (rows("'one' = j ->> 's' or n = 3"), "1|3"),
        (rows("j ->> 's' is null"), "2|3"),
        (rows("j ->> 's' in ('one', 'two')"), "1"),
        (rows("j ->> 's' || '!' like 'o%!'"), "1"),
    ];
    session().await.gives(&cases).await;
}
