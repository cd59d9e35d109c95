//! Admission, pools, and reservations for the host's own memory.

use std::ffi::c_char;
use std::sync::Arc;

use futures::lock::{Mutex, OwnedMutexGuard};

use crate::argument::{self, HostArray, Output, cloned, required};
use crate::completion::{Completion, run_future};
use crate::runtime::Runtime;
use crate::status::{Failure, Result, Status, report, shield};

/// One operator's part of the budget. Its pins and reservations always succeed while they add up to
/// no more than its minimum. Past that, they succeed unless the memory is promised to another pool.
#[derive(Clone)]
pub struct Pool(pub(crate) spillring::Pool);

/// What one operator asks of the budget.
#[repr(C)]
pub struct Share {
    /// The sizeof this struct.
    pub struct_size: usize,
    /// The name that error messages give the pool.
    pub name: *const c_char,
    /// What the operator can always pin or reserve. A pinned block counts in whole 4 KiB pages.
    pub minimum_bytes: usize,
    /// Its weight when the memory beyond all minimums is divided. The default is 64 MiB.
    pub expected_bytes: usize,
    /// The largest share that is of use to it. The default is no maximum.
    pub maximum_bytes: usize,
}

/// # Safety
///
/// `host` must point to a share whose name is NULL or a C string.
unsafe fn read_share(host: *const Share) -> Result<spillring::Share> {
    // SAFETY: the caller's contract.
    let options = unsafe { argument::options(host) }?;
    // SAFETY: the caller's contract.
    let name = unsafe { argument::text(options.name) };
    let name = name.map_or("pool".into(), |name| name.to_string_lossy());
    let mut share = spillring::Share::named(name).at_least(options.minimum_bytes);
    if options.expected_bytes > 0 {
        share = share.expecting(options.expected_bytes);
    }
    if options.maximum_bytes > 0 {
        share = share.at_most(options.maximum_bytes);
    }
    Ok(share)
}

/// Admits one query: a pool for each of its `count` shares, all at once. It waits while the minimums
/// do not fit beside those of the running queries, and fails if they would not fit alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_runtime_admit(
    runtime: *const Runtime,
    shares: *const Share,
    count: usize,
    pools: *mut *mut Pool,
    completion: *const Completion,
) -> Status {
    // SAFETY: the header's rule for handles.
    let (runtime, completion) = unsafe { (cloned(runtime), cloned(completion)) };
    report(|| {
        let runtime = required(runtime, "runtime")?.0;
        // SAFETY: the header's rule for outputs.
        let mut pools = unsafe { HostArray::new(pools, count, "pools") }?;
        if shares.is_null() || count == 0 {
            return Err(Failure::invalid("a query needs at least one share"));
        }
        // The array's stride is the size of a share in the host's header, which may not be ours.
        // SAFETY: there is a first share.
        let stride = unsafe { argument::struct_size(shares) }?;
        // SAFETY: the array has `count` shares.
        let read = |index| unsafe { read_share(shares.byte_add(index * stride)) };
        let shares = (0..count).map(read).collect::<Result<_>>()?;
        run_future(completion, async move {
            for (index, pool) in runtime.admit_all(shares).await?.into_iter().enumerate() {
                pools.set(index, Box::into_raw(Box::new(Pool(pool))));
            }
            Ok(())
        })
    })
}

/// The pool's fair part of the budget now. Size the operator's own buffers from it.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_pool_share_bytes(pool: Option<&Pool>) -> usize {
    shield(|| pool.map_or(0, |pool| pool.0.share_bytes()))
}

/// Waits until the pool's share is other than `seen_bytes`, so that a host can shrink a reservation
/// when another query arrives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_pool_share_changed(
    pool: *const Pool,
    seen_bytes: usize,
    share_bytes: *mut usize,
    completion: *const Completion,
) -> Status {
    // SAFETY: the header's rule for handles.
    let (pool, completion) = unsafe { (cloned(pool), cloned(completion)) };
    report(|| {
        let pool = required(pool, "pool")?.0;
        // SAFETY: the header's rule for outputs.
        let mut share_bytes = unsafe { Output::new(share_bytes, "share_bytes") }?;
        run_future(completion, async move {
            share_bytes.set(pool.share_changed(seen_bytes).await?);
            Ok(())
        })
    })
}

/// Fails the pool's waits, and its later calls, with SPILLRING_STATUS_CANCELLED. Pins stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_pool_cancel(pool: Option<&Pool>) {
    shield(|| pool.map(|pool| pool.0.cancel()));
}

/// Frees the handle. The pool's minimum is released once all that was made from it is freed too.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_pool_free(pool: Option<Box<Pool>>) {
    shield(|| drop(pool));
}

/// A part of the budget that stands for memory which the host allocates itself. It serves one call
/// at a time.
#[derive(Clone)]
pub struct Reservation(Arc<Mutex<spillring::Reservation>>);

fn exclusive(reservation: Option<&Reservation>) -> Result<OwnedMutexGuard<spillring::Reservation>> {
    let guard = required(reservation, "reservation")?.0.try_lock_owned();
    guard.ok_or_else(|| Failure::invalid("the reservation is being resized by another call"))
}

/// Makes a reservation of no bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_reservation_new(
    pool: Option<&Pool>,
    reservation: *mut *mut Reservation,
) -> Status {
    report(|| {
        let empty = required(pool, "pool")?.0.empty_reservation();
        // SAFETY: the header's rule for outputs.
        let mut reservation = unsafe { Output::new(reservation, "reservation") }?;
        reservation.give(Reservation(Arc::new(Mutex::new(empty))));
        Ok(Status::Ok)
    })
}

/// Sets the size, and waits for blocks to be evicted if their memory is needed. Shrinking never
/// waits. A resize that fails or is cancelled changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_reservation_resize(
    reservation: *const Reservation,
    bytes: usize,
    completion: *const Completion,
) -> Status {
    // SAFETY: the header's rule for handles.
    let (reservation, completion) = unsafe { (cloned(reservation), cloned(completion)) };
    report(|| {
        let mut reservation = exclusive(reservation.as_ref())?;
        run_future(
            completion,
            async move { Ok(reservation.resize(bytes).await?) },
        )
    })
}

/// Sets the size at once, past the limit if need be, for memory that is already allocated. Blocks
/// are then evicted to make up for it.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_reservation_force_resize(
    reservation: Option<&Reservation>,
    bytes: usize,
) -> Status {
    report(|| {
        // The runtime adds sizes up, so one that no process could allocate would overflow.
        if bytes as u64 >= 1 << 48 {
            let problem = format_args!("{bytes} bytes cannot have been allocated");
            return Err(Failure::invalid(problem));
        }
        exclusive(reservation)?.force_resize(bytes);
        Ok(Status::Ok)
    })
}

/// Gives the reserved bytes back to the budget.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_reservation_free(reservation: Option<Box<Reservation>>) {
    shield(|| drop(reservation));
}
