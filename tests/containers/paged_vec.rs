use spillring::Error;
use spillring::collections::PagedVec;

use crate::rig::{KIB, MIB, Rig, eventually, seeded};

/// Twelve bytes, so that values do not fill a block exactly.
type Value = [u32; 3];

#[test]
fn it_behaves_like_a_vec_under_random_use_with_one_block_of_minimum() {
    let (rig, mut rng) = (Rig::new(256 * KIB), seeded());
    let mut paged = PagedVec::<Value>::with_block_bytes(&rig.pool(8 * KIB), 8 * KIB);
    let (mut model, mut start) = (Vec::<Value>::new(), 0);
    for step in 0..1200 {
        let values: Vec<Value> = (0..rng.u32(..2500)).map(|n| [step, n, !n]).collect();
        let from = rng.usize(start..=model.len());
        let to = (from + values.len()).min(model.len());
        match rng.u8(..20) {
            0..=5 => {
                paged.extend_from_slice(&values).unwrap();
                model.extend(&values);
            }
            6 => {
                paged.extend(values.iter().copied()).unwrap();
                paged.push([step; 3]).unwrap();
                model.extend(values.iter().chain([&[step; 3]]));
            }
            7 | 8 => {
                paged.write(from, &values[..to - from]).unwrap();
                model[from..to].copy_from_slice(&values[..to - from]);
            }
            9 => {
                let len = (model.len() + values.len()).saturating_sub(1500).max(start);
                paged.resize(len, [step; 3]).unwrap();
                model.resize(len, [step; 3]);
            }
            10 => {
                start += (from - start) / 16;
                paged.release_before(start);
            }
            11 if step % 16 == 0 => {
                paged.clear();
                (model, start) = (Vec::new(), 0);
            }
            12 if start < model.len() => {
                let mut cursor = paged.cursor_mut();
                for _ in 0..10 {
                    let (a, b) = (rng.usize(start..model.len()), rng.usize(start..model.len()));
                    let value = cursor.get(a).unwrap();
                    cursor.set(b, value).unwrap();
                    model[b] = model[a];
                }
            }
            13..=15 => {
                let mut read = vec![[0; 3]; to - from];
                paged.read(from, &mut read).unwrap();
                assert!(read == model[from..to], "step {step}");
            }
            _ => {
                let slices = paged.slices(from..to).map(|slice| slice.unwrap().to_vec());
                assert!(
                    slices.flatten().eq(model[from..to].iter().copied()),
                    "step {step}"
                );
            }
        }
        assert_eq!(paged.len(), model.len());
    }
    let mut cursor = paged.cursor();
    assert!((start..model.len()).all(|index| cursor.get(index).unwrap() == model[index]));
    assert!(rig.bytes_written() > MIB);
    assert!(rig.runtime.stats().memory.peak_bytes <= 256 * KIB);
}

fn spilled_blocks(rig: &Rig, blocks: usize) -> PagedVec<u8> {
    let mut paged = PagedVec::with_block_bytes(&rig.pool(64 * KIB), 16 * KIB);
    for block in 0..blocks {
        paged.extend_from_slice(&[block as u8; 16 * KIB]).unwrap();
    }
    rig.evict_all();
    paged
}

#[test]
fn scans_in_both_directions_are_prefetched_without_a_cursor() {
    let rig = Rig::new(2 * MIB);
    let paged = spilled_blocks(&rig, 400);
    for block in 0..200 {
        for block in [block, 399 - block] {
            assert_eq!(paged.get(block * 16 * KIB).unwrap(), block as u8);
        }
    }
    let prefetch = rig.runtime.stats().prefetch;
    assert!(prefetch.misses <= 20, "{prefetch:?}");
}

#[test]
fn scattered_reads_load_only_their_blocks() {
    let rig = Rig::new(2 * MIB);
    let paged = spilled_blocks(&rig, 200);
    for block in (0..200).step_by(5) {
        assert_eq!(paged.get(block * 16 * KIB).unwrap(), block as u8);
    }
    assert_eq!(rig.runtime.stats().tiers[0].blocks_read, 40);
}

#[test]
fn a_queue_whose_front_is_released_never_spills() {
    let rig = Rig::new(MIB);
    let mut queue = PagedVec::with_block_bytes(&rig.pool(64 * KIB), 16 * KIB);
    for round in 0..2000_u64 {
        queue.extend_from_slice(&[round; 700]).unwrap();
        queue.release_before(queue.len().saturating_sub(5000));
    }
    assert_eq!(queue.get(queue.len() - 4900).unwrap(), 1993);
    assert_eq!(rig.bytes_written(), 0);
    queue.clear();
    assert_eq!(rig.runtime.stats().memory.blocks, 0);
}

#[test]
#[should_panic = "3..4 is out of bounds of a PagedVec that holds 4..6"]
fn a_released_index_is_out_of_bounds() {
    let mut paged = PagedVec::new(&Rig::new(MIB).pool(256 * KIB));
    paged.extend(0..6_u8).unwrap();
    paged.release_before(4);
    let _ = paged.get(3);
}

#[test]
fn an_append_that_fills_the_disk_leaves_the_vector_as_it_was() {
    let rig = Rig::with_capacity(512 * KIB, MIB);
    let mut paged = PagedVec::with_block_bytes(&rig.pool(64 * KIB), 16 * KIB);
    paged.extend(0..5000_u32).unwrap();

    let error = paged.extend_from_slice(&vec![9; MIB]).unwrap_err();
    assert!(matches!(error, Error::TierFull { .. }), "{error}");
    eventually("its blocks were freed", || {
        rig.runtime.stats().memory.blocks == 2
    });
    paged.push(5000).unwrap();
    let mut read = vec![0; paged.len()];
    paged.read(0, &mut read).unwrap();
    assert!(read.into_iter().eq(0..=5000));
}
