//! Sequential throughput and CPU per GiB of each back end, beside fio on the same pattern: direct
//! transfers of 256 KiB, 16 outstanding, over a file that has been written before.

mod flood;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use flood::*;
use rustix::time::{ClockId, clock_gettime};
use spillring_io::*;

const ROUNDS: usize = 15;
const TURN: Duration = Duration::from_millis(150);
const DEPTH: usize = 16;
const GIB: f64 = (1u64 << 30) as f64;

struct Sample {
    bytes_per_second: f64,
    busy_cores: f64,
}

/// One line of the table.
struct Contender<'a> {
    name: String,
    run: Box<dyn Fn(Direction) -> Outcome<Sample> + 'a>,
    /// Writes, then reads.
    samples: [Vec<Sample>; 2],
}

impl<'a> Contender<'a> {
    fn new(name: impl ToString, run: impl Fn(Direction) -> Outcome<Sample> + 'a) -> Self {
        Self {
            name: name.to_string(),
            run: Box::new(run),
            samples: Default::default(),
        }
    }

    /// The median of a figure, for writes and for reads.
    fn medians(&self, figure: fn(&Sample) -> f64) -> [f64; 2] {
        self.samples
            .each_ref()
            .map(|samples| median(&Vec::from_iter(samples.iter().map(figure))))
    }

    fn mib_per_second(&self) -> [f64; 2] {
        self.medians(|sample| sample.bytes_per_second / f64::from(1 << 20))
    }
}

fn run_scheduler<B: Buffer>(
    file: &File,
    allocate: impl Fn(usize, usize) -> Vec<B>,
    direction: Direction,
) -> Outcome<Sample> {
    let class = if direction == Direction::Write {
        Class::SpillWrite
    } else {
        Class::Prefetch
    };
    let stream = Stream {
        client: Client::new(),
        class,
        len: BLOCK_BYTES,
        depth: DEPTH,
        block: |index| index,
    };
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let mut busy_cores = 0.0;
    let rates = flood(file, &[stream], allocate, || {
        let before = cpu_time()?;
        std::thread::sleep(TURN);
        busy_cores = (cpu_time()? - before).div_duration_f64(TURN);
        Ok(())
    })?;
    Ok(Sample {
        bytes_per_second: rates[0] * BLOCK_BYTES as f64,
        busy_cores,
    })
}

fn run_fio(folder: &Path, direction: Direction, engine: &str) -> Outcome<Sample> {
    let pattern = if direction == Direction::Write {
        "write"
    } else {
        "read"
    };
    let output = Command::new("fio")
        .current_dir(folder)
        .args([
            "--name=fio",
            "--direct=1",
            "--overwrite=1",
            "--scramble_buffers=0",
            "--time_based",
            "--output-format=json",
        ])
        .args([
            format!("--rw={pattern}"),
            format!("--bs={BLOCK_BYTES}"),
            format!("--size={FILE_BYTES}"),
        ])
        .args([
            format!("--iodepth={DEPTH}"),
            format!("--runtime={}ms", TURN.as_millis()),
        ])
        .arg(format!("--ioengine={engine}"))
        .output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).trim().into());
    }
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let number = |value: &serde_json::Value| value.as_f64().ok_or("fio's report lacks a figure");
    let job = &report["jobs"][0];
    Ok(Sample {
        bytes_per_second: number(&job[pattern]["bw_bytes"])?,
        busy_cores: (number(&job["usr_cpu"])? + number(&job["sys_cpu"])?) / 1e2,
    })
}

fn main() -> Outcome {
    let (folder, kind) = hottest_tier()?;
    let fio_folder = tempfile::tempdir_in(&folder)?;
    let mut schedulers = Vec::new();
    for backend in [Backend::Uring, Backend::TokioUring, Backend::Threads] {
        match Scheduler::new(backend) {
            Ok(scheduler) => {
                let device = scheduler.add_device(DeviceOptions::new("tier", kind))?;
                schedulers.push((backend, scheduler, written_file(&device, &folder)?));
            }
            Err(refusal) => println!("Left out: {refusal}"),
        }
    }
    let mut contenders = Vec::new();
    for (backend, scheduler, file) in &schedulers {
        contenders.push(Contender::new(backend, |direction| {
            run_scheduler(file, unregistered, direction)
        }));
        if *backend == Backend::Uring {
            let registered = |count, len| scheduler.allocate_buffers(count, len);
            contenders.push(Contender::new(
                "uring, registered buffers",
                move |direction| run_scheduler(file, registered, direction),
            ));
        }
    }
    let engine = if probe_ring().is_ok() {
        "io_uring"
    } else {
        "libaio"
    };
    let fio = Contender::new("fio", |direction| {
        run_fio(fio_folder.path(), direction, engine)
    });
    // The first run also lays out the file.
    match (fio.run)(Direction::Read) {
        Ok(_) => contenders.push(fio),
        Err(refusal) => println!("Left out: fio: {refusal}"),
    }

    for _ in 0..ROUNDS {
        for (index, direction) in [Direction::Write, Direction::Read].into_iter().enumerate() {
            // A turn inherits the state that the last one left the disk in, so no order is fair for long.
            let mut turns = Vec::from_iter(&mut contenders);
            fastrand::shuffle(&mut turns);
            for contender in turns {
                contender.samples[index].push((contender.run)(direction)?);
            }
        }
    }

    println!(
        "Sequential 256 KiB transfers in {}, medians of {ROUNDS} rounds",
        folder.display()
    );
    println!(
        "{:<26}{:>13}{:>13}{:>19}{:>19}",
        "", "write MiB/s", "read MiB/s", "write CPU ms/GiB", "read CPU ms/GiB"
    );
    for contender in &contenders {
        let [write, read] = contender.mib_per_second();
        let [write_cpu, read_cpu] =
            contender.medians(|sample| 1e3 * sample.busy_cores * GIB / sample.bytes_per_second);
        println!(
            "{:<26}{write:>13.0}{read:>13.0}{write_cpu:>19.0}{read_cpu:>19.0}",
            contender.name
        );
    }
    let (ours, fio) = (
        &contenders[0],
        contenders.iter().find(|contender| contender.name == "fio"),
    );
    let over_fio = |index: usize| {
        fio.map(|fio| rounded(ours.mib_per_second()[index] / fio.mib_per_second()[index]))
    };
    println!(
        "{}",
        serde_json::json!({ "backend": ours.name, "write_over_fio": over_fio(0), "read_over_fio": over_fio(1) })
    );
    Ok(())
}
