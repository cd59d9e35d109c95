//! Blocks and pins, with prefetch and hints.

use std::ffi::c_void;
use std::ptr;

use spillring::{ReadGuard, WriteGuard};

use crate::argument::{HostPointer, Output, cloned, required};
use crate::completion::{Completion, run_future};
use crate::pool::Pool;
use crate::status::{Failure, Result, Status, report, shield};

/// What a pin is for.
pub type Access = u32;
/// Reading. A block may have any number of such pins.
pub const SPILLRING_READ: Access = 0;
/// Reading and writing. It must be the block's only pin.
pub const SPILLRING_WRITE: Access = 1;

pub(crate) fn is_write(access: Access) -> Result<bool> {
    match access {
        SPILLRING_READ => Ok(false),
        SPILLRING_WRITE => Ok(true),
        _ => Err(Failure::invalid(format_args!(
            "{access} is neither SPILLRING_READ nor SPILLRING_WRITE"
        ))),
    }
}

/// A hint of when bytes will next be read.
// As wide as a pointer, so that option structs have no padding for a later field to fall into.
pub type Need = usize;
/// Before most others: they leave memory last, and go to the fastest tier.
pub const SPILLRING_NEED_SOON: Need = 1;
/// After most others: they leave memory first, and may go to a slower tier.
pub const SPILLRING_NEED_LATER: Need = 2;
/// One more time: after that read, they leave memory first.
pub const SPILLRING_NEED_ONCE: Need = 3;

pub(crate) fn read_need(need: Need) -> Result<spillring::Need> {
    match need {
        SPILLRING_NEED_SOON => Ok(spillring::Need::Soon),
        SPILLRING_NEED_LATER => Ok(spillring::Need::Later),
        SPILLRING_NEED_ONCE => Ok(spillring::Need::Once),
        _ => Err(Failure::invalid(format_args!(
            "{need} is not one of the SPILLRING_NEED_ values"
        ))),
    }
}

/// Bytes that the runtime keeps in memory or on disk, as room allows. Their address may change
/// from one pin to the next.
#[derive(Clone)]
pub struct Block(spillring::Block);

/// Keeps a block, or a part of a region, in memory at one address until it is freed.
pub struct PinHandle {
    data: HostPointer<u8>,
    size: usize,
    guard: Guard,
}

enum Guard {
    Read { _pin: ReadGuard },
    Write(WriteGuard),
    Region { _pin: Box<dyn Send> },
}

impl PinHandle {
    fn for_reading(guard: ReadGuard) -> Self {
        Self {
            data: HostPointer::new(guard.as_ptr()),
            size: guard.len(),
            guard: Guard::Read { _pin: guard },
        }
    }

    fn for_writing(mut guard: WriteGuard) -> Self {
        Self {
            data: HostPointer::new(guard.as_mut_ptr()),
            size: guard.len(),
            guard: Guard::Write(guard),
        }
    }

    pub(crate) fn of_region(data: HostPointer<u8>, size: usize, pin: Box<dyn Send>) -> Self {
        let guard = Guard::Region { _pin: pin };
        Self { data, size, guard }
    }
}

/// Makes a block of `bytes`, aligned to 4 KiB and pinned for writing. Its contents are arbitrary.
/// Fill it, then call spillring_pin_into_block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_pool_allocate(
    pool: *const Pool,
    bytes: usize,
    pin: *mut *mut PinHandle,
    completion: *const Completion,
) -> Status {
    // SAFETY: the header's rule for handles.
    let (pool, completion) = unsafe { (cloned(pool), cloned(completion)) };
    report(|| {
        let pool = required(pool, "pool")?.0;
        // SAFETY: the header's rule for outputs.
        let mut pin = unsafe { Output::new(pin, "pin") }?;
        run_future(completion, async move {
            pin.give(PinHandle::for_writing(pool.allocate(bytes).await?));
            Ok(())
        })
    })
}

/// The first pinned byte. Do not write through a pin that is for reading.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_pin_data(pin: Option<&PinHandle>) -> *mut c_void {
    pin.map_or(ptr::null_mut(), |pin| pin.data.get().cast())
}

/// The number of pinned bytes.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_pin_size(pin: Option<&PinHandle>) -> usize {
    pin.map_or(0, |pin| pin.size)
}

/// Ends a block's write pin, and gives a handle to the block, which may now be written to disk.
/// The pin is freed even if the call fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_pin_into_block(
    pin: Option<Box<PinHandle>>,
    block: *mut *mut Block,
) -> Status {
    report(|| {
        // SAFETY: the header's rule for outputs.
        let mut block = unsafe { Output::new(block, "block") }?;
        let Guard::Write(guard) = required(pin, "pin")?.guard else {
            return Err(Failure::invalid("the pin is not a block's write pin"));
        };
        block.give(Block(guard.unpin()));
        Ok(Status::Ok)
    })
}

/// Ends the pin. A block that has no handle is freed with it.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_pin_free(pin: Option<Box<PinHandle>>) {
    shield(|| drop(pin));
}

/// Pins the block, and first reads it back if it is on disk. After a failure the block is unharmed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_block_pin(
    block: *const Block,
    access: Access,
    pin: *mut *mut PinHandle,
    completion: *const Completion,
) -> Status {
    // SAFETY: the header's rule for handles.
    let (block, completion) = unsafe { (cloned(block), cloned(completion)) };
    report(|| {
        let (block, is_write) = (required(block, "block")?.0, is_write(access)?);
        // SAFETY: the header's rule for outputs.
        let mut pin = unsafe { Output::new(pin, "pin") }?;
        run_future(completion, async move {
            let pinned = match is_write {
                true => PinHandle::for_writing(block.pin_mut().await?),
                false => PinHandle::for_reading(block.pin().await?),
            };
            pin.give(pinned);
            Ok(())
        })
    })
}

/// Says that the block is about to be pinned, so that it is read ahead. It never waits. A pool's
/// prefetches start in the order of the calls, as fast as its share has room for them.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_block_prefetch(block: Option<&Block>) {
    shield(|| block.map(|block| block.0.prefetch()));
}

/// Says when the block will next be pinned. The hint lasts until that pin.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_block_hint(block: Option<&Block>, need: Need) -> Status {
    report(|| {
        required(block, "block")?.0.hint(read_need(need)?);
        Ok(Status::Ok)
    })
}

/// Frees the handle. The block's memory and disk space are freed with its last handle or pin.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_block_free(block: Option<Box<Block>>) {
    shield(|| drop(block));
}
