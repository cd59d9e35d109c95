//! How long a simulated disk takes. It serves one op at a time, in the order that it gets them.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

use super::fault::Faults;
use super::settings::Simulation;
use crate::op::{Op, Progress};
use crate::open_file::FileId;
use crate::{CostModel, DeviceKind};

/// How far an op's time strays from the model's, either way.
const JITTER: f64 = 0.1;
/// The distance of a seek that takes the model's whole access time, as one between files does.
const FULL_SEEK_BYTES: f64 = (1u64 << 30) as f64;

pub(super) struct Platter {
    pub(super) faults: Faults,
    kind: DeviceKind,
    speed: CostModel,
    round_trip: Duration,
    rng: Rng,
    /// With the times at which they complete, earliest first.
    ops: VecDeque<(Duration, Op)>,
    free_at: Duration,
    head: Option<(FileId, u64)>,
}

impl Platter {
    pub(super) fn new(kind: DeviceKind, simulation: &Simulation) -> Self {
        let mut rng = Rng::with_seed(simulation.seed);
        Self {
            faults: Faults::new(rng.fork()),
            kind,
            speed: simulation.speed.unwrap_or(kind.cost_model()),
            round_trip: simulation.round_trip,
            rng,
            ops: VecDeque::new(),
            free_at: Duration::ZERO,
            head: None,
        }
    }

    pub(super) fn accept(&mut self, op: Op, now: Duration) {
        let len = op.remaining_bytes();
        let access = self
            .speed
            .access_cost(op.direction)
            .mul_f64(self.part_of_access(&op));
        let service = access + self.speed.transfer_cost(op.direction, len);
        let jitter = 1.0 + JITTER * (2.0 * self.rng.f64() - 1.0);
        self.free_at = self.free_at.max(now) + service.mul_f64(jitter);
        self.head = Some((op.file.id(), op.position() + len as u64));
        self.ops.push_back((self.free_at + self.round_trip, op));
    }

    /// On an HDD: nothing in sequence, else half for the rotation and up to half for the arm.
    fn part_of_access(&self, op: &Op) -> f64 {
        match (self.kind, self.head) {
            (DeviceKind::Hdd, Some((file, offset))) if file == op.file.id() => {
                match offset.abs_diff(op.position()) {
                    0 => 0.0,
                    distance => 0.5 + 0.5 * (distance as f64 / FULL_SEEK_BYTES).sqrt().min(1.0),
                }
            }
            _ => 1.0,
        }
    }

    pub(super) fn next_completion(&self) -> Option<Duration> {
        self.ops.front().map(|&(at, _)| at)
    }

    /// Performs a step of the earliest op if it is due, and returns the op if that was its last.
    pub(super) fn complete_one(&mut self, now: Duration) -> Option<Op> {
        let (_, mut op) = self.ops.pop_front_if(|(at, _)| *at <= now)?;
        let answer = self.faults.perform(&op);
        match op.advance(answer) {
            Progress::Done => return Some(op),
            Progress::Again => self.accept(op, now),
        }
        None
    }

    pub(super) fn forget_ops(&mut self) {
        self.ops.clear();
    }
}
