//! The interface of the places that output goes to, and the list of unfinished output.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use parking_lot::Mutex;

use super::encoder::Sink;

/// Unfinished files and folders have names that start with this, which readers pass over.
pub(super) const HIDDEN_PREFIX: &str = ".spillring-";

/// The unfinished files and folders that have a name. Hold the lock to add to one or to rename it.
pub(super) static HIDDEN_NAMES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Where the files of one output go. Dropping it without a commit leaves nothing behind.
pub trait Destination: fmt::Debug + Send {
    /// Starts the file at `name` within the output, after the previous file is complete. An output
    /// that is a single file ignores the name, and appends.
    fn create(&mut self, name: &str) -> io::Result<Sink>;

    /// A folder for the encoder's nameless scratch files.
    fn scratch_folder(&self) -> PathBuf;

    /// Makes the output durable, and then visible.
    fn commit(self: Box<Self>) -> io::Result<()>;
}

/// Removes all unfinished output, for a process that is about to exit without unwinding. Any
/// writer that goes on afterwards blocks.
pub fn remove_pending_files() {
    let names = HIDDEN_NAMES.lock();
    for path in names.iter() {
        let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
    }
    std::mem::forget(names);
}

/// The folder that holds `path`.
pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| *parent != "")
        .unwrap_or(Path::new("."))
}

/// Makes a rename within `folder` durable. The data is safe by now and the rename has happened,
/// so a folder that cannot be opened or synced is no reason to report a failure.
pub(super) fn sync_folder(folder: &Path) {
    let _ = fs::File::open(folder).and_then(|folder| folder.sync_all());
}

/// Whether a file's name is that of data, or of the markers that writers leave beside data.
/// Replacing an output removes no other file.
pub(super) fn is_output_file(name: &str) -> bool {
    let name = name.to_lowercase();
    let mut extensions = name.split('.').skip(1);
    let formats = ["parquet", "csv", "tsv", "json", "jsonl", "arrow", "crc"];
    name.starts_with('_') || extensions.any(|extension| formats.contains(&extension))
}

pub(super) fn refuse_to_replace(name: impl fmt::Display) -> io::Error {
    io::Error::other(format!(
        "it holds {name}, which is no data file, so it is not replaced: remove that, or write \
         to another folder"
    ))
}

/// What becomes of the files that an output folder already holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Existing {
    /// They stay, with a note, since the user may have meant to replace them.
    Keep,
    /// They stay, as the earlier rows of a table.
    Append,
    Replace,
}

pub(super) fn note_kept_files(folder: impl fmt::Display) {
    tracing::warn!(
        "{folder} already holds files, which stay beside the new ones: \
         OPTIONS (overwrite true) replaces them"
    );
}
