//! Writes results, in bounded memory, to standard output or to a file that appears when complete.

mod csv;
mod file;
mod ipc;
mod jsonl;
mod parquet;
mod table;

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum, ValueHint};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;

pub(crate) use self::file::{PendingFile, descriptor_path, remove_pending_files};
use crate::{Error, Result, terminal};

/// The rows of a table that a terminal shows by default.
const TERMINAL_ROWS: u64 = 100;

/// The flags that say where results go, and in what form.
#[derive(Args, Debug)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Write to FILE, in the format of its extension; it appears only when it is complete
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,

    /// The form of the results [default: table]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,

    /// Show at most N rows of a table [default: 100 on a terminal, else all]
    #[arg(long, value_name = "N")]
    max_rows: Option<u64>,

    /// In CSV, put ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    escape_formulas: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    Table,
    Csv,
    Tsv,
    Jsonl,
    Arrow,
    Parquet,
    None,
}

impl Format {
    fn of_extension(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str().unwrap_or_default() {
            "parquet" | "pq" => Ok(Self::Parquet),
            "csv" => Ok(Self::Csv),
            "tsv" => Ok(Self::Tsv),
            "jsonl" | "ndjson" | "json" => Ok(Self::Jsonl),
            "arrow" | "feather" | "ipc" => Ok(Self::Arrow),
            "txt" => Ok(Self::Table),
            _ => Err(Error::Usage(format!(
                "the name {} does not tell a format: end it in .parquet, .csv, .tsv, .jsonl or \
                 .arrow, or give --format",
                path.display()
            ))),
        }
    }

    fn is_binary(self) -> bool {
        matches!(self, Self::Arrow | Self::Parquet)
    }
}

/// What a result holds, which decides how a table shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// The rows of a query.
    Rows,
    /// The text of `EXPLAIN`, whose line breaks are kept.
    Plan,
}

type Stream = BufWriter<File>;
type Written<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// One format's writer of one result.
trait Encoder {
    fn write(&mut self, batch: &RecordBatch) -> Written;

    /// Ends the result and flushes it.
    fn finish(self: Box<Self>) -> Written;
}

/// Where the results of a run go.
#[derive(Debug)]
pub struct Output {
    format: Format,
    /// `None` for standard output.
    file: Option<PendingFile>,
    on_terminal: bool,
    max_rows: u64,
    escape_formulas: bool,
    results: usize,
    finished: usize,
}

impl OutputArgs {
    /// Checks the flags and opens the destination, so that a mistake shows before any work.
    pub fn open(&self) -> Result<Output> {
        let path = self.output.as_deref().filter(|path| *path != "-");
        let format = match (self.format, path) {
            (Some(Format::None), Some(_)) => {
                return Err(Error::usage(
                    "--format none writes nothing: leave out --output",
                ));
            }
            (Some(format), _) => format,
            (None, Some(path)) => Format::of_extension(path)?,
            (None, None) => Format::Table,
        };
        let on_terminal = path.is_none() && io::stdout().is_terminal();
        if on_terminal && format.is_binary() {
            return Err(Error::usage(
                "that format is not for a terminal: give --output FILE, or use a pipe",
            ));
        }
        if self.max_rows.is_some() && format != Format::Table {
            return Err(Error::usage(
                "--max-rows is for --format table: use LIMIT in the query",
            ));
        }
        let default_rows = if on_terminal { TERMINAL_ROWS } else { u64::MAX };
        Ok(Output {
            format,
            file: path.map(PendingFile::create).transpose()?,
            on_terminal,
            max_rows: self.max_rows.unwrap_or(default_rows),
            escape_formulas: self.escape_formulas,
            results: 0,
            finished: 0,
        })
    }
}

impl Output {
    /// Whether rows are thrown away, so that nobody need gather them.
    pub fn discards(&self) -> bool {
        self.format == Format::None
    }

    /// Whether the output file holds part of a result that failed.
    pub(crate) fn is_unfinished(&self) -> bool {
        self.file.is_some() && self.finished < self.results
    }

