//! Who gets the device, and when.

use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use spillring_io::Class::*;
use spillring_io::*;

use crate::rig::{PAGE, seed, ssd};
use crate::stepped::*;

const BLOCK: usize = 256 << 10;

/// The part of `millis` that `count` requests of `len` bytes would occupy a disk of this speed.
fn utilisation(speed: CostModel, len: usize, count: usize, millis: u64) -> f64 {
    speed.cost(Direction::Read, len).as_secs_f64() * count as f64 * 1e3 / millis as f64
}

#[test]
fn a_demand_read_waits_for_the_latency_goal_not_for_the_queue() {
    let run = |order| {
        let mut loads = vec![load(DemandRead, BLOCK, 1)];
        loads.extend((0..16).map(|index| load([SpillWrite, Prefetch][index % 2], BLOCK, 8)));
        let latencies = Bench::new(ssd().with_order(order)).run(&loads, 200);
        (
            *latencies[0].last().unwrap(),
            latencies.iter().map(Vec::len).sum::<usize>() as f64,
        )
    };
    let ((worst, done), (worst_in_arrival_order, done_in_arrival_order)) =
        (run(Order::Scheduled), run(Order::Arrival));
    let block = DeviceKind::Ssd.cost_model().cost(Direction::Read, BLOCK);
    assert!(
        worst < DeviceKind::Ssd.latency_goal() + 3 * block,
        "{worst:?}"
    );
    assert!(worst_in_arrival_order > 100 * block);
    assert_near(done, done_in_arrival_order, 0.02);
}

#[test]
fn background_work_is_held_tighter_while_demand_reads_keep_coming() {
    let (bench, flood) = (Bench::new(ssd()), load(Prefetch, 64 << 10, 0));
    (0..2_000).for_each(|index| drop(bench.submit(0, &flood, index << 20)));
    let most_in_flight = |steps| {
        (0..steps)
            .flat_map(|_| bench.next_answer().map(|_| bench.stats().in_flight))
            .max()
            .unwrap() as f64
    };
    let price = DeviceKind::Ssd
        .cost_model()
        .cost(Direction::Read, flood.len);
    let goal = DeviceKind::Ssd.latency_goal().div_duration_f64(price);
    assert_near(most_in_flight(300), goal, 0.15);
    bench.submit(1, &load(DemandRead, PAGE, 0), 0);
    most_in_flight(50);
    assert_near(most_in_flight(200), goal / 4.0, 0.3);
    assert_near(most_in_flight(500), goal, 0.15);
}

#[test]
fn no_class_starves_and_the_more_urgent_get_more() {
    for depth in [1, 2, 64] {
        let loads = Vec::from_iter(Class::ALL.iter().map(|&class| load(class, 32 << 10, 100)));
        let done = Vec::from_iter(
            Bench::new(ssd().with_depth(depth))
                .run(&loads, 200)
                .iter()
                .map(Vec::len),
        );
        assert!(
            done.is_sorted_by(|a, b| a > b) && done[3] >= 10,
            "{done:?} at depth {depth}"
        );
    }
}

#[test]
fn clients_share_device_time_by_weight_whatever_their_sizes() {
    for class in [SpillWrite, Prefetch, DemandRead] {
        let mix = [(32 << 10, 1), (512 << 10, 1), (32 << 10, 3), (512 << 10, 3)];
        let loads = mix.map(|(len, weight)| Load {
            client: Client::weighted(weight),
            ..load(class, len, 48)
        });
        let latencies = Bench::new(ssd()).run(&loads, 200);
        for ((len, weight), done) in mix.into_iter().zip(latencies) {
            assert_near(
                utilisation(DeviceKind::Ssd.cost_model(), len, done.len(), 200),
                f64::from(weight) / 8.0,
                0.05,
            );
        }
    }
}

#[test]
fn a_client_earns_no_credit_by_being_idle() {
    let bench = Bench::new(ssd());
    let loads = [load(Prefetch, BLOCK, 0), load(Prefetch, BLOCK, 0)];
    let flood = |label: usize| {
        (0..200).for_each(|index| drop(bench.submit(label, &loads[label], index << 20)))
    };
    flood(0);
    (0..100).for_each(|_| drop(bench.next_answer()));
    flood(1);
    let latecomer = bench.drain()[..100]
        .iter()
        .filter(|answer| answer.label == 1)
        .count();
    assert_near(latecomer as f64, 50.0, 0.1);
}

