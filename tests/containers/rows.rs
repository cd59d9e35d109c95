use spillring::Error;
use spillring::collections::{RowArray, RowContainer};

use crate::rig::{KIB, MIB, Rig, eventually, random_bytes, seeded};

/// Mostly short rows, with empty ones, ones at the header's size steps and ones of several blocks.
fn mixed_rows(count: usize) -> Vec<Vec<u8>> {
    let mut rng = seeded();
    let row = |_| {
        let len = match rng.u8(..100) {
            0 => rng.usize(8 * KIB..40 * KIB),
            1..=4 => [0, 127, 128, 16_383, 16_384][rng.usize(..5)],
            _ => rng.usize(..300),
        };
        random_bytes(&mut rng, len)
    };
    (0..count).map(row).collect()
}

#[test]
fn rows_of_any_size_come_back_by_id_and_in_order() {
    let (rig, model, mut rng) = (Rig::new(256 * KIB), mixed_rows(4000), seeded());
    let mut rows = RowContainer::with_block_bytes(&rig.pool(64 * KIB), 8 * KIB);
    let (singly, together) = model.split_at(2000);
    let mut ids: Vec<_> = singly.iter().map(|row| rows.append(row).unwrap()).collect();
    rows.append_all(together, &mut ids).unwrap();
    assert_eq!(rows.len(), model.len());

    let mut reader = rows.reader();
    for (id, row) in ids.iter().zip(&model) {
        assert!(reader.next_row().unwrap() == Some((*id, row)));
    }
    assert_eq!(reader.next_row().unwrap(), None);
    for index in (0..500).map(|_| rng.usize(..ids.len())) {
        assert!(reader.get(ids[index]).unwrap() == model[index]);
    }
    assert!(rig.bytes_written() > MIB);
    assert!(rig.runtime.stats().memory.peak_bytes <= 256 * KIB);
}

#[test]
fn a_batch_of_shuffled_ids_loads_each_block_once() {
    let (rig, model, mut rng) = (Rig::new(MIB), mixed_rows(8000), seeded());
    let mut rows = RowContainer::with_block_bytes(&rig.pool(64 * KIB), 16 * KIB);
    let mut ids = Vec::new();
    rows.append_all(&model, &mut ids).unwrap();
    rig.evict_all();

    let picks: Vec<_> = (0..10_000).map(|_| rng.usize(..ids.len())).collect();
    let batch: Vec<_> = picks.iter().map(|&index| ids[index]).collect();
    let mut visits = vec![0; batch.len()];
    rows.visit(&batch, |position, row| {
        assert!(row == model[picks[position]]);
        visits[position] += 1;
        Ok::<_, Error>(())
    })
    .unwrap();
    assert!(visits.iter().all(|&count| count == 1));

    let (stats, blocks) = (
        rig.runtime.stats(),
        rows.size_bytes().div_ceil(16 * KIB) as u64,
    );
    assert!(
        stats.tiers[0].blocks_read <= blocks + blocks / 10,
        "{stats:?}"
    );
    assert!(stats.prefetch.misses <= blocks / 5, "{stats:?}");
}

#[test]
fn a_row_that_cannot_be_stored_or_joined_is_an_error_and_harms_no_other() {
    let rig = Rig::with_capacity(512 * KIB, 4 * MIB);
    let mut rows = RowContainer::with_block_bytes(&rig.pool(64 * KIB), 16 * KIB);
    let (small, large) = (
        rows.append(b"small").unwrap(),
        rows.append(&vec![1; MIB]).unwrap(),
    );
    assert!(matches!(
        rows.append(&vec![2; 8 * MIB]),
        Err(Error::TierFull { .. })
    ));
    let last = rows.append(b"last").unwrap();
    assert_eq!(rows.len(), 3);

    let mut reader = rows.reader();
    assert!(matches!(reader.get(large), Err(Error::OutOfMemory { .. })));
    assert_eq!(reader.get(small).unwrap(), b"small");
    assert_eq!(reader.get(last).unwrap(), b"last");
}

#[test]
fn many_cursors_read_an_array_from_any_index_after_reuse() {
    let (rig, model) = (Rig::new(256 * KIB), mixed_rows(1280));
    let mut array = RowArray::with_block_bytes(&rig.pool(64 * KIB), 8 * KIB);
    model.iter().rev().for_each(|row| array.push(row).unwrap());
    array.clear();
    assert!(array.is_empty() && array.cursor(0).unwrap().next_row().unwrap().is_none());
    model.iter().for_each(|row| array.push(row).unwrap());

    let starts = (0..1400).step_by(21).chain([63, 64, 65, 1279, 1280]);
    let mut cursors: Vec<_> = starts
        .map(|start| (start, array.cursor(start).unwrap()))
        .collect();
    for step in 0..40 {
        for (start, cursor) in &mut cursors {
            let expected = model.get(*start + step).map(Vec::as_slice);
            assert!(
                cursor.next_row().unwrap() == expected,
                "row {start} + {step}"
            );
            cursor.unpin();
        }
    }
    assert!(rig.bytes_written() > 0);
}

#[test]
fn an_array_does_no_io_until_it_passes_a_threshold() {
    type Threshold = fn(RowArray) -> RowArray;
    let thresholds: [Threshold; 2] = [
        |array| array.with_resident_rows(1000),
        |array| array.with_resident_bytes(1000 * 256),
    ];
    for threshold in thresholds {
        let rig = Rig::new(16 * MIB);
        let mut array = threshold(RowArray::with_block_bytes(&rig.pool(MIB), 16 * KIB));
        (0..1000).for_each(|row| array.push(&[row as u8; 254]).unwrap());
        assert_eq!(rig.bytes_written(), 0);

        (1000..8000).for_each(|row| array.push(&[row as u8; 254]).unwrap());
        eventually("the rest left memory", || {
            rig.runtime.stats().memory.used_bytes < 400 * KIB
        });
        let mut cursor = array.cursor(0).unwrap();
        for row in 0..8000 {
            assert_eq!(cursor.next_row().unwrap(), Some(&[row as u8; 254][..]));
            if row == 800 {
                assert_eq!(rig.runtime.stats().tiers[0].bytes_read, 0);
            }
        }
    }
}
