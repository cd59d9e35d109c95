//! Transparent paging, for code that keeps raw pointers and cannot be rewritten around pins.
//!
//! A [`Region`] is memory at a fixed address that may be larger than the budget, and an [`Arena`]
//! hands out pieces of regions. Their [`Pager`] moves chunks that have been in memory longest into
//! blocks, which spill like any others. Touching such a chunk stops the thread until it is back.
//!
//! An access to memory cannot return an error, so:
//!
//! - A chunk that cannot be read back raises `SIGBUS`, as in a mapped file, after a message on
//!   standard error. It is never replaced by zeros. [`Pager::keep`] returns the error instead.
//! - When no tier takes writes, chunks stay in memory past the budget, and [`Pager::status`] and
//!   the arena's allocations fail.
//! - Hold a [`Resident`] across any system call that uses a region. Without one, the call fails with
//!   `EFAULT` on a chunk that is out, and a direct (`O_DIRECT`) read can silently lose its data.
//! - A forked child does not inherit regions, and must not touch them. Their addresses are free
//!   there, so an access may raise `SIGSEGV`, or may reach whatever the child has mapped since.
//!
//! ```
//! use spillring::Runtime;
//! use spillring::pager::{self, Pager};
//!
//! # if pager::probe().is_err() { return Ok(()); }
//! let runtime = Runtime::builder().with_memory_limit(8 << 20).build()?;
//! let [pool] = runtime.admit_blocking([Pager::share("histogram")])?;
//! let pager = Pager::new(pool)?;
//!
//! let mut counts = pager.region::<u64>(4 << 20)?; // four times the limit
//! counts.fill(7);
//! assert_eq!(counts[12_345], 7);
//! # Ok::<(), spillring::Error>(())
//! ```

mod arena;
mod chunks;
mod command;
mod handler;
mod kernel;
mod link;
mod meter;
mod region;
mod registry;
mod room;
mod scans;

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::{fmt, io};

use bytemuck::Pod;

pub use arena::Arena;
pub use region::Region;
pub(crate) use registry::PagerRegistry;

pub use crate::stats::PagerStats;

use self::command::Command;
use self::kernel::{Access, Faults, Mapping};
use self::link::Link;
use crate::{Error, Pool, Result, Share};

const DEFAULT_CHUNK_BYTES: usize = 256 << 10;

/// Pages [`Region`]s in and out within one pool, on a thread of its own.
///
/// Clones share the pager. It stops once every clone, region and arena is dropped.
#[derive(Clone)]
pub struct Pager(Arc<Link>);

impl Pager {
    /// The share to admit for [`new`](Self::new): a minimum of 4 MiB.
    pub fn share(name: impl Into<String>) -> Share {
        Share::named(name).at_least(room::SMALLEST_CHUNKS * DEFAULT_CHUNK_BYTES)
    }

    /// Starts a pager that moves 256 KiB at a time.
    ///
    /// It takes the pool for itself. Since a faulting thread cannot be told to stop,
    /// [`Pool::cancel`] has no effect on it from here on.
    ///
    /// # Errors
    ///
    /// If the host refuses userfaultfd, as for [`probe`], or the pool's minimum is below that of
    /// [`share`](Self::share).
    pub fn new(pool: Pool) -> Result<Self> {
        Self::with_chunk_bytes(pool, DEFAULT_CHUNK_BYTES)
    }

    /// Like [`new`](Self::new), with chunks of any number of pages. Small ones suit scattered
    /// access. The pool's minimum must hold 16 of them.
    pub fn with_chunk_bytes(pool: Pool, chunk_bytes: usize) -> Result<Self> {
        let page_bytes = rustix::param::page_size();
        if chunk_bytes == 0 || !chunk_bytes.is_multiple_of(page_bytes) {
            return Err(Error::Config(format!(
                "a pager's chunk of {chunk_bytes} bytes is not a whole number of pages: \
                 use a multiple of {page_bytes}"
            )));
        }
        probe()?;
        let faults = Faults::open().map_err(refusal)?;
        let start = |meter| Link::start(faults, pool.clone(), chunk_bytes, meter);
        PagerRegistry::of(&pool).start(start).map(Self)
    }

