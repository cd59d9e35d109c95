//! A read or a write, before it is submitted.

use std::fmt;

use crate::loan::Span;
use crate::{Direction, File};

/// Why a request is made, most urgent first. No class starves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Class {
    /// Somebody is blocked until it completes.
    DemandRead,
    /// Frees memory.
    SpillWrite,
    /// Will be wanted soon.
    Prefetch,
    /// Moves data between devices, with nobody waiting.
    Migration,
}

impl Class {
    /// Every class, most urgent first.
    pub const ALL: &[Self] = &[
        Self::DemandRead,
        Self::SpillWrite,
        Self::Prefetch,
        Self::Migration,
    ];

    /// The name in spans and reports, such as `demand_read`.
    pub fn name(self) -> &'static str {
        match self {
            Self::DemandRead => "demand_read",
            Self::SpillWrite => "spill_write",
            Self::Prefetch => "prefetch",
            Self::Migration => "migration",
        }
    }
}

/// The transfer of one whole buffer, which the request owns until it completes.
///
/// The offset and the buffer's address and length must be multiples of [`File::alignment`].
/// Requests that overlap in a file take effect in no particular order.
pub struct Request<B> {
    pub(crate) target: Target,
    pub(crate) buffer: B,
    pub(crate) span_of: fn(&mut B) -> Span,
}

/// Everything about a request but its buffer.
#[derive(Debug)]
pub(crate) struct Target {
    pub(crate) file: File,
    pub(crate) offset: u64,
    pub(crate) direction: Direction,
    pub(crate) class: Class,
}

impl Target {
    fn new(file: &File, offset: u64, direction: Direction, class: Class) -> Self {
        Self {
            file: file.clone(),
            offset,
            direction,
            class,
        }
    }
}

impl<B> Request<B> {
    /// Fills the buffer from `offset`, as a [`Class::DemandRead`]. The end of the file is an error.
    pub fn read(file: &File, offset: u64, buffer: B) -> Self
    where
        B: AsMut<[u8]>,
    {
        let target = Target::new(file, offset, Direction::Read, Class::DemandRead);
        Self {
            target,
            buffer,
            span_of: Span::sink,
        }
    }

    /// Writes the buffer at `offset`, as a [`Class::SpillWrite`]. Others may read it meanwhile.
    pub fn write(file: &File, offset: u64, buffer: B) -> Self
    where
        B: AsRef<[u8]>,
    {
        let target = Target::new(file, offset, Direction::Write, Class::SpillWrite);
        Self {
            target,
            buffer,
            span_of: Span::source,
        }
    }

    /// Sets the class.
    #[must_use]
    pub fn with_class(mut self, class: Class) -> Self {
        self.target.class = class;
        self
    }

    /// Gives up the request for its buffer.
    pub fn into_buffer(self) -> B {
        self.buffer
    }
}

impl<B> fmt::Debug for Request<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.target).finish()
    }
}
