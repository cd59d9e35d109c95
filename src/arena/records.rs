//! The pages that hold the records of blocks.
//!
//! A block needs its record even while it is on disk, so the records grow with the data. Up to a
//! sixteenth of the budget they are on the heap, and count against the limit. Past that they are in
//! shared mappings of a nameless file, which the kernel writes out and reads back as it would any
//! file. Their addresses never change, so handles can point at them wherever they are.

#![allow(unsafe_code)]

use std::{
    alloc::{self, Layout},
    marker::PhantomData,
    ops::{Index, IndexMut},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    ptr::{self, NonNull},
    sync::Arc,
};

use parking_lot::Mutex;
use rustix::{
    fs::{FallocateFlags, Mode, OFlags},
    mm::{self, Advice, MapFlags, ProtFlags},
    process::{Resource, getrlimit},
};

use super::central::CentralCache;
use crate::pages::PAGE_BYTES;

const HEAP_DIVISOR: usize = 16;
const PAGE_LAYOUT: Layout = match Layout::from_size_align(PAGE_BYTES, 64) {
    Ok(layout) => layout,
    Err(_) => panic!("the size and the alignment are valid"),
};
/// The file doubles from the first size, in steps of at most the second.
const SEGMENT_BYTES: (usize, usize) = (1 << 20, 64 << 20);

/// Where a page came from, and so how it is freed.
#[derive(Clone, Copy)]
enum Source {
    /// An array's first page, which is part of the fixed cost of a pool.
    Uncounted,
    Heap,
    File,
}

/// Hands out the pages of all [`RecordArray`]s of a runtime.
pub(crate) struct RecordStore {
    central: Arc<CentralCache>,
    /// Where the file goes. Without one, or if it fails, all pages are on the heap.
    folder: Option<PathBuf>,
    file: Mutex<Option<RecordFile>>,
}

impl RecordStore {
    pub(crate) fn new(central: Arc<CentralCache>, folder: Option<PathBuf>) -> Self {
        Self {
            central,
            folder,
            file: Mutex::default(),
        }
    }

    /// The bytes of records that are in the file.
    pub(crate) fn file_bytes(&self) -> usize {
        let file = self.file.lock();
        file.as_ref().map_or(0, |file| file.used_pages * PAGE_BYTES)
    }

    /// Takes the file's pages out of the resident set. They return as they are touched.
    pub(crate) fn unmap_pages(&self) {
        self.file.lock().as_ref().inspect(|file| file.unmap_pages());
    }

    fn allocate(&self, is_first: bool) -> (NonNull<u8>, Source) {
        let central = &self.central;
        let is_full = central.overhead_bytes() >= central.capacity_bytes() / HEAP_DIVISOR;
        if is_full
            && !is_first
            && let Some(page) = self.allocate_in_file()
        {
            return (page, Source::File);
        }
        // SAFETY: the layout has a size.
        let page = NonNull::new(unsafe { alloc::alloc(PAGE_LAYOUT) });
        let page = page.unwrap_or_else(|| alloc::handle_alloc_error(PAGE_LAYOUT));
        if is_first {
            return (page, Source::Uncounted);
        }
        central.add_overhead(PAGE_BYTES);
        (page, Source::Heap)
    }

    fn allocate_in_file(&self) -> Option<NonNull<u8>> {
        let mut file = self.file.lock();
        if file.is_none() {
            *file = RecordFile::create(self.folder.as_ref()?).ok();
        }
        file.as_mut()?.allocate()
    }

    /// # Safety
    ///
    /// The page must have come from `allocate` with this source, and must not be used again.
    unsafe fn free(&self, page: NonNull<u8>, source: Source) {
        if let Source::File = source {
            let mut file = self.file.lock();
            file.take_if(|file| {
                file.free.push(page.as_ptr().expose_provenance());
                file.used_pages -= 1;
                file.used_pages == 0
            });
            return;
        }
        // SAFETY: the page was allocated on the heap with this layout.
        unsafe { alloc::dealloc(page.as_ptr(), PAGE_LAYOUT) };
        if let Source::Heap = source {
            self.central.remove_overhead(PAGE_BYTES);
        }
    }
}

struct RecordFile {
    fd: OwnedFd,
    /// The address and length of each mapping, in the order of the file.
    segments: Vec<(usize, usize)>,
    /// The addresses of the pages that are not in use.
    free: Vec<usize>,
    used_pages: usize,
}

