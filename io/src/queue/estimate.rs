//! Corrects the cost model from completions.
//!
//! An op's latency includes its neighbours' work, so it is no measure of its cost. What is
//! compared is how long the device was busy against the price of all that it finished meanwhile.
//! The error is divided among the model's terms in proportion to their parts in that price, so as the
//! mix of sizes and directions varies, each term finds its own value.

use std::time::Duration;

use crate::{CostModel, Direction};

/// A correction needs this many ops, and this many allowances of time, so that the ops cut by the
/// window's edges matter little.
const WINDOW_OPS: u32 = 16;
const WINDOW_ALLOWANCES: u32 = 4;
/// The part of an error that one window corrects. A stall looks like a slow device, but nothing
/// looks like a fast one, so good news is believed sooner.
const GAIN_FASTER: f64 = 0.5;
const GAIN_SLOWER: f64 = 0.3;
/// The most that one window can claim the model is out by. Errors and scales are natural logarithms.
const MAX_ERROR: f64 = 1.4;
/// An error beyond this says that the device is of another speed altogether, in both its terms.
const MAX_ERROR_OF_SHAPE: f64 = 0.3;
const MAX_SCALE: f64 = 9.0;

/// An op's device time, in the model's two terms.
#[derive(Clone, Copy)]
pub(super) struct Price {
    pub(super) access: Duration,
    pub(super) transfer: Duration,
}

impl Price {
    pub(super) fn total(self) -> Duration {
        self.access + self.transfer
    }
}

pub(super) struct Estimate {
    configured: CostModel,
    /// The observed cost over the configured one: by direction, for access and for transfer.
    scales: [[f64; 2]; 2],
    corrected: CostModel,
    window: Window,
}

#[derive(Default)]
struct Window {
    ops: u32,
    /// Of those, how many completed while others were held back.
    backlogged_ops: u32,
    busy: Duration,
    /// Laid out like the scales.
    priced: [[Duration; 2]; 2],
}

impl Estimate {
    pub(super) fn new(model: CostModel) -> Self {
        Self {
            configured: model,
            scales: Default::default(),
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
        price: Price,
        backlogged: bool,
        allowance: Duration,
    ) {
        let window = &mut self.window;
        window.ops += 1;
        window.backlogged_ops += u32::from(backlogged);
        let [access, transfer] = &mut window.priced[direction as usize];
        *access += price.access;
        *transfer += price.transfer;
        if window.ops >= WINDOW_OPS && window.busy >= allowance * WINDOW_ALLOWANCES {
            let window = std::mem::take(window);
            self.correct(&window);
        }
    }

    fn correct(&mut self, window: &Window) {
        let priced = window.priced.as_flattened().iter().sum::<Duration>();
        let error = window
            .busy
            .div_duration_f64(priced)
            .ln()
            .clamp(-MAX_ERROR, MAX_ERROR);
        // A device that is given little at a time shows its latency, not its limit.
        if priced.is_zero() || (error > 0.0 && window.backlogged_ops * 2 <= window.ops) {
            return;
        }
        let gain = if error < 0.0 {
            GAIN_FASTER
        } else {
            GAIN_SLOWER
        };
        let of_shape = error.clamp(-MAX_ERROR_OF_SHAPE, MAX_ERROR_OF_SHAPE);
        for direction in Direction::BOTH {
            let parts = window.priced[direction as usize].map(|term| term.div_duration_f64(priced));
            let scales = &mut self.scales[direction as usize];
            for (scale, part) in scales.iter_mut().zip(parts) {
                let blame = of_shape * part + (error - of_shape) * (parts[0] + parts[1]);
                *scale = (*scale + gain * blame).clamp(-MAX_SCALE, MAX_SCALE);
            }
            let scaled =
                |rate: u64, scale: f64| ((rate as f64 / scale.exp()).round() as u64).max(1);
            self.corrected = self
                .corrected
                .with_iops(
                    direction,
                    scaled(self.configured.iops(direction), scales[0]),
                )
                .with_bandwidth(
                    direction,
                    scaled(self.configured.bandwidth(direction), scales[1]),
                );
        }
    }
}
