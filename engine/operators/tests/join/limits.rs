//! Inputs and consumers that test the bound on memory, and the ends that a join can come to.

use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use spillring_operators::Error;
use spillring_operators::join::{JoinKind, JoinPool, Side};

use crate::case::{Case, Row, SIDES, TEXT, kinds};
use crate::{MIB, runtime};

fn keyed(keys: impl IntoIterator<Item = i64>) -> Vec<Row> {
    keys.into_iter()
        .map(|key| [Some(key), Some(0), None])
        .collect()
}

#[test]
fn one_key_that_fits_on_neither_side_keeps_the_limit() {
    let rows = keyed((0..500).map(|row| if row % 10 == 0 { row } else { 7 }));
    for (kind, threads) in kinds().into_iter().zip([1, 2].into_iter().cycle()) {
        let runtime = runtime(2 * MIB);
        let case = Case {
            filter: Some(499),
            payload_bytes: 4000,
            threads,
            ..Case::on_key(kind)
        };
        // A test for existence does not carry the other side's payload.
        let yields_pairs = matches!(kind, JoinKind::Inner | JoinKind::Outer(_) | JoinKind::Full);
        assert!(case.check(&runtime, [&rows, &rows]) > 0 || !yields_pairs);
        assert!(runtime.stats().memory.peak_bytes <= 2 * MIB);
    }
}

#[test]
fn a_test_for_existence_stops_at_the_first_match_of_a_frequent_key() {
    // Walking all ten billion pairs would not end.
    let (rows, runtime) = (keyed(vec![7; 100_000]), runtime(64 * MIB));
    for (smaller, filter) in SIDES
        .into_iter()
        .flat_map(|side| [(side, None), (side, Some(2))])
    {
        let case = Case {
            smaller,
            filter,
            ..Case::on_key(JoinKind::Anti(Side::Left))
        };
        assert_eq!(case.run(&runtime, [&rows, &rows]).0, []);
    }
}

#[test]
fn long_values_that_match_often_come_in_small_batches() {
    let (few, many) = (keyed(0..2), keyed((0..150).map(|row| row % 2)));
    for smaller in SIDES {
        let case = Case {
            smaller,
            payload_bytes: 64 << 10,
            ..Case::on_key(JoinKind::Inner)
        };
        let (join, runtime) = (case.join(), runtime(16 * MIB));
        let [pool] = runtime.admit_blocking([join.share()]).unwrap();
        let running = case
            .start(&join, &JoinPool::new(&pool), [&few, &many])
            .unwrap();
        let batches: Vec<_> = running
            .output()
            .map(|batch| batch.unwrap().num_rows())
            .collect();
        assert_eq!(batches.iter().sum::<usize>(), 150);
        assert!(batches.iter().all(|&rows| rows <= 16), "{batches:?}");
    }
}

#[test]
fn a_table_is_given_up_when_the_share_shrinks() {
    let case = Case {
        payload_bytes: 4000,
        ..Case::on_key(JoinKind::Outer(Side::Left))
    };
    let (left, right) = (keyed(0..1500), keyed(500..2000));
    let (join, runtime) = (case.join(), runtime(16 * MIB));
    let [pool] = runtime.admit_blocking([join.share()]).unwrap();
    let running = case
        .start(&join, &JoinPool::new(&pool), [&left, &right])
        .unwrap();
    let mut output = running.output();
    let mut found = case.outcomes(&output.next().unwrap().unwrap());
    assert_eq!(running.stored_partitions(), 0);

    let rival = spillring::Share::named("rival").expecting(1 << 33);
    let _rival = runtime.admit_blocking([rival]).unwrap();
    found.extend(output.flat_map(|batch| case.outcomes(&batch.unwrap())));
    found.sort_unstable();
    assert!(running.stored_partitions() > 0);
    assert!(found == case.expected([&left, &right]));
}

#[test]
fn joins_in_one_pool_take_memory_by_need() {
    let case = Case {
        payload_bytes: 2000,
        ..Case::on_key(JoinKind::Inner)
    };
    let (small, large, join) = (keyed(0..10), keyed(0..4000), case.join());
    let runtime = runtime(16 * MIB);
    let [pool] = runtime.admit_blocking([join.share()]).unwrap();
    let pool = JoinPool::new(&pool);
    let builds = std::iter::repeat_n(&small, 20).chain([&large, &large]);
    let running: Vec<_> = builds
        .map(|rows| case.start(&join, &pool, [&small, rows]).unwrap())
        .collect();
    let stored: Vec<_> = running
        .iter()
        .map(|join| join.stored_partitions() > 0)
        .collect();
    assert_eq!(stored, [vec![false; 21], vec![true]].concat());
}