#[test]
fn a_client_makes_up_the_turns_of_a_short_pause_but_not_of_a_long_one() {
    let turns_after = |pause: usize| {
        let bench = Bench::new(ssd());
        let loads = [load(Prefetch, BLOCK, 0), load(Prefetch, BLOCK, 0)];
        let flood = |label: usize, count: u64| {
            (0..count).for_each(|index| drop(bench.submit(label, &loads[label], index << 20)))
        };
        flood(0, 250);
        flood(1, 10);
        (0..20 + pause).for_each(|_| drop(bench.next_answer()));
        flood(1, 100);
        let answers = bench.drain();
        answers[..100].iter().filter(|it| it.label == 1).count()
    };
    assert!(turns_after(12) >= turns_after(120) + 5);
    assert_near(turns_after(120) as f64, 50.0, 0.1);
}

#[test]
fn a_promoted_request_overtakes_the_queue() {
    for class in [Prefetch, Migration, SpillWrite] {
        let (bench, flood) = (Bench::new(ssd()), load(class, BLOCK, 0));
        let tickets =
            Vec::from_iter((0..60).map(|label| bench.submit(label, &flood, (label as u64) << 20)));
        bench.next_answer();
        let in_device = bench.stats().in_flight;
        tickets[59].promote();
        tickets[0].promote();
        assert_eq!(
            bench.drain().iter().position(|answer| answer.label == 59),
            Some(in_device)
        );
        assert_eq!(bench.stats().class(class).promoted, 1);
    }
}

#[test]
fn a_request_in_the_device_cannot_be_cancelled() {
    let bench = Bench::new(ssd());
    let ticket = bench.submit(0, &load(Prefetch, 16 << 20, 0), 0);
    bench.disk.step();
    assert!(!ticket.cancel());
    bench.next_answer().unwrap().result.unwrap();
}

#[test]
fn adjacent_requests_merge_and_large_ones_split() {
    let operations = |order, loads: &[(Load, u64)]| {
        let bench = Bench::new(ssd().with_order(order));
        loads
            .iter()
            .for_each(|(load, offset)| drop(bench.submit(0, load, *offset)));
        assert_eq!(
            bench
                .drain()
                .iter()
                .filter(|answer| answer.result.is_ok())
                .count(),
            loads.len()
        );
        bench.stats().operations
    };
    let row = |class: fn(u64) -> Class, stride| {
        Vec::from_iter((0..32).map(|index| (load(class(index), 32 << 10, 0), index * stride)))
    };
    assert_eq!(
        operations(Order::Scheduled, &row(|_| SpillWrite, 32 << 10)),
        2
    );
    assert_eq!(
        operations(Order::Scheduled, &row(|_| SpillWrite, 36 << 10)),
        32
    );
    assert_eq!(
        operations(
            Order::Scheduled,
            &row(|index| [SpillWrite, Prefetch][index as usize % 2], 32 << 10)
        ),
        32
    );
    assert_eq!(
        operations(Order::Arrival, &row(|_| SpillWrite, 32 << 10)),
        32
    );
    assert_eq!(
        operations(
            Order::Scheduled,
            &[(load(Prefetch, (2 << 20) + PAGE, 0), 0)]
        ),
        5
    );
}

#[test]
fn a_full_queue_pushes_back_only_the_client_that_filled_it() {
    let bench = Bench::new(ssd().with_queue_limit(3));
    let (client, write) = (Client::new(), || {
        Request::write(&bench.file, 0, AlignedBuf::zeroed(PAGE))
    });
    let _queued = [(); 3].map(|()| client.try_submit(write()).unwrap());
    assert_eq!(
        client.try_submit(write()).unwrap_err().into_buffer().len(),
        PAGE
    );
    let _other_class = client.try_submit(write().with_class(Migration)).unwrap();
    let _other_client = Client::new().try_submit(write()).unwrap();

    let mut waiting = pin!(client.submit(write()));
    assert!(waiting.as_mut().now_or_never().is_none());
    assert_eq!(bench.stats().queued, 5);
    bench.disk.step();
    assert!(waiting.now_or_never().is_some());
}

#[test]
fn a_cap_holds_its_volume_and_leaves_the_rest_of_the_device_to_others() {
    let capped = || VolumeOptions::new("capped");
    for (volume, per_second) in [
        (capped().with_bandwidth_cap(100 << 20), 400.0),
        (capped().with_iops_cap(1_000), 1_000.0),
    ] {
        let mut bench = Bench::new(ssd());
        let free = load(Prefetch, BLOCK, 16);
        let held = Load {
            file: Some(sparse_file(bench.disk.device(), volume)),
            ..free.clone()
        };
        let done = bench.run(&[held, free], 250);
        assert_near(done[0].len() as f64, per_second / 4.0, 0.03);
        assert_near(
            utilisation(
                DeviceKind::Ssd.cost_model(),
                BLOCK,
                done[0].len() + done[1].len(),
                250,
            ),
            1.0,
            0.02,
        );
    }
}

