//! Lets blocking code make requests to an object store.
//!
//! The scan's decoders and the writers are blocking code. Their requests run on a Tokio runtime
//! of this module's own, so they make progress even while the host's workers wait for them.

use std::io;
use std::sync::{LazyLock, mpsc};

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};

static REQUESTS: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("spillring-store")
        .enable_all()
        .build()
});

/// Runs `request` to its end.
pub(crate) fn block_on<T: Send + 'static>(
    request: impl Future<Output = datafusion::object_store::Result<T>> + Send + 'static,
) -> io::Result<T> {
    let runtime = REQUESTS.as_ref();
    let runtime = runtime.map_err(|cause| io::Error::other(cause.to_string()))?;
    let (sender, receiver) = mpsc::sync_channel(1);
    runtime.spawn(async move { drop(sender.send(request.await)) });
    // The store may reuse a connection that a task of the host's runtime drives.
    let outcome = match has_several_workers() {
        true => tokio::task::block_in_place(|| receiver.recv()),
        false => receiver.recv(),
    };
    let outcome = outcome.map_err(|_| io::Error::other("the object store's client panicked"))?;
    outcome.map_err(|cause| io::Error::other(cause.to_string()))
}

/// Whether the caller is on a runtime that keeps running its other tasks while one blocks.
pub(crate) fn has_several_workers() -> bool {
    Handle::try_current().is_ok_and(|host| host.runtime_flavor() == RuntimeFlavor::MultiThread)
}
