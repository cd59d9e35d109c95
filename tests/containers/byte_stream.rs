use std::io::{Read, Write};
use std::thread;

use futures::executor::block_on;
use futures::{FutureExt, StreamExt, TryStreamExt};
use spillring::Error;
use spillring::collections::{ByteReader, ByteStream};

use crate::rig::{KIB, MIB, Rig, eventually, random_bytes, seeded};

fn read_all(mut reader: ByteReader) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

fn stream_all(reader: ByteReader) -> Vec<u8> {
    block_on(reader.try_collect::<Vec<_>>()).unwrap().concat()
}

#[test]
fn followers_get_every_byte_while_it_is_written() {
    let (rig, mut rng) = (Rig::new(MIB), seeded());
    let data = random_bytes(&mut rng, 6 * MIB);
    let mut stream = ByteStream::with_block_bytes(&rig.pool(256 * KIB), 32 * KIB);
    thread::scope(|scope| {
        for read in [read_all, stream_all, read_all] {
            let (reader, data) = (stream.follow(), &data);
            scope.spawn(move || assert!(read(reader) == *data));
        }
        let mut rest = &data[..];
        while !rest.is_empty() {
            let most = if rng.u8(..20) == 0 { 100 * KIB } else { 500 };
            let piece = rest.split_off(..rng.usize(..most).min(rest.len()));
            stream.write_all(piece.unwrap()).unwrap();
        }
        stream.finish();
    });
    assert!(stream_all(stream.reader()) == data);
    assert!(stream.append(b"more").is_err());
    assert!(rig.runtime.stats().memory.peak_bytes <= MIB);
}

#[test]
fn small_flushes_are_readable_at_once_and_share_blocks() {
    let rig = Rig::new(4 * MIB);
    let mut stream = ByteStream::new(&rig.pool(MIB));
    let mut reader = stream.reader();
    for number in 0..5000_u64 {
        stream.write_all(&number.to_le_bytes()).unwrap();
        stream.flush().unwrap();
        let mut read = [0; 16];
        assert_eq!(reader.read(&mut read).unwrap(), 8);
        assert_eq!(read[..8], number.to_le_bytes());
        assert_eq!(reader.read(&mut read).unwrap(), 0);
    }
    assert_eq!(stream.len(), 40_000);
    assert!(rig.runtime.stats().memory.used_bytes < 80 * KIB);
}

#[test]
fn a_follower_waits_until_the_last_handle_is_dropped_and_then_frees_the_stream() {
    let rig = Rig::new(MIB);
    let stream = ByteStream::new(&rig.pool(512 * KIB));
    let (mut follower, other) = (stream.follow(), stream.clone());
    drop(stream);
    assert!(follower.next().now_or_never().is_none());
    other.append(b"late").unwrap();
    drop(other);
    assert_eq!(stream_all(follower), b"late");
    assert_eq!(rig.runtime.stats().memory.blocks, 0);
}

#[test]
fn the_writer_does_not_wait_for_a_reader_that_is_never_polled_again() {
    let rig = Rig::new(MIB);
    let stream = ByteStream::new(&rig.pool(512 * KIB));
    let mut stalled = Vec::new();
    for _ in 0..20 {
        stream.append(b"ab").unwrap();
        rig.evict_all();
        let mut reader = stream.reader();
        if reader.next().now_or_never().is_none() {
            stalled.push(reader);
        }
    }
    stream.append(b"ab").unwrap();
    for reader in stalled.into_iter().chain([stream.reader()]) {
        assert_eq!(stream_all(reader), b"ab".repeat(21));
    }
}

#[test]
fn writers_make_progress_while_the_host_holds_the_whole_budget_and_more() {
    let rig = Rig::new(8 * MIB);
    let data = random_bytes(&mut seeded(), 3 * MIB);
    let (host, spill) = (rig.pool(0), rig.pool(0));
    let mut held = host
        .reserve_blocking(rig.runtime.admissible_bytes())
        .unwrap();
    for debt in [0, 4 * MIB] {
        held.force_resize(rig.runtime.admissible_bytes() + debt);
        let streams: Vec<_> = (0..4).map(|_| ByteStream::new(&spill)).collect();
        thread::scope(|scope| {
            for stream in &streams {
                scope.spawn(|| {
                    data.chunks(50_000)
                        .for_each(|piece| stream.append(piece).unwrap())
                });
            }
        });
        held.force_resize(0);
        assert!(
            streams
                .iter()
                .all(|stream| read_all(stream.reader()) == data)
        );
    }
}

#[test]
fn a_full_disk_and_a_cancelled_pool_reach_writer_and_reader() {
    let rig = Rig::with_capacity(2 * MIB, 2 * MIB);
    let pool = rig.pool(MIB);
    let mut stream = ByteStream::new(&pool);
    let error = stream.write_all(&vec![7; 8 * MIB]).unwrap_err();
    assert!(error.to_string().contains("\"ssd\" is full"), "{error}");

    pool.cancel();
    assert!(matches!(
        block_on(stream.reader().next()),
        Some(Err(Error::Cancelled))
    ));
    drop(stream);
    eventually("the disk is free", || {
        rig.runtime.stats().tiers[0].used_bytes == 0
    });
}

#[test]
fn a_stream_that_broke_off_does_not_end_as_if_complete() {
    let rig = Rig::with_capacity(2 * MIB, 2 * MIB);
    let (stream, ballast) = (
        ByteStream::new(&rig.pool(256 * KIB)),
        ByteStream::new(&rig.pool(256 * KIB)),
    );
    let mut follower = stream.follow();
    ballast.append(&vec![1; 2 * MIB]).unwrap();
    stream.append(&vec![7; 8 * MIB]).unwrap_err();
    let written = stream.len() as usize;
    drop((stream, ballast));

    let mut read = Vec::new();
    let error = follower.read_to_end(&mut read).unwrap_err();
    assert!(error.to_string().contains("is full"), "{error}");
    assert!(read == vec![7; written]);
}

#[test]
fn a_follower_learns_that_the_writer_aborted_panicked_or_was_cancelled() {
    let rig = Rig::new(MIB);
    type Ending = fn(ByteStream, &spillring::Pool);
    let ends: [(Ending, &str); 3] = [
        (
            |stream, _| stream.abort("no more input"),
            "aborted: no more input",
        ),
        (
            |stream, _| drop(thread::spawn(move || panic!("with {stream:?}")).join()),
            "its writer panicked",
        ),
        (
            |stream, pool| {
                pool.cancel();
                std::mem::forget(stream)
            },
            "cancelled",
        ),
    ];
    for (end, reason) in ends {
        let pool = rig.pool(0);
        let stream = ByteStream::new(&pool);
        stream.append(b"half").unwrap();
        let mut follower = stream.follow();
        assert_eq!(block_on(follower.next()).unwrap().unwrap(), &b"half"[..]);
        let (error, ()) = block_on(futures::future::join(
            futures::stream::FuturesUnordered::from_iter([follower.next()]).next(),
            async { end(stream, &pool) },
        ));
        let message = error.unwrap().unwrap().unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}
