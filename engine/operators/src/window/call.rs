//! Window function calls as the caller states them.

use super::frame::Frame;
use crate::SortKey;
use crate::function::Function;

/// One function over one frame, which makes one output column.
#[derive(Clone, Debug)]
pub struct Call {
    pub(super) name: String,
    pub(super) function: Function,
    pub(super) frame: Frame,
    pub(super) filter: Option<usize>,
    pub(super) order: Vec<SortKey>,
    pub(super) offset_column: Option<usize>,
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
            order: Vec::new(),
            offset_column: None,
            distinct: false,
            ignore_nulls: false,
        }
    }

    /// Sets the frame. Ranking functions ignore it, as do `Lag` and `Lead` without an order of
    /// their own.
    pub fn with_frame(mut self, frame: Frame) -> Self {
        self.frame = frame;
        self
    }

    /// `FILTER`: an aggregate sees only the rows where this boolean column is true.
    pub fn with_filter(mut self, column: usize) -> Self {
        self.filter = Some(column);
        self
    }

    /// `ORDER BY` inside the call: the order in which the function sees a frame's rows. Ties keep
    /// the window's order. `Lag` and `Lead` then count within the frame, from the place that the
    /// current row has in this order.
    ///
    /// A percentile or a mode always orders by its argument, and takes only the direction.
    pub fn with_order(mut self, keys: Vec<SortKey>) -> Self {
        self.order = keys;
        self
    }

    /// Reads the offset of `Lag` or `Lead`, the `n` of `NthValue` or the buckets of `Ntile` from an
    /// integer column, in place of the function's constant. Where that is NULL, so is the result,
    /// unless the function has a default.
    pub fn with_offset_column(mut self, column: usize) -> Self {
        self.offset_column = Some(column);
        self
    }

    /// `DISTINCT`: an aggregate sees each value of a frame once.
    pub fn distinct(mut self) -> Self {
        self.distinct = true;
        self
    }

    /// `IGNORE NULLS`: `Lag`, `Lead`, the frame's values and lists count only rows that have a value.
    pub fn ignore_nulls(mut self) -> Self {
        self.ignore_nulls = true;
        self
    }

    /// Every column that it reads, apart from the window's keys.
    pub(super) fn columns(&self) -> impl Iterator<Item = usize> {
        let order = self.order.iter().map(SortKey::column);
        let columns = self.function.arguments().into_iter().chain(order);
        columns
            .chain(self.filter)
            .chain(self.offset_column)
            .chain(self.frame.columns())
    }
}
