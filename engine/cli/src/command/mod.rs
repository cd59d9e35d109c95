//! The command line, and the process around a subcommand. Each subcommand is a module.

mod calibrate;
mod doctor;
mod sql;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::{Error, Result, STACK_BYTES, terminal};

const EXAMPLES: &str = "\
Examples:
  spillring sql -m 64MiB -t t=ticks.parquet -o out.parquet \\
    'select id, max(v) over (order by ts rows 1000 preceding) from t'
  spillring sql -t sales.csv
  spillring doctor";

/// SQL over files, inside a memory limit
#[derive(Debug, Parser)]
#[command(name = "spillring", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run SQL over Parquet, CSV, JSON Lines and Arrow files
    Sql(Box<sql::SqlArgs>),
    /// Report what this host allows (io_uring, direct IO, tiers, limits), and how to fix problems
    Doctor(doctor::DoctorArgs),
    /// Measure each tier and print its configuration
    Calibrate(calibrate::CalibrateArgs),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(spillring completions bash)")]
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
}

/// Runs the `spillring` command on the process's arguments.
pub fn main() -> ExitCode {
    run_command(std::env::args_os()).into()
}

/// Runs the `spillring` command, and gives the status to exit with. The first argument is the
/// program's name. It takes over the process: its allocator, its signals and its logging.
pub fn run_command(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    spillring::tune_allocator();
    let Cli { command } = Cli::parse_from(arguments.into_iter().map(shield_comment));
    run_to_status(move || match command {
        Command::Sql(args) => sql::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Calibrate(args) => calibrate::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "spillring", &mut script);
            terminal::print(&String::from_utf8_lossy(&script))
        }
    })
}

/// SQL may start with a `--` comment, which would pass for a flag. No flag has a line break in it.
fn shield_comment(argument: OsString) -> OsString {
    match argument.to_str() {
        Some(sql) if sql.starts_with("--") && sql.contains('\n') => format!(" {sql}").into(),
        _ => argument,
    }
}

/// Runs `work` on a deep stack, reports its error, and gives the status to exit with.
pub fn run_to_exit(work: impl FnOnce() -> Result<()> + Send + 'static) -> ExitCode {
    run_to_status(work).into()
}

fn run_to_status(work: impl FnOnce() -> Result<()> + Send + 'static) -> u8 {
    let thread = std::thread::Builder::new()
        .name("main".to_owned())
        .stack_size(STACK_BYTES);
    let outcome = match thread.spawn(work).map(|thread| thread.join()) {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_)) => Err(Error::failed(
            "the panic above is a bug in spillring: please report it",
        )),
        Err(cause) => Err(Error::Failed(format!("cannot start a thread: {cause}"))),
    };
    let outcome = outcome.inspect_err(terminal::report);
    outcome.map_or_else(|error| error.exit_status(), |()| 0)
}
