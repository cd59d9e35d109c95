//! Handles SIGINT (Ctrl-C), SIGTERM and SIGXFSZ.
//!
//! A signal ends the process at once, from a thread that nothing else can keep busy. Spill files
//! have no names, so there is little to clean up. At a prompt, Ctrl-C cancels the statement instead.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use crate::output::remove_pending_files;
use crate::{Error, Result, terminal};

#[derive(Default)]
pub(super) struct Interrupts {
    cancels: AtomicBool,
    pressed: Notify,
}

impl Interrupts {
    /// Makes the next Ctrl-C cancel a statement. One more after that still ends the process.
    pub(super) fn cancel_on_next(&self) {
        self.cancels.store(true, Ordering::Relaxed);
    }

    pub(super) async fn next(&self) {
        self.pressed.notified().await;
    }
}

pub(super) fn listen() -> Result<Arc<Interrupts>> {
    let interrupts = Arc::<Interrupts>::default();
    spawn(interrupts.clone())
        .map_err(|cause| Error::Failed(format!("cannot listen for Ctrl-C: {cause}")))?;
    Ok(interrupts)
}

fn spawn(interrupts: Arc<Interrupts>) -> std::io::Result<()> {
    let executor = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let (mut interrupt, mut terminate) = {
        let _entered = executor.enter();
        // With a handler in place, a write past `ulimit -f` is an error and not the process's end.
        let _ = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
        (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        )
    };
    let fatal_signal = async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => match interrupts.cancels.swap(false, Ordering::Relaxed) {
                    true => interrupts.pressed.notify_waiters(),
                    false => return SignalKind::interrupt(),
                },
                _ = terminate.recv() => return SignalKind::terminate(),
            }
        }
    };
    std::thread::Builder::new()
        .name("signals".to_owned())
        .spawn(move || {
            let kind = executor.block_on(fatal_signal);
            terminal::clear_bar();
            remove_pending_files();
            std::process::exit(128 + kind.as_raw_value());
        })?;
    Ok(())
}
