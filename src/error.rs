//! What can go wrong, with its cause and how to fix it.

use std::{fmt, io, path::PathBuf, sync::Arc};

/// The result of a call to the runtime.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call to the runtime failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong, names a folder that cannot be used, or asks for something that this host refuses.
    #[error("{0}")]
    Config(String),

    /// The minimums of a query's operators exceed the limit, so waiting would not help.
    #[error(
        "the memory limit of {} is too small for {what}: raise it to at least {}",
        Size::of(*limit_bytes), Size::at_least(*needed_bytes)
    )]
    #[non_exhaustive]
    LimitTooSmall {
        /// What did not fit.
        what: String,
        /// The limit that was too small.
        limit_bytes: usize,
        /// The smallest limit that would do.
        needed_bytes: usize,
    },

    /// A pin or reservation past the pool's minimum would take memory promised to another pool.
    #[error(
        "{pool:?} needs {} more memory that cannot be spilled, and the limit of {} has no room \
         for it: raise the memory limit to at least {}",
        Size::of(*requested_bytes), Size::of(*limit_bytes), Size::at_least(*needed_bytes)
    )]
    #[non_exhaustive]
    OutOfMemory {
        /// The name of the pool that asked.
        pool: String,
        /// What it asked for.
        requested_bytes: usize,
        /// The limit in force.
        limit_bytes: usize,
        /// The smallest limit under which the request would have been granted.
        needed_bytes: usize,
    },

    /// A call that does not wait found the memory taken by blocks that are not yet on disk.
    #[error("{} of memory is not free until blocks are written out", Size::of(*requested_bytes))]
    #[non_exhaustive]
    WouldWait {
        /// What was asked for.
        requested_bytes: usize,
    },

    /// Memory could not be freed because no tier has room.
    #[error(
        "tier {tier:?} is full ({} at {}) and no other tier has room: free some disk space, \
         raise its capacity or add a tier{}",
        Size(*used_bytes), folder.display(),
        query.iter().map(|query| format!("; {query} has used up its share")).collect::<String>()
    )]
    #[non_exhaustive]
    TierFull {
        /// The name of the last tier that was tried.
        tier: String,
        /// Its folder.
        folder: PathBuf,
        /// What the runtime keeps there.
        used_bytes: u64,
        /// The query that was failed, because it has used up its share of the tiers.
        query: Option<String>,
    },

    /// A query's minimums, or its pins and reservations, would pass its tenant's memory cap.
    #[error(
        "{query} needs more memory than its cap of {} allows: raise the cap to at least {}",
        Size::of(*cap_bytes), Size::at_least(*needed_bytes)
    )]
    #[non_exhaustive]
    CapExceeded {
        /// The query's number, pools and tenant.
        query: String,
        /// The cap.
        cap_bytes: usize,
        /// The smallest cap under which the request would have been granted.
        needed_bytes: usize,
    },

    /// A query needs more disk space than its tenant's spill quota.
    #[error("{query} has used up its spill quota of {}: raise the quota", Size(*quota_bytes))]
    #[non_exhaustive]
    QuotaExceeded {
        /// The query's number, pools and tenant.
        query: String,
        /// The quota.
        quota_bytes: u64,
    },

    /// A reservation above the minimum would pass the pool's share, or what is promised to no pool.
    #[error(
        "{pool:?} asks for {} more above its minimum, and can have {}: keep the rest in blocks, \
         or raise the memory limit",
        Size::of(*requested_bytes), Size::of(*available_bytes)
    )]
    #[non_exhaustive]
    OverShare {
        /// The name of the pool that asked.
        pool: String,
        /// The growth that it asked for.
        requested_bytes: usize,
        /// The growth that would have been granted.
        available_bytes: usize,
    },

    /// A spill file could not be written or read.
    #[error("{0}")]
    Io(Arc<spillring_io::Error>),

    /// A block came back from disk with other bytes than were written.
    #[error(
        "a block read from the spill folder {} does not match its checksum: check that disk",
        folder.display()
    )]
    #[non_exhaustive]
    Corrupt {
        /// The folder that held the block.
        folder: PathBuf,
    },

    /// The operating system refused the runtime something other than disk IO.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    System {
        /// What was attempted.
        action: &'static str,
        /// What the operating system answered.
        cause: Arc<io::Error>,
    },

    /// A write guard and another guard were asked of one block at the same time.
    #[error("the block is pinned, and writing needs it alone: drop its other guards first")]
    Pinned,

    /// The block was discardable, and its memory was needed.
    #[error("the block was discarded to make room: compute it again")]
    Discarded,

    /// The pool was cancelled.
    #[error("the query was cancelled")]
    Cancelled,

    /// The writer of a byte stream gave up, for this reason.
    #[error("the stream was aborted: {0}")]
    Aborted(String),

    /// The runtime was shut down.
    #[error("the runtime has been shut down")]
    ShutDown,

    /// The runtime was built before a `fork`, and its threads do not exist in this process.
    #[error("a runtime cannot be used after fork: build a new one in the child process")]
    Forked,
}

impl Error {
    pub(crate) fn io(cause: spillring_io::Error) -> Self {
        Self::Io(Arc::new(cause))
    }

    /// Names the query that a full tier fails. Other errors are left as they are.
    pub(crate) fn blaming(mut self, culprit: String) -> Self {
        if let Self::TierFull { query, .. } = &mut self {
            *query = Some(culprit);
        }
        self
    }

    pub(crate) fn system(action: &'static str, cause: impl Into<io::Error>) -> Self {
        Self::System {
            action,
            cause: Arc::new(cause.into()),
        }
    }
}

/// A number of bytes, shown in binary units.
pub(crate) struct Size(pub(crate) u64);

impl Size {
    pub(crate) fn of(bytes: usize) -> Self {
        Self(bytes as u64)
    }

    /// Rounds up to what is shown, so that a user who types the figure gets enough.
    fn at_least(bytes: usize) -> Self {
        let unit = u128::from(Self::of(bytes).unit().0);
        let tenths = (bytes as u128 * 10).div_ceil(unit);
        Self(u64::try_from(tenths * unit / 10).unwrap_or(u64::MAX))
    }

    fn unit(&self) -> (u64, &'static str) {
        [
            (1 << 40, "TiB"),
            (1 << 30, "GiB"),
            (1 << 20, "MiB"),
            (1 << 10, "KiB"),
        ]
        .into_iter()
        .find(|&(unit, _)| self.0 >= unit)
        .unwrap_or((1, "bytes"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.unit() {
            (1, name) => write!(f, "{} {name}", self.0),
            (unit, name) => write!(f, "{:.1} {name}", self.0 as f64 / unit as f64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Size;

    #[test]
    fn a_needed_size_is_never_shown_smaller_than_it_is() {
        assert_eq!(Size::of((1 << 20) + 1).to_string(), "1.0 MiB");
        assert_eq!(Size::at_least((1 << 20) + 1).to_string(), "1.1 MiB");
        assert_eq!(Size::at_least(3 << 30).to_string(), "3.0 GiB");
        assert_eq!(Size::at_least(17).to_string(), "17 bytes");
    }
}
