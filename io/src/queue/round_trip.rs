//! Finds how much work it takes to keep a device busy.
//!
//! Network storage is slow to answer but deep. A latency goal below its round trip would leave it
//! idle, which would read as slowness and shrink the work in flight further. The round trip shows
//! only in an op that has the device to itself, so under sustained load the background lane is
//! now and then drained to send one alone.

use std::time::Duration;

/// Ops between probes: few at first, then so many that the pause costs about a hundredth.
const FIRST_GAP: u32 = 8;
const LONGEST_GAP: u32 = 2048;

pub(super) struct RoundTrip {
    /// How much longer than their price the latest lone ops took. Stalls only add, so the least counts.
    samples: [Duration; 3],
    gap: u32,
    ops_since_sample: u32,
    probe: Probe,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Probe {
    Off,
    Draining,
    /// Demand reads are not held back, so they may spoil it.
    Alone,
}

impl RoundTrip {
    pub(super) fn new() -> Self {
        Self {
            samples: Default::default(),
            gap: FIRST_GAP,
            ops_since_sample: 0,
            probe: Probe::Off,
        }
    }

    /// The least device time to keep in flight.
    pub(super) fn pipeline(&self) -> Duration {
        self.samples.into_iter().min().unwrap_or_default() * 3 / 2
    }

    /// Whether background ops must go one at a time for now.
    pub(super) fn is_probing(&self) -> bool {
        self.probe != Probe::Off
    }

    /// Notes a completion: its round trip if it was alone, and whether it left the background lane empty.
    pub(super) fn observe(&mut self, round_trip: Option<Duration>, emptied_background: bool) {
        self.ops_since_sample = self.ops_since_sample.saturating_add(1);
        if let Some(sample) = round_trip {
            self.samples.rotate_left(1);
            self.samples[2] = sample;
        }
        self.probe = match self.probe {
            _ if round_trip.is_some() => self.rest(),
            Probe::Off if self.ops_since_sample >= self.gap => {
                self.gap = LONGEST_GAP.min(self.gap * 2);
                Probe::Draining
            }
            Probe::Draining if emptied_background => Probe::Alone,
            Probe::Alone if emptied_background => self.rest(),
            unchanged => unchanged,
        };
    }

    fn rest(&mut self) -> Probe {
        self.ops_since_sample = 0;
        Probe::Off
    }
}