#[test]
fn outputs_may_be_read_in_turn_or_left_unfinished() {
    let case = Case {
        payload_bytes: 2000,
        threads: 3,
        ..Case::on_key(JoinKind::Full)
    };
    let (left, right) = (
        keyed((0..1000).map(|row| row / 2)),
        keyed((0..900).map(|row| row / 3 + 300)),
    );
    let (join, expected) = (case.join(), case.expected([&left, &right]));
    for (limit_mib, is_dropped) in [(3, false), (64, false), (3, true), (64, true)] {
        let runtime = runtime(limit_mib * MIB);
        let [pool] = runtime.admit_blocking([join.share()]).unwrap();
        let running = case
            .start(&join, &JoinPool::new(&pool), [&left, &right])
            .unwrap();
        let mut paused = running.output();
        let first = paused.next();
        let paused = (!is_dropped).then_some(paused).into_iter().flatten();
        let batches = running.output().chain(first).chain(paused);
        let mut found: Vec<_> = batches
            .flat_map(|batch| case.outcomes(&batch.unwrap()))
            .collect();
        found.sort_unstable();
        assert!(found.iter().all(|row| expected.binary_search(row).is_ok()));
        assert!(is_dropped || found == expected);
    }
}

#[test]
fn a_failed_input_fails_every_output() {
    let case = Case::on_key(JoinKind::Anti(Side::Right));
    let (join, runtime) = (case.join(), runtime(16 * MIB));
    let [pool] = runtime.admit_blocking([join.share()]).unwrap();
    let input = |batch| vec![std::iter::once(batch)];
    let (left, right) = (
        Err(Error::Invalid("torn".into())),
        Ok(case.batch(&keyed(0..9), 0)),
    );
    let running = join
        .run(&JoinPool::new(&pool), input(left), input(right))
        .unwrap();
    for mut output in [running.output(), running.output()] {
        assert_eq!(output.next().unwrap().unwrap_err().to_string(), "torn");
        assert!(output.next().is_none());
    }
}

#[test]
fn a_nested_loop_that_yields_nothing_stops_when_it_is_cancelled() {
    let (case, rows, runtime) = (
        Case::new(JoinKind::Inner),
        keyed(0..100_000),
        runtime(64 * MIB),
    );
    let [pool] = runtime.admit_blocking([case.join().share()]).unwrap();
    let (cancelled, calls) = (pool.clone(), Arc::new(Mutex::new(0)));
    let counted = calls.clone();
    let join = case.join().with_filter(Vec::new(), move |pairs| {
        *counted.lock().unwrap() += 1;
        cancelled.cancel();
        Ok(vec![false; pairs.num_rows()].into())
    });
    let running = case
        .start(&join, &JoinPool::new(&pool), [&rows, &rows])
        .unwrap();
    let error = running.output().next().unwrap().unwrap_err();
    assert!(matches!(error, Error::Runtime(spillring::Error::Cancelled)));
    assert!(*calls.lock().unwrap() <= 2);
}

#[test]
fn a_key_filter_covers_stored_partitions_and_rejects_most_other_values() {
    for spacing in [3, 1 << 40] {
        let case = Case {
            keys: vec![(crate::case::KEY, false), (TEXT, false)],
            payload_bytes: 1000,
            ..Case::new(JoinKind::Inner)
        };
        let published = Arc::new(Mutex::new(None));
        let slot = published.clone();
        let join = case.join().with_key_filter(0, usize::MAX, move |filter| {
            *slot.lock().unwrap() = Some(filter);
            Ok(())
        });
        let runtime = runtime(2 * MIB);
        let [pool] = runtime.admit_blocking([join.share()]).unwrap();
        let keys = || (-1000..3000).map(|key| key * spacing);
        let running = case
            .start(&join, &JoinPool::new(&pool), [&[], &keyed(keys())])
            .unwrap();
        assert!(running.stored_partitions() > 0);

        let filter = published.lock().unwrap().take().unwrap();
        let passed = |shift: i64| {
            let values: ArrayRef =
                Arc::new(Int64Array::from_iter_values(keys().map(|key| key + shift)));
            filter.may_contain(&values).unwrap().count_set_bits()
        };
        assert_eq!(filter.range(), Some((-1000 * spacing, 2999 * spacing)));
        assert_eq!(passed(0), 4000);
        assert!(passed(1) < 200, "{}", passed(1));
    }
}

#[test]
fn a_batch_of_other_types_is_refused() {
    let (join, runtime) = (Case::on_key(JoinKind::Inner).join(), runtime(16 * MIB));
    let [pool] = runtime.admit_blocking([join.share()]).unwrap();
    let column: ArrayRef = Arc::new(Int64Array::from(vec![1]));
    let input = || {
        vec![std::iter::once(Ok(RecordBatch::try_from_iter([(
            "n",
            column.clone(),
        )])
        .unwrap()))]
    };
    let error = join
        .run(&JoinPool::new(&pool), input(), input())
        .unwrap_err();
    assert!(error.to_string().contains("but the schema has"), "{error}");
}
