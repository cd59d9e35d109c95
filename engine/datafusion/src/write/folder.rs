//! A folder of files that appear only when all of them are complete.
//!
//! The files are written to a hidden folder. A new output is that folder renamed, and a replaced
//! output is exchanged with it, both in one atomic step. Files that join an existing output are
//! moved into it one by one.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags};
use rustix::io::Errno;
use tempfile::TempDir;

use super::destination::{
    Destination, Existing, HIDDEN_NAMES, HIDDEN_PREFIX, folder_of, is_output_file, note_kept_files,
    refuse_to_replace, sync_folder,
};
use super::encoder::Sink;

/// Past this many files, syncing their whole file system once is quicker than syncing each.
const SEPARATELY_SYNCED_FILES: usize = 64;

#[derive(Debug)]
pub(super) struct PendingFolder {
    path: PathBuf,
    existing: Existing,
    /// Holds the new files under `new`, and for a moment the replaced ones.
    staging: TempDir,
    /// Opened before any write, since `syncfs` reports only the errors that came after that.
    staging_handle: File,
    /// Whether `staging` is inside the output, because it could not be beside it.
    is_inside: bool,
    files: usize,
}

impl PendingFolder {
    pub fn create(path: &Path, existing: Existing) -> io::Result<Self> {
        let found = fs::metadata(path).ok();
        let path = match &found {
            Some(found) if !found.is_dir() => return Err(io::ErrorKind::NotADirectory.into()),
            // A symbolic link stays, and what it points to is written.
            Some(_) => fs::canonicalize(path)?,
            None => path.components().collect(),
        };
        match (&found, existing) {
            (Some(_), Existing::Replace) => check_replaceable(&path)?,
            (Some(_), Existing::Keep) if !entries(&path)?.is_empty() => {
                note_kept_files(path.display())
            }
            _ => fs::create_dir_all(folder_of(&path))?,
        }
        let hidden_in = |folder| {
            let mut builder = tempfile::Builder::new();
            builder.prefix(HIDDEN_PREFIX).tempdir_in(folder)
        };
        let mut names = HIDDEN_NAMES.lock();
        let beside = hidden_in(folder_of(&path));
        // A mounted volume is on another device than its parent, which may be read-only too.
        let is_inside = found.as_ref().is_some_and(|found| {
            let status = beside.as_ref().ok().and_then(|d| d.path().metadata().ok());
            status.is_none_or(|status| status.dev() != found.dev())
        });
        let staging = if is_inside { hidden_in(&path) } else { beside }?;
        names.push(staging.path().to_owned());
        fs::create_dir(staging.path().join("new"))?;
        Ok(Self {
            staging_handle: File::open(staging.path())?,
            path,
            existing,
            staging,
            is_inside,
            files: 0,
        })
    }

    fn replace_with(&self, new: &Path) -> io::Result<()> {
        check_replaceable(&self.path)?;
        if !self.is_inside {
            // Some file systems have no modes to keep.
            let _ = fs::set_permissions(new, self.path.metadata()?.permissions());
            match rustix::fs::renameat_with(CWD, new, CWD, &self.path, RenameFlags::EXCHANGE) {
                // The file system cannot exchange two names.
                Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP | Errno::BUSY) => {}
                outcome => return Ok(outcome?),
            }
        }
        // The old files go last, so that a failure on the way loses none of them.
        let mut old = Vec::new();
        walk(&self.path, &mut |path, _| {
            old.push(path.to_owned());
            Ok(())
        })?;
        merge(new, &self.path)?;
        old.iter().try_for_each(|path| match path.is_dir() {
            true if path.read_dir()?.next().is_some() => Ok(()),
            true => fs::remove_dir(path),
            false => fs::remove_file(path),
        })
    }
}

impl Destination for PendingFolder {
    fn create(&mut self, name: &str) -> io::Result<Sink> {
        let path = self.staging.path().join("new").join(name);
        let _names = HIDDEN_NAMES.lock();
        fs::create_dir_all(folder_of(&path))?;
        self.files += 1;
        Ok(Box::new(File::create_new(path)?))
    }

    fn scratch_folder(&self) -> PathBuf {
        self.staging.path().to_owned()
    }

    fn commit(self: Box<Self>) -> io::Result<()> {
        let new = self.staging.path().join("new");
        if self.files <= SEPARATELY_SYNCED_FILES {
            walk(&new, &mut |path, is_folder| match is_folder {
                true => {
                    sync_folder(path);
                    Ok(())
                }
                false => File::open(path)?.sync_all(),
            })?;
            sync_folder(&new);
        } else {
            rustix::fs::syncfs(&self.staging_handle)?;
        }
        let names = HIDDEN_NAMES.lock();
        match self.existing {
            _ if !self.path.exists() => fs::rename(&new, &self.path)?,
            Existing::Keep | Existing::Append => merge(&new, &self.path)?,
            Existing::Replace => self.replace_with(&new)?,
        }
        drop(names);
        sync_folder(&self.path);
        sync_folder(folder_of(&self.path));
        Ok(())
    }
}

/// What a folder holds, apart from unfinished output.
fn entries(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| {
        !entry
            .file_name()
            .to_string_lossy()
            .starts_with(HIDDEN_PREFIX)
    });
    Ok(entries)
}

/// Visits all that lies below `folder`, each folder after its contents.
fn walk(folder: &Path, visit: &mut impl FnMut(&Path, bool) -> io::Result<()>) -> io::Result<()> {
    for entry in entries(folder)? {
        let is_folder = entry.file_type()?.is_dir();
        if is_folder {
            walk(&entry.path(), visit)?;
        }
        visit(&entry.path(), is_folder)?;
    }
    Ok(())
}

/// A wrong path, such as `.`, must not cost the user a folder of other work.
fn check_replaceable(folder: &Path) -> io::Result<()> {
    walk(folder, &mut |path, is_folder| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match is_folder || is_output_file(&name) {
            true => Ok(()),
            false => Err(refuse_to_replace(path.display())),
        }
    })
}

/// Moves what `from` holds into `to`. The names of files are unique to a run.
fn merge(from: &Path, to: &Path) -> io::Result<()> {
    for entry in entries(from)? {
        let target = to.join(entry.file_name());
        match target.is_dir() {
            true => merge(&entry.path(), &target)?,
            false => fs::rename(entry.path(), target)?,
        }
    }
    Ok(())
}
