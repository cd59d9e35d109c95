//! The kernel's side of paging: address space, and a userfaultfd that fills, protects and empties it.
//!
//! Invariants:
//! 1. A [`Mapping`] keeps its descriptor open. Were it closed, the kernel would fill absent pages
//!    with zeros.
//! 2. Nothing here reads or writes a mapping's bytes directly. The kernel copies in and out, so an
//!    absent page is an error and can never make the handler wait for itself.
//! 3. Every operation works on a range of a live `Mapping`, never on a bare address.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use linux_raw_sys::{general as abi, ioctl as request};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags, UserfaultfdFlags};

/// `UFFDIO_WRITEPROTECT_MODE_WP`, which the bindings lack.
const PROTECT: u64 = 1;
const MESSAGE_BYTES: usize = size_of::<abi::uffd_msg>();

/// What a thread may do to pages without a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    Read,
    Write,
}

/// A thread that is stopped until `address` allows `access`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fault {
    pub(super) address: usize,
    pub(super) access: Access,
}

/// A userfaultfd that reports the faults of user code only, which needs no privilege.
#[derive(Debug)]
pub(super) struct Faults {
    fd: OwnedFd,
    /// An empty file: touching a mapping of it raises SIGBUS.
    void: OwnedFd,
    process: u32,
}

impl Faults {
    pub(super) fn open() -> io::Result<Arc<Self>> {
        let user_mode_only = UserfaultfdFlags::from_bits_retain(abi::UFFD_USER_MODE_ONLY);
        let flags = UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::NONBLOCK | user_mode_only;
        // SAFETY: the descriptor is only ever applied to ranges that a `Mapping` owns.
        let fd = unsafe { mm::userfaultfd(flags) }?;
        let faults = Self {
            fd,
            void: memfd_create("spillring-lost", MemfdFlags::CLOEXEC)?,
            process: std::process::id(),
        };
        let mut handshake = abi::uffdio_api {
            api: abi::UFFD_API.into(),
            features: abi::UFFD_FEATURE_PAGEFAULT_FLAG_WP.into(),
            ioctls: 0,
        };
        // SAFETY: this request takes a `uffdio_api` and touches nothing else.
        unsafe { faults.control(request::UFFDIO_API, &mut handshake) }?;
        Ok(Arc::new(faults))
    }

    /// Whether this is a forked child, which has neither the mappings nor their handler.
    pub(super) fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// The faults that are waiting, if any.
    pub(super) fn take(&self) -> io::Result<Vec<Fault>> {
        let mut bytes = [0; 32 * MESSAGE_BYTES];
        let length = match rustix::io::read(&self.fd, &mut bytes) {
            Err(Errno::AGAIN | Errno::INTR) => 0,
            other => other?,
        };
        let faults = bytes[..length].chunks_exact(MESSAGE_BYTES).map(|bytes| {
            // SAFETY: `bytes` is a whole message, which is made of integers. No other event than
            // page faults was asked for, so that is the union's variant.
            let fault = unsafe {
                let message = bytes.as_ptr().cast::<abi::uffd_msg>().read_unaligned();
                message.arg.pagefault
            };
            let writes = fault.flags & u64::from(abi::UFFD_PAGEFAULT_FLAG_WRITE) != 0;
            Fault {
                address: fault.address as usize,
                access: if writes { Access::Write } else { Access::Read },
            }
        });
        Ok(faults.collect())
    }

