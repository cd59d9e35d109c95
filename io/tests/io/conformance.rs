//! What every back end does alike.

use std::io::ErrorKind;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use spillring_io::*;

use crate::rig::*;

on_every_backend!(
    reads_return_what_was_written,
    buffered_reads_return_what_was_written,
    unaligned_requests_work_when_buffered,
    a_read_past_the_end_fails_without_its_neighbour,
    a_senseless_request_is_answered_with_its_buffer,
    ten_thousand_requests_at_depth_four_complete_exactly_once,
    a_queued_request_can_be_cancelled,
    a_cap_slows_a_volume,
    holes_and_preallocated_space_read_as_zeros,
    more_files_than_the_ring_registers_stay_apart,
    registered_buffers_carry_their_own_bytes,
    a_callback_may_submit,
    statistics_count_by_class,
);

fn reads_return_what_was_written(host: Host) {
    Rig::new(host).check_round_trip();
    Rig::with(
        host,
        DeviceOptions::new("hdd", DeviceKind::Hdd).with_depth(1),
        |volume| volume,
    )
    .write(0, &[1; PAGE])
    .unwrap();
}

fn buffered_reads_return_what_was_written(host: Host) {
    let rig = Rig::with(host, ssd(), |volume| volume.with_direct_io(false));
    assert!(!rig.file.is_direct());
    rig.check_round_trip();
}

fn unaligned_requests_work_when_buffered(host: Host) {
    let rig = Rig::with(host, ssd(), |volume| volume.with_direct_io(false));
    // An array is stored inline, so its bytes move whenever it does.
    rig.start(Request::write(&rig.file, 3, *b"spillring"))
        .wait()
        .0
        .unwrap();
    let (result, buffer) = rig.start(Request::read(&rig.file, 8, [0; 4])).wait();
    result.unwrap();
    assert_eq!(&buffer, b"ring");
}

fn a_read_past_the_end_fails_without_its_neighbour(host: Host) {
    // The cap holds the two reads back until they can merge.
    let rig = Rig::with(host, ssd(), |volume| volume.with_iops_cap(10));
    rig.write(0, &[7; PAGE]).unwrap();
    let [inside, outside] = [0, PAGE].map(|offset| {
        rig.start(Request::read(
            &rig.file,
            offset as u64,
            AlignedBuf::zeroed(PAGE),
        ))
    });
    let (result, buffer) = inside.wait();
    result.unwrap();
    assert_eq!(*buffer, [7; PAGE]);
    assert_eq!(kind_of(outside.wait().0), ErrorKind::UnexpectedEof);
}

fn a_senseless_request_is_answered_with_its_buffer(host: Host) {
    let rig = Rig::new(host);
    let write = |offset, len| {
        rig.start(Request::write(&rig.file, offset, AlignedBuf::zeroed(len)))
            .wait()
    };
    write(0, 0).0.unwrap();
    let mut senseless = vec![(u64::MAX - 4095, PAGE, "largest possible file")];
    if rig.file.is_direct() {
        senseless.extend([(1, PAGE, "multiples of"), (0, PAGE + 1, "multiples of")]);
    }
    for (offset, len, complaint) in senseless {
        let (result, buffer) = write(offset, len);
        assert!(
            matches!(&result, Err(Error::Invalid(why)) if why.contains(complaint)),
            "{result:?}"
        );
        assert_eq!(buffer.len(), len);
    }
}

