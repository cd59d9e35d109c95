//! Brings DataFusion's own operators under the runtime.
//!
//! Their reservations draw on the budget (`memory`) and their spill files are blocks (`spill`).
//! Batches get fewer rows as the rows get wider (`batch_size`).

mod batch_size;
mod memory;
mod spill;

use std::sync::Arc;

use datafusion::common::exec_datafusion_err;
use datafusion::config::ConfigNonZeroUsize;
use datafusion::error::Result;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::repartition::RepartitionExec;
use spillring::{Pool, Runtime, Share};

use crate::exec::{Plan, UnionExec, derive_context};
use crate::scan::{BoundedScans, DeferredScanExec, ParquetScanExec};
use memory::{BudgetPool, FLOOR_BYTES};
use spill::{BLOCK_BYTES, SpillFiles};

/// The weight of a share that could use any amount of memory. A sort's is the same.
const INSATIABLE_BYTES: usize = 1 << 30;
/// Spill files have no use for more memory than covers their writing behind and reading ahead.
const MAX_SPILL_SHARE_BYTES: usize = 8 << 20;

/// Gives a session its rules and settings, and the memory pool and spill files that serve
/// whatever runs outside an admitted query.
pub(crate) fn install(
    mut builder: SessionStateBuilder,
    runtime: &Runtime,
) -> Result<SessionStateBuilder> {
    let limit_bytes = runtime.limit_bytes();
    let shares = [Share::named("session").expecting(0)];
    let pool = runtime.try_admit(&shares).and_then(|mut pools| pools.pop());
    let pool = pool.ok_or_else(|| exec_datafusion_err!("the runtime admits no more pools"))?;
    let env = builder.runtime_env().get_or_insert_default();
    *env = on_pools(env, runtime, [pool.clone(), pool])?;
    let stores = Arc::clone(&env.object_store_registry);

    let options = builder.config().get_or_insert_default().options_mut();
    let execution = &mut options.execution;
    // An exchange's reader waits on its oldest open spill file while the writers fill another, which
    // can deadlock. A file that closes after each batch is never left open.
    execution.max_spill_file_size_bytes = ConfigNonZeroUsize::try_new(1)?;
    // A view keeps its whole page alive, in every batch that an operator holds or spills.
    execution.parquet.schema_force_view_types = false;
    execution.sort_spill_reservation_bytes =
        execution.sort_spill_reservation_bytes.min(limit_bytes / 64);

    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    let scans = BoundedScans {
        limit_bytes,
        stores,
    };
    if !rules.iter().any(|rule| rule.name() == scans.name()) {
        rules.insert(0, Arc::new(scans));
    }
    Ok(builder)
}

/// What to admit for the stock operators and scans of a plan, and for their spill files.
pub(crate) fn shares(plan: &Plan, runtime: &Runtime) -> [Share; 2] {
    let mut needs = Needs::default();
    needs.add(plan);
    // Past these fractions a plan's operators are unlikely to be all at work at once, and if they
    // are, their floors are a debt rather than a reason to refuse the query.
    let limit_bytes = runtime.limit_bytes();
    let working_bytes = needs.scan_bytes + needs.spillers * FLOOR_BYTES;
    let operators = Share::named("scans, joins and aggregates")
        .at_least(working_bytes.min(limit_bytes / 4))
        .expecting(INSATIABLE_BYTES)
        .at_most(working_bytes + FLOOR_BYTES);
    let files = Share::named("spill files")
        .at_least(((2 + needs.spillers) * BLOCK_BYTES).min(limit_bytes / 16))
        .expecting(INSATIABLE_BYTES / 4)
        .at_most(if needs.spillers > 0 {
            MAX_SPILL_SHARE_BYTES
        } else {
            0
        });
    [operators, files]
}

/// The context in which a plan runs on the pools that were admitted for its [`shares`].
pub(crate) fn enter(
    context: &TaskContext,
    plan: &Plan,
    runtime: &Runtime,
    pools: [Pool; 2],
) -> Result<TaskContext> {
    let config = context.session_config();
    let rows = batch_size::rows(plan, runtime.limit_bytes()).min(config.batch_size());
    let env = on_pools(&context.runtime_env(), runtime, pools)?;
    Ok(derive_context(
        context,
        config.clone().with_batch_size(rows),
        env,
    ))
}

#[derive(Default)]
struct Needs {
    scan_bytes: usize,
    /// Partitions of operators that work in less memory by spilling.
    spillers: usize,
}

impl Needs {
    fn add(&mut self, plan: &Plan) {
        if let Some(scan) = plan.downcast_ref::<ParquetScanExec>() {
            self.scan_bytes += scan.held_bytes();
        } else if let Some(scan) = plan.downcast_ref::<DeferredScanExec>() {
            self.scan_bytes += scan.held_bytes();
        }
        if plan.is::<RepartitionExec>() {
            self.spillers += plan.output_partitioning().partition_count();
        }
        let (before_bytes, mut most_bytes) = (self.scan_bytes, 0);
        for child in plan.children() {
            // Only one branch of a union is open at a time.
            if plan.is::<UnionExec>() {
                self.scan_bytes = before_bytes;
            }
            self.add(child);
            most_bytes = most_bytes.max(self.scan_bytes);
        }
        self.scan_bytes = self.scan_bytes.max(most_bytes);
    }
}

fn on_pools(env: &RuntimeEnv, runtime: &Runtime, pools: [Pool; 2]) -> Result<Arc<RuntimeEnv>> {
    let [operators, files] = pools;
    let files = DiskManagerBuilder::default().with_temp_file_factory(Arc::new(SpillFiles(files)));
    let mut env = env.clone();
    env.disk_manager = Arc::new(files.build()?);
    env.memory_pool = Arc::new(BudgetPool::new(operators, runtime.limit_bytes()));
    Ok(Arc::new(env))
}
