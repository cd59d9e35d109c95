//! The ways an op reaches the kernel, and the choice among them.

mod hub;
mod priority;
pub(crate) mod simulated;
pub(crate) mod threads;
#[cfg(feature = "tokio-uring")]
mod tokio_uring;
mod uring;

use std::str::FromStr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::{fmt, io};

pub(crate) use self::hub::{Errand, Hub};
use crate::{Error, Result};

/// How requests reach the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// `Uring` where the host allows it, and `Threads` elsewhere.
    #[default]
    Auto,
    /// One io_uring ring on one thread.
    Uring,
    /// A `tokio-uring` runtime on one thread. Needs the cargo feature `tokio-uring`.
    TokioUring,
    /// Blocking reads and writes, on a few threads for each device.
    Threads,
}

impl Backend {
    const ALL: [Self; 4] = [Self::Auto, Self::Uring, Self::TokioUring, Self::Threads];

    /// The name that is displayed and parsed: `auto`, `uring`, `tokio-uring` or `threads`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Uring => "uring",
            Self::TokioUring => "tokio-uring",
            Self::Threads => "threads",
        }
    }

    /// The most operations that it can keep in one device.
    pub(crate) fn max_depth(self) -> usize {
        match self {
            Self::Threads => threads::MAX_WORKERS,
            #[cfg(feature = "tokio-uring")]
            Self::TokioUring => tokio_uring::MAX_DEPTH,
            _ => uring::ENTRIES as usize / 2,
        }
    }

    /// The end of the message that says this back end cannot start.
    pub(crate) fn alternative(self) -> &'static str {
        match self {
            Self::Uring | Self::TokioUring => "; choose the back end \"auto\" or \"threads\"",
            Self::Auto | Self::Threads => "",
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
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

/// A thread that serves every device, and the way to reach it.
type RingThread = (Arc<Hub>, JoinHandle<()>);

pub(crate) fn start(backend: Backend) -> Result<(BackendStatus, Option<RingThread>)> {
    let (running, started) = match backend {
        Backend::Auto | Backend::Uring => (Backend::Uring, uring::start().map(Some)),
        #[cfg(feature = "tokio-uring")]
        Backend::TokioUring => (backend, tokio_uring::start().map(Some)),
        #[cfg(not(feature = "tokio-uring"))]
        Backend::TokioUring => (
            backend,
            Err(io::Error::other(
                "this build lacks the cargo feature `tokio-uring`",
            )),
        ),
        Backend::Threads => (backend, Ok(None)),
    };
    match started {
        Ok(ring) => Ok((
            BackendStatus {
                running,
                fallback_reason: None,
            },
            ring,
        )),
        Err(refusal) if backend == Backend::Auto => {
            let reason = format!("io_uring is not available: {refusal}");
            tracing::warn!(reason, "using the threads IO back end");
            Ok((
                BackendStatus {
                    running: Backend::Threads,
                    fallback_reason: Some(reason),
                },
                None,
            ))
        }
        Err(source) => Err(Error::Unavailable { backend, source }),
    }
}
