//! Small tools for waiting and locking, which know nothing of blocks or budgets.

mod aging_queue;
mod block_on;
pub(crate) mod fork;
mod notify;
mod timed_mutex;
mod work_signal;

pub(crate) use aging_queue::{AgingQueue, QueueKey};
pub(crate) use block_on::block_on;
pub(crate) use notify::{Listener, Notify};
pub(crate) use timed_mutex::{LockTimer, TimedMutex};
pub(crate) use work_signal::{MAX_WORKERS, Work, WorkSignal};
