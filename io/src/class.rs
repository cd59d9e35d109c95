//! The classes of request.

/// Why a request is made, most urgent first. No class starves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Class {
    /// Somebody is blocked until it completes.
    DemandRead,
    /// Frees memory.
    SpillWrite,
    /// Will be wanted soon.
    Prefetch,
    /// Moves data between devices, with nobody waiting.
    Migration,
}

impl Class {
    /// Every class, most urgent first.
    pub const ALL: &[Self] = &[
        Self::DemandRead,
        Self::SpillWrite,
        Self::Prefetch,
        Self::Migration,
    ];

    /// The name in spans and reports, such as `demand_read`.
    pub fn name(self) -> &'static str {
        match self {
            Self::DemandRead => "demand_read",
            Self::SpillWrite => "spill_write",
            Self::Prefetch => "prefetch",
            Self::Migration => "migration",
        }
    }
}
