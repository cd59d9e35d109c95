//! Window function calls as the caller states them.

use super::Frame;
use crate::function::Function;

/// One function over one frame, which makes one output column.
#[derive(Clone, Debug)]
pub struct Call {
    pub(super) name: String,
    pub(super) function: Function,
    pub(super) frame: Frame,
    pub(super) filter: Option<usize>,
    pub(super) distinct: bool,
    pub(super) ignore_nulls: bool,
}

impl Call {
    /// A call over SQL's default frame, whose output column is `name`.
    pub fn new(name: impl Into<String>, function: Function) -> Self {
        Self {
            name: name.into(),
            function,
            frame: Frame::default(),
            filter: None,
            distinct: false,
            ignore_nulls: false,
        }
    }

    /// Sets the frame. Ranking functions, `Lag` and `Lead` take no notice of it.
    pub fn with_frame(mut self, frame: Frame) -> Self {
        self.frame = frame;
        self
    }

    /// `FILTER`: an aggregate sees only the rows where this boolean column is true.
    pub fn with_filter(mut self, column: usize) -> Self {
        self.filter = Some(column);
        self
    }

    /// `DISTINCT`: an aggregate sees each value of a frame once.
    ///
    /// It applies to `Count`, `Sum` and `Avg`, and to the aggregates that repeats do not affect.
    pub fn distinct(mut self) -> Self {
        self.distinct = true;
        self
    }

    /// `IGNORE NULLS`: `Lag`, `Lead` and the frame's values count only rows that have a value.
    pub fn ignore_nulls(mut self) -> Self {
        self.ignore_nulls = true;
        self
    }
}
