//! How a simulated disk is described.

use std::time::Duration;

use crate::CostModel;

/// How a simulated disk's clock moves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pace {
    /// With the wall clock: requests take as long as they would on the modelled disk.
    RealTime,
    /// A thread jumps the clock to each completion, so nothing waits.
    #[default]
    Virtual,
    /// Only in [`SimulatedDisk::step`](crate::SimulatedDisk::step), so that a seed replays a run exactly.
    Stepped,
}

/// The hardware that a [`SimulatedDisk`](crate::SimulatedDisk) imitates.
#[derive(Clone, Debug)]
pub struct Simulation {
    pub(super) seed: u64,
    pub(crate) pace: Pace,
    pub(super) speed: Option<CostModel>,
    pub(super) round_trip: Duration,
}

impl Simulation {
    /// A disk in virtual time, as fast as the default cost model of its kind says.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            pace: Pace::default(),
            speed: None,
            round_trip: Duration::from_micros(50),
        }
    }

    /// Sets how the clock moves.
    #[must_use]
    pub fn with_pace(mut self, pace: Pace) -> Self {
        self.pace = pace;
        self
    }

    /// Sets how fast the disk really is, which the scheduler has to find out.
    #[must_use]
    pub fn with_speed(mut self, speed: CostModel) -> Self {
        self.speed = Some(speed);
        self
    }

    /// Sets a delay on every operation that does not occupy the disk, as a network's does not.
    #[must_use]
    pub fn with_round_trip(mut self, round_trip: Duration) -> Self {
        self.round_trip = round_trip;
        self
    }
}