impl RecordFile {
    fn create(folder: &Path) -> rustix::io::Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        Ok(Self {
            fd: rustix::fs::open(folder, flags, Mode::RUSR | Mode::WUSR)?,
            segments: Vec::new(),
            free: Vec::new(),
            used_pages: 0,
        })
    }

    fn allocate(&mut self) -> Option<NonNull<u8>> {
        if self.free.is_empty() {
            self.grow()?;
        }
        self.used_pages += 1;
        NonNull::new(ptr::with_exposed_provenance_mut(self.free.pop()?))
    }

    fn grow(&mut self) -> Option<()> {
        let offset: usize = self.segments.iter().map(|&(_, len)| len).sum();
        let len = offset.clamp(SEGMENT_BYTES.0, SEGMENT_BYTES.1);
        let size_limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        ((offset + len) as u64 <= size_limit).then_some(())?;
        // The space is taken now, since a full disk at a later page fault would be a SIGBUS.
        rustix::fs::fallocate(&self.fd, FallocateFlags::empty(), offset as u64, len as u64).ok()?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, and no other process can open the file.
        let start = unsafe {
            let null = ptr::null_mut();
            let start =
                mm::mmap(null, len, access, MapFlags::SHARED, &self.fd, offset as u64).ok()?;
            let _ = mm::madvise(start, len, Advice::Random);
            start.expose_provenance()
        };
        self.segments.push((start, len));
        self.free
            .extend((start..start + len).step_by(PAGE_BYTES).rev());
        Some(())
    }

    fn unmap_pages(&self) {
        for &(start, len) in &self.segments {
            let start = ptr::with_exposed_provenance_mut(start);
            // SAFETY: in a shared mapping of a file, this advice keeps the contents.
            let _ = unsafe { mm::madvise(start, len, Advice::LinuxDontNeed) };
        }
    }
}

impl Drop for RecordFile {
    fn drop(&mut self) {
        for &(start, len) in &self.segments {
            // SAFETY: the file is dropped only when none of its pages is in use.
            let _ = unsafe { mm::munmap(ptr::with_exposed_provenance_mut(start), len) };
        }
    }
}

/// A growable array of plain records, which never move.
pub(crate) struct RecordArray<T> {
    store: Arc<RecordStore>,
    pages: Vec<(NonNull<u8>, Source)>,
    len: usize,
    records: PhantomData<T>,
}

// SAFETY: the array owns its pages as a `Vec` owns its buffer.
unsafe impl<T: Send> Send for RecordArray<T> {}

impl<T> RecordArray<T> {
    const PER_PAGE: usize = PAGE_BYTES / size_of::<T>();

    pub(crate) fn new(store: &Arc<RecordStore>) -> Self {
        const { assert!(!std::mem::needs_drop::<T>() && align_of::<T>() <= PAGE_LAYOUT.align()) };
        Self {
            store: Arc::clone(store),
            pages: Vec::new(),
            len: 0,
            records: PhantomData,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn page_count(&self) -> usize {
        self.pages.len()
    }

    pub(crate) fn push(&mut self, record: T) {
        if self.len == self.pages.len() * Self::PER_PAGE {
            self.pages.push(self.store.allocate(self.pages.is_empty()));
        }
        self.len += 1;
        // SAFETY: the place is within a page of this array, and holds no record yet.
        unsafe { self.place(self.len - 1).write(record) };
    }

    pub(crate) fn clear(&mut self) {
        self.len = 0;
        for (page, source) in std::mem::take(&mut self.pages) {
            // SAFETY: the page came from the store, and no index reaches it any more.
            unsafe { self.store.free(page, source) };
        }
    }

    fn place(&self, index: usize) -> NonNull<T> {
        assert!(index < self.len);
        let (page, _) = self.pages[index / Self::PER_PAGE];
        // SAFETY: a page has room for `PER_PAGE` records.
        unsafe { page.cast::<T>().add(index % Self::PER_PAGE) }
    }
}

impl<T> Index<usize> for RecordArray<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        // SAFETY: every place below the length holds a record.
        unsafe { self.place(index).as_ref() }
    }
}

impl<T> IndexMut<usize> for RecordArray<T> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        // SAFETY: as for `index`, and the array is borrowed exclusively.
        unsafe { self.place(index).as_mut() }
    }
}

impl<T> Drop for RecordArray<T> {
    fn drop(&mut self) {
        self.clear();
    }
}