    /// Starts a result.
    pub fn begin(&mut self, schema: SchemaRef, content: Content) -> Result<ResultWriter<'_>> {
        if self.results > 0 && self.format.is_binary() {
            return Err(Error::usage(
                "Parquet and Arrow output hold one result, and a second statement returns rows: \
                 run the queries one at a time",
            ));
        }
        self.results += 1;
        let mut writer = ResultWriter {
            output: self,
            schema,
            content,
            encoder: None,
        };
        // Printed text begins with its first row. Anything else must be readable with none.
        if writer.output.file.is_some() || writer.output.format.is_binary() {
            writer.start()?;
        }
        Ok(writer)
    }

    /// Makes the output file appear. Dropping the output instead leaves nothing.
    pub fn commit(self) -> Result<()> {
        match self.file {
            Some(file) if self.results == 0 => {
                let path = file.path().display();
                terminal::note(format_args!(
                    "no statement was a query, so {path} is not written"
                ));
                Ok(())
            }
            Some(file) => file.commit(),
            None => Ok(()),
        }
    }

    fn encoder(&self, schema: &SchemaRef, content: Content) -> Written<Option<Box<dyn Encoder>>> {
        let handle = match &self.file {
            Some(file) => file.handle()?,
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        let stream = BufWriter::with_capacity(64 << 10, handle);
        Ok(Some(match self.format {
            Format::None => return Ok(None),
            Format::Table if content == Content::Plan => Box::new(table::PlanText::new(stream)),
            Format::Table => Box::new(table::Table::new(
                stream,
                schema,
                self.max_rows,
                self.on_terminal,
            )),
            Format::Csv => Box::new(csv::Csv::new(stream, schema, b',', self.escape_formulas)?),
            Format::Tsv => Box::new(csv::Csv::new(stream, schema, b'\t', self.escape_formulas)?),
            Format::Jsonl => Box::new(jsonl::JsonLines::new(stream)),
            Format::Arrow if self.file.is_some() => Box::new(ipc::Ipc::file(stream, schema)?),
            Format::Arrow => Box::new(ipc::Ipc::stream(stream, schema)?),
            Format::Parquet => {
                let folder = self.file.as_ref().and_then(PendingFile::folder);
                let folder = folder.map_or_else(std::env::temp_dir, Path::to_owned);
                Box::new(parquet::Parquet::new(stream, schema, folder)?)
            }
        }))
    }

    fn failure(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let io_error = std::iter::successors(Some(error), |error| error.source())
            .find_map(|error| error.downcast_ref::<io::Error>());
        if io_error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return Error::ClosedPipe;
        }
        let cause = io_error.map_or_else(|| error.to_string(), io::Error::to_string);
        Error::writing(
            self.file
                .as_ref()
                .map_or(Path::new("the result"), PendingFile::path),
            cause,
        )
    }
}

/// Takes the batches of one result. Its calls block.
pub struct ResultWriter<'a> {
    output: &'a mut Output,
    schema: SchemaRef,
    content: Content,
    encoder: Option<Box<dyn Encoder>>,
}

impl ResultWriter<'_> {
    /// Appends rows.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if self.encoder.is_none() {
            self.start()?;
        }
        let written = self
            .encoder
            .as_mut()
            .map_or(Ok(()), |encoder| encoder.write(batch));
        written.map_err(|error| self.output.failure(&*error))
    }

    /// Ends the result.
    pub fn finish(self) -> Result<()> {
        terminal::clear_bar();
        let finished = self.encoder.map_or(Ok(()), Encoder::finish);
        finished.map_err(|error| self.output.failure(&*error))?;
        self.output.finished += 1;
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        // A short table is printed at the end. Other output would run through the bar.
        let waits = self.output.format == Format::Table && self.output.max_rows <= TERMINAL_ROWS;
        if self.output.on_terminal && !waits {
            terminal::clear_bar();
        }
        let encoder = self.output.encoder(&self.schema, self.content);
        self.encoder = encoder.map_err(|error| self.output.failure(&*error))?;
        Ok(())
    }
}
