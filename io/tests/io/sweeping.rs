//! The order of requests on an HDD.

use std::time::Duration;

use spillring_io::Class::*;
use spillring_io::*;

use crate::stepped::*;

const BLOCK: usize = 256 << 10;

fn hdd() -> DeviceOptions {
    DeviceOptions::new("hdd", DeviceKind::Hdd)
}

#[test]
fn shuffled_requests_go_in_offset_order() {
    let (mut bench, reader) = (Bench::new(hdd()), load(Prefetch, BLOCK, 0));
    let mut offsets = Vec::from_iter((0..100).map(|index| index << 22));
    bench.rng.shuffle(&mut offsets);
    offsets
        .iter()
        .for_each(|&offset| drop(bench.submit(0, &reader, offset)));
    let served = Vec::from_iter(bench.drain().iter().map(|answer| answer.offset));
    assert!(served.len() == 100 && served.is_sorted(), "{served:?}");
}

#[test]
fn interleaved_streams_go_in_long_runs_and_share_the_disk() {
    const BLOCKS: u64 = 200;
    let run = |order| {
        let bench = Bench::new(hdd().with_order(order));
        let streams = [(); 4].map(|()| load(Prefetch, BLOCK, 0));
        for block in 0..BLOCKS {
            for (label, stream) in streams.iter().enumerate() {
                bench.submit(label, stream, ((label as u64) << 30) + block * BLOCK as u64);
            }
        }
        let labels = Vec::from_iter(bench.drain().iter().map(|answer| answer.label));
        let streaming = (4 * BLOCKS * BLOCK as u64) as f64
            / DeviceKind::Hdd.cost_model().bandwidth(Direction::Read) as f64;
        (streaming / bench.disk.now().as_secs_f64(), labels)
    };
    let (efficiency, labels) = run(Order::Scheduled);
    assert!(efficiency > 0.85, "{efficiency}");
    assert!(run(Order::Arrival).0 < 0.2);
    for label in 0..4 {
        assert!(
            labels[..400]
                .iter()
                .filter(|&&served| served == label)
                .count()
                >= 50
        );
    }
}

#[test]
fn a_request_behind_the_head_is_served_by_its_deadline() {
    let (bench, reader) = (Bench::new(hdd()), load(Prefetch, 64 << 10, 0));
    let mut ahead = (1..).map(|index| index << 20);
    ahead
        .by_ref()
        .take(32)
        .for_each(|offset| drop(bench.submit(0, &reader, offset)));
    bench.next_answer();
    bench.submit(1, &reader, 0);
    let straggler = loop {
        bench.submit(0, &reader, ahead.next().unwrap());
        match bench.next_answer().unwrap() {
            answer if answer.label == 1 => break answer,
            _ => assert!(bench.disk.now() < Duration::from_secs(10), "it starves"),
        }
    };
    assert!(
        (2_000..2_300).contains(&straggler.latency.as_millis()),
        "{:?}",
        straggler.latency
    );
}

#[test]
fn a_demand_read_does_not_wait_for_a_run_to_end() {
    let latencies = Bench::new(hdd()).run(
        &[load(DemandRead, BLOCK, 1), load(Prefetch, BLOCK, 100)],
        5_000,
    );
    assert!(
        *latencies[0].last().unwrap() < Duration::from_millis(50),
        "{:?}",
        latencies[0].last()
    );
    assert!(latencies[1].len() > 100);
}
