//! A folder to run the command in, and checks on what it did.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_spillring");

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        // The system's temporary folder may be memory, and Cargo's is on a disk.
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        let sandbox = Self::new();
        sandbox.write(name, content);
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub fn parquet(&self, name: &str) -> RecordBatch {
        let builder =
            ParquetRecordBatchReaderBuilder::try_new(File::open(self.path(name)).unwrap()).unwrap();
        let schema = builder.schema().clone();
        let batches: Vec<_> = builder.build().unwrap().map(Result::unwrap).collect();
        concat_batches(&schema, &batches).unwrap()
    }

    /// Every file in the sandbox, at any depth, hidden ones too.
    pub fn files(&self) -> Vec<String> {
        let found = glob::glob(self.path("**/*").to_str().unwrap())
            .unwrap()
            .map(Result::unwrap);
        let name = |path: PathBuf| {
            path.strip_prefix(self.0.path())
                .unwrap()
                .display()
                .to_string()
        };
        found.filter(|path| path.is_file()).map(name).collect()
    }

    /// `program`, set to run in the sandbox with that as its home.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).stdin(Stdio::null());
        command
            .env("HOME", self.0.path())
            .env("TMPDIR", self.0.path())
            .env("SPILLRING", BINARY);
        command
            .env_remove("XDG_STATE_HOME")
            .env_remove("SPILLRING_LOG");
        command
    }

    /// `spillring sql`, with flags that are split at spaces.
    pub fn sql_command(&self, flags: &str, sql: &str) -> Command {
        let mut command = self.program(BINARY);
        command.arg("sql").args(flags.split_whitespace()).arg(sql);
        command
    }

    pub fn sql(&self, flags: &str, sql: &str) -> Ran {
        self.sql_command(flags, sql).output().unwrap().into()
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.program(BINARY)
            .args(arguments.split_whitespace())
            .output()
            .unwrap()
            .into()
    }

    /// Runs a line of shell, in which `$SPILLRING` is the command.
    pub fn shell(&self, line: &str) -> Ran {
        self.program("sh")
            .args(["-c", line])
            .output()
            .unwrap()
            .into()
    }
}

/// Reads `content` as the table `t` from a file called `name`, and prints all of it as JSON Lines,
/// which shows each value's type.
pub fn read_all(name: &str, content: impl AsRef<[u8]>, flags: &str) -> Ran {
    Sandbox::with(name, content).sql(
        &format!("-t t={name} --format jsonl {flags}"),
        "select * from t",
    )
}

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let stderr = String::from_utf8_lossy(&output.stderr);
        // The tests also run on hosts that refuse io_uring or direct IO.
        let is_about_host = |line: &str| line.starts_with("note: using ");
        let said = stderr
            .split_inclusive('\n')
            .filter(|line| !is_about_host(line));
        Self {
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: said.collect(),
        }
    }
}

impl Ran {
    /// The output of a run that succeeded and had nothing to remark.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status == Some(0) && self.stderr.is_empty(), "{self:?}");
        self.stdout
    }

    /// The output of a run that succeeded, with notes that hold each of `words`.
    #[track_caller]
    pub fn noting(self, words: &[&str]) -> String {
        assert_eq!(self.status, Some(0), "{self:?}");
        self.said(words);
        self.stdout
    }

    /// Checks for one error that holds each of `words`.
    #[track_caller]
    pub fn fails(self, status: i32, words: &[&str]) {
        assert_eq!(self.status, Some(status), "{self:?}");
        let errors = self
            .stderr
            .lines()
            .filter(|line| line.starts_with("error:"))
            .count();
        assert!(errors == 1 && !self.stderr.contains("panicked"), "{self:?}");
        self.said(words);
    }

    #[track_caller]
    fn said(&self, words: &[&str]) {
        for word in words {
            assert!(
                self.stderr.contains(word),
                "no {word:?} in {:?}",
                self.stderr
            );
        }
    }
}
