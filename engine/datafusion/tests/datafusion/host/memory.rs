use std::io::Write;

use datafusion::execution::memory_pool::MemoryConsumer;
use futures::TryStreamExt;

use super::{MIB, Twins, random_keys};

#[test]
fn operators_that_can_spill_leave_memory_to_those_that_come_later() {
    let twins = Twins::new(64 * MIB, 1);
    let pool = twins.ours.runtime_env().memory_pool.clone();
    let greedy = |_| {
        let reservation = MemoryConsumer::new("greedy")
            .with_can_spill(true)
            .register(&pool);
        while reservation.try_grow(MIB / 4).is_ok() {}
        reservation
    };
    let reservations = [0, 1, 2].map(greedy);
    let sizes = reservations
        .each_ref()
        .map(|reservation| reservation.size());
    assert!(sizes[0] > 32 * MIB && sizes[2] > 3 * MIB, "{sizes:?}");
    assert!(pool.reserved() <= 64 * MIB);
    drop(reservations);
    assert_eq!(pool.reserved(), 0);
}

#[test]
fn an_operator_that_cannot_spill_is_refused_by_name() {
    let twins = Twins::new(8 * MIB, 1);
    let reservation =
        MemoryConsumer::new("CrossJoin").register(&twins.ours.runtime_env().memory_pool);
    reservation.try_grow(6 * MIB).unwrap();
    let message = reservation.try_grow(3 * MIB).unwrap_err().to_string();
    assert!(
        message.contains("CrossJoin cannot grow to 9.0 MB"),
        "{message}"
    );
}

#[tokio::test]
async fn a_spill_file_goes_to_the_tiers_and_is_readable_while_it_is_written() {
    let twins = Twins::new(4 * MIB, 1);
    let file = twins
        .ours
        .runtime_env()
        .disk_manager
        .create_tmp_file("test")
        .unwrap();
    let (mut writer, mut reader) = (file.open_writer().unwrap(), file.read_stream().unwrap());
    let mut rng = fastrand::Rng::with_seed(11);
    for len in [10, 12 * MIB, 1] {
        let mut written = vec![0; len];
        rng.fill(&mut written);
        writer.write_all(&written).unwrap();
        writer.flush().unwrap();
        let mut read = Vec::new();
        while read.len() < len {
            read.extend_from_slice(&reader.try_next().await.unwrap().unwrap());
        }
        assert!(read == written, "seed 11");
    }
    assert!(twins.runtime.stats().tiers[0].bytes_written >= 8 * MIB as u64);
}

#[tokio::test]
async fn a_filter_gathers_fewer_rows_when_they_are_wide() {
    let twins = Twins::new(64 * MIB, 1).with("t", random_keys(12, 3000, 10), 8000);
    let frame = twins
        .ours
        .sql("select s from t where id % 2 = 0")
        .await
        .unwrap();
    let rows: Vec<_> = frame
        .collect()
        .await
        .unwrap()
        .iter()
        .map(|batch| batch.num_rows())
        .collect();
    assert_eq!(rows.iter().sum::<usize>(), 1500);
    assert!(rows.iter().all(|rows| rows * 8000 <= MIB), "{rows:?}");
}
