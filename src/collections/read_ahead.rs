//! Recognises sequential scans, forwards or backwards, and says what to fetch ahead of them.
//!
//! The right distance is the tier's latency over the reader's time per block. Neither is known,
//! and both change, so the distance follows their one visible effect: it doubles whenever a scan
//! reaches a block before its data, and creeps back while every block is there in time.
//!
//! This is pure policy: it deals in positions, and touches no block and no clock.

use std::ops::Range;

/// Interleaved scans that are told apart. A further one displaces the least recently seen.
const MOST_SCANS: usize = 32;
const FIRST_DISTANCE: usize = 2;
/// A scan gives up one block of distance after this many distances without a wait.
const CALM_DISTANCES: usize = 8;
/// A scan is taken for finished once the others have moved this many blocks without it.
const STALE_STEPS: u64 = 4 * MOST_SCANS as u64;

/// Whether a block was in memory when its reader arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    InTime,
    Late,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Direction {
    Forwards,
    Backwards,
}

#[derive(Debug)]
struct Scan {
    position: usize,
    direction: Option<Direction>,
    distance: usize,
    /// How many blocks beyond `position` have been asked for already.
    requested: usize,
    calm_steps: usize,
    last_step: u64,
}

/// The scans under way over one sequence of blocks.
#[derive(Debug, Default)]
pub(super) struct ReadAhead {
    scans: Vec<Scan>,
    steps: u64,
}

/// Positions to fetch, nearest first. They may lie past the end of the sequence.
#[derive(Debug, Default)]
pub(super) struct Wanted {
    positions: Range<usize>,
    descending: bool,
}

impl Iterator for Wanted {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        if self.descending {
            self.positions.next_back()
        } else {
            self.positions.next()
        }
    }
}

impl ReadAhead {
    /// Notes a visit to `position`. All scans together stay within `allowance` blocks ahead.
    pub(super) fn visit(&mut self, position: usize, arrival: Arrival, allowance: usize) -> Wanted {
        let neighbour = |scan: &Scan| scan.position.abs_diff(position) == 1;
        let continues = |scan: &Scan| {
            neighbour(scan) && scan.direction == Some(scan.direction_towards(position))
        };
        let find = |test: &dyn Fn(&Scan) -> bool| self.scans.iter().position(test);
        let continued = find(&continues);
        if continued.is_none() && find(&|scan| scan.position == position).is_some() {
            return Wanted::default();
        }
        let found = continued.or_else(|| find(&|scan| neighbour(scan) && scan.is_new()));
        self.steps += 1;
        let Some(index) = found else {
            self.begin(position);
            return Wanted::default();
        };
        let others = self.scans.iter().enumerate().filter(|(other, scan)| {
            *other != index && !scan.is_new() && self.steps - scan.last_step < STALE_STEPS
        });
        let farthest = allowance / (others.count() + 1);
        self.scans[index].last_step = self.steps;
        self.scans[index].advance(position, arrival, farthest)
    }

    fn begin(&mut self, position: usize) {
        if self.scans.len() == MOST_SCANS {
            let oldest = (0..MOST_SCANS).min_by_key(|&index| self.scans[index].last_step);
            self.scans.swap_remove(oldest.unwrap_or(0));
        }
        self.scans.push(Scan {
            position,
            direction: None,
            distance: FIRST_DISTANCE / 2,
            requested: 0,
            calm_steps: 0,
            last_step: self.steps,
        });
    }
}

impl Scan {
    fn is_new(&self) -> bool {
        self.direction.is_none()
    }

    fn direction_towards(&self, position: usize) -> Direction {
        if position > self.position {
            Direction::Forwards
        } else {
            Direction::Backwards
        }
    }

    fn advance(&mut self, position: usize, arrival: Arrival, farthest: usize) -> Wanted {
        let direction = self.direction_towards(position);
        (self.position, self.direction) = (position, Some(direction));
        self.adapt(arrival, farthest);

        let covered = self.requested.saturating_sub(1);
        self.requested = covered.max(self.distance);
        let positions = match direction {
            Direction::Forwards => position + covered + 1..position + self.distance + 1,
            Direction::Backwards => {
                position.saturating_sub(self.distance)..position.saturating_sub(covered)
            }
        };
        Wanted {
            positions,
            descending: direction == Direction::Backwards,
        }
    }

    fn adapt(&mut self, arrival: Arrival, farthest: usize) {
        self.calm_steps += 1;
        if arrival == Arrival::Late {
            self.distance *= 2;
            self.calm_steps = 0;
        } else if self.calm_steps >= CALM_DISTANCES * self.distance {
            self.distance = self.distance.saturating_sub(1);
            self.calm_steps = 0;
        }
        self.distance = self.distance.max(FIRST_DISTANCE).min(farthest);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// Reads `positions` from a device of the given latency, working `pace` on each. Returns the
    /// number of waits and the final number of blocks fetched but not yet read.
    fn replay(
        positions: impl IntoIterator<Item = usize>,
        latency: u64,
        pace: u64,
        allowance: usize,
    ) -> (usize, usize) {
        let (mut policy, mut ready_at) = (ReadAhead::default(), HashMap::new());
        let (mut now, mut waits) = (0, 0);
        for position in positions {
            let ready = ready_at.remove(&position).unwrap_or(now + latency);
            let late = ready > now;
            let arrival = if late { Arrival::Late } else { Arrival::InTime };
            for wanted in policy.visit(position, arrival, allowance) {
                assert!(ready_at.insert(wanted, now + latency).is_none());
            }
            waits += usize::from(late);
            now = now.max(ready) + pace;
        }
        (waits, ready_at.len())
    }

    #[test]
    fn the_distance_follows_latency_over_pace() {
        for (latency, pace) in [(1, 10), (80, 10), (80, 2), (400, 10)] {
            let (waits, ahead) = replay(0..5000, latency, pace, 1000);
            let needed = (latency / pace).max(1) as usize;
            assert!(waits < 50, "{waits} waits at {latency}/{pace}");
            assert!(ahead <= 2 * needed, "{ahead} ahead at {latency}/{pace}");
        }
    }

    #[test]
    fn backward_and_interleaved_scans_are_followed() {
        assert!(replay((0..2000).rev(), 50, 10, 64).0 < 25);
        let three = (0..2000).flat_map(|step| [step, 9000 - step, 20_000 + step]);
        assert!(replay(three, 50, 10, 64).0 < 25);
    }

    #[test]
    fn scans_share_the_allowance() {
        let two = (0..500).flat_map(|step| [step, 9000 + step]);
        assert!(replay(two, 10_000, 1, 8).1 <= 8);
    }

    #[test]
    fn scattered_reads_fetch_nothing() {
        assert_eq!(replay((0..1000).map(|step| step * 7), 50, 1, 64), (1000, 0));
    }
}
