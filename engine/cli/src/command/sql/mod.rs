//! `spillring sql`: runs a script, or statements typed at a prompt.

mod progress;
mod prompt;
mod runner;
mod signals;
mod trace;
mod warnings;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::{Args, ValueHint};
use encoding_rs::UTF_8;
use serde::Serialize;

use self::runner::Runner;
use crate::output::PendingFile;
use crate::session::{Session, Statement, split_statements};
use crate::{Error, Output, OutputArgs, Result, RuntimeArgs, TableArgs, limits};

const EXAMPLES: &str = "\
Examples:
  A moving maximum over a file of any size, in 64 MiB:
    spillring sql -m 64MiB -t t=ticks.parquet -o out.parquet \\
      'select id, max(v) over (order by ts rows 1000 preceding) from t'
  Many files as one table, into a pipe:
    spillring sql -t logs='logs/*.jsonl.gz' --format csv 'select * from logs order by at' | head
  A script on two tiers, with its counters and its timeline:
    spillring sql --config tiers.toml -t t=data/ -f report.sql --stats stats.json --trace trace.json
  A prompt, with a table named sales:
    spillring sql -t sales.csv

Exit status: 0, 1 for a failed query, 2 for a wrong call or configuration.";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct SqlArgs {
    /// Statements, split on ';' [default: standard input, or a prompt on a terminal]
    sql: Option<String>,

    /// Read the statements from FILE
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "sql")]
    file: Option<PathBuf>,

    /// The most threads that a query computes on [default: one a core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,

    /// Write the run's counters to FILE, as JSON
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    stats: Option<PathBuf>,

    /// Write the run's timeline to FILE, in Chrome's trace format, for ui.perfetto.dev
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    trace: Option<PathBuf>,

    #[command(flatten)]
    tables: TableArgs,

    #[command(flatten)]
    runtime: RuntimeArgs,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
struct Stats {
    output_rows: u64,
    elapsed_seconds: f64,
    #[serde(flatten)]
    runtime: spillring::Stats,
}

pub(crate) fn run(args: &SqlArgs) -> Result<()> {
    let start = Instant::now();
    let interrupts = signals::listen()?;
    let builder = args.runtime.builder()?;
    let mut output = args.output.open()?;
    let stats = args.stats.as_deref().map(PendingFile::create).transpose()?;
    let trace = trace::subscribe(args.trace.as_deref())?;
    let script = args.script()?;
    let statements = script.as_deref().map(split_statements).transpose()?;

    let mut runner = Runner {
        session: Session::open(builder, args.threads, &args.tables)?,
        interrupts,
        output_rows: 0,
    };
    let outcome = match &statements {
        Some(statements) => run_script(&mut runner, statements, &mut output),
        None => prompt::run(&mut runner, &mut output),
    };

    // The counters and the timeline of a failed run are the ones most worth reading.
    let stats = stats.map_or(Ok(()), |file| write_stats(file, &runner, start));
    let trace = trace.map_or(Ok(()), trace::Trace::finish);
    // The process's exit frees memory and unnamed files sooner than dropping the session would.
    std::mem::forget(runner);
    outcome.and_then(|()| output.commit()).and(stats).and(trace)
}

impl SqlArgs {
    /// `None` asks for a prompt.
    fn script(&self) -> Result<Option<String>> {
        let path = match (&self.sql, &self.file) {
            (Some(sql), _) => return Ok(Some(sql.clone())),
            (None, None) if io::stdin().is_terminal() => return Ok(None),
            (None, file) => file.as_deref().filter(|path| *path != "-"),
        };
        let name = path.unwrap_or(Path::new("standard input")).display();
        let unreadable =
            |cause: &dyn std::fmt::Display| Error::Usage(format!("cannot read {name}: {cause}"));
        let source: Box<dyn Read> = match path {
            Some(path) => Box::new(File::open(path).map_err(|cause| unreadable(&cause))?),
            None => Box::new(io::stdin()),
        };
        let mut bytes = Vec::new();
        let read = source
            .take(limits::SQL_BYTES as u64 + 1)
            .read_to_end(&mut bytes);
        if read.map_err(|cause| unreadable(&cause))? > limits::SQL_BYTES {
            let limit = limits::SQL_BYTES >> 20;
            return Err(unreadable(&format_args!(
                "it is over the limit of {limit} MiB of SQL"
            )));
        }
        // A byte-order mark is dropped, and may say that the text is UTF-16.
        match UTF_8.decode(&bytes) {
            (_, _, true) => Err(unreadable(&"it is not UTF-8 text")),
            (text, ..) => Ok(Some(text.into_owned())),
        }
    }
}

fn run_script(runner: &mut Runner, statements: &[Statement], output: &mut Output) -> Result<()> {
    if statements.is_empty() {
        return Err(Error::usage(
            "no SQL was given: pass it as an argument, with -f FILE or on standard input",
        ));
    }
    for statement in statements {
        runner
            .execute(statement.text, output)
            .map_err(|error| match error {
                Error::Failed(cause) if statements.len() > 1 => Error::Failed(format!(
                    "in the statement at line {}: {cause}",
                    statement.line
                )),
                other => other,
            })?;
    }
    Ok(())
}

fn write_stats(file: PendingFile, runner: &Runner, start: Instant) -> Result<()> {
    let stats = Stats {
        output_rows: runner.output_rows,
        elapsed_seconds: start.elapsed().as_secs_f64(),
        runtime: runner.session.runtime().stats(),
    };
    let json = serde_json::to_string_pretty(&stats).map_err(Error::failed)?;
    let written = file
        .handle()
        .and_then(|mut handle| writeln!(handle, "{json}"));
    written.map_err(|cause| Error::writing(file.path(), cause))?;
    file.commit_report()
}
