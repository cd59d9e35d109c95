//! The ways an op reaches the kernel, and the choice among them.

mod kind;
mod priority;
mod reactor;
pub(crate) mod reactor_handle;
pub(crate) mod simulated;
pub(crate) mod threads;
#[cfg(feature = "tokio-uring")]
mod tokio_uring;
mod uring;

use std::str::FromStr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::{fmt, io};

pub use self::kind::Backend;
pub(crate) use self::priority::TimeSlices;
use self::reactor::Reactor;
pub(crate) use self::reactor_handle::{Command, ReactorHandle};
use crate::shared_queue::SharedQueue;
use crate::{Error, Result};

impl Backend {
    /// The most operations that it can keep in one device.
    pub(crate) fn max_depth(self) -> usize {
        match self {
            Self::Threads => threads::MAX_WORKERS,
            #[cfg(feature = "tokio-uring")]
            Self::TokioUring => tokio_uring::MAX_DEPTH,
            _ => uring::ENTRIES as usize / 2,
        }
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|backend| backend.name() == name)
            .ok_or_else(|| {
                let known = Self::ALL.map(Self::name).join(", ");
                Error::Invalid(format!(
                    "unknown IO back end {name:?}: choose one of {known}"
                ))
            })
    }
}

/// The back end that a scheduler runs on, and why.
#[derive(Clone, Debug)]
pub struct BackendStatus {
    running: Backend,
    fallback_reason: Option<String>,
}

impl BackendStatus {
    /// The back end in use; never [`Backend::Auto`].
    pub fn running(&self) -> Backend {
        self.running
    }

    /// Why [`Backend::Auto`] had to settle for threads, if it did.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.fallback_reason.as_deref()
    }
}

impl fmt::Display for BackendStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fallback_reason {
            Some(reason) => write!(f, "{} ({reason})", self.running),
            None => self.running.fmt(f),
        }
    }
}

/// Tries whether this process may set up and use a ring, and returns the kernel's refusal if not.
pub fn probe_ring() -> io::Result<()> {
    uring::open_ring().map(drop)
}

/// Starts the thread that will serve one device's ring.
pub(crate) fn start_ring(
    backend: Backend,
    slices: TimeSlices,
    device: &Arc<SharedQueue>,
    handle: &Arc<ReactorHandle>,
) -> io::Result<JoinHandle<()>> {
    let reactor = Reactor::new(device, handle);
    match backend {
        #[cfg(feature = "tokio-uring")]
        Backend::TokioUring => tokio_uring::start(reactor, slices),
        _ => uring::start(reactor, slices),
    }
}

/// Finds out whether `backend` can run here, or for `Auto` which one can.
pub(crate) fn choose(backend: Backend) -> Result<BackendStatus> {
    let (running, probed) = match backend {
        Backend::Auto | Backend::Uring => (Backend::Uring, probe_ring()),
        Backend::TokioUring if cfg!(feature = "tokio-uring") => (backend, probe_ring()),
        Backend::TokioUring => {
            let lack = "this build lacks the cargo feature `tokio-uring`";
            (backend, Err(io::Error::other(lack)))
        }
        Backend::Threads => (backend, Ok(())),
    };
    match probed {
        Ok(()) => Ok(BackendStatus {
            running,
            fallback_reason: None,
        }),
        Err(refusal) if backend == Backend::Auto => {
            let reason = format!("io_uring is not available: {refusal}");
            tracing::warn!(reason, "using the threads IO back end");
            Ok(BackendStatus {
                running: Backend::Threads,
                fallback_reason: Some(reason),
            })
        }
        Err(source) => Err(Error::Unavailable { backend, source }),
    }
}