fn ten_thousand_requests_at_depth_four_complete_exactly_once(host: Host) {
    const BLOCKS: usize = 5_000;
    let rig = Rig::with(host, ssd().with_depth(4), |volume| volume);
    if let Some(disk) = &rig.disk {
        disk.set_fault_rate(Fault::ShortTransfer, 0.3);
        disk.set_fault_rate(Fault::Interrupted, 0.3);
    }
    let mut rng = fastrand::Rng::with_seed(seed());
    let model = noise(&mut rng, BLOCKS * PAGE);
    let block = |index: usize| &model[index * PAGE..][..PAGE];
    let mut order = Vec::from_iter(0..BLOCKS);
    for direction in [Direction::Write, Direction::Read] {
        rng.shuffle(&mut order);
        let (done, answers) = mpsc::channel();
        for &index in &order {
            let (offset, done) = ((index * PAGE) as u64, done.clone());
            let request = match direction {
                Direction::Write => Request::write(&rig.file, offset, aligned(block(index))),
                Direction::Read => Request::read(&rig.file, offset, AlignedBuf::zeroed(PAGE)),
            };
            rig.client.submit_with(request, move |result, buffer| {
                done.send((index, result, buffer)).unwrap()
            });
        }
        drop(done);
        let mut completions = vec![0; BLOCKS];
        for (index, result, buffer) in answers {
            result.unwrap();
            assert!(*buffer == *block(index), "wrong bytes in block {index}");
            completions[index] += 1;
            assert!(index % 100 > 0 || rig.device.stats().in_flight <= 4);
        }
        assert_eq!(completions, vec![1; BLOCKS]);
    }
    if let Some(disk) = &rig.disk {
        assert!(disk.strikes(Fault::ShortTransfer) > 100 && disk.strikes(Fault::Interrupted) > 100);
    }
}

fn a_queued_request_can_be_cancelled(host: Host) {
    // The first write uses up the cap for over an hour.
    let rig = Rig::with(host, ssd(), |volume| volume.with_bandwidth_cap(1));
    let first = rig.start(Request::write(&rig.file, 0, aligned(&[1; PAGE])));
    let done = first.ticket().clone();
    first.wait().0.unwrap();
    let second = rig.start(Request::write(&rig.file, 0, aligned(&[2; PAGE])));
    assert!(
        !done.cancel(),
        "an old ticket must not reach the request that took its slot"
    );
    assert!(second.ticket().cancel());
    assert!(!second.ticket().cancel());
    let (result, buffer) = second.wait();
    assert!(matches!(result, Err(Error::Cancelled)));
    assert_eq!(*buffer, [2; PAGE]);
    assert_eq!(rig.device.stats().operations, 1);
}

fn a_cap_slows_a_volume(host: Host) {
    let rig = Rig::with(host, ssd(), |volume| volume.with_iops_cap(100));
    let start = Instant::now();
    let writes = Vec::from_iter(
        (0..22).map(|index| rig.start(Request::write(&rig.file, index << 20, aligned(&[1; PAGE])))),
    );
    writes.into_iter().for_each(|write| write.wait().0.unwrap());
    assert!(start.elapsed() >= Duration::from_millis(190));
}

fn holes_and_preallocated_space_read_as_zeros(host: Host) {
    let rig = Rig::new(host);
    rig.file.preallocate(0, 3 * PAGE as u64).unwrap();
    rig.write(0, &[9; 2 * PAGE]).unwrap();
    rig.file.punch_hole(0, PAGE as u64).unwrap();
    assert!(rig.read(0, 3 * PAGE).unwrap() == [[0; PAGE], [9; PAGE], [0; PAGE]].concat());
}

fn more_files_than_the_ring_registers_stay_apart(host: Host) {
    let rig = Rig::new(host);
    let volume = rig
        .device
        .open_volume(VolumeOptions::new(rig.folder.path()))
        .unwrap();
    // The second generation takes over the slots and the descriptors of the first.
    for generation in [0, 100] {
        let files = Vec::from_iter(
            (generation..generation + 70).map(|mark| (mark, volume.create_file().unwrap())),
        );
        for (mark, file) in &files {
            rig.start(Request::write(file, 0, aligned(&[*mark; PAGE])))
                .wait()
                .0
                .unwrap();
        }
        for (mark, file) in &files {
            assert_eq!(
                *rig.start(Request::read(file, 0, AlignedBuf::zeroed(PAGE)))
                    .wait()
                    .1,
                [*mark; PAGE]
            );
        }
        assert_eq!(
            rig.folder.path().read_dir().unwrap().count(),
            0,
            "spill files have no names"
        );
    }
}

fn registered_buffers_carry_their_own_bytes(host: Host) {
    Rig::new(host).check_registered_buffers();
}

