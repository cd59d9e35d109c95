//! The flags that configure the runtime. They win over the configuration file.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueHint};
use spillring::{IoBackend, RuntimeBuilder};

use crate::{Error, Result};

/// The flags for memory, tiers and IO.
#[derive(Args, Debug)]
#[command(next_help_heading = "Memory and disk")]
pub struct RuntimeArgs {
    /// Such as 64MiB, 1.5GB or 50% [default: half of the cgroup's or the host's memory]
    #[arg(short, long, value_name = "SIZE", value_parser = parse_limit)]
    memory_limit: Option<usize>,

    /// A TOML file of memory and tier settings; flags win over it
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    config: Option<PathBuf>,

    /// Spill to one tier in DIR [default: a temporary folder that is on a disk]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    spill_dir: Option<PathBuf>,

    /// How IO reaches the kernel [default: auto, which is uring, or threads where that is refused]
    #[arg(long, value_name = "BACKEND", value_parser = backend_parser())]
    io_backend: Option<IoBackend>,
}

impl RuntimeArgs {
    /// These flags as they would be typed, for a child process.
    pub fn to_flags(&self) -> Vec<OsString> {
        let flags = [
            (
                "--memory-limit",
                self.memory_limit.map(|bytes| format!("{bytes}B").into()),
            ),
            ("--config", self.config.clone().map(OsString::from)),
            ("--spill-dir", self.spill_dir.clone().map(OsString::from)),
            (
                "--io-backend",
                self.io_backend.map(|backend| backend.to_string().into()),
            ),
        ];
        let given = flags
            .into_iter()
            .filter_map(|(flag, value)| Some([flag.into(), value?]));
        given.flatten().collect()
    }

    /// The settings of the file, if there is one, with the flags on top.
    pub fn builder(&self) -> Result<RuntimeBuilder> {
        let mut builder = match &self.config {
            Some(path) => RuntimeBuilder::from_config_file(path).map_err(Error::usage)?,
            None => RuntimeBuilder::default(),
        };
        if let Some(bytes) = self.memory_limit {
            builder = builder.with_memory_limit(bytes);
        }
        if let Some(folder) = &self.spill_dir {
            builder = builder.with_spill_dir(folder);
        }
        if let Some(backend) = self.io_backend {
            builder = builder.with_io_backend(backend);
        }
        Ok(builder)
    }
}

fn parse_limit(text: &str) -> spillring::Result<usize> {
    Ok(spillring::parse_size(text)?
        .try_into()
        .unwrap_or(usize::MAX))
}

fn backend_parser() -> impl TypedValueParser<Value = IoBackend> {
    PossibleValuesParser::new(["auto", "uring", "tokio-uring", "threads"])
        .try_map(|name| name.parse::<IoBackend>())
}
