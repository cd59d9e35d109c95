//! Writes results, in bounded memory, to standard output or to a file that appears when complete.

mod escape;
mod file;
mod table;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum, ValueHint};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use spillring_datafusion::write::{
    Destination, Encoder, Format as FileFormat, PendingObjects, Sink, Written, describe,
    with_uuids_as_text,
};
pub(crate) use spillring_datafusion::write::{descriptor_path, remove_pending_files};

use self::escape::Escaping;
pub(crate) use self::file::PendingFile;
use crate::{Error, Result, remote, terminal};

/// The rows of a table that a terminal shows by default.
const TERMINAL_ROWS: u64 = 100;

/// The flags that say where results go, and in what form.
#[derive(Args, Debug)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Write to FILE or s3://BUCKET/KEY, in the format of its extension; it appears only when it is complete
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,

    /// The form of the results [default: table]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,

    /// Compress with snappy, zstd, gzip, brotli, lz4, bzip2 or none [default: snappy for Parquet,
    /// else what the extension says]
    #[arg(long, value_name = "NAME")]
    codec: Option<String>,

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

/// What a result holds, which decides how a table shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// The rows of a query.
    Rows,
    /// The text of `EXPLAIN`, whose line breaks are kept.
    Plan,
}

/// How results are written.
#[derive(Debug)]
enum Form {
    Discarded,
    Table,
    File(FileFormat),
}

impl Form {
    fn is_binary(&self) -> bool {
        matches!(self, Self::File(format) if !format.is_text())
    }
}

/// Where the results of a run go.
#[derive(Debug)]
pub struct Output {
    form: Form,
    /// With its name. `None` for standard output.
    file: Option<(PathBuf, Box<dyn Destination>)>,
    on_terminal: bool,
    max_rows: u64,
    results: usize,
    finished: usize,
}

impl OutputArgs {
    /// Checks the flags and opens the destination, so that a mistake shows before any work.
    pub fn open(&self) -> Result<Output> {
        let path = self.output.as_deref().filter(|path| *path != "-");
        let form = self.form(path)?;
        let on_terminal = path.is_none() && io::stdout().is_terminal();
        if on_terminal && (form.is_binary() || self.codec.is_some()) {
            return Err(Error::usage(
                "that format is not for a terminal: give --output FILE, or use a pipe",
            ));
        }
        if self.max_rows.is_some() && !matches!(form, Form::Table) {
            return Err(Error::usage(
                "--max-rows is for --format table: use LIMIT in the query",
            ));
        }
        let default_rows = if on_terminal { TERMINAL_ROWS } else { u64::MAX };
        let file = path.map(|path| destination(path).map(|file| (path.to_owned(), file)));
        Ok(Output {
            form,
            file: file.transpose()?,
            on_terminal,
            max_rows: self.max_rows.unwrap_or(default_rows),
            results: 0,
            finished: 0,
        })
    }

    fn form(&self, path: Option<&Path>) -> Result<Form> {
        let name = path.unwrap_or(Path::new(""));
        let (extension, named_codec) = FileFormat::split_name(name);
        let codec = self.codec.as_deref().or(named_codec);
        let extension = match (self.format, path) {
            (Some(Format::None), None) => return Ok(Form::Discarded),
            (Some(Format::None), Some(_)) => {
                return Err(Error::usage(
                    "--format none writes nothing: leave out --output",
                ));
            }
            (Some(Format::Table), _) | (None, None) => "txt",
            (Some(Format::Csv), _) => "csv",
            (Some(Format::Tsv), _) => "tsv",
            (Some(Format::Jsonl), _) => "jsonl",
            (Some(Format::Arrow), None) => "arrows",
            (Some(Format::Arrow), Some(_)) => "arrow",
            (Some(Format::Parquet), _) => "parquet",
            (None, Some(_)) => &extension,
        };
        let mut format = match FileFormat::of_extension(extension) {
            None if extension == "txt" && codec.is_none() => return Ok(Form::Table),
            None if extension == "txt" => {
                return Err(Error::usage("a table is not compressed: give --format csv"));
            }
            None => {
                return Err(Error::Usage(format!(
                    "the name {} does not tell a format: end it in .parquet, .csv, .tsv, .jsonl \
                     or .arrow, or give --format",
                    name.display()
                )));
            }
            Some(format) if named_codec.is_some() && !format.is_text() => {
                return Err(Error::usage(
                    "only CSV and JSON are compressed as a whole: name the file without that \
                     extension, and give --codec",
                ));
            }
            Some(format) => format,
        };
        if let Some(codec) = codec {
            format.set_codec(codec).map_err(Error::Usage)?;
        }
        if let FileFormat::Csv {
            escape_formulas, ..
        } = &mut format
        {
            *escape_formulas = self.escape_formulas;
        }
        Ok(Form::File(format))
    }
}

