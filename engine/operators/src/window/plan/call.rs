//! The plan of one call, and the pieces from which the plans of all functions are made.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::function::Function;
use crate::window::bounds::{FramePlan, Frames};
use crate::window::buffer::{SPOOL_PAGES, Workspace};
use crate::window::call::Call;
use crate::window::evaluator::{Evaluator, Inputs, Strategy};
use crate::window::frame::Frame;
use crate::window::offline::{Nth, NthCall, Offline, Place, Solver};
use crate::{Error, Result, SortKey};

type Open = dyn Fn(&Workspace) -> Result<Box<dyn Evaluator>> + Send + Sync;

/// How one call will run.
#[derive(Clone)]
pub(in crate::window) struct CallPlan {
    pub field: Field,
    pub strategy: Strategy,
    /// The input columns that it reads, apart from the window's keys.
    pub columns: Vec<usize>,
    /// The rows that a result depends on. `None` for a ranking.
    pub frame: Option<FramePlan>,
    pub needs_peers: bool,
    pub is_offline: bool,
    /// The most heap memory that its evaluator takes.
    pub heap_pages: usize,
    /// What its spools reserve for themselves.
    pub spool_pages: usize,
    pub open: Arc<Open>,
}

/// Whether folds use the strategy that suits their frame, or the baseline of the benchmark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::window) enum Folding {
    Incremental,
    Afresh,
}

#[derive(Clone, Copy)]
pub(in crate::window) struct Planner<'a> {
    pub schema: &'a SchemaRef,
    pub order_by: &'a [SortKey],
    pub call: &'a Call,
    pub folding: Folding,
}

impl Planner<'_> {
    pub(super) fn invalid(self, problem: &str) -> Error {
        Error::Invalid(format!("{problem}, in the window call {}", self.call.name))
    }

    pub(super) fn frame(self, frame: &Frame) -> Result<FramePlan> {
        FramePlan::new(frame, self.schema, self.order_by)
    }

    /// The arguments, of the rows that pass the filter and have no NULL in them.
    pub(super) fn inputs(self) -> Inputs {
        let arguments = self.call.function.arguments();
        Inputs {
            required: arguments.clone(),
            arguments,
            filter: self.call.filter,
        }
    }

    /// The arguments of the rows that pass the filter, NULL or not unless the call ignores NULLs.
    pub(super) fn inputs_with_nulls(self) -> Inputs {
        let mut inputs = self.inputs();
        inputs.required.retain(|_| self.call.ignore_nulls);
        inputs
    }

    pub(super) fn types(self, columns: &[usize]) -> Vec<DataType> {
        columns
            .iter()
            .map(|&column| self.schema.field(column).data_type().clone())
            .collect()
    }

    /// The type of the first argument, as it is encoded.
    pub(super) fn argument_type(self) -> DataType {
        let types = self.types(&self.call.function.arguments());
        types.into_iter().next().unwrap_or(DataType::Null)
    }

    /// A plan for an evaluator that takes `pages` beside its frames.
    pub(super) fn framed<E: Evaluator + 'static>(
        self,
        frame: FramePlan,
        (data_type, strategy, pages): (DataType, Strategy, usize),
        open: impl Fn(Frames, &Workspace) -> Result<E> + Send + Sync + 'static,
    ) -> CallPlan {
        let counts = matches!(self.call.function, Function::CountRows | Function::Count(_));
        CallPlan {
            field: Field::new(&self.call.name, data_type, !counts),
            strategy,
            columns: self.call.columns().collect(),
            frame: Some(frame.clone()),
            needs_peers: frame.needs_peers(),
            is_offline: false,
            heap_pages: pages + frame.pages(),
            spool_pages: 0,
            open: Arc::new(move |space| Ok(Box::new(open(frame.open(space), space)?))),
        }
    }

    pub(super) fn offline<S: Solver>(
        self,
        frame: FramePlan,
        inputs: Inputs,
        (data_type, strategy): (DataType, Strategy),
        solver: impl Fn(&Workspace) -> Result<S> + Send + Sync + 'static,
    ) -> CallPlan {
        let ranges = frame.ranges();
        let outline = (data_type, strategy, Offline::pages(ranges));
        let open = move |frames, space: &Workspace| {
            Ok(Offline::new(
                Box::new(solver(space)?),
                inputs.clone(),
                frames,
                ranges,
                space,
            ))
        };
        CallPlan {
            is_offline: true,
            // The values as they came, by rank, and in the order of the results.
            spool_pages: if strategy == Strategy::Sorting {
                3 * SPOOL_PAGES
            } else {
                0
            },
            ..self.framed(frame, outline, open)
        }
    }

    /// A plan that picks the first argument at `place` in `order`, which names input columns.
    pub(super) fn nth(
        self,
        frame: FramePlan,
        mut inputs: Inputs,
        place: Place,
        order: &[SortKey],
        default: Option<ArrayRef>,
    ) -> CallPlan {
        inputs.arguments.truncate(1);
        let stored = |key: &SortKey| {
            let known = inputs
                .arguments
                .iter()
                .position(|&column| column == key.column());
            inputs
                .arguments
                .extend(known.is_none().then_some(key.column()));
            SortKey::new(known.unwrap_or(inputs.arguments.len() - 1), key.options())
        };
        let order = order.iter().map(stored).collect();
        let mut types = self.types(&inputs.arguments);
        let mut distinct = false;
        if let Place::Percentile(percentile) = &place {
            distinct = self.call.distinct;
            if percentile.interpolates() {
                types[0] = percentile.result_type().clone();
            }
        }
        let outline = (types[0].clone(), Strategy::Sorting);
        let call = NthCall {
            place,
            types,
            order,
            distinct,
            default,
        };
        self.offline(frame, inputs, outline, move |space| {
            Nth::new(call.clone(), space)
        })
    }
}

pub(in crate::window) fn check_columns(
    schema: &Schema,
    mut columns: impl Iterator<Item = usize>,
) -> Result<()> {
    let count = schema.fields().len();
    match columns.find(|&column| column >= count) {
        Some(column) => Err(Error::Invalid(format!(
            "a window names column {column} of an input that has {count}"
        ))),
        None => Ok(()),
    }
}
