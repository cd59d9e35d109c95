//! The reading side of a [`ByteStream`](super::ByteStream), both blocking and asynchronous.
//!
//! Invariant: what a reader hands out is a copy, so its consumer can keep it without pinning.

use std::io::{self, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, future};

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, Stream};

use super::block_list::{allowance, arrival_at};
use super::read_ahead::ReadAhead;
use super::segments::{Segment, Segments};
use crate::handle::with_overdraft;
use crate::sync::{Listener, block_on};
use crate::{Block, ReadGuard, Result};

/// The largest item of the stream. Items are outside the budget, and a merge holds one per input.
const ITEM_BYTES: usize = 64 << 10;

/// What a reader does once it has read everything written so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AtEnd {
    Stop,
    Wait,
}

/// Reads a [`ByteStream`](super::ByteStream) in order, as a [`Read`] or as a [`Stream`] of
/// [`Bytes`], while the blocks ahead of it are fetched.
pub struct ByteReader {
    stream: Arc<Segments>,
    at_end: AtEnd,
    segment: usize,
    offset: usize,
    /// The pin under way, and its segment as it was when the pin began.
    pinning: Option<(BoxFuture<'static, Result<ReadGuard>>, Segment)>,
    read_ahead: ReadAhead,
    /// Wakes a reader that waits at the end if the pool is cancelled.
    cancellation: Option<Listener>,
}

impl ByteReader {
    pub(super) fn new(stream: &Arc<Segments>, at_end: AtEnd) -> Self {
        Self {
            stream: Arc::clone(stream),
            at_end,
            segment: 0,
            offset: 0,
            pinning: None,
            read_ahead: ReadAhead::default(),
            cancellation: None,
        }
    }

    /// Passes the next bytes, `most` at most, to `copy`. `None` is the end.
    fn poll_copy<T>(
        &mut self,
        cx: &mut Context<'_>,
        most: usize,
        copy: impl FnOnce(&[u8]) -> T,
    ) -> Poll<Result<Option<T>>> {
        if self.pinning.is_none() {
            ready!(self.start_pin(cx))?;
        }
        let Some((pin, segment)) = &mut self.pinning else {
            return Poll::Ready(Ok(None));
        };
        let end = segment.filled.min(self.offset.saturating_add(most));
        let pinned = ready!(pin.poll_unpin(cx));
        let copied = pinned.map(|guard| copy(&guard[self.offset..end]));
        // Only now, with the guard gone, may the writer learn that the block is its own again.
        self.pinning = None;
        let copied = copied?;
        self.offset = end;
        Poll::Ready(Ok(Some(copied)))
    }

    /// Begins to pin the block with the next bytes, unless the stream ends here.
    fn start_pin(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut contents = self.stream.contents.lock();
        let current = contents.segments.get(self.segment);
        if current.is_some_and(|segment| segment.is_full() && segment.filled == self.offset) {
            (self.segment, self.offset) = (self.segment + 1, 0);
        }
        let current = contents.segments.get(self.segment);
        let Some(segment) = current.filter(|segment| segment.filled > self.offset) else {
            if contents.finished || self.at_end == AtEnd::Stop {
                return Poll::Ready(contents.failure.clone().map_or(Ok(()), Err));
            }
            if !contents
                .followers
                .iter()
                .any(|known| known.will_wake(cx.waker()))
            {
                contents.followers.push(cx.waker().clone());
            }
            let account = self.stream.pool.account();
            let listener = self
                .cancellation
                .get_or_insert_with(|| account.cancellation.listen());
            let _ = listener.poll_unpin(cx);
            account.check_live()?;
            return Poll::Pending;
        };

        let allowance = allowance(&self.stream.pool, self.stream.block_bytes);
        self.read_ahead
            .visit(self.segment, arrival_at(&segment.block), allowance)
            .map_while(|number| contents.segments.get(number))
            .for_each(|ahead| ahead.block.prefetch());
        let (block, pool) = (Block::clone(&segment.block), self.stream.pool.clone());
        let pinning = async move { with_overdraft(&pool, || block.pin()).await };
        self.pinning = Some((pinning.boxed(), segment.clone()));
        Poll::Ready(Ok(()))
    }
}

impl Stream for ByteReader {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_copy(cx, ITEM_BYTES, Bytes::copy_from_slice)
            .map(Result::transpose)
    }
}

impl Read for ByteReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        let read = future::poll_fn(|cx| {
            self.poll_copy(cx, buffer.len(), |bytes| {
                buffer[..bytes.len()].copy_from_slice(bytes);
                bytes.len()
            })
        });
        Ok(block_on(read).map_err(io::Error::other)?.unwrap_or(0))
    }
}

impl fmt::Debug for ByteReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ByteReader")
            .field("segment", &self.segment)
            .field("offset", &self.offset)
            .finish_non_exhaustive()
    }
}