fn destination(path: &Path) -> Result<Box<dyn Destination>> {
    let Some(url) = path.to_str().filter(|text| remote::is_url(text)) else {
        return Ok(Box::new(PendingFile::create(path)?.0));
    };
    let (store, key) = remote::locate(url)?;
    if !remote::is_s3(url) || url.ends_with('/') || key.parts().next().is_none() {
        return Err(Error::usage(
            "--output takes a file or s3://BUCKET/KEY; COPY writes folders",
        ));
    }
    Ok(Box::new(PendingObjects::object(store, key)))
}

impl Output {
    /// Whether rows are thrown away, so that nobody need gather them.
    pub fn discards(&self) -> bool {
        matches!(self.form, Form::Discarded)
    }

    /// Whether the output file holds part of a result that failed.
    pub(crate) fn is_unfinished(&self) -> bool {
        self.file.is_some() && self.finished < self.results
    }

    /// Starts a result.
    pub fn begin(&mut self, schema: SchemaRef, content: Content) -> Result<ResultWriter<'_>> {
        if self.results > 0 && self.form.is_binary() {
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
        if writer.output.file.is_some() || writer.output.form.is_binary() {
            writer.start()?;
        }
        Ok(writer)
    }

    /// Makes the output file appear. Dropping the output instead leaves nothing.
    pub fn commit(self) -> Result<()> {
        match self.file {
            Some((path, _)) if self.results == 0 => {
                let path = path.display();
                terminal::note(format_args!(
                    "no statement was a query, so {path} is not written"
                ));
                Ok(())
            }
            Some((path, file)) => file.commit().map_err(|cause| Error::writing(&path, cause)),
            None => Ok(()),
        }
    }

    fn encoder(
        &mut self,
        schema: &SchemaRef,
        content: Content,
    ) -> Written<Option<Box<dyn Encoder>>> {
        let (sink, scratch): (Sink, _) = match &mut self.file {
            Some((_, file)) => (file.create("")?, file.scratch_folder()),
            None => {
                let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
                (Box::new(stdout), std::env::temp_dir())
            }
        };
        Ok(Some(match &self.form {
            Form::Discarded => return Ok(None),
            Form::Table if content == Content::Plan => Box::new(table::PlanText::new(sink)),
            Form::Table => {
                let table = table::Table::new(sink, schema, self.max_rows, self.on_terminal);
                with_uuids_as_text(Box::new(table), schema)
            }
            Form::File(format) if self.on_terminal => {
                format.open(Box::new(Escaping(sink)), schema, &scratch)?
            }
            Form::File(format) => format.open(sink, schema, &scratch)?,
        }))
    }

    fn failure(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let io_error = std::iter::successors(Some(error), |error| error.source())
            .find_map(|error| error.downcast_ref::<io::Error>());
        if io_error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return Error::ClosedPipe;
        }
        let name = self.file.as_ref().map(|(path, _)| path.as_path());
        Error::writing(name.unwrap_or(Path::new("the result")), describe(error))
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
        let waits =
            matches!(self.output.form, Form::Table) && self.output.max_rows <= TERMINAL_ROWS;
        if self.output.on_terminal && !waits {
            terminal::clear_bar();
        }
        let encoder = self.output.encoder(&self.schema, self.content);
        self.encoder = encoder.map_err(|error| self.output.failure(&*error))?;
        Ok(())
    }
}
