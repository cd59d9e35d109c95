//! `spillring calibrate`: measures each tier, and prints a configuration file with the figures.

use std::path::{self, Path};
use std::time::Duration;

use clap::Args;
use spillring::{Tier, TierKind};
use spillring_io::{Backend, CostModel, Direction};

use crate::terminal::{self, print};
use crate::{Error, Result, RuntimeArgs};

#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  spillring calibrate --spill-dir /mnt/nvme/spill > tiers.toml
  spillring calibrate --config tiers.toml --seconds 10

It writes a temporary file of up to 1 GiB in each folder. Run it while the disks are idle.")]
pub(crate) struct CalibrateArgs {
    /// How long to measure each folder [default: 2 on an SSD, 10 on an HDD]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    seconds: Option<Duration>,

    #[command(flatten)]
    runtime: RuntimeArgs,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.01..=3600.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("give a number from 0.01 to 3600")
}

pub(crate) fn run(args: &CalibrateArgs) -> Result<()> {
    let builder = args.runtime.builder()?;
    let tiers = builder.tiers();
    // Starting a runtime checks the settings, creates the folders and settles the back end.
    let runtime = builder.build().map_err(Error::usage)?;
    let backend: Backend = runtime.stats().io.backend.parse().map_err(Error::failed)?;
    drop(runtime);

    print(&format!(
        "# Measured by `spillring calibrate`, on the {backend} back end.\n"
    ))?;
    for tier in &tiers {
        let usual = Duration::from_secs(if tier.kind() == TierKind::Hdd { 10 } else { 2 });
        let measure = |folder: &Path| {
            terminal::say(format_args!("measuring {}", folder.display()));
            spillring_io::calibrate(backend, folder, args.seconds.unwrap_or(usual))
                .map_err(Error::failed)
        };
        let models = tier.folders().map(measure).collect::<Result<Vec<_>>>()?;
        print(&section(tier, &models))?;
    }
    Ok(())
}

/// A tier has one set of figures, so one of several folders gets those of its slowest.
fn section(tier: &Tier, models: &[CostModel]) -> String {
    // JSON's strings and arrays are TOML's too.
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let absolute = |folder: &Path| path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
    let folders: Vec<_> = tier
        .folders()
        .map(|folder| quoted(&absolute(folder).to_string_lossy()))
        .collect();
    let path = match &folders[..] {
        [only] => only.clone(),
        several => format!("[{}]", several.join(", ")),
    };
    let word = |setting: &dyn std::fmt::Debug| format!("\"{setting:?}\"").to_lowercase();
    let mut lines = vec![
        "\n[[tier]]".to_owned(),
        format!("name = {}", quoted(tier.name())),
        format!("kind = {}", word(&tier.kind())),
        format!("path = {path}"),
        format!("compression = {}", word(&tier.compression())),
    ];
    lines.extend(
        tier.capacity_bytes()
            .map(|bytes| format!("capacity = \"{}\"", exact_size(bytes))),
    );
    for (direction, prefix) in [(Direction::Read, "read"), (Direction::Write, "write")] {
        let slowest = |rate: fn(&CostModel, Direction) -> u64| {
            models
                .iter()
                .map(|model| rate(model, direction))
                .min()
                .unwrap_or(1)
        };
        let mebibytes = slowest(CostModel::bandwidth).div_ceil(1 << 20);
        lines.push(format!("{prefix}_bandwidth = \"{mebibytes}MiB/s\""));
        lines.push(format!("{prefix}_iops = {}", slowest(CostModel::iops)));
    }
    lines.join("\n") + "\n"
}

fn exact_size(bytes: u64) -> String {
    let units = [
        (1 << 30, "GiB"),
        (1_000_000_000, "GB"),
        (1 << 20, "MiB"),
        (1_000_000, "MB"),
    ];
    let (unit, name) = units
        .into_iter()
        .find(|(unit, _)| bytes.is_multiple_of(*unit))
        .unwrap_or((1, "B"));
    format!("{}{name}", bytes / unit)
}
