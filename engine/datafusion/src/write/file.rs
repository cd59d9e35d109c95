//! A file that takes its name only when it is complete.
//!
//! Until then it has no name at all (`O_TMPFILE`), so even a killed process leaves nothing. Where
//! the file system cannot do that, it has a hidden name, which is listed for the signal handler.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::TempPath;

use super::destination::{Destination, HIDDEN_NAMES, HIDDEN_PREFIX, folder_of, sync_folder};
use super::encoder::Sink;

const MODE_BEFORE_UMASK: u32 = 0o666;

/// A file that replaces whatever has its name when it is committed.
#[derive(Debug)]
pub struct PendingFile {
    file: File,
    path: PathBuf,
    state: State,
}

#[derive(Debug)]
enum State {
    Nameless,
    Hidden(TempPath),
    /// A device or a pipe, which cannot be replaced and is written directly.
    InPlace,
}

impl PendingFile {
    /// Opens the file, so that a wrong path shows before any work is done.
    pub fn create(path: &Path) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        // `/dev/stdout` may lead to a regular file, which the shell holds open.
        let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
            .iter()
            .any(|prefix| path.starts_with(prefix));
        if is_descriptor || existing.as_ref().is_some_and(|found| !found.is_file()) {
            let file = File::options().append(true).open(path)?;
            return Ok(Self {
                file,
                path: path.to_owned(),
                state: State::InPlace,
            });
        }
        // A symbolic link stays, and what it points to is replaced.
        let path = if path.is_symlink() {
            fs::canonicalize(path)?
        } else {
            path.to_owned()
        };
        let (file, state) = open_in(folder_of(&path))?;
        if let Some(existing) = existing {
            // Some file systems have no modes to keep.
            let _ = file.set_permissions(existing.permissions());
        }
        Ok(Self { file, path, state })
    }

    /// The name that the file will have.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A handle that writes at the file's end.
    pub fn handle(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// Syncs the file and gives it its name.
    pub fn persist(self) -> io::Result<()> {
        if matches!(self.state, State::InPlace) {
            return Ok(());
        }
        // Some file systems report a full disk only now, and the old file must outlive that.
        self.file.sync_all()?;
        let path = self.path.clone();
        self.persist_unsynced()?;
        sync_folder(folder_of(&path));
        Ok(())
    }

    /// Gives the file its name, for a report that need not outlive a crash. A sync would also wait
    /// for the disk to flush whatever was spilled to it.
    pub fn persist_unsynced(self) -> io::Result<()> {
        // The lock keeps a signal from ending the process between the link and the rename.
        let _names = HIDDEN_NAMES.lock();
        let hidden = match self.state {
            State::InPlace => return Ok(()),
            State::Hidden(hidden) => hidden,
            State::Nameless => link_hidden(&self.file, folder_of(&self.path))?,
        };
        Ok(hidden.persist(&self.path)?)
    }
}

impl Destination for PendingFile {
    fn create(&mut self, _name: &str) -> io::Result<Sink> {
        Ok(Box::new(self.handle()?))
    }

    fn scratch_folder(&self) -> PathBuf {
        match self.state {
            State::InPlace => std::env::temp_dir(),
            _ => folder_of(&self.path).to_owned(),
        }
    }

    fn commit(self: Box<Self>) -> io::Result<()> {
        self.persist()
    }
}

fn open_in(folder: &Path) -> io::Result<(File, State)> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    if let Ok(file) = rustix::fs::open(folder, flags, Mode::from(MODE_BEFORE_UMASK)).map(File::from)
        && descriptor_path(&file).exists()
    {
        return Ok((file, State::Nameless));
    }
    fs::metadata(folder)?;
    let mut names = HIDDEN_NAMES.lock();
    let (file, hidden) = tempfile::Builder::new()
        .prefix(HIDDEN_PREFIX)
        .permissions(Permissions::from_mode(MODE_BEFORE_UMASK))
        .tempfile_in(folder)
        .map_err(|error| io::Error::from(error.kind()))?
        .into_parts();
    names.push(hidden.to_path_buf());
    Ok((file, State::Hidden(hidden)))
}

/// A link cannot replace a file, so the file gets a fresh name first and is then renamed.
fn link_hidden(file: &File, folder: &Path) -> io::Result<TempPath> {
    let source = descriptor_path(file);
    let linked = tempfile::Builder::new()
        .prefix(HIDDEN_PREFIX)
        .make_in(folder, |name| {
            Ok(rustix::fs::linkat(
                CWD,
                &source,
                CWD,
                name,
                AtFlags::SYMLINK_FOLLOW,
            )?)
        })?;
    Ok(linked.into_temp_path())
}

/// The path by which this process can reach an open file that has no name.
pub fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
