//! The runtime: its settings, its limit, and giving memory back to the host.

use std::ffi::c_char;

use spillring::RuntimeBuilder;

use crate::argument::{self, Output, cloned, required};
use crate::completion::{Completion, run_future};
use crate::status::{Status, report, shield};

/// One memory budget, one set of disk tiers and one IO scheduler. Make one for the process.
#[derive(Clone)]
pub struct Runtime(pub(crate) spillring::Runtime);

/// The settings of a runtime. The other fields win over the configuration file.
#[repr(C)]
pub struct RuntimeOptions {
    /// The sizeof this struct.
    pub struct_size: usize,
    /// A TOML file of memory, tier and IO settings.
    pub config_file: *const c_char,
    /// The memory limit. The default is half of what the process may use.
    pub memory_limit_bytes: usize,
    /// The one folder to spill to. The default is a temporary folder on a disk.
    pub spill_dir: *const c_char,
}

/// Opens the spill files and starts the runtime's threads. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_runtime_new(
    options: *const RuntimeOptions,
    runtime: *mut *mut Runtime,
) -> Status {
    report(|| {
        // SAFETY: the header's rules for options and outputs.
        let (options, mut runtime) = unsafe {
            (
                argument::options(options)?,
                Output::new(runtime, "runtime")?,
            )
        };
        // SAFETY: the fields are NULL or C strings.
        let (config_file, spill_dir) = unsafe {
            (
                argument::text(options.config_file),
                argument::text(options.spill_dir),
            )
        };
        let mut builder = match config_file {
            Some(file) => RuntimeBuilder::from_config_file(file)?,
            None => RuntimeBuilder::default(),
        };
        if options.memory_limit_bytes > 0 {
            builder = builder.with_memory_limit(options.memory_limit_bytes);
        }
        if let Some(folder) = spill_dir {
            builder = builder.with_spill_dir(folder);
        }
        runtime.give(Runtime(builder.build()?));
        Ok(Status::Ok)
    })
}

/// Changes the memory limit. Blocks leave memory as fast as they can be written. It fails if the
/// minimums of the admitted pools would not fit.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_runtime_set_limit(runtime: Option<&Runtime>, bytes: usize) -> Status {
    report(|| {
        required(runtime, "runtime")?.0.set_limit(bytes)?;
        Ok(Status::Ok)
    })
}

/// Gives `bytes` of memory back to the operating system, by evicting blocks and regions without
/// their owners' help. `freed_bytes` is less if the rest is pinned or reserved, or no tier has room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_runtime_reclaim(
    runtime: *const Runtime,
    bytes: usize,
    freed_bytes: *mut usize,
    completion: *const Completion,
) -> Status {
    // SAFETY: the header's rule for handles.
    let (runtime, completion) = unsafe { (cloned(runtime), cloned(completion)) };
    report(|| {
        let runtime = required(runtime, "runtime")?.0;
        // SAFETY: the header's rule for outputs.
        let mut freed_bytes = unsafe { Output::new(freed_bytes, "freed_bytes") }?;
        run_future(completion, async move {
            freed_bytes.set(runtime.reclaim(bytes).await);
            Ok(())
        })
    })
}

/// Frees the handle. The runtime's threads end once all that was made from it is freed too.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_runtime_free(runtime: Option<Box<Runtime>>) {
    shield(|| drop(runtime));
}
