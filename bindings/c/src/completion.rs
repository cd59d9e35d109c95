//! Runs a call that may wait, either on the host's thread or in the background with a callback.
//!
//! A call that the runtime offers as a future is polled once on the host's thread, so that it ends
//! at once if nothing has to be waited for. A call that the runtime offers only in a blocking form
//! goes to a pool of threads.

use std::ffi::{c_char, c_void};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{AbortHandle, Abortable};
use parking_lot::Mutex;
use tokio::runtime::Runtime as Executor;

use crate::argument::{HostPointer, Output, cloned, required};
use crate::status::{Failure, Result, Status, catch, report, shield};

/// Blocking calls wait only for the disk and never for a queued call, so a bound cannot deadlock.
const MOST_BLOCKING_THREADS: usize = 64;

/// The threads that run callbacks, with the id of their process. They are never stopped.
static EXECUTOR: Mutex<Option<(u32, &Executor)>> = Mutex::new(None);

/// This process's threads. A forked child has none of its parent's, so it starts its own.
fn executor() -> std::io::Result<&'static Executor> {
    let mut current = EXECUTOR.lock();
    if let Some((process, executor)) = *current
        && process == std::process::id()
    {
        return Ok(executor);
    }
    let executor = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(std::thread::available_parallelism()?.get().min(4))
        .max_blocking_threads(MOST_BLOCKING_THREADS)
        .thread_name("spillring-call")
        .build()?;
    let executor = &*Box::leak(Box::new(executor));
    *current = Some((std::process::id(), executor));
    Ok(executor)
}

/// Told how a pending call ended. `message` is empty on success, and valid until the callback
/// returns.
///
/// It runs on one of the library's threads, perhaps before the call has returned. It must not block
/// or throw. It may free the completion, or start another call with it.
pub type Callback =
    Option<unsafe extern "C" fn(context: *mut c_void, status: Status, message: *const c_char)>;

/// A callback, and the means to cancel the call that it waits for. It serves one call at a time,
/// and any number in turn.
#[derive(Clone)]
pub struct Completion(Arc<CompletionState>);

struct CompletionState {
    callback: unsafe extern "C" fn(*mut c_void, Status, *const c_char),
    context: HostPointer<c_void>,
    executor: &'static Executor,
    /// The id of the process that made it.
    process: u32,
    pending: Mutex<Option<AbortHandle>>,
}

impl CompletionState {
    fn begin(&self, call: AbortHandle) -> Result {
        if self.process != std::process::id() {
            return Err(Failure::invalid(
                "a completion does not survive a fork: make another in the child process",
            ));
        }
        let mut pending = self.pending.lock();
        if pending.is_some() {
            return Err(Failure::invalid(
                "the completion has a pending call: wait for its callback, or use another",
            ));
        }
        *pending = Some(call);
        Ok(())
    }

    fn call_back(&self, outcome: Result) {
        self.pending.lock().take();
        let (status, message) = match &outcome {
            Ok(()) => (Status::Ok, c""),
            Err(failure) => (failure.status, failure.message.as_c_str()),
        };
        // SAFETY: the host gave this callback with this context, and `message` outlives the call.
        unsafe { (self.callback)(self.context.get(), status, message.as_ptr()) }
    }
}

/// Runs `work`. A cancel drops it, which gives back whatever the runtime had set aside for it.
pub(crate) fn run_future(
    completion: Option<Completion>,
    work: impl Future<Output = Result> + Send + 'static,
) -> Result<Status> {
    let Some(Completion(state)) = completion else {
        return futures::executor::block_on(work).map(|()| Status::Ok);
    };
    let (handle, registration) = AbortHandle::new_pair();
    state.begin(handle)?;
    let mut call = Box::pin(async move {
        let work = AssertUnwindSafe(work).catch_unwind();
        match Abortable::new(work, registration).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(payload)) => Err(Failure::of_panic(payload)),
            Err(_) => Err(Failure::cancelled()),
        }
    });
    if let Some(outcome) = call.as_mut().now_or_never() {
        state.pending.lock().take();
        return outcome.map(|()| Status::Ok);
    }
    let executor = state.executor;
    executor.spawn(async move { state.call_back(call.await) });
    Ok(Status::Pending)
}

/// Lets blocking work learn, between its steps, that it was cancelled.
pub(crate) struct Cancellation(Option<AbortHandle>);

impl Cancellation {
    pub(crate) fn check(&self) -> Result {
        match &self.0 {
            Some(handle) if handle.is_aborted() => Err(Failure::cancelled()),
            _ => Ok(()),
        }
    }
}

/// Runs `work`, which may block its thread.
pub(crate) fn run_blocking(
    completion: Option<Completion>,
    work: impl FnOnce(&Cancellation) -> Result + Send + 'static,
) -> Result<Status> {
    let Some(Completion(state)) = completion else {
        return work(&Cancellation(None)).map(|()| Status::Ok);
    };
    let (handle, _) = AbortHandle::new_pair();
    state.begin(handle.clone())?;
    let executor = state.executor;
    executor.spawn_blocking(move || state.call_back(catch(|| work(&Cancellation(Some(handle))))));
    Ok(Status::Pending)
}

/// Makes a completion that calls `callback` with `context`. The first one starts the threads that
/// run callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_completion_new(
    callback: Callback,
    context: *mut c_void,
    completion: *mut *mut Completion,
) -> Status {
    report(|| {
        // SAFETY: the header's rule for outputs.
        let mut completion = unsafe { Output::new(completion, "completion") }?;
        let executor = executor().map_err(|cause| {
            Failure::new(
                Status::System,
                format_args!("cannot start threads: {cause}"),
            )
        })?;
        completion.give(Completion(Arc::new(CompletionState {
            callback: required(callback, "callback")?,
            context: HostPointer::new(context),
            executor,
            process: std::process::id(),
            pending: Mutex::new(None),
        })));
        Ok(Status::Ok)
    })
}

/// Asks the pending call, if there is one, to stop. It never waits. The callback still runs: with
/// SPILLRING_STATUS_CANCELLED, or with the call's own result if that came first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_completion_cancel(completion: *const Completion) {
    // SAFETY: the header's rule for handles.
    let completion = unsafe { cloned(completion) };
    shield(|| {
        let pending = completion.and_then(|completion| completion.0.pending.lock().clone());
        if let Some(call) = pending {
            call.abort();
        }
    });
}

/// Frees the handle. A pending call goes on, and its callback still runs.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_completion_free(completion: Option<Box<Completion>>) {
    shield(|| drop(completion));
}
