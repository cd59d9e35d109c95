//! The runtime's counters: the main ones as a struct, and all of them as JSON.

use std::ffi::c_char;
use std::ptr::{self, NonNull};

use spillring::TierStats;

use crate::argument::{self, HostArray, Output, required};
use crate::runtime::Runtime;
use crate::status::{Failure, Status, report};

/// What a runtime holds now, and what it has done since it was made. Disk figures are summed over
/// the tiers.
#[repr(C)]
pub struct Stats {
    /// The sizeof this struct. The caller sets it, and the library lowers it to what it filled.
    pub struct_size: usize,
    /// The memory limit in force.
    pub limit_bytes: u64,
    /// Blocks in memory, reservations, and the runtime's own records and buffers.
    pub used_bytes: u64,
    /// The most that `used_bytes` has been.
    pub peak_bytes: u64,
    /// The part of `used_bytes` that reservations hold.
    pub reserved_bytes: u64,
    /// Blocks that exist, in memory or not.
    pub blocks: u64,
    /// Pools that are admitted.
    pub pools: u64,
    /// Queries that wait for admission.
    pub queued_queries: u64,
    /// Bytes that blocks occupy on disk now.
    pub disk_bytes: u64,
    /// Bytes written to disk.
    pub bytes_written: u64,
    /// Bytes read from disk.
    pub bytes_read: u64,
    /// Time that calls waited for the disk, summed over the calls.
    pub wait_seconds: f64,
}

/// Fills `stats`, whose `struct_size` must be set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_runtime_stats(
    runtime: Option<&Runtime>,
    stats: *mut Stats,
) -> Status {
    report(|| {
        let all = required(runtime, "runtime")?.0.stats();
        let host = required(NonNull::new(stats), "stats")?.as_ptr();
        // SAFETY: the header's rule for options.
        let size = unsafe { argument::struct_size(host) }?.min(size_of::<Stats>());
        let total = |counter: fn(&TierStats) -> u64| -> u64 { all.tiers.iter().map(counter).sum() };
        let stats = Stats {
            struct_size: size,
            limit_bytes: all.memory.limit_bytes as u64,
            used_bytes: all.memory.used_bytes as u64,
            peak_bytes: all.memory.peak_bytes as u64,
            reserved_bytes: all.memory.reserved_bytes as u64,
            blocks: all.memory.blocks as u64,
            pools: all.memory.pools as u64,
            queued_queries: all.memory.queued_queries as u64,
            disk_bytes: total(|tier| tier.used_bytes),
            bytes_written: total(|tier| tier.bytes_written),
            bytes_read: total(|tier| tier.bytes_read),
            wait_seconds: all.io.wait_seconds,
        };
        // SAFETY: both structs have at least `size` bytes.
        unsafe { ptr::copy_nonoverlapping((&raw const stats).cast::<u8>(), host.cast(), size) };
        Ok(Status::Ok)
    })
}

/// Writes every counter, those of each tier included, as a JSON object. Like snprintf, it writes at
/// most `size` bytes, the last of them a zero. The text is whole if `length` is less than `size`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_runtime_stats_json(
    runtime: Option<&Runtime>,
    buffer: *mut c_char,
    size: usize,
    length: *mut usize,
) -> Status {
    report(|| {
        let stats = required(runtime, "runtime")?.0.stats();
        // SAFETY: the header's rules for buffers and outputs.
        let (mut buffer, mut length) = unsafe {
            (
                HostArray::new(buffer.cast::<u8>(), size, "buffer")?,
                Output::new(length, "length")?,
            )
        };
        let json =
            serde_json::to_vec(&stats).map_err(|cause| Failure::new(Status::Internal, cause))?;
        length.set(json.len());
        if let Some(room) = size.checked_sub(1) {
            for (index, &byte) in json.iter().take(room).chain(&[0]).enumerate() {
                buffer.set(index, byte);
            }
        }
        Ok(Status::Ok)
    })
}
