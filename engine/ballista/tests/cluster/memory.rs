//! Windows far larger than the executors' memory.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Child;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, FixedSizeBinaryArray, Int64Array, RecordBatch};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::cluster::{Cluster, wait_until};
use crate::{folder, single_process};

const ROW_BYTES: usize = 2 << 10;
const GROUP_ROWS: usize = 2048;

/// Noise does not compress, and an unoptimised build is slow to find that out.
const NO_COMPRESSION: &str = "set ballista.shuffle.compression.codec = 'none'";

/// The comparison reads each payload after the window, so the window has to carry it.
const SQL: &str = "
    select k % 8 as part, count(*) as n, sum(id * moving % 1009) as moving, sum(id * place % 1013) as place,
           sum(case when payload < arrow_cast(repeat('m', 2048), 'Binary') then moving end) as payload
    from (select id, k, arrow_cast(payload, 'Binary') as payload,
                 sum(id) over (partition by k order by ts rows 100 preceding) as moving,
                 rank() over (partition by k order by ts) as place from t)
    group by 1 order by 1";

/// Nine rows in ten have one key.
fn write_skewed(path: &Path, mebibytes: usize) {
    let mut rng = fastrand::Rng::with_seed(11);
    let mut noise = vec![0; GROUP_ROWS * ROW_BYTES];
    rng.fill(&mut noise);
    let payload: ArrayRef = Arc::new(FixedSizeBinaryArray::new(
        ROW_BYTES as i32,
        noise.into(),
        None,
    ));
    let mut group = |number: usize| {
        let ids = (0..GROUP_ROWS).map(|row| (number * GROUP_ROWS + row) as i64);
        let column = |value: &mut dyn FnMut(i64) -> i64| {
            Arc::new(ids.clone().map(value).collect::<Int64Array>()) as ArrayRef
        };
        let columns = [
            ("id", column(&mut |id| id)),
            (
                "k",
                column(&mut |id| if id % 10 == 0 { rng.i64(1..30) } else { 0 }),
            ),
            ("ts", column(&mut |id| id * 7919 % 1_000_003)),
            ("payload", payload.clone()),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    };
    let plain = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_max_row_group_row_count(Some(GROUP_ROWS));
    let writer = ArrowWriter::try_new(
        File::create(path).unwrap(),
        group(0).schema(),
        Some(plain.build()),
    );
    let mut writer = writer.unwrap();
    for number in 0..(mebibytes << 20) / (GROUP_ROWS * ROW_BYTES) {
        writer.write(&group(number)).unwrap();
    }
    writer.close().unwrap();
}

fn data_mib(process: &Child) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let lines = status
        .lines()
        .filter(|line| line.starts_with("RssAnon") || line.starts_with("RssShmem"));
    lines
        .map(|line| {
            line.split_whitespace()
                .nth(1)
                .unwrap()
                .parse::<u64>()
                .unwrap()
        })
        .sum::<u64>()
        >> 10
}

/// The disk that a process's open files in `folder` take, whether or not they have names.
fn spilled_mib(process: &Child, folder: &Path) -> u64 {
    let open = fs::read_dir(format!("/proc/{}/fd", process.id()))
        .unwrap()
        .flatten();
    let there =
        open.filter(|fd| fs::read_link(fd.path()).is_ok_and(|file| file.starts_with(folder)));
    there
        .filter_map(|fd| fs::metadata(fd.path()).ok())
        .map(|file| file.blocks() * 512)
        .sum::<u64>()
        >> 20
}

/// With `SPILLRING_STOCK` set, this measures Ballista without spillring, which misses the bound.
#[test]
fn a_skewed_window_over_ten_times_the_budget_stays_in_bounds() {
    let folder = folder();
    let table = folder.path().join("t.parquet");
    write_skewed(&table, 10 * 2 * 64);
    let cluster = Cluster::start(std::env::var_os("SPILLRING_STOCK").map_or(&[], |_| &["--stock"]));

    let mut client = cluster
        .sql(&table, &format!("{NO_COMPRESSION}; {SQL}"))
        .spawn()
        .unwrap();
    let (mut peaks, mut spilled) = ([0; 2], 0);
    wait_until("the query ends", || {
        for (index, executor) in cluster.executors.iter().enumerate() {
            peaks[index] = peaks[index].max(data_mib(executor));
            spilled = spilled.max(spilled_mib(executor, &cluster.spill_folder(index)));
        }
        client.try_wait().unwrap().is_some()
    });
    println!("peak data memory {peaks:?} MiB, with {spilled} MiB in one executor's spill files");
    let output = client.wait_with_output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert!(peaks.iter().all(|&peak| peak <= 192), "{peaks:?}");
    assert!(spilled > 640);
    drop(cluster);
    assert_eq!(
        String::from_utf8(output.stdout).unwrap(),
        single_process(&table, &[SQL])
    );
}

#[test]
fn a_killed_executor_leaves_no_spill_file_and_no_wrong_answer() {
    let folder = folder();
    let table = folder.path().join("t.parquet");
    write_skewed(&table, 160);
    let mut cluster = Cluster::start(&[]);

    let mut client = cluster
        .sql(&table, &format!("{NO_COMPRESSION}; {SQL}"))
        .spawn()
        .unwrap();
    let mut spilling = None;
    wait_until("an executor spills", || {
        assert!(
            client.try_wait().unwrap().is_none(),
            "the query ended without spilling"
        );
        let is_spilling = |&index: &usize| {
            spilled_mib(&cluster.executors[index], &cluster.spill_folder(index)) > 32
        };
        spilling = (0..2).find(is_spilling);
        spilling.is_some()
    });
    let victim = spilling.unwrap();
    cluster.executors[victim].kill().unwrap();
    cluster.executors[victim].wait().unwrap();
    assert_eq!(
        fs::read_dir(cluster.spill_folder(victim)).unwrap().count(),
        0
    );

    wait_until("the query ends", || client.try_wait().unwrap().is_some());
    let output = client.wait_with_output().unwrap();
    let (rows, message) = (
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    println!("the job ended with {}: {message}", output.status);
    match output.status.code() {
        Some(0) => assert_eq!(rows, single_process(&table, &[SQL])),
        code => assert!(
            code == Some(1) && rows.is_empty() && message.contains("an executor was lost"),
            "{message}"
        ),
    }
}

#[test]
fn spilled_bytes_reach_the_metrics_of_the_job() {
    let folder = folder();
    let table = folder.path().join("t.parquet");
    write_skewed(&table, 96);
    let sql = format!("{NO_COMPRESSION}; explain analyze {SQL}");
    let output = Cluster::start(&[]).sql(&table, &sql).output().unwrap();
    let plan = String::from_utf8(output.stdout).unwrap();
    let window = plan
        .lines()
        .find(|line| line.contains("SpillringFragmentExec: window"))
        .expect(&plan);
    let spilled = window.split("spilled_bytes=").nth(1).expect(window);
    assert!(
        spilled.split([',', ']']).next().unwrap().ends_with(" MB"),
        "{window}"
    );
}
