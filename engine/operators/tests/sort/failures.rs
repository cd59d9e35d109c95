//! A sort that cannot finish says why, and gives everything back.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use spillring::{Runtime, Share, Tier};
use spillring_operators::{Error, Sort, SortKey};

use crate::{assert_empty, runtime, sort_all};

fn noise(seed: u64) -> RecordBatch {
    let mut rng = fastrand::Rng::with_seed(seed);
    let keys: ArrayRef = Arc::new(Int64Array::from_iter_values(
        (0..20_000).map(|_| rng.i64(..)),
    ));
    RecordBatch::try_from_iter([("a", keys.clone()), ("b", keys)]).unwrap()
}

fn sort() -> Sort {
    let keys = vec![SortKey::new(0, Default::default())];
    Sort::new(noise(0).schema(), keys).unwrap().with_threads(2)
}

#[test]
fn no_input_gives_no_batch() {
    assert!(
        sort_all(&runtime(8 << 20), &sort(), &[], 2)
            .unwrap()
            .is_empty()
    );
    assert!(
        sort_all(&runtime(8 << 20), &sort(), &[noise(0).slice(0, 0)], 1)
            .unwrap()
            .is_empty()
    );
}

#[test]
fn a_key_outside_the_schema_is_refused() {
    let error =
        Sort::new(noise(0).schema(), vec![SortKey::new(2, Default::default())]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot sort by column 2: the input has 2 columns"
    );
}

#[test]
fn a_batch_of_other_types_is_refused() {
    let text: ArrayRef = Arc::new(StringArray::from(vec!["x"]));
    let batch = RecordBatch::try_from_iter([("a", text.clone()), ("b", text)]).unwrap();
    let error = sort_all(&runtime(8 << 20), &sort(), &[batch], 1).unwrap_err();
    assert!(error.to_string().contains("Utf8"), "{error}");
}

#[test]
fn one_failed_input_stops_the_endless_others() {
    let (runtime, sort) = (runtime(8 << 20), sort());
    let [pool] = runtime.admit_blocking([sort.share()]).unwrap();
    let input = |fails_at| {
        (0..).map(move |n| {
            if n == fails_at {
                Err(Error::Invalid("torn".into()))
            } else {
                Ok(noise(n))
            }
        })
    };
    let error = sort
        .run(&pool, vec![input(u64::MAX), input(5)])
        .unwrap_err();
    assert_eq!(error.to_string(), "torn");
    assert_empty(&runtime);
}

#[test]
fn a_full_tier_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let tier = Tier::new("small", folder.path()).with_capacity(1 << 20);
    let runtime = Runtime::builder()
        .with_memory_limit(2 << 20)
        .with_tier(tier)
        .build()
        .unwrap();
    let input: Vec<_> = (0..40).map(noise).collect();
    let error = sort_all(&runtime, &sort(), &input, 1).unwrap_err();
    assert!(error.to_string().contains("small"), "{error}");
    assert_empty(&runtime);
}

#[test]
fn output_dropped_halfway_frees_its_blocks() {
    let (runtime, sort) = (runtime(8 << 20), sort());
    let [pool] = runtime.admit_blocking([sort.share()]).unwrap();
    let mut sorted = sort
        .run(&pool, vec![(0..40).map(|seed| Ok(noise(seed)))])
        .unwrap();
    assert_eq!(sorted.row_count(), 800_000);
    sorted.next().unwrap().unwrap();
    drop(sorted);
    assert_empty(&runtime);
}

#[test]
fn a_sort_finishes_though_a_neighbour_takes_all_that_is_not_promised() {
    let (runtime, sort) = (runtime(16 << 20), sort());
    let shares = [sort.share(), Share::named("greedy").expecting(0)];
    let [pool, greedy] = runtime.admit_blocking(shares).unwrap();
    let sorted = sort
        .run(&pool, vec![(0..30).map(|seed| Ok(noise(seed)))])
        .unwrap();
    let (mut taken, mut rows) = (greedy.empty_reservation(), 0);
    for batch in sorted {
        rows += batch.unwrap().num_rows();
        while taken.resize_blocking(taken.bytes() + (32 << 10)).is_ok() {}
    }
    assert_eq!(rows, 600_000);
}
