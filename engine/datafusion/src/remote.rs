//! Lets blocking code make requests to an object store.
//!
//! The scans' decoders and the writers are blocking code. Their requests run on a Tokio runtime
//! of this module's own, so they make progress even while the host's workers wait for them.

use std::io;
use std::ops::Range;
use std::sync::{Arc, LazyLock, OnceLock, mpsc};

use bytes::Bytes;
use datafusion::object_store::{self, GetOptions, ObjectMeta, ObjectStore};
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};

/// Why a read of a file or an object fails once it has been overwritten.
pub const CHANGED: &str = "it has changed since the table was opened";

/// The client retries a request that fails. These are the tries of a body that breaks off.
const BODY_TRIES: usize = 3;

static NETWORK: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    let builder = builder.worker_threads(1).thread_name("spillring-store");
    (builder.enable_all().build()).expect("the network thread can be started")
});

/// The runtime that requests run on.
pub fn handle() -> Handle {
    NETWORK.handle().clone()
}

/// Runs `work` on the network thread, and waits for its outcome. Any other thread may call it.
pub fn block_on<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, receiver) = mpsc::sync_channel(1);
    NETWORK.spawn(async move { drop(sender.send(work.await)) });
    // The store may reuse a connection that a task of the host's runtime drives.
    let outcome = match has_several_workers() {
        true => tokio::task::block_in_place(|| receiver.recv()),
        false => receiver.recv(),
    };
    outcome.expect("the object store's client does not panic")
}

/// Runs one request to its end.
pub(crate) fn request<T: Send + 'static>(
    request: impl Future<Output = object_store::Result<T>> + Send + 'static,
) -> io::Result<T> {
    block_on(request).map_err(|cause| io_error(&cause))
}

/// Whether the caller is on a runtime that keeps running its other tasks while one blocks.
pub(crate) fn has_several_workers() -> bool {
    Handle::try_current().is_ok_and(|host| host.runtime_flavor() == RuntimeFlavor::MultiThread)
}

/// Says what went wrong, with the innermost cause, such as a refused connection.
pub fn io_error(error: &object_store::Error) -> io::Error {
    use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
    io::Error::other(match error {
        NotFound { .. } => "there is no such object or bucket".to_owned(),
        PermissionDenied { .. } | Unauthenticated { .. } => {
            "access is denied: check the credentials, which for S3 are AWS_ACCESS_KEY_ID and \
             AWS_SECRET_ACCESS_KEY"
                .to_owned()
        }
        _ => {
            let first: &dyn std::error::Error = error;
            let root = std::iter::successors(Some(first), |error| error.source()).last();
            let (message, root) = (error.to_string(), root.unwrap_or(first).to_string());
            match message.contains(&root) {
                true => message,
                false => format!("{message}: {root}"),
            }
        }
    })
}

/// One version of an object. Its reads fail once it has been replaced.
#[derive(Debug)]
pub struct Object {
    store: Arc<dyn ObjectStore>,
    meta: ObjectMeta,
    /// The tag of the first response, for servers whose listings give none.
    first_tag: OnceLock<Option<String>>,
}

impl Object {
    /// The version that a listing or a response describes.
    pub fn new(store: Arc<dyn ObjectStore>, meta: ObjectMeta) -> Arc<Self> {
        Arc::new(Self {
            store,
            meta,
            first_tag: OnceLock::new(),
        })
    }

    /// Its key, size and version.
    pub fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    /// Fetches a range in one request.
    pub fn read(self: &Arc<Self>, range: Range<u64>) -> io::Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        block_on(Arc::clone(self).fetch(range))
    }

    async fn fetch(self: Arc<Self>, range: Range<u64>) -> io::Result<Bytes> {
        let mut tries = 0;
        loop {
            let options = GetOptions::new().with_range(Some(range.clone()));
            let response = self.store.get_opts(&self.meta.location, options).await;
            let response = response.map_err(|cause| io_error(&cause))?;
            if !self.is_version(&response.meta) {
                return Err(io::Error::other(CHANGED));
            }
            tries += 1;
            match response.bytes().await {
                Ok(bytes) if bytes.len() as u64 == range.end - range.start => return Ok(bytes),
                _ if tries < BODY_TRIES => {}
                Ok(_) => return Err(io::Error::other("the server sent too few bytes")),
                Err(cause) => return Err(io_error(&cause)),
            }
        }
    }

    fn is_version(&self, seen: &ObjectMeta) -> bool {
        // A listing and a response may differ in the quotes around a tag.
        let tag = |meta: &ObjectMeta| Some(meta.e_tag.as_ref()?.trim_matches('"').to_owned());
        let first = (self.first_tag).get_or_init(|| tag(&self.meta).or_else(|| tag(seen)));
        let tags = first.as_ref().zip(tag(seen));
        seen.size == self.meta.size && tags.is_none_or(|(first, now)| *first == now)
    }
}
