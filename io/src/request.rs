//! A read or a write, before it is submitted.

use std::fmt;
use std::sync::Arc;

use crate::in_flight::Span;
use crate::queue::Target;
use crate::shared_queue::SharedQueue;
use crate::{Class, Direction, File};

/// The transfer of one whole buffer, which the request owns until it completes.
///
/// The offset and the buffer's address and length must be multiples of [`File::alignment`].
/// Requests that overlap in a file take effect in no particular order.
pub struct Request<B> {
    pub(crate) device: Arc<SharedQueue>,
    pub(crate) target: Target,
    pub(crate) buffer: B,
    pub(crate) span_of: fn(&mut B) -> Span,
}

impl<B> Request<B> {
    /// Fills the buffer from `offset`, as a [`Class::DemandRead`]. The end of the file is an error.
    pub fn read(file: &File, offset: u64, buffer: B) -> Self
    where
        B: AsMut<[u8]>,
    {
        let target = Target::new(&file.open, offset, Direction::Read, Class::DemandRead);
        Self {
            device: Arc::clone(&file.device),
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
        let target = Target::new(&file.open, offset, Direction::Write, Class::SpillWrite);
        Self {
            device: Arc::clone(&file.device),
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
        f.debug_struct("Request")
            .field("folder", &self.target.file.folder)
            .field("offset", &self.target.offset)
            .field("direction", &self.target.direction)
            .field("class", &self.target.class)
            .finish()
    }
}
