//! Runs one call's work on a thread of its own, while the calling thread waits without the GIL,
//! handles signals and reports progress. Dropping the [`Job`] cancels the work.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pyo3::prelude::*;
use spillring_cli::{Error, Execution, Progress, Query, Result, STACK_BYTES, Session};
use tokio::sync::oneshot;

use crate::error::exception;

/// The longest that a Ctrl-C goes unnoticed.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// The Python object that shows progress, with the methods `update` and `clear`.
pub(crate) type Display = Option<Py<PyAny>>;

/// The waiting side of the work, which receives its values in order.
pub(crate) struct Job<T> {
    values: Receiver<Result<T>>,
    progress: Arc<OnceLock<Progress>>,
    display: Display,
    _cancel_on_drop: oneshot::Sender<()>,
}

/// The working side.
pub(crate) struct Worker<T> {
    pub(crate) session: Arc<Session>,
    values: SyncSender<Result<T>>,
    progress: Arc<OnceLock<Progress>>,
}

impl<T> Worker<T> {
    /// Starts a query whose progress the waiting side shows.
    pub(crate) async fn start(&self, query: &Query) -> Result<Execution> {
        let execution = self.session.start(query).await?;
        let _ = self.progress.set(execution.progress());
        Ok(execution)
    }

    /// Sends a value ahead of the last one. It blocks while the previous value is untaken.
    pub(crate) fn send(&self, value: T) -> Result<()> {
        self.values.send(Ok(value)).map_err(|_| Error::Interrupted)
    }
}

impl<T: Send + 'static> Job<T> {
    /// Starts `work`. What it returns is the job's last value.
    pub(crate) fn spawn(
        session: &Arc<Session>,
        display: Display,
        work: impl AsyncFnOnce(&Worker<T>) -> Result<T> + Send + 'static,
    ) -> PyResult<Self> {
        let (sender, values) = mpsc::sync_channel(1);
        let (cancel, cancelled) = oneshot::channel();
        let progress = Arc::<OnceLock<_>>::default();
        let worker = Worker {
            session: session.clone(),
            values: sender,
            progress: progress.clone(),
        };
        let run = move || {
            let last = worker.session.block_on(async {
                tokio::select! {
                    biased;
                    _ = cancelled => Err(Error::Interrupted),
                    last = work(&worker) => last,
                }
            });
            let _ = worker.values.send(last);
        };
        let thread = std::thread::Builder::new().name("spillring".to_owned());
        let spawned = thread.stack_size(STACK_BYTES).spawn(run);
        spawned
            .map_err(|cause| exception(Error::Failed(format!("cannot start a thread: {cause}"))))?;
        Ok(Self {
            values,
            progress,
            display,
            _cancel_on_drop: cancel,
        })
    }

    /// Waits for the job's only value.
    pub(crate) fn finish(mut self, py: Python<'_>) -> PyResult<T> {
        let value = self.next(py);
        self.clear_progress(py);
        value
    }

    /// Waits for the next value. An exception from a signal handler ends the wait.
    pub(crate) fn next(&mut self, py: Python<'_>) -> PyResult<T> {
        loop {
            let values = &mut self.values;
            let received = py.detach(move || values.recv_timeout(SIGNAL_INTERVAL));
            py.check_signals()?;
            self.show_progress(py)?;
            match received {
                Ok(value) => return value.map_err(exception),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(exception(panicked())),
            }
        }
    }

    /// Waits for the next value, on a thread that is not Python's.
    pub(crate) fn next_outside_python(&mut self) -> Result<T> {
        self.values.recv().unwrap_or_else(|_| Err(panicked()))
    }

    fn show_progress(&self, py: Python<'_>) -> PyResult<()> {
        let Some(display) = &self.display else {
            return Ok(());
        };
        let rows = self.progress.get().map(|progress| {
            let expected = progress.expected_input_rows();
            (progress.input_rows(), expected, progress.output_rows())
        });
        display.call_method1(py, "update", (rows,)).map(drop)
    }

    pub(crate) fn clear_progress(&self, py: Python<'_>) {
        if let Some(display) = &self.display {
            // A closed standard error must not replace the call's own outcome.
            let _ = display.call_method0(py, "clear");
        }
    }
}

fn panicked() -> Error {
    Error::failed("the panic on standard error is a bug in spillring: please report it")
}
