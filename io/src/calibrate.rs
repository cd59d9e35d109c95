//! Measures a device's cost model.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use crate::{
    AlignedBuf, Backend, Client, CostModel, Device, DeviceKind, DeviceOptions, Direction, Error,
    File, Order, Request, Result, Scheduler, VolumeOptions,
};

const SMALL_BYTES: usize = 4 << 10;
const LARGE_BYTES: usize = 512 << 10;
const MAX_FILE_BYTES: u64 = 1 << 30;
const DEPTH: usize = 32;
const ROUNDS: usize = 3;

/// Measures the device under a folder, in a scratch file of at most 1 GiB, for about `duration`.
///
/// Bandwidth comes from sequential transfers of 512 KiB and IOPS from scattered ones of 4 KiB, 32
/// at a time. It blocks the thread, and the device should be otherwise idle. Two seconds do for an
/// SSD, and ten for an HDD.
///
/// ```
/// use std::time::Duration;
/// use spillring_io::*;
///
/// let model = calibrate(Backend::Auto, &std::env::temp_dir(), Duration::from_millis(50))?;
/// let options = DeviceOptions::new("ssd", DeviceKind::Ssd).with_cost_model(model);
/// # Ok::<(), Error>(())
/// ```
pub fn calibrate(backend: Backend, folder: &Path, duration: Duration) -> Result<CostModel> {
    if size_limit() < LARGE_BYTES as u64 {
        return Err(Error::Invalid(format!(
            "calibration needs a file of 512 KiB, and the limit on file size is {} bytes: raise it with ulimit -f",
            size_limit()
        )));
    }
    let scheduler = Scheduler::new(backend)?;
    measure(&scheduler.add_device(unscheduled())?, folder, duration)
}

fn size_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

fn unscheduled() -> DeviceOptions {
    DeviceOptions::new("calibration", DeviceKind::Ssd).with_order(Order::Arrival)
}

fn measure(device: &Device, folder: &Path, duration: Duration) -> Result<CostModel> {
    let file = device
        .open_volume(VolumeOptions::new(folder))?
        .create_file()?;
    let mut rig = Rig {
        device,
        file,
        rng: fastrand::Rng::with_seed(0),
    };
    // A fifth of the time fills the file, and each of the four patterns has a fifth, in turns.
    let file_bytes = rig.fill(duration / 5)?;
    let turn = duration / 5 / ROUNDS as u32;
    let mut model = CostModel::new(1, 1);
    for direction in [Direction::Write, Direction::Read] {
        let mut in_order = (0..file_bytes).step_by(LARGE_BYTES).cycle();
        let pages = file_bytes / SMALL_BYTES as u64;
        let (mut large, mut small) = ([0.0; ROUNDS], [0.0; ROUNDS]);
        for round in 0..ROUNDS {
            (_, large[round]) = rig.time(direction, LARGE_BYTES, turn, |_| in_order.next())?;
            (_, small[round]) = rig.time(direction, SMALL_BYTES, turn, |rng| {
                Some(rng.u64(..pages) * SMALL_BYTES as u64)
            })?;
        }
        let [large, small] = [large, small]
            .map(|mut seconds| *seconds.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
        // Two sizes give the line's slope and intercept, unless the small ones paid for seeks
        // that the large ones did not.
        let per_byte = match small < large / 2.0 {
            true => (large - small) / (LARGE_BYTES - SMALL_BYTES) as f64,
            false => large / LARGE_BYTES as f64,
        };
        let per_request = (small - per_byte * SMALL_BYTES as f64).max(small / 10.0);
        let rate = |seconds: f64| (seconds.recip() as u64).max(1);
        model = model
            .with_iops(direction, rate(per_request))
            .with_bandwidth(direction, rate(per_byte));
    }
    Ok(model)
}

struct Rig<'a> {
    device: &'a Device,
    file: File,
    rng: fastrand::Rng,
}

impl Rig<'_> {
    /// Writes as much of the file as time and space allow, since unwritten space is read without
    /// the device. Returns its size.
    fn fill(&mut self, duration: Duration) -> Result<u64> {
        let free = rustix::fs::fstatvfs(self.file.open.fd())
            .map_or(0, |fs| fs.f_bavail.saturating_mul(fs.f_frsize));
        let limit = if free == 0 {
            MAX_FILE_BYTES
        } else {
            (free / 2).clamp(1, MAX_FILE_BYTES)
        };
        // A write past RLIMIT_FSIZE raises SIGXFSZ, which ends the process.
        let limit = limit.min(size_limit()).max(LARGE_BYTES as u64) / LARGE_BYTES as u64
            * LARGE_BYTES as u64;
        self.file.preallocate(0, limit)?;
        let mut offsets = (0..limit).step_by(LARGE_BYTES);
        let (count, _) = self.time(Direction::Write, LARGE_BYTES, duration, |_| offsets.next())?;
        Ok(count * LARGE_BYTES as u64)
    }

    /// Keeps the device busy with one pattern. Returns how many requests it did, and the seconds for each.
    fn time(
        &mut self,
        direction: Direction,
        len: usize,
        duration: Duration,
        mut next_offset: impl FnMut(&mut fastrand::Rng) -> Option<u64>,
    ) -> Result<(u64, f64)> {
        let mut spare = Vec::from_iter((0..DEPTH).map(|_| AlignedBuf::zeroed(len)));
        spare.iter_mut().for_each(|buffer| self.rng.fill(buffer));
        let (client, mut pending, mut count) = (Client::new(), VecDeque::new(), 0);
        let start = self.device.0.now();
        let elapsed = || self.device.0.now() - start;
        loop {
            while (count == 0 || elapsed() < duration)
                && let Some(buffer) = spare.pop()
                && let Some(offset) = next_offset(&mut self.rng)
            {
                let request = match direction {
                    Direction::Read => Request::read(&self.file, offset, buffer),
                    Direction::Write => Request::write(&self.file, offset, buffer),
                };
                pending.push_back(client.start(request));
                count += 1;
            }
            let Some(oldest) = pending.pop_front() else {
                return Ok((count, elapsed().as_secs_f64() / count as f64));
            };
            let (result, buffer) = oldest.wait();
            result?;
            spare.push(buffer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Simulation;

    #[test]
    fn finds_the_speed_of_a_simulated_disk() {
        let ssd = CostModel::new(5_000, 300 << 20).with_bandwidth(Direction::Write, 100 << 20);
        for (kind, speed, tolerance) in [
            (DeviceKind::Ssd, ssd, 1.1),
            (DeviceKind::Hdd, DeviceKind::Hdd.cost_model(), 2.0),
        ] {
            let scheduler = Scheduler::new(Backend::Threads).unwrap();
            let options = DeviceOptions {
                kind,
                ..unscheduled()
            };
            let disk = scheduler
                .add_simulated_device(options, Simulation::new(1).with_speed(speed))
                .unwrap();
            let found = measure(
                disk.device(),
                Path::new("simulated"),
                Duration::from_secs(2),
            )
            .unwrap();
            for direction in Direction::BOTH {
                for rate in [CostModel::iops, CostModel::bandwidth] {
                    let ratio = rate(&found, direction) as f64 / rate(&speed, direction) as f64;
                    assert!(
                        ratio.max(1.0 / ratio) < tolerance,
                        "{found:?} for {speed:?}"
                    );
                }
            }
        }
    }
}
