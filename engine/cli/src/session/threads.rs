//! The threads that run a session's queries.

use tokio::runtime::{Builder, Runtime};

use crate::{Error, Result};

/// The stack of a thread that plans statements. Planning recurses once for each operator of an
/// expression. Only the pages that it touches take memory.
pub const STACK_BYTES: usize = 128 << 20;

/// A Tokio runtime whose drop does not wait for its threads, so it may be dropped on any thread.
pub(super) struct Threads(Option<Runtime>);

impl Threads {
    pub(super) fn start(count: usize) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(count)
            .thread_name("query")
            .thread_stack_size(STACK_BYTES / 4)
            .enable_time()
            .build()
            .map_err(|cause| Error::Failed(format!("cannot start threads: {cause}")))?;
        Ok(Self(Some(runtime)))
    }

    pub(super) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let runtime = self.0.as_ref().expect("only the drop takes it");
        runtime.block_on(work)
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
