//! Corrects the cost model from completions.
//!
//! An op's latency includes its neighbours' work, so it is no measure of its cost. What is
//! compared is how long the device was busy against the price of all that it finished meanwhile.

use std::time::Duration;

use crate::{CostModel, Direction};

/// A verdict needs this many ops, so that those cut by the window's edges matter little.
const WINDOW_OPS: u32 = 16;
/// The part of an error that one window corrects. A stall looks like a slow device, but nothing
/// looks like a fast one, so good news is believed sooner.
const GAIN_FASTER: f64 = 0.6;
const GAIN_SLOWER: f64 = 0.3;
/// The most that one window can claim the model is out by.
const MAX_SURPRISE: f64 = 4.0;
const MAX_SCALE: f64 = 1e4;

pub(super) struct Estimate {
    configured: CostModel,
    /// The observed cost over the configured one, by direction.
    scale: [f64; 2],
    corrected: CostModel,
    window: Window,
}

#[derive(Default)]
struct Window {
    ops: u32,
    /// Of those, how many completed while others were held back for the latency goal.
    backlogged_ops: u32,
    busy: Duration,
    priced: [Duration; 2],
}

impl Estimate {
    pub(super) fn new(model: CostModel) -> Self {
        Self {
            configured: model,
            scale: [1.0; 2],
            corrected: model,
            window: Window::default(),
        }
    }

    pub(super) fn model(&self) -> CostModel {
        self.corrected
    }

    /// Forgets the window so far, in which the device was starved on purpose.
    pub(super) fn discard_window(&mut self) {
        self.window = Window::default();
    }

    pub(super) fn observe_busy(&mut self, time: Duration) {
        self.window.busy += time;
    }

    pub(super) fn observe_op(
        &mut self,
        direction: Direction,
        price: Duration,
        backlogged: bool,
        allowance: Duration,
    ) {
        let window = &mut self.window;
        window.ops += 1;
        window.backlogged_ops += u32::from(backlogged);
        window.priced[direction as usize] += price;
        if window.ops >= WINDOW_OPS && window.busy >= allowance * 4 {
            let window = std::mem::take(window);
            self.correct(&window);
        }
    }

    fn correct(&mut self, window: &Window) {
        let priced = window.priced[0] + window.priced[1];
        let surprise = window
            .busy
            .div_duration_f64(priced)
            .clamp(1.0 / MAX_SURPRISE, MAX_SURPRISE);
        let gain = if surprise < 1.0 {
            GAIN_FASTER
        } else if window.backlogged_ops * 2 > window.ops {
            GAIN_SLOWER
        } else {
            // A device that is given little at a time shows its latency, not its limit.
            return;
        };
        for direction in Direction::BOTH {
            let blame = window.priced[direction as usize].div_duration_f64(priced);
            let scale = &mut self.scale[direction as usize];
            *scale = (*scale * surprise.powf(gain * blame)).clamp(1.0 / MAX_SCALE, MAX_SCALE);
            let scaled = |rate: u64| ((rate as f64 / *scale) as u64).max(1);
            self.corrected = self
                .corrected
                .with_iops(direction, scaled(self.configured.iops(direction)))
                .with_bandwidth(direction, scaled(self.configured.bandwidth(direction)));
        }
    }
}
