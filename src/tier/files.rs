//! The spill files: one for each folder, with no name, on the queue of the folder's disk.

use std::{
    env,
    fs::{self, DirBuilder},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use rustix::fs::Access;
use spillring_io::{BackendStatus, Device, Direction, File, Request, Scheduler};

use super::{
    extent::Extent,
    placement::{Placed, TierId},
    settings::Tier,
};
use crate::error::{Error, Result};

/// Reads wait while a hole is punched, so a long one is punched in steps of this size.
const PUNCH_BYTES: u64 = 16 << 20;

/// Every folder's file, in the order of the tiers.
pub(crate) struct Files {
    files: Vec<File>,
    can_punch_holes: Vec<bool>,
    /// The devices of each tier's folders.
    devices: Vec<Vec<Device>>,
    pub(crate) backend: BackendStatus,
    /// `None` once the runtime is shut down.
    scheduler: Mutex<Option<Scheduler>>,
}

impl Files {
    pub(super) fn open(tiers: &[Tier], scheduler: Scheduler) -> Result<Self> {
        let mut queues = Queues {
            scheduler: &scheduler,
            known: Vec::new(),
        };
        let (mut files, mut devices) = (Vec::<File>::new(), Vec::new());
        for tier in tiers {
            let opened = tier.folders().map(|folder| {
                queues.open(tier, folder).map_err(|cause| {
                    let (name, folder) = (tier.name(), folder.display());
                    Error::Config(format!(
                        "tier {name:?} cannot use the spill folder {folder}: {cause}"
                    ))
                })
            });
            let (tier_files, tier_devices): (Vec<_>, Vec<_>) = opened.collect::<Result<_>>()?;
            files.extend(tier_files);
            devices.push(tier_devices);
        }
        Ok(Self {
            can_punch_holes: files.iter().map(File::can_punch_holes).collect(),
            files,
            devices,
            backend: scheduler.backend().clone(),
            scheduler: Mutex::new(Some(scheduler)),
        })
    }

    pub(super) fn can_punch_holes(&self, folder: usize) -> bool {
        self.can_punch_holes[folder]
    }

    /// Ends the IO threads, once the devices have finished what they hold.
    pub(crate) fn stop(&self) {
        let scheduler = self.scheduler.lock().take();
        drop(scheduler);
    }

    pub(crate) fn read<B: AsMut<[u8]>>(&self, extent: Extent, buffer: B) -> Request<B> {
        Request::read(&self.files[extent.folder()], extent.offset(), buffer)
    }

    pub(crate) fn write<B: AsRef<[u8]>>(&self, extent: Extent, buffer: B) -> Request<B> {
        Request::write(&self.files[extent.folder()], extent.offset(), buffer)
    }

    /// Takes from the file system the space that a placement grew into. It blocks.
    pub(super) fn prepare(&self, placed: &Placed) {
        let growth = &placed.growth;
        // This only makes the writes faster. If space is short, they will say so themselves.
        let _ =
            self.files[placed.extent.folder()].preallocate(growth.start, growth.end - growth.start);
    }

    /// Returns unused space to the file system. It blocks.
    ///
    /// In a file without holes, space is unused only when all of it is.
    pub(super) fn punch(&self, extent: Extent) {
        let file = &self.files[extent.folder()];
        let end = extent.offset() + extent.bytes();
        // If it fails, the space is still reused, and is freed with the file.
        let _ = match self.can_punch_holes(extent.folder()) {
            true => (extent.offset()..end)
                .step_by(PUNCH_BYTES as usize)
                .try_for_each(|start| file.punch_hole(start, PUNCH_BYTES.min(end - start))),
            false => file.clear(),
        };
    }

    /// The bytes that `tier` can write in a second, as measured so far.
    pub(crate) fn write_bandwidth(&self, tier: TierId) -> u64 {
        let bandwidth = |device: &Device| device.cost_model().bandwidth(Direction::Write);
        self.devices[tier.0].iter().map(bandwidth).sum()
    }

    /// The bytes that `tier` can read in a second, likewise.
    pub(crate) fn read_bandwidth(&self, tier: TierId) -> u64 {
        let bandwidth = |device: &Device| device.cost_model().bandwidth(Direction::Read);
        self.devices[tier.0].iter().map(bandwidth).sum()
    }

    /// Each device once, in the order of the tiers.
    pub(crate) fn devices(&self) -> Vec<&Device> {
        let mut distinct = Vec::new();
        for device in self.devices.iter().flatten() {
            if !distinct.contains(&device) {
                distinct.push(device);
            }
        }
        distinct
    }
}

/// Gives folders that share a disk one queue, since they share its time.
struct Queues<'a> {
    scheduler: &'a Scheduler,
    known: Vec<(u64, &'a Tier, Device)>,
}

type Opened<T> = Result<T, Box<dyn std::error::Error>>;

impl<'a> Queues<'a> {
    fn open(&mut self, tier: &'a Tier, folder: &Path) -> Opened<(File, Device)> {
        let device = match tier.device() {
            Some(device) => device.clone(),
            None => self.device_under(tier, folder)?,
        };
        let file = device
            .open_volume(tier.volume_options(folder))?
            .create_file()?;
        Ok((file, device))
    }

    fn device_under(&mut self, tier: &'a Tier, folder: &Path) -> Opened<Device> {
        if folder.exists() && !folder.is_dir() {
            return Err("it is a file, not a folder".into());
        }
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let disk = fs::metadata(folder)?.dev();
        let same = |known: &&(u64, &Tier, _)| known.0 == disk && known.1.is_paced_like(tier);
        if let Some((_, _, device)) = self.known.iter().find(same) {
            return Ok(device.clone());
        }
        let device = self.scheduler.add_device(tier.device_options())?;
        self.known.push((disk, tier, device.clone()));
        Ok(device)
    }
}

/// The first of the usual temporary folders that is writable and not itself held in memory.
pub(crate) fn temporary_folder() -> PathBuf {
    let usual = [
        Some(env::temp_dir()),
        Some("/var/tmp".into()),
        env::home_dir(),
        env::current_dir().ok(),
    ];
    let mut usable = usual.into_iter().flatten();
    usable
        .find(|folder| is_writable_disk(folder))
        .unwrap_or_else(env::temp_dir)
}

fn is_writable_disk(folder: &Path) -> bool {
    let is_writable = rustix::fs::access(folder, Access::WRITE_OK | Access::EXEC_OK).is_ok();
    is_writable && !is_in_memory(folder)
}

/// Whether the folder's files are held in memory, so that spilling to it frees none.
pub(super) fn is_in_memory(folder: &Path) -> bool {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    rustix::fs::statfs(folder).is_ok_and(|fs| [TMPFS, RAMFS].contains(&(fs.f_type as u32)))
}
