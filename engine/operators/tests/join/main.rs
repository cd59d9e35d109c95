//! The join against a naive nested loop, on seeded random inputs.

mod case;
mod limits;
mod random;
mod types;

use spillring::Runtime;

const MIB: usize = 1 << 20;

fn runtime(limit_bytes: usize) -> Runtime {
    Runtime::builder()
        .with_memory_limit(limit_bytes)
        .build()
        .unwrap()
}
