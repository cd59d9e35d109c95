//! The ranks and lanes in which requests wait.

use crate::{Class, Direction};

/// A request's class as promotion has changed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rank {
    /// Does not contend with the others: it has an allowance of its own in the device.
    Demand,
    AwaitedWrite,
    SpillWrite,
    Prefetch,
    Migration,
}

impl Rank {
    pub(super) const BACKGROUND: [Self; 4] = [
        Self::AwaitedWrite,
        Self::SpillWrite,
        Self::Prefetch,
        Self::Migration,
    ];

    pub(super) fn of(class: Class) -> Self {
        match class {
            Class::DemandRead => Self::Demand,
            Class::SpillWrite => Self::SpillWrite,
            Class::Prefetch => Self::Prefetch,
            Class::Migration => Self::Migration,
        }
    }

    pub(super) fn awaited(direction: Direction) -> Self {
        match direction {
            Direction::Read => Self::Demand,
            Direction::Write => Self::AwaitedWrite,
        }
    }

    pub(super) fn lane(self) -> Lane {
        if self == Self::Demand {
            Lane::Demand
        } else {
            Lane::Background
        }
    }

    pub(super) fn weight(self) -> f64 {
        match self {
            Self::Demand | Self::AwaitedWrite => 64.0,
            Self::SpillWrite => 8.0,
            Self::Prefetch => 4.0,
            Self::Migration => 1.0,
        }
    }
}

/// The two streams into a device. Requests merge only within one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Demand,
    Background,
}
