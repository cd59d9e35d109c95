//! Whether sixteen clients of two sizes and two weights get their due of the device.
//!
//! The scheduler's own prices cannot judge that. A request's device time is taken from outside:
//! it is the inverse of the rate that its size reaches with the device to itself.

use std::path::Path;

use spillring_io::*;

use crate::flood::*;
use crate::{TURN, scattered};

const ROUNDS: usize = 5;
const SIZES: [usize; 2] = [32 << 10, 512 << 10];
const WEIGHTS: [u32; 2] = [1, 3];
const CLIENTS: usize = 16;

/// Prints each kind of client's share, and returns the worst client's relative distance from its due.
pub fn measure(scheduler: &Scheduler, folder: &Path, kind: DeviceKind) -> Outcome<f64> {
    let device = scheduler.add_device(DeviceOptions::new("shares", kind))?;
    let file = written_file(&device, folder)?;
    let run = |mix: &[(usize, u32)]| {
        let streams = mix.iter().map(|&(len, weight)| {
            scattered(
                Client::weighted(weight),
                Class::SpillWrite,
                len,
                (2 << 20) / len,
            )
        });
        flood(&file, &Vec::from_iter(streams), unregistered, || {
            std::thread::sleep(TURN);
            Ok(())
        })
    };

    let mix = Vec::from_iter((0..CLIENTS).map(|index| (SIZES[index % 2], WEIGHTS[index / 2 % 2])));
    let (mut alone, mut together) = (SIZES.map(|_| Vec::new()), vec![0.0; CLIENTS]);
    for _ in 0..ROUNDS {
        for (rates, len) in alone.iter_mut().zip(SIZES) {
            rates.push(run(&[(len, 1); 4])?.iter().sum());
        }
        together
            .iter_mut()
            .zip(run(&mix)?)
            .for_each(|(total, rate)| *total += rate);
    }

    let costs = alone.map(|rates| median(&rates).recip());
    let times = Vec::from_iter(
        together
            .iter()
            .enumerate()
            .map(|(index, rate)| rate * costs[index % 2]),
    );
    let (total_time, total_weight) = (
        times.iter().sum::<f64>(),
        mix.iter().map(|&(_, weight)| weight).sum::<u32>(),
    );
    println!("\n{CLIENTS} writers, four of each kind, from the default cost model");
    println!(
        "{:<10}{:>8}{:>12}{:>12}{:>10}{:>10}",
        "size KiB", "weight", "cost µs", "priced µs", "due %", "got %"
    );
    let mut worst = 0f64;
    for (index, (&(len, weight), time)) in mix.iter().zip(times).enumerate() {
        let (due, got) = (
            1e2 * f64::from(weight) / f64::from(total_weight),
            1e2 * time / total_time,
        );
        worst = worst.max((got / due - 1.0).abs());
        if index < 4 {
            let (cost, price) = (
                costs[index % 2] * 1e6,
                device
                    .cost_model()
                    .cost(Direction::Write, len)
                    .as_secs_f64()
                    * 1e6,
            );
            println!(
                "{:<10}{weight:>8}{cost:>12.1}{price:>12.1}{due:>10.2}{got:>10.2}",
                len >> 10
            );
        }
    }
    Ok(worst)
}
