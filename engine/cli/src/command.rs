//! The command line, and the process around a subcommand.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::{Error, Result, calibrate, doctor, sql, terminal};

/// Planning recurses once for each operator of an expression. Only the pages it touches are real.
pub(crate) const STACK_BYTES: usize = 128 << 20;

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
    /// Report what this host allows (ring, direct IO, tiers, limits), and how to mend it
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
    spillring::tune_allocator();
    let Cli { command } = Cli::parse_from(std::env::args_os().map(shield_comment));
    run_to_exit(move || match command {
        Command::Sql(args) => sql::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Calibrate(args) => calibrate::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "spillring", &mut script);
            print(&String::from_utf8_lossy(&script))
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
    outcome.map_or_else(|error| report(&error), |()| ExitCode::SUCCESS)
}

pub(crate) fn report(error: &Error) -> ExitCode {
    terminal::clear_bar();
    if !matches!(error, Error::ClosedPipe) {
        terminal::say(format_args!("error: {error}"));
    }
    error.exit_status().into()
}

/// Writes to standard output. Unlike `print!`, it does not panic when that is closed.
pub(crate) fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout();
    let written = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush());
    written.map_err(|cause| match cause.kind() {
        io::ErrorKind::BrokenPipe => Error::ClosedPipe,
        _ => Error::Failed(format!("cannot write to standard output: {cause}")),
    })
}
