//! DataFusion operators that run on spillring's.
//!
//! Each one is a plain description. It finds its runtime and its admitted memory in the
//! `TaskContext` when it is executed, so a plan can be built in one process and run in another.

/// The method of an `ExecutionPlan` that evaluates no expression.
macro_rules! without_expressions {
    () => {
        fn apply_expressions(
            &self,
            _: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
        ) -> Result<TreeNodeRecursion> {
            Ok(TreeNodeRecursion::Continue)
        }
    };
}

/// The methods of an `ExecutionPlan` that is a [`job::Stage`] and has the field `metrics`.
macro_rules! run_as_job {
    () => {
        fn execute(
            &self,
            partition: usize,
            context: Arc<TaskContext>,
        ) -> Result<SendableRecordBatchStream> {
            Ok(job::execute(
                self.clone(),
                self.schema(),
                partition,
                context,
            ))
        }

        fn metrics(&self) -> Option<MetricsSet> {
            Some(self.metrics.clone_inner())
        }
    };
}

/// The methods of an `ExecutionPlan` whose output is that of its field `input`.
macro_rules! pass_through {
    () => {
        fn properties(&self) -> &Arc<PlanProperties> {
            self.input.properties()
        }

        fn children(&self) -> Vec<&Plan> {
            vec![&self.input]
        }

        fn benefits_from_input_partitioning(&self) -> Vec<bool> {
            vec![false]
        }

        without_expressions!();

        fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
            vec![ChildStats::At(partition)]
        }

        fn statistics_from_inputs(
            &self,
            inputs: &[Arc<Statistics>],
            _: &StatisticsArgs,
        ) -> Result<Arc<Statistics>> {
            Ok(inputs[0].clone())
        }
    };
}

/// The methods of an `ExecutionPlan` that is a [`job::Stage`], has the fields `output` and
/// `metrics`, and yields one row for each row of its first child.
macro_rules! stage {
    () => {
        fn properties(&self) -> &Arc<PlanProperties> {
            self.output.properties()
        }

        fn benefits_from_input_partitioning(&self) -> Vec<bool> {
            vec![false; self.children().len()]
        }

        fn cardinality_effect(&self) -> CardinalityEffect {
            CardinalityEffect::Equal
        }

        fn try_swapping_with_projection(&self, above: &ProjectionExec) -> Result<Option<Plan>> {
            try_embed_projection(above, self)
        }

        fn statistics_from_inputs(
            &self,
            inputs: &[Arc<Statistics>],
            _: &StatisticsArgs,
        ) -> Result<Arc<Statistics>> {
            Ok(self.output.statistics(&inputs[0]))
        }

        run_as_job!();
    };
}

/// Lets DataFusion narrow the field `output` of an operator.
macro_rules! embeds_projection {
    ($operator:ty) => {
        impl EmbeddedProjection for $operator {
            fn with_projection(&self, columns: Option<Vec<usize>>) -> Result<Self> {
                let mut narrowed = self.clone();
                narrowed.output = self.output.narrowed(columns)?;
                Ok(narrowed)
            }
        }
    };
}

mod admit;
mod aggregate;
mod call;
mod canonical;
mod convert;
mod fallback;
mod foreign;
pub(crate) mod frame;
mod function;
mod grouping;
mod growth;
mod job;
mod join;
mod lease;
mod meter;
mod operands;
mod output;
mod recursive;
mod rejoin;
mod schedule;
mod shared;
mod slice;
mod sort;
mod totals;
mod union;
mod unnest;
mod window;

pub(crate) use admit::{AdmitExec, minimum_bytes};
pub(crate) use aggregate::AggregateExec;
pub(crate) use call::WindowCall;
pub(crate) use canonical::{canonical, canonical_udf, is_ordered_by_bits, without_canonical};
pub(crate) use convert::{Expression, Plan, column, derive_context};
use convert::{from_host, listed, to_host};
pub(crate) use fallback::FallbackExec;
pub(crate) use grouping::Grouping;
pub(crate) use growth::can_grow;
pub(crate) use join::{
    JoinCondition, JoinExec, JoinKey, JoinSpec, RuntimeFilter, SIDES, paired_schema,
};
pub(crate) use operands::{columns_read, renumber};
pub(crate) use recursive::RecursiveExec;
pub(crate) use rejoin::RejoinExec;
pub(crate) use shared::ExecutionId;
pub(crate) use slice::SliceExec;
pub(crate) use sort::{SortExec, SortScope};
pub(crate) use totals::TotalsExec;
pub(crate) use union::UnionExec;
pub(crate) use unnest::UnnestExec;
pub(crate) use window::{WindowExec, WindowInput, WindowSpec};

/// Whether `plan` is an operator that runs on a thread of ours.
pub(crate) fn is_ours(plan: &Plan) -> bool {
    job::as_stage(plan).is_some()
}