    /// # Safety
    /// `T` must be the argument of `request`, and any memory that it names valid for the request.
    unsafe fn control<T>(&self, request: u32, argument: &mut T) -> io::Result<()> {
        // SAFETY: the caller's promise.
        match unsafe { libc::ioctl(self.fd.as_raw_fd(), request as _, ptr::from_mut(argument)) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl AsFd for Faults {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Address space whose every absent or protected page is reported to [`Faults`].
#[derive(Debug)]
pub(super) struct Mapping {
    faults: Arc<Faults>,
    base: NonNull<u8>,
    bytes: usize,
}

// SAFETY: a mapping only hands its address to the kernel, which any thread may do.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Reserves `bytes`, a multiple of the page size, with no page present.
    pub(super) fn new(faults: &Arc<Faults>, bytes: usize) -> io::Result<Self> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused address.
        let base = unsafe { mm::mmap_anonymous(ptr::null_mut(), bytes, protection, flags) }?;
        let mapping = Self {
            faults: Arc::clone(faults),
            base: NonNull::new(base.cast()).ok_or(Errno::NOMEM)?,
            bytes,
        };
        let mut registration = abi::uffdio_register {
            range: mapping.span(&(0..bytes)),
            mode: (abi::UFFDIO_REGISTER_MODE_MISSING | abi::UFFDIO_REGISTER_MODE_WP).into(),
            ioctls: 0,
        };
        // SAFETY: the range is the new mapping, which nothing refers to yet.
        unsafe {
            // A child's copy would have no handler, and read zeros for whatever is paged out.
            mm::madvise(base, bytes, Advice::LinuxDontFork)?;
            faults.control(request::UFFDIO_REGISTER, &mut registration)?;
        }
        Ok(mapping)
    }

    pub(super) fn base(&self) -> NonNull<u8> {
        self.base
    }

    pub(super) fn addresses(&self) -> Range<usize> {
        self.base.addr().get()..self.base.addr().get() + self.bytes
    }

    /// Makes the absent pages at `offset` present with `contents`, and wakes who waits for them.
    pub(super) fn fill(&self, offset: usize, contents: &[u8], access: Access) -> io::Result<()> {
        let mut done = 0;
        while done < contents.len() {
            let span = self.span(&(offset + done..offset + contents.len()));
            let mut copy = abi::uffdio_copy {
                dst: span.start,
                src: contents[done..].as_ptr().addr() as u64,
                len: span.len,
                mode: match access {
                    Access::Read => abi::UFFDIO_COPY_MODE_WP.into(),
                    Access::Write => 0,
                },
                copy: 0,
            };
            // SAFETY: the source is a live slice, and the kernel refuses to replace a present page.
            match unsafe { self.faults.control(request::UFFDIO_COPY, &mut copy) } {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => done += usize::try_from(copy.copy).unwrap_or(0),
            }
        }
        Ok(())
    }

    /// Sets what present pages allow. Once `Read` returns, no write to them is still under way;
    /// `Write` wakes the threads that wait to write.
    pub(super) fn allow(&self, range: &Range<usize>, access: Access) -> io::Result<()> {
        let mut change = abi::uffdio_writeprotect {
            range: self.span(range),
            mode: if access == Access::Read { PROTECT } else { 0 },
        };
        // SAFETY: the request takes this type, and changes no byte.
        unsafe {
            self.faults
                .control(request::UFFDIO_WRITEPROTECT, &mut change)
        }
    }

    /// Copies present pages out.
    pub(super) fn copy_out(&self, offset: usize, target: &mut [u8]) -> io::Result<()> {
        let vector = |iov_base, iov_len| libc::iovec { iov_base, iov_len };
        let from = vector(self.pointer(&(offset..offset + target.len())), target.len());
        let to = vector(target.as_mut_ptr().cast(), target.len());
        let process = self.faults.process as libc::pid_t;
        // SAFETY: the kernel writes `target`, which is borrowed exclusively, and checks the source.
        let copied = unsafe { libc::process_vm_readv(process, &to, 1, &from, 1, 0) };
        match usize::try_from(copied) {
            Ok(copied) if copied == target.len() => Ok(()),
            Ok(_) => Err(Errno::FAULT.into()),
            Err(_) => Err(io::Error::last_os_error()),
        }
    }

    /// Returns pages to the system. The caller must be able to `fill` them with the same bytes.
    pub(super) fn release(&self, range: &Range<usize>) -> io::Result<()> {
        // SAFETY: the range is registered, so its next access waits for `fill` and sees no change.
        Ok(unsafe { mm::madvise(self.pointer(range), range.len(), Advice::LinuxDontNeed) }?)
    }

    /// Makes every access to absent pages raise SIGBUS, including those that wait already.
    pub(super) fn poison(&self, range: &Range<usize>) -> io::Result<()> {
        let (pointer, void) = (self.pointer(range), &self.faults.void);
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: this replaces part of our own mapping by pages on which no access completes.
        unsafe { mm::mmap(pointer, range.len(), protection, flags, void, 0) }?;
        self.wake(range)
    }

    /// Lets the threads that wait on `range` try again.
    pub(super) fn wake(&self, range: &Range<usize>) -> io::Result<()> {
        let mut span = self.span(range);
        // SAFETY: the request takes this type, and changes no byte.
        unsafe { self.faults.control(request::UFFDIO_WAKE, &mut span) }
    }

    fn pointer(&self, range: &Range<usize>) -> *mut c_void {
        assert!(range.start <= range.end && range.end <= self.bytes);
        self.base.as_ptr().wrapping_add(range.start).cast()
    }

    fn span(&self, range: &Range<usize>) -> abi::uffdio_range {
        abi::uffdio_range {
            start: self.pointer(range).addr() as u64,
            len: range.len() as u64,
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // In a child, these addresses may by now belong to something else.
        if !self.faults.is_inherited() {
            // SAFETY: every reference into the mapping borrows from an owner of it.
            let _ = unsafe { mm::munmap(self.base.as_ptr().cast(), self.bytes) };
        }
    }
}

/// These tests need system calls that only this module may make.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::pager::probe;

    #[test]
    fn a_forked_child_does_not_inherit_a_region() {
        if let Err(refusal) = probe() {
            assert!(
                std::env::var("CI").as_deref() != Ok("true"),
                "CI must allow userfaultfd: {refusal}"
            );
            return eprintln!("skipped: {refusal}");
        }
        let faults = Faults::open().unwrap();
        let mapping = Mapping::new(&faults, rustix::param::page_size()).unwrap();
        let mut status = 0;
        // SAFETY: the child makes only async-signal-safe calls, and one read that is meant to kill it.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                libc::signal(libc::SIGSEGV, libc::SIG_DFL);
                libc::_exit(mapping.base.read_volatile().into());
            }
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
        }
        assert!(libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGSEGV);
    }

    /// Makes `call` fail with EPERM on this thread, as Docker's default profile does.
    fn refuse(call: libc::c_long) {
        let step = |code: u32, jf, k| libc::sock_filter {
            code: code as u16,
            jt: 0,
            jf,
            k,
        };
        let mut steps = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32),
            step(
                libc::BPF_RET,
                0,
                libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
            ),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let program = libc::sock_fprog {
            len: 4,
            filter: steps.as_mut_ptr(),
        };
        rustix::thread::set_no_new_privs(true).unwrap();
        // SAFETY: the program is alive during the call, and binds only this thread.
        let result =
            unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
        assert_eq!(result, 0);
    }

    #[test]
    fn a_refusal_says_how_to_allow_paging() {
        for call in [libc::SYS_userfaultfd, libc::SYS_process_vm_readv] {
            let sandboxed = std::thread::spawn(move || {
                refuse(call);
                probe().unwrap_err().to_string()
            });
            let message = sandboxed.join().unwrap();
            assert!(message.contains("seccomp"), "{message}");
        }
    }
}
