//! The names of the back ends.

use std::fmt;

/// How requests reach the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// `Uring` where the host allows it, and `Threads` elsewhere.
    #[default]
    Auto,
    /// An io_uring ring and a thread for each device.
    Uring,
    /// A `tokio-uring` runtime and a thread for each device. Needs the cargo feature `tokio-uring`.
    TokioUring,
    /// Blocking reads and writes, on a few threads for each device.
    Threads,
}

impl Backend {
    pub(super) const ALL: [Self; 4] = [Self::Auto, Self::Uring, Self::TokioUring, Self::Threads];

    /// The name that is displayed and parsed: `auto`, `uring`, `tokio-uring` or `threads`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Uring => "uring",
            Self::TokioUring => "tokio-uring",
            Self::Threads => "threads",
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
