//! Byte streams, which take the place of a host's spill files.

use std::ffi::c_void;
use std::io::{Read, Write};
use std::sync::Arc;

use futures::lock::Mutex;
use spillring::collections::{ByteReader, ByteStream};

use crate::argument::{HostArray, Output, cloned, required};
use crate::completion::{Completion, run_blocking};
use crate::container::{ContainerOptions, read_options};
use crate::pool::Pool;
use crate::status::{Failure, Status, report, shield};

/// A spill file that goes to disk only when memory is short. Its reads and writes succeed even when
/// the whole budget is reserved, which is just when a host's operators spill.
#[derive(Clone)]
pub struct Stream(ByteStream);

/// A position in a stream. It reads ahead, and serves one call at a time.
#[derive(Clone)]
pub struct Reader(Arc<Mutex<ByteReader>>);

/// Makes an empty stream. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_stream_new(
    pool: Option<&Pool>,
    options: *const ContainerOptions,
    stream: *mut *mut Stream,
) -> Status {
    report(|| {
        let pool = &required(pool, "pool")?.0;
        // SAFETY: the header's rules for options and outputs.
        let ((block_bytes, need), mut stream) =
            unsafe { (read_options(options)?, Output::new(stream, "stream")?) };
        let bytes = match block_bytes {
            Some(block_bytes) => ByteStream::with_block_bytes(pool, block_bytes),
            None => ByteStream::new(pool),
        };
        if let Some(need) = need {
            bytes.hint(need);
        }
        stream.give(Stream(bytes));
        Ok(Status::Ok)
    })
}

/// Appends `size` bytes. `written_bytes` is less than `size` only after a failure or a cancel.
/// Writes that overlap in time may be interleaved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_stream_write(
    stream: *const Stream,
    data: *const c_void,
    size: usize,
    written_bytes: *mut usize,
    completion: *const Completion,
) -> Status {
    // SAFETY: the header's rule for handles.
    let (stream, completion) = unsafe { (cloned(stream), cloned(completion)) };
    report(|| {
        let mut stream = required(stream, "stream")?.0;
        // SAFETY: the header's rules for buffers and outputs.
        let (data, mut written_bytes) = unsafe {
            (
                HostArray::new(data.cast::<u8>(), size, "data")?,
                Output::new(written_bytes, "written_bytes")?,
            )
        };
        written_bytes.set(0);
        run_blocking(completion, move |cancellation| {
            let mut done = 0;
            while done < size {
                cancellation.check()?;
                done += stream.write(&data.as_slice()[done..])?;
                written_bytes.set(done);
            }
            Ok(())
        })
    })
}

/// Frees the handle. The bytes are freed with the last reader.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_stream_free(stream: Option<Box<Stream>>) {
    shield(|| drop(stream));
}

/// Makes a reader at the start of the stream. A stream may have any number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_reader_new(
    stream: Option<&Stream>,
    reader: *mut *mut Reader,
) -> Status {
    report(|| {
        let stream = &required(stream, "stream")?.0;
        // SAFETY: the header's rule for outputs.
        let mut reader = unsafe { Output::new(reader, "reader") }?;
        reader.give(Reader(Arc::new(Mutex::new(stream.reader()))));
        Ok(Status::Ok)
    })
}

/// Copies the next `size` bytes to `buffer`. `read_bytes` is less than `size` at the end of what
/// has been written so far, and after a failure or a cancel. The next read goes on from there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spillring_reader_read(
    reader: *const Reader,
    buffer: *mut c_void,
    size: usize,
    read_bytes: *mut usize,
    completion: *const Completion,
) -> Status {
    // SAFETY: the header's rule for handles.
    let (reader, completion) = unsafe { (cloned(reader), cloned(completion)) };
    report(|| {
        let reader = required(reader, "reader")?.0.try_lock_owned();
        let mut reader =
            reader.ok_or_else(|| Failure::invalid("the reader is in use by another call"))?;
        // SAFETY: the header's rules for buffers and outputs. The buffer is only written.
        let (mut buffer, mut read_bytes) = unsafe {
            (
                HostArray::new(buffer.cast::<u8>(), size, "buffer")?,
                Output::new(read_bytes, "read_bytes")?,
            )
        };
        read_bytes.set(0);
        run_blocking(completion, move |cancellation| {
            let mut done = 0;
            while done < size {
                cancellation.check()?;
                match reader.read(&mut buffer.as_mut_slice()[done..])? {
                    0 => break,
                    bytes => done += bytes,
                }
                read_bytes.set(done);
            }
            Ok(())
        })
    })
}

/// Frees the reader.
#[unsafe(no_mangle)]
pub extern "C" fn spillring_reader_free(reader: Option<Box<Reader>>) {
    shield(|| drop(reader));
}
