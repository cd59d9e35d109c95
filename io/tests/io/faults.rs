//! What callers see when the disk misbehaves.

use spillring_io::*;

use crate::rig::*;

/// A simulated file of four pages, each filled with its number.
fn numbered_pages() -> (Rig, SimulatedDisk) {
    let rig = Rig::new(Host::Simulated);
    rig.write(0, &[0, 1, 2, 3].map(|number| [number; PAGE]).concat())
        .unwrap();
    let disk = rig.disk.clone().unwrap();
    (rig, disk)
}

#[test]
fn an_error_names_the_folder_and_the_next_request_works() {
    let (rig, disk) = numbered_pages();
    for fault in [Fault::DiskFull, Fault::WriteError, Fault::ReadError] {
        disk.inject(fault, 1);
        let attempt = || rig.write(0, &[0; PAGE]).and(rig.read(0, PAGE));
        let error = attempt().unwrap_err();
        assert_eq!(error.is_disk_full(), fault == Fault::DiskFull);
        assert!(
            error
                .to_string()
                .contains(rig.folder.path().to_str().unwrap()),
            "{error}"
        );
        attempt().unwrap();
    }
}

#[test]
fn a_large_request_fails_once_and_stops_early_if_a_piece_fails() {
    let (rig, disk) = numbered_pages();
    disk.inject(Fault::WriteError, 1);
    rig.write(0, &vec![0; 32 << 20]).unwrap_err();
    let stats = rig.device.stats();
    assert_eq!(
        (
            stats.class(Class::SpillWrite).failed,
            stats.queued,
            stats.in_flight
        ),
        (1, 0, 0)
    );
    assert!(stats.operations < 32);
}

#[test]
fn silent_faults_succeed_with_the_wrong_bytes() {
    let (rig, disk) = numbered_pages();
    disk.inject(Fault::MisdirectedRead, 20);
    for _ in 0..20 {
        let page = rig.read(PAGE, PAGE).unwrap();
        assert!(page[0] != 1 && page == [page[0]; PAGE]);
    }
    disk.inject(Fault::LostWrite, 1);
    rig.write(0, &[9; PAGE]).unwrap();
    disk.inject(Fault::FlippedBit, 1);
    for _ in 0..2 {
        assert_eq!(
            rig.read(0, PAGE)
                .unwrap()
                .iter()
                .map(|byte| byte.count_ones())
                .sum::<u32>(),
            1
        );
    }
}

#[test]
fn short_transfers_and_interruptions_are_invisible() {
    let (rig, disk) = numbered_pages();
    disk.set_fault_rate(Fault::ShortTransfer, 0.7);
    disk.set_fault_rate(Fault::Interrupted, 0.5);
    rig.check_round_trip();
    assert!(disk.strikes(Fault::ShortTransfer) > 0 && disk.strikes(Fault::Interrupted) > 0);
}

#[test]
fn endless_interruptions_end_in_an_error() {
    let (rig, disk) = numbered_pages();
    disk.set_fault_rate(Fault::Interrupted, 1.0);
    assert!(matches!(rig.read(0, PAGE), Err(Error::Io { .. })));
}

#[test]
fn direct_io_refused_after_the_probe_gives_way_to_buffered() {
    let (rig, disk) = numbered_pages();
    disk.set_fault_rate(Fault::DirectIoRefused, 1.0);
    assert!(rig.file.is_direct());
    rig.check_round_trip();
    assert!(!rig.file.is_direct());
}