#[test]
fn demand_reads_do_not_take_the_whole_of_a_cap() {
    let mut bench = Bench::new(ssd());
    let file = sparse_file(
        bench.disk.device(),
        VolumeOptions::new("capped").with_iops_cap(1_000),
    );
    let capped = |class| Load {
        file: Some(file.clone()),
        ..load(class, PAGE, 8)
    };
    let done = bench.run(
        &[
            capped(DemandRead),
            capped(SpillWrite),
            load(Prefetch, BLOCK, 16),
        ],
        200,
    );
    assert_near(done[0].len() as f64, 100.0, 0.1);
    assert_near(done[1].len() as f64, 100.0, 0.1);
}

#[test]
fn a_stalled_device_does_not_delay_another() {
    let bench = Bench::new(DeviceOptions::new("hdd", DeviceKind::Hdd));
    let flood = load(Prefetch, BLOCK, 0);
    (0..100).for_each(|index| drop(bench.submit(0, &flood, index << 20)));
    bench.disk.step();
    let ssd = bench.scheduler.add_device(ssd()).unwrap();
    let file = ssd
        .open_volume(VolumeOptions::new(env!("CARGO_TARGET_TMPDIR")))
        .unwrap()
        .create_file()
        .unwrap();
    flood
        .client
        .try_submit(Request::write(&file, 0, AlignedBuf::zeroed(PAGE)))
        .unwrap()
        .wait()
        .0
        .unwrap();
    assert_eq!(bench.stats().class(Prefetch).completed, 1);
}

#[test]
fn a_wrong_cost_model_corrects_itself() {
    let speed = DeviceKind::Ssd.cost_model();
    for error in [0.05, 0.5, 2.0, 20.0] {
        let scaled = |rate: u64| (rate as f64 * error) as u64;
        let wrong = CostModel::new(
            scaled(speed.iops(Direction::Read)),
            scaled(speed.bandwidth(Direction::Read)),
        );
        let mut bench = Bench::new(ssd().with_cost_model(wrong));
        bench.run(&[load(Prefetch, BLOCK, 128)], 250);
        let learnt = bench.disk.device().cost_model();
        let cost = |model: CostModel| model.cost(Direction::Read, BLOCK).as_secs_f64();
        assert_near(cost(learnt), cost(speed), 0.1);
        assert_eq!(
            learnt.bandwidth(Direction::Write),
            wrong.bandwidth(Direction::Write),
            "nothing was written"
        );
    }
}

#[test]
fn a_model_of_the_wrong_shape_corrects_itself_as_the_sizes_vary() {
    let speed = CostModel::new(20_000, 4 << 30);
    let mut bench = Bench::with(ssd(), Simulation::new(seed()).with_speed(speed));
    let sizes = [32 << 10, 512 << 10];
    for len in sizes.repeat(8) {
        bench.run(&[load(Prefetch, len, 40)], 40);
    }
    for len in sizes {
        let cost = |model: CostModel| model.cost(Direction::Read, len).as_secs_f64();
        assert_near(cost(bench.disk.device().cost_model()), cost(speed), 0.1);
    }
}

#[test]
fn a_lone_reader_does_not_make_the_device_look_slow() {
    let mut bench = Bench::new(ssd());
    bench.run(&[load(DemandRead, PAGE, 1)], 100);
    assert_eq!(
        bench.disk.device().cost_model(),
        DeviceKind::Ssd.cost_model()
    );
}

#[test]
fn a_device_whose_round_trip_exceeds_the_goal_is_kept_busy() {
    let speed = CostModel::new(20_000, 1 << 30);
    let simulation = Simulation::new(seed())
        .with_speed(speed)
        .with_round_trip(Duration::from_millis(2));
    let mut bench = Bench::with(ssd(), simulation);
    let flood = [load(Prefetch, BLOCK, 64)];
    let done = bench.run(&flood, 1_000);
    assert!(
        utilisation(speed, BLOCK, done[0].len(), 1_000) > 0.85,
        "{} requests",
        done[0].len()
    );
}

#[test]
fn a_seed_replays_a_run() {
    let run = |seed| {
        let loads = [
            load(DemandRead, PAGE, 2),
            load(SpillWrite, BLOCK, 8),
            load(Prefetch, 32 << 10, 8),
        ];
        Bench::with(ssd(), Simulation::new(seed)).run(&loads, 20)
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}
