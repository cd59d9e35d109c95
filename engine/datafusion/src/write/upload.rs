//! Output to an object store, one part in memory at a time.
//!
//! Each object is a multipart upload, which a store shows only once it is completed. All uploads
//! of an output are completed together at the commit. A failure aborts them, and deletes any
//! object of a folder that was completed before it.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::object_store::path::Path;
use datafusion::object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, PutPayload};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::destination::{
    Destination, Existing, is_output_file, note_kept_files, refuse_to_replace,
};
use super::encoder::Sink;
use crate::remote::{block_on, io_error, request};

/// The least that S3 takes for a part other than the last.
const PART_BYTES: usize = 5 << 20;
/// S3 takes 10,000 parts, so they grow by their first size each time after this many.
const PARTS_PER_STEP: usize = 2_000;

/// Objects that appear only when all of them are complete.
#[derive(Debug)]
pub struct PendingObjects {
    store: Arc<dyn ObjectStore>,
    path: Path,
    is_folder: bool,
    uploads: Vec<Arc<Mutex<Upload>>>,
    /// The objects of an earlier run that the commit deletes.
    replaced: Vec<Path>,
}

#[derive(Debug)]
struct Upload {
    path: Path,
    /// `None` once it is completed.
    parts: Option<Box<dyn MultipartUpload>>,
    sent_parts: usize,
    buffer: Vec<u8>,
}

impl PendingObjects {
    /// The single object at `path`.
    pub fn object(store: Arc<dyn ObjectStore>, path: Path) -> Self {
        Self {
            store,
            path,
            is_folder: false,
            uploads: Vec::new(),
            replaced: Vec::new(),
        }
    }

    pub(super) fn folder(
        store: Arc<dyn ObjectStore>,
        path: Path,
        existing: Existing,
    ) -> io::Result<Self> {
        let most = match existing {
            Existing::Append => 0,
            Existing::Keep => 1,
            Existing::Replace => usize::MAX,
        };
        let listing = store.list(Some(&path)).take(most);
        let found: Vec<_> = request(listing.map_ok(|object| object.location).try_collect())?;
        let mut pending = Self::object(store, path);
        pending.is_folder = true;
        if existing == Existing::Replace {
            let is_other = |path: &&Path| !is_output_file(path.filename().unwrap_or_default());
            if let Some(other) = found.iter().find(is_other) {
                return Err(refuse_to_replace(other));
            }
            pending.replaced = found;
        } else if !found.is_empty() {
            note_kept_files(&pending.path);
        }
        Ok(pending)
    }

    fn end_last_file(&self) -> io::Result<()> {
        let Some(mut upload) = self.uploads.last().map(|upload| upload.lock()) else {
            return Ok(());
        };
        if !upload.buffer.is_empty() || upload.sent_parts == 0 {
            upload.send_part()?;
        }
        Ok(())
    }

    fn delete(&self, path: Path) -> io::Result<()> {
        let store = Arc::clone(&self.store);
        request(async move { store.delete(&path).await })
    }
}

impl Destination for PendingObjects {
    fn create(&mut self, name: &str) -> io::Result<Sink> {
        let path = match (self.is_folder, self.uploads.last()) {
            (false, Some(upload)) => return Ok(Box::new(UploadSink(Arc::clone(upload)))),
            (false, None) => self.path.clone(),
            (true, _) => Path::parse(format!("{}/{name}", self.path)).map_err(io::Error::other)?,
        };
        self.end_last_file()?;
        let (store, target) = (Arc::clone(&self.store), path.clone());
        let parts = request(async move { store.put_multipart(&target).await })?;
        let upload = Arc::new(Mutex::new(Upload {
            path,
            parts: Some(parts),
            sent_parts: 0,
            buffer: Vec::new(),
        }));
        self.uploads.push(Arc::clone(&upload));
        Ok(Box::new(UploadSink(upload)))
    }

    fn scratch_folder(&self) -> PathBuf {
        std::env::temp_dir()
    }

    fn commit(mut self: Box<Self>) -> io::Result<()> {
        self.end_last_file()?;
        for upload in &self.uploads {
            upload.lock().complete()?;
        }
        self.uploads.clear();
        let replaced = std::mem::take(&mut self.replaced);
        replaced.into_iter().try_for_each(|path| self.delete(path))
    }
}

impl Drop for PendingObjects {
    fn drop(&mut self) {
        let mut is_reachable = true;
        for upload in &self.uploads {
            let mut upload = upload.lock();
            match upload.parts.take() {
                // An upload that cannot be aborted is still no object. After one has failed, the
                // others would each wait for the same retries.
                Some(mut parts) if is_reachable => {
                    is_reachable = block_on(async move { parts.abort().await }).is_ok();
                }
                Some(_) => {}
                None => {
                    if let Err(cause) = self.delete(upload.path.clone()) {
                        tracing::warn!("{} is part of a failed output: {cause}", upload.path);
                    }
                }
            }
        }
    }
}

impl Upload {
    fn send_part(&mut self) -> io::Result<()> {
        let parts = self.parts.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        let part = PutPayload::from(std::mem::take(&mut self.buffer));
        self.sent_parts += 1;
        request(parts.put_part(part))
    }

    fn complete(&mut self) -> io::Result<()> {
        let mut parts = self.parts.take().ok_or(io::ErrorKind::NotConnected)?;
        let (parts, outcome) = block_on(async move {
            let outcome = parts.complete().await;
            (parts, outcome)
        });
        outcome.map(drop).map_err(|cause| {
            self.parts = Some(parts);
            io_error(&cause)
        })
    }
}

struct UploadSink(Arc<Mutex<Upload>>);

impl Write for UploadSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut upload = self.0.lock();
        let part_bytes = PART_BYTES * (1 + upload.sent_parts / PARTS_PER_STEP);
        let room = part_bytes - upload.buffer.len();
        upload.buffer.reserve_exact(room);
        let taken = bytes.len().min(room);
        upload.buffer.extend_from_slice(&bytes[..taken]);
        if taken == room {
            upload.send_part()?;
        }
        Ok(taken)
    }

    /// Only the last part may be short, so nothing is sent before the file ends.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