    /// A region of `len` zeroed values. It takes memory only as it is touched.
    ///
    /// # Errors
    ///
    /// If the process has no address space for it.
    pub fn region<T: Pod>(&self, len: usize) -> Result<Region<T>> {
        Region::new(&self.0, len)
    }

    /// Starts to bring `values` into memory, or as much of their start as fits. It never waits,
    /// and ignores memory that is not this pager's.
    pub fn prefetch<T>(&self, values: &[T]) {
        self.0.send(Command::Prefetch(addresses(values)));
    }

    /// Keeps `values` in memory while the guard lives, so that a system call can read them.
    ///
    /// # Errors
    ///
    /// If they cannot be read back. Also if the guards alive would hold more than the pool's
    /// minimum less 12 chunks, which is 1 MiB under the default [`share`](Self::share).
    pub fn keep<'a, T>(&self, values: &'a [T]) -> Result<Resident<&'a [T]>> {
        Resident::new(self, addresses(values), Access::Read, values)
    }

    /// Like [`keep`](Self::keep), for a system call that writes.
    pub fn keep_mut<'a, T>(&self, values: &'a mut [T]) -> Result<Resident<&'a mut [T]>> {
        Resident::new(self, addresses(values), Access::Write, values)
    }

    /// The first error that kept a chunk from being paged out, such as a full disk.
    ///
    /// No byte is lost by it, but memory now grows past the limit with every chunk touched. Check
    /// this between batches of work, and drop the regions when it fails.
    pub fn status(&self) -> Result<()> {
        self.0.status()
    }
}

impl fmt::Debug for Pager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pager")
            .field("chunk_bytes", &self.0.chunk_bytes())
            .finish_non_exhaustive()
    }
}

/// A slice that stays in memory, and reads as that slice. See [`Pager::keep`].
#[derive(Debug)]
pub struct Resident<S> {
    pager: Pager,
    addresses: Range<usize>,
    slice: S,
}

impl<S> Resident<S> {
    fn new(pager: &Pager, addresses: Range<usize>, access: Access, slice: S) -> Result<Self> {
        pager
            .0
            .call(|reply| Command::Hold(addresses.clone(), access, reply))?;
        Ok(Self {
            pager: pager.clone(),
            addresses,
            slice,
        })
    }
}

impl<S: Deref> Deref for Resident<S> {
    type Target = S::Target;

    fn deref(&self) -> &S::Target {
        &self.slice
    }
}

impl<S: DerefMut> DerefMut for Resident<S> {
    fn deref_mut(&mut self) -> &mut S::Target {
        &mut self.slice
    }
}

impl<S> Drop for Resident<S> {
    fn drop(&mut self) {
        self.pager.0.send(Command::Unhold(self.addresses.clone()));
    }
}

/// Checks that this host allows paging, by taking one page in and out.
///
/// # Errors
///
/// [`Error::Config`], which says what was refused and how to allow it.
pub fn probe() -> Result<()> {
    let mut page = vec![0; rustix::param::page_size()];
    let faults = Faults::open().map_err(refusal)?;
    let mapping = Mapping::new(&faults, page.len()).map_err(refusal)?;
    mapping.fill(0, &page, Access::Read).map_err(refusal)?;
    mapping.copy_out(0, &mut page).map_err(refusal)?;
    mapping.release(&(0..page.len())).map_err(refusal)
}

fn refusal(cause: io::Error) -> Error {
    let remedy = match cause.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "allow the system calls userfaultfd and process_vm_readv in the container's seccomp \
             profile (Docker: --security-opt seccomp=FILE) or the host's security policy"
        }
        Some(libc::ENOSYS) => {
            "it needs a kernel built with CONFIG_USERFAULTFD, and a seccomp profile that allows \
             the system calls userfaultfd and process_vm_readv"
        }
        Some(libc::EINVAL) => "it needs Linux 5.11 or later on x86-64, or 6.10 or later on ARM64",
        _ => return Error::system("set up userfaultfd", cause),
    };
    Error::Config(format!(
        "this host refuses paging through userfaultfd, {cause}: {remedy}"
    ))
}

fn addresses<T>(values: &[T]) -> Range<usize> {
    let pointers = values.as_ptr_range();
    pointers.start.addr()..pointers.end.addr()
}
