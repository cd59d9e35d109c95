//! The `spillring-ballista` command.

#![forbid(unsafe_code)]

mod local;
mod query;
mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use spillring_cli::{Error, Result, run_to_exit};

const EXAMPLES: &str = "\
Examples:
  spillring-ballista local --executors 2 -m 64MiB -t t=ticks/ -o out.parquet \\
    'select id, max(v) over (partition by k order by ts rows 1000 preceding) from t'
  spillring-ballista scheduler
  spillring-ballista executor --config tiers.toml
  spillring-ballista sql -t t=/data/ticks/ 'select count(*) from t'";

/// Ballista clusters with one spillring runtime in each executor
#[derive(Debug, Parser)]
#[command(name = "spillring-ballista", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// End when standard input closes, so that a child of `local` cannot outlive it
    #[arg(long, global = true, hide = true)]
    until_input_ends: bool,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a scheduler
    Scheduler(serve::SchedulerArgs),
    /// Run an executor, whose task slots share one memory limit
    Executor(serve::ExecutorArgs),
    /// Run SQL on a cluster
    Sql(query::SqlArgs),
    /// Start a cluster on this host, run SQL on it and stop it
    Local(local::LocalArgs),
}

fn main() -> ExitCode {
    spillring::tune_allocator();
    let cli = Cli::parse();
    if cli.until_input_ends {
        std::thread::spawn(|| {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            std::process::exit(0);
        });
    }
    run_to_exit(move || {
        let mut threads = tokio::runtime::Builder::new_multi_thread();
        let threads = threads.thread_stack_size(16 << 20).enable_all().build();
        threads.map_err(Error::failed)?.block_on(run(cli.command))
    })
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Scheduler(args) => serve::scheduler(args).await,
        Command::Executor(args) => serve::executor(args).await,
        Command::Sql(args) => until_interrupted(query::run(args)).await,
        Command::Local(args) => until_interrupted(local::run(args)).await,
    }
}

/// Ctrl-C drops the work, and with it its child processes and its unfinished files.
async fn until_interrupted(work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        biased;
        Ok(()) = tokio::signal::ctrl_c() => Err(Error::Interrupted),
        outcome = work => outcome,
    }
}
