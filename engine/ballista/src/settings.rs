//! The session settings of a cluster.

use ballista_core::config::{
    BALLISTA_ADAPTIVE_PLANNER_ENABLED, BALLISTA_CLIENT_INITIAL_CONNECTION_WINDOW_SIZE,
    BALLISTA_CLIENT_INITIAL_STREAM_WINDOW_SIZE, BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK,
    BALLISTA_SHUFFLE_READER_MAX_REQUESTS, BALLISTA_SHUFFLE_SORT_BASED_BATCH_SIZE,
    BALLISTA_SHUFFLE_SORT_BASED_MEMORY_LIMIT_PER_TASK_BYTES,
    BALLISTA_SHUFFLE_WRITER_CHANNEL_CAPACITY,
};
use ballista_core::extension::SessionConfigExt;
use datafusion::prelude::SessionConfig;

const BATCH_ROWS: usize = 2048;
/// A task opens this many of its executor's shuffle files ahead, each with a buffer.
const OPEN_SHUFFLE_FILES: usize = 2;
const SHUFFLE_BUFFER_BYTES: usize = 8 << 20;

/// Ballista's settings, with shuffle buffers of a few megabytes a task in place of hundreds.
pub fn session_config() -> SessionConfig {
    let config = SessionConfig::new_with_ballista()
        .with_batch_size(BATCH_ROWS)
        .set_usize(BALLISTA_SHUFFLE_SORT_BASED_BATCH_SIZE, BATCH_ROWS)
        .set_usize(BALLISTA_SHUFFLE_WRITER_CHANNEL_CAPACITY, 2)
        .set_usize(
            BALLISTA_SHUFFLE_SORT_BASED_MEMORY_LIMIT_PER_TASK_BYTES,
            SHUFFLE_BUFFER_BYTES,
        )
        .set_usize(BALLISTA_SHUFFLE_READER_MAX_REQUESTS, OPEN_SHUFFLE_FILES)
        .set_usize(
            BALLISTA_CLIENT_INITIAL_CONNECTION_WINDOW_SIZE,
            2 * SHUFFLE_BUFFER_BYTES,
        )
        .set_usize(
            BALLISTA_CLIENT_INITIAL_STREAM_WINDOW_SIZE,
            SHUFFLE_BUFFER_BYTES / 4,
        );
    required(config)
}

/// What fragments depend on, whatever a client asks for.
pub(crate) fn required(config: SessionConfig) -> SessionConfig {
    config
        // The adaptive planner brings its own physical planner, which knows no fragments.
        .set_bool(BALLISTA_ADAPTIVE_PLANNER_ENABLED, false)
        // A sort by an expression does not declare its order, so nothing may deal out its rows.
        .with_round_robin_repartition(false)
        // Then a slot's fragments are one stack, whose memory the executor can check.
        .set_usize(BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK, 1)
}
