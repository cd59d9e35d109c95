//! Aggregate calls as the caller states them.

use crate::SortKey;
use crate::function::Function;

/// One aggregate, which makes one output column.
#[derive(Clone, Debug)]
pub struct Call {
    pub(super) name: String,
    pub(super) function: Function,
    pub(super) filter: Option<usize>,
    pub(super) order: Vec<SortKey>,
    pub(super) distinct: bool,
    pub(super) ignore_nulls: bool,
}

impl Call {
    /// A call over all rows of a group, whose output column is `name`.
    pub fn new(name: impl Into<String>, function: Function) -> Self {
        Self {
            name: name.into(),
            function,
            filter: None,
            order: Vec::new(),
            distinct: false,
            ignore_nulls: false,
        }
    }

    /// `FILTER`: it sees only the rows where this boolean column is true.
    pub fn with_filter(mut self, column: usize) -> Self {
        self.filter = Some(column);
        self
    }

    /// `ORDER BY`: the order in which it sees a group's rows. Without one, first and last values
    /// and lists follow the order of the inputs, one input after another.
    ///
    /// A percentile or a mode always orders by its argument, and takes only the direction.
    pub fn with_order(mut self, keys: Vec<SortKey>) -> Self {
        self.order = keys;
        self
    }

    /// `DISTINCT`: it sees each combination of its arguments and ordering keys once.
    pub fn distinct(mut self) -> Self {
        self.distinct = true;
        self
    }

    /// `IGNORE NULLS`: first and last values and lists pass over NULLs.
    pub fn ignore_nulls(mut self) -> Self {
        self.ignore_nulls = true;
        self
    }

    /// Every column that it reads.
    pub(super) fn columns(&self) -> impl Iterator<Item = usize> {
        let order = self.order.iter().map(SortKey::column);
        let arguments = self.function.arguments().into_iter();
        arguments.chain(order).chain(self.filter)
    }
}
