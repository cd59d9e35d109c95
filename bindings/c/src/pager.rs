//! Paged regions: memory at a fixed address that spills by itself, through userfaultfd.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::{ptr, slice};

use spillring::pager;

use crate::argument::{self, HostPointer, Output, cloned, required};
use crate::block::{Access, PinHandle, is_write};
use crate::completion::{Completion, run_blocking};
use crate::pool::Pool;
use crate::status::{Failure, Result, Status, report, shield};

/// Pages regions in and out of one pool, in chunks, on a thread of its own.
pub struct Pager(pager::Pager);

/// The settings of a pager.
#[repr(C)]
pub struct PagerOptions {
    /// The sizeof this struct.
    pub struct_size: usize,
    /// How much moves at a time: a multiple of the page size. The default is 256 KiB.
    pub chunk_bytes: usize,
}

/// Memory at a fixed address that may be larger than the limit, for code that keeps raw pointers.
/// Touching a chunk that is on disk stops the thread until it is back. If it cannot be read back,
/// the access raises SIGBUS, as in a mapped file.
#[derive(Clone)]
pub struct Region {
    pager: pager::Pager,
    memory: Arc<pager::Region<u8>>,
    data: HostPointer<u8>,
    size: usize,
}

impl Region {
    /// The address of the `size` bytes at `offset`.
    fn range(&self, offset: usize, size: usize) -> Result<HostPointer<u8>> {
        if offset.checked_add(size).is_none_or(|end| end > self.size) {
            return Err(Failure::invalid(format_args!(
                "{size} bytes at offset {offset} are not within a region of {} bytes",
                self.size
            )));
        }
        Ok(HostPointer::new(self.data.get().wrapping_add(offset)))
    }
}

/// Bytes that the host's threads may be writing meanwhile.
///
/// # Safety
///
/// They must be within a region that outlives the result.
unsafe fn shared_bytes<'a>(start: &HostPointer<u8>, size: usize) -> &'a [AtomicU8] {
    // SAFETY: the caller's contract.
    unsafe { slice::from_raw_parts(start.get().cast(), size) }
}

/// Starts a pager. Use the pool for nothing else, and give it a minimum of 16 chunks, which is 4 MiB
/// by default. It fails with SPILLRING_STATUS_CONFIG where the host refuses userfaultfd. `options`
/// may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_pager_new(
    pool: Option<&Pool>,
    options: *const PagerOptions,
    pager: *mut *mut Pager,
) -> Status {
    report(|| {
        let pool = required(pool, "pool")?.0.clone();
        // SAFETY: the header's rules for options and outputs.
        let (options, mut pager) =
            unsafe { (argument::options(options)?, Output::new(pager, "pager")?) };
        pager.give(Pager(match options.chunk_bytes {
            0 => pager::Pager::new(pool)?,
            bytes => pager::Pager::with_chunk_bytes(pool, bytes)?,
        }));
        Ok(Status::Ok)
    })
}

/// Fails if a chunk could not be paged out, as on a full disk. No byte is lost, but memory then
/// grows past the limit. Check it between batches of work, and free the regions when it fails.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_pager_check(pager: Option<&Pager>) -> Status {
    report(|| {
        required(pager, "pager")?.0.status()?;
        Ok(Status::Ok)
    })
}

/// Frees the handle. The pager stops once its regions are freed too.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_pager_free(pager: Option<Box<Pager>>) {
    shield(|| drop(pager));
}

/// Makes a region of `bytes` zeros. It takes memory only as it is touched.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_region_new(
    pager: Option<&Pager>,
    bytes: usize,
    region: *mut *mut Region,
) -> Status {
    report(|| {
        let pager = required(pager, "pager")?.0.clone();
        // SAFETY: the header's rule for outputs.
        let mut region = unsafe { Output::new(region, "region") }?;
        let mut memory = pager.region::<u8>(bytes)?;
        region.give(Region {
            pager,
            data: HostPointer::new(memory.as_mut_ptr()),
            size: bytes,
            memory: Arc::new(memory),
        });
        Ok(Status::Ok)
    })
}

/// The region's first byte, which is aligned to a page.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_region_data(region: Option<&Region>) -> *mut c_void {
    region.map_or(ptr::null_mut(), |region| region.data.get().cast())
}

/// Starts to bring the `size` bytes at `offset` into memory. It never waits.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_region_prefetch(
    region: Option<&Region>,
    offset: usize,
    size: usize,
) -> Status {
    report(|| {
        let region = required(region, "region")?;
        let start = region.range(offset, size)?;
        // SAFETY: the range is within the region.
        let range = unsafe { shared_bytes(&start, size) };
        region.pager.prefetch(range);
        Ok(Status::Ok)
    })
}

/// Keeps the `size` bytes at `offset` in memory, so that touching them does not stop the thread. A
/// system call on bytes that are not pinned may fail with EFAULT. A pager's pins may hold its
/// pool's minimum less 12 chunks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_region_pin(
    region: *const Region,
    offset: usize,
    size: usize,
    access: Access,
    pin: *mut *mut PinHandle,
    completion: *const Completion,
) -> Status {
    // SAFETY: the header's rule for handles.
    let (region, completion) = unsafe { (cloned(region), cloned(completion)) };
    report(|| {
        let region = required(region, "region")?;
        let (start, is_write) = (region.range(offset, size)?, is_write(access)?);
        let (pager, memory) = (region.pager.clone(), region.memory.clone());
        // SAFETY: the header's rule for outputs.
        let mut pin = unsafe { Output::new(pin, "pin") }?;
        run_blocking(completion, move |cancellation| {
            cancellation.check()?;
            // SAFETY: the range is within the region, which the pin keeps alive and drops last.
            // The pager takes only its addresses, and a write pin is the range's only pin.
            let guard: Box<dyn Send> = unsafe {
                match is_write {
                    true => {
                        let range = slice::from_raw_parts_mut(start.get(), size);
                        Box::new((pager.keep_mut(range)?, memory))
                    }
                    false => Box::new((pager.keep(shared_bytes(&start, size))?, memory)),
                }
            };
            pin.give(PinHandle::of_region(start, size, guard));
            Ok(())
        })
    })
}

/// Frees the region's memory and disk space, once its pins are freed too. It waits for the pager's
/// thread, and cannot be cancelled. If the completion is busy, the call fails and frees nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_region_free(
    region: *mut Region,
    completion: *const Completion,
) -> Status {
    // SAFETY: the header's rule for handles.
    let completion = unsafe { cloned(completion) };
    let region = HostPointer::new(region);
    report(|| {
        run_blocking(completion, move |_| {
            let region = NonNull::new(region.get());
            // SAFETY: the region came from `give`, and the host has given it up.
            drop(region.map(|region| unsafe { Box::from_raw(region.as_ptr()) }));
            Ok(())
        })
    })
}
