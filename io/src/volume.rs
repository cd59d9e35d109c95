//! A folder on a device: where files are made, whether direct IO works there, and its caps.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, MemfdFlags, Mode, OFlags, StatxFlags};
use rustix::io::Errno;

use crate::aligned::{MAX_ALIGNMENT, SIMULATED_ALIGNMENT};
use crate::open_file::OpenFile;
use crate::queue::throttle::{Throttle, ThrottleId};
use crate::shared_queue::SharedQueue;
use crate::{AlignedBuf, Error, File, Result};

/// The settings of a [`Volume`].
#[derive(Clone, Debug)]
pub struct VolumeOptions {
    folder: PathBuf,
    direct_io: bool,
    bandwidth_cap: Option<u64>,
    iops_cap: Option<u64>,
}

impl VolumeOptions {
    /// A volume in a folder that exists, with direct IO if it works there, and no caps.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            direct_io: true,
            bandwidth_cap: None,
            iops_cap: None,
        }
    }

    /// Sets whether to try direct IO at all.
    #[must_use]
    pub fn with_direct_io(mut self, direct_io: bool) -> Self {
        self.direct_io = direct_io;
        self
    }

    /// Caps the bytes read and written in a second, over all the volume's files.
    #[must_use]
    pub fn with_bandwidth_cap(mut self, bytes_per_second: u64) -> Self {
        self.bandwidth_cap = Some(bytes_per_second);
        self
    }

    /// Caps the operations in a second, over all the volume's files.
    #[must_use]
    pub fn with_iops_cap(mut self, iops: u64) -> Self {
        self.iops_cap = Some(iops);
        self
    }
}

/// A folder whose files share a device's queue and one pair of caps, as those of a spill tier do.
#[derive(Clone, Debug)]
pub struct Volume(Arc<Mount>);

#[derive(Debug)]
struct Mount {
    device: Arc<SharedQueue>,
    folder: PathBuf,
    /// The alignment that direct IO needs, or why IO is buffered.
    direct: Result<usize, String>,
    throttle: Option<ThrottleId>,
}

impl Volume {
    pub(crate) fn open(device: &Arc<SharedQueue>, options: VolumeOptions) -> Result<Self> {
        let VolumeOptions {
            folder,
            direct_io,
            bandwidth_cap,
            iops_cap,
        } = options;
        if bandwidth_cap == Some(0) || iops_cap == Some(0) {
            let folder = folder.display();
            return Err(Error::Invalid(format!(
                "the bandwidth and IOPS caps of {folder} must be above zero"
            )));
        }
        if !device.is_simulated() {
            create_anonymous(&folder, OFlags::empty())
                .map_err(|errno| Error::io("create", &folder, errno))?;
        }
        let direct = match direct_io {
            true if device.is_simulated() => Ok(SIMULATED_ALIGNMENT),
            true => probe_direct_io(&folder).inspect_err(|reason| {
                tracing::warn!(folder = %folder.display(), reason, "using buffered IO");
            }),
            false => Err("direct IO is turned off".to_owned()),
        };
        let throttle = Throttle::new(bandwidth_cap, iops_cap)
            .map(|throttle| device.lock().add_throttle(throttle));
        Ok(Self(Arc::new(Mount {
            device: Arc::clone(device),
            folder,
            direct,
            throttle,
        })))
    }

    /// Makes an empty file that has no name and that only its owner may read.
    pub fn create_file(&self) -> Result<File> {
        let created = match (self.0.device.is_simulated(), self.is_direct()) {
            (true, _) => rustix::fs::memfd_create("spillring-simulated", MemfdFlags::CLOEXEC),
            (false, true) => create_anonymous(self.folder(), OFlags::DIRECT),
            (false, false) => create_anonymous(self.folder(), OFlags::empty()),
        };
        let fd = created.map_err(|errno| Error::io("create", self.folder(), errno))?;
        let Mount {
            device,
            folder,
            direct,
            throttle,
        } = &*self.0;
        let (alignment, queue) = (direct.as_ref().ok().copied(), Arc::clone(device));
        let open = OpenFile::new(fd, folder, alignment, *throttle, move |id| {
            queue.file_closed(id)
        });
        Ok(File {
            open: Arc::new(open),
            device: Arc::clone(device),
        })
    }

    /// Where the files are.
    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// Whether a direct write and read succeeded here.
    pub fn is_direct(&self) -> bool {
        self.0.direct.is_ok()
    }

    /// Why IO is buffered, if it is.
    pub fn buffered_reason(&self) -> Option<&str> {
        self.0.direct.as_ref().err().map(String::as_str)
    }

    /// What a request's offset, address and length must be multiples of: 1 if buffered, at most 4096.
    pub fn alignment(&self) -> usize {
        *self.0.direct.as_ref().unwrap_or(&1)
    }
}

fn create_anonymous(folder: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    let (flags, mode) = (
        flags | OFlags::RDWR | OFlags::CLOEXEC,
        Mode::RUSR | Mode::WUSR,
    );
    match rustix::fs::open(folder, flags | OFlags::TMPFILE | OFlags::EXCL, mode) {
        Err(Errno::OPNOTSUPP | Errno::ISDIR) => {}
        opened => return opened,
    }
    // Direct IO is asked for afterwards: an open that refuses it would leave the name behind.
    let path = folder.join(format!(
        ".spillring-{}-{:016x}",
        std::process::id(),
        fastrand::u64(..)
    ));
    let fd = rustix::fs::open(
        &path,
        (flags - OFlags::DIRECT) | OFlags::CREATE | OFlags::EXCL,
        mode,
    )?;
    rustix::fs::unlink(&path)?;
    rustix::fs::fcntl_setfl(&fd, flags & OFlags::DIRECT)?;
    Ok(fd)
}

/// Finds the alignment for direct IO and proves it with a real write and read, since some file
/// systems accept the flag and then refuse the transfer.
fn probe_direct_io(folder: &Path) -> Result<usize, String> {
    let fd = create_anonymous(folder, OFlags::DIRECT)
        .map_err(|errno| format!("opening for direct IO failed: {errno}"))?;
    let alignment = match rustix::fs::statx(&fd, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN) {
        Ok(stat) if stat.stx_mask & StatxFlags::DIOALIGN.bits() != 0 => {
            stat.stx_dio_mem_align.max(stat.stx_dio_offset_align) as usize
        }
        _ => MAX_ALIGNMENT,
    };
    match alignment {
        0 => return Err("the file system does not do direct IO".to_owned()),
        1..=MAX_ALIGNMENT => {}
        _ => return Err(format!("direct IO needs an alignment of {alignment} bytes")),
    }
    let (file, mut page) = (std::fs::File::from(fd), AlignedBuf::zeroed(MAX_ALIGNMENT));
    match file
        .write_all_at(&page, 0)
        .and_then(|()| file.read_exact_at(&mut page, 0))
    {
        // A disk that is full for now says nothing against direct IO.
        Err(error) if error.kind() != io::ErrorKind::StorageFull => {
            Err(format!("a direct transfer failed: {error}"))
        }
        _ => Ok(alignment),
    }
}
