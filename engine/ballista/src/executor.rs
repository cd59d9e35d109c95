//! Configures a Ballista executor to run all its tasks on one runtime.

use std::num::NonZero;
use std::sync::Arc;

use ballista_core::registry::BallistaFunctionRegistry;
use ballista_executor::executor_process::ExecutorProcessConfig;
use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::{SessionConfig, SessionContext};
use spillring::Runtime;

use crate::codec::{Codec, Executor};
use crate::runner::FragmentRunner;
use crate::settings;
use crate::shuffle::Address;

/// Puts all the task slots of an executor on `runtime`. Set `config.vcores`, its port and its
/// external host first.
///
/// Functions, a physical codec and a runtime producer that `config` already has are kept, though DataFusion's
/// memory pool and spill files become the runtime's.
pub fn configure_executor(config: &mut ExecutorProcessConfig, runtime: &Runtime) -> Result<()> {
    // A slot is one thread.
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    spillring_datafusion::install(&context, runtime)?;

    let (ours, inner) = (
        context.runtime_env(),
        config.override_runtime_producer.take(),
    );
    config.override_runtime_producer = Some(Arc::new(move |session| {
        let Some(inner) = &inner else {
            return Ok(ours.clone());
        };
        let mut env = RuntimeEnv::clone(&*inner(session)?);
        env.memory_pool = ours.memory_pool.clone();
        env.disk_manager = ours.disk_manager.clone();
        Ok(Arc::new(env))
    }));
    // With any other value, Ballista replaces the memory pool.
    config.memory_pool_size = Some(0);
    config
        .override_config_producer
        .get_or_insert_with(|| Arc::new(settings::session_config));

    let mut functions = BallistaFunctionRegistry::from(&context.state());
    let theirs = config.override_function_registry.take().unwrap_or_default();
    functions
        .scalar_functions
        .extend(theirs.scalar_functions.clone());
    functions
        .aggregate_functions
        .extend(theirs.aggregate_functions.clone());
    functions
        .window_functions
        .extend(theirs.window_functions.clone());
    functions
        .higher_order_functions
        .extend(theirs.higher_order_functions.clone());
    config.override_function_registry = Some(Arc::new(functions));

    let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
    let slots = NonZero::new(config.vcores).map_or_else(cores, NonZero::get);
    let runner = FragmentRunner::new(runtime.clone(), context.state(), slots);
    let executor = Executor {
        runner: Arc::new(runner),
        address: Address {
            host: config.external_host.clone(),
            port: config.port,
        },
    };
    Codec::install(&mut config.override_physical_codec, Some(executor));
    Ok(())
}
