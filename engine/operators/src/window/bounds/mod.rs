//! Turns a [`Frame`](super::Frame) into half-open ranges of rows for each row, a step at a time.
//!
//! Rows are numbered across partitions, and a frame never leaves its own. So to whoever reads the
//! frames, a new partition is only a frame that moved forward.

mod calendar;
mod counted;
mod edge;
mod frames;
mod keys;
mod plan;
mod range;
mod runs;
mod selection;
mod shift;
mod spans;
mod variable;

pub(super) use self::frames::Frames;
pub(super) use self::plan::FramePlan;
pub(super) use self::runs::Runs;
pub(super) use self::selection::Selection;
pub(super) use self::spans::{MOST_RANGES, Motion, Ranges, Spans, Update, each_frame, updates};