fn a_callback_may_submit(host: Host) {
    let rig = Rig::new(host);
    let (client, file, (done, answer)) = (rig.client.clone(), rig.file.clone(), mpsc::channel());
    rig.client.submit_with(
        Request::write(&rig.file, 0, aligned(&[5; PAGE])),
        move |_, mut buffer| {
            buffer.fill(0);
            client.submit_with(Request::read(&file, 0, buffer), move |_, buffer| {
                done.send(buffer).unwrap()
            });
        },
    );
    assert_eq!(*answer.recv_timeout(PATIENCE).unwrap(), [5; PAGE]);
}

fn statistics_count_by_class(host: Host) {
    let rig = Rig::new(host);
    rig.write(0, &[0; 3 * PAGE]).unwrap();
    rig.read(0, PAGE).unwrap();
    rig.read(PAGE, PAGE).unwrap();
    rig.read(3 * PAGE, PAGE).unwrap_err();
    let [stats] = &rig.scheduler.stats()[..] else {
        panic!("there is one device")
    };
    let counts = Vec::from_iter(Class::ALL.iter().map(|&class| {
        let class = stats.class(class);
        (
            class.completed,
            class.failed,
            class.bytes as usize / PAGE,
            class.queued.count(),
            class.in_device.count(),
        )
    }));
    assert_eq!(
        counts,
        [
            (2, 1, 2, 3, 3),
            (1, 0, 3, 1, 1),
            (0, 0, 0, 0, 0),
            (0, 0, 0, 0, 0)
        ]
    );
    assert_eq!(
        (
            stats.name.as_str(),
            stats.operations,
            stats.queued,
            stats.in_flight
        ),
        ("ssd", 4, 0, 0)
    );
    assert!(rig.client.device_time() > Duration::ZERO);
}

#[test]
fn bad_settings_are_refused_by_name() {
    let scheduler = Scheduler::new(Backend::Auto).unwrap();
    let device = scheduler.add_device(ssd()).unwrap();
    let refusals = [
        (scheduler.add_device(ssd().with_depth(0)).err(), "depth"),
        (
            scheduler.add_device(ssd().with_queue_limit(0)).err(),
            "queue limit",
        ),
        (
            scheduler
                .add_device(ssd().with_latency_goal(Duration::ZERO))
                .err(),
            "latency goal",
        ),
        (
            scheduler
                .add_device(ssd().with_cost_model(CostModel::new(0, 1)))
                .err(),
            "IOPS",
        ),
        (
            device
                .open_volume(VolumeOptions::new(".").with_iops_cap(0))
                .err(),
            "caps",
        ),
        (
            device
                .open_volume(VolumeOptions::new("no/such/folder"))
                .err(),
            "in no/such/folder",
        ),
        (
            device.open_volume(VolumeOptions::new("Cargo.toml")).err(),
            "Not a directory",
        ),
        (
            "aio".parse::<Backend>().err(),
            "auto, uring, tokio-uring, threads",
        ),
    ];
    for (error, words) in refusals {
        let message = error.expect(words).to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn futures_move_between_threads() {
    let rig = Rig::new(Host::Real(Backend::Auto));
    let write = rig
        .client
        .run(Request::write(&rig.file, 0, aligned(&[3; PAGE])));
    std::thread::scope(|scope| {
        scope
            .spawn(|| futures::executor::block_on(write))
            .join()
            .unwrap()
            .0
            .unwrap()
    });
    assert_eq!(rig.read(0, PAGE).unwrap(), [3; PAGE]);
}

#[cfg(feature = "tokio-uring")]
#[test]
fn every_backend_works_from_inside_tokio_uring() {
    if !Host::Real(Backend::TokioUring).is_available() {
        return;
    }
    ::tokio_uring::start(async {
        for backend in [Backend::Uring, Backend::TokioUring, Backend::Threads] {
            let rig = Rig::new(Host::Real(backend));
            rig.client
                .run(Request::write(&rig.file, 0, aligned(&[3; PAGE])))
                .await
                .0
                .unwrap();
            let (_, buffer) = rig
                .client
                .run(Request::read(&rig.file, 0, AlignedBuf::zeroed(PAGE)))
                .await;
            assert_eq!(*buffer, [3; PAGE]);
        }
    });
}
