//! A file that appears only when it is complete, with the command's errors.

use std::fs::File;
use std::io;
use std::path::Path;

use spillring_datafusion::write;

use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct PendingFile(pub(super) write::PendingFile);

impl PendingFile {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let file = write::PendingFile::create(path).map(Self);
        file.map_err(|cause| Error::usage(Error::writing(path, cause)))
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    /// A handle that writes at the file's end.
    pub(crate) fn handle(&self) -> io::Result<File> {
        self.0.handle()
    }

    /// Ends a file of statistics or a timeline, which is not worth a sync.
    pub(crate) fn commit_report(self) -> Result<()> {
        let path = self.path().to_owned();
        let persisted = self.0.persist_unsynced();
        persisted.map_err(|cause| Error::writing(&path, cause))
    }
}
