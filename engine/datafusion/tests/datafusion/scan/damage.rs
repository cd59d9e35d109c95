use std::fs;

use super::values::assorted;
use super::{Files, groups_of, seeded};

async fn failure(files: &Files) -> String {
    let message = files
        .query(1, "select * from t")
        .await
        .unwrap_err()
        .to_string();
    assert!(message.contains("part-0.parquet"), "{message}");
    message
}

#[tokio::test]
async fn a_truncated_or_missing_file_is_named() {
    let files = Files::of(&assorted(&mut seeded(3), 200), groups_of(100));
    let whole = fs::read(&files.paths[0]).unwrap();
    let tail = &whole[whole.len() / 2..];
    for remnant in [&whole[..0], &whole[..5], &whole[..whole.len() - 1], tail] {
        fs::write(&files.paths[0], remnant).unwrap();
        failure(&files).await;
    }
    fs::remove_file(&files.paths[0]).unwrap();
    assert!(failure(&files).await.contains("No such file"));
}

#[tokio::test]
async fn a_file_that_changes_under_its_table_is_refused() {
    let files = Files::of(&assorted(&mut seeded(4), 200), groups_of(100));
    let table = files.context(1).unwrap().table("t").await.unwrap();
    fs::write(&files.paths[0], "something else").unwrap();
    let message = table.collect().await.unwrap_err().to_string();
    assert!(
        message.contains("part-0.parquet") && message.contains("it has changed"),
        "{message}"
    );
}

#[tokio::test]
async fn damage_anywhere_gives_rows_or_an_error_that_names_the_file() {
    let mut rng = seeded(5);
    let files = Files::of(&assorted(&mut rng, 60), groups_of(60));
    let whole = fs::read(&files.paths[0]).unwrap();
    let mut failures = 0;
    for _ in 0..150 {
        let mut damaged = whole.clone();
        for _ in 0..4 {
            damaged[rng.usize(..whole.len())] = rng.u8(..);
        }
        fs::write(&files.paths[0], damaged).unwrap();
        if let Err(error) = files.query(1, "select * from t").await {
            assert!(error.to_string().contains("part-0.parquet"), "{error}");
            failures += 1;
        }
    }
    assert!(failures > 30, "only {failures} failures");
}
