//! Recognises compressed files by their signatures, and decompresses them as they are read.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::MultiGzDecoder;

use super::file::{InputFile, is_storage_error};
use crate::{Error, Result};

/// The extensions of codecs that have a signature, or whose files often lack it.
const SIGNED_EXTENSIONS: [&str; 12] = [
    "gz", "gzip", "bgz", "zst", "zstd", "bz2", "bzip2", "xz", "lz4", "zip", "7z", "z",
];
/// The extensions of codecs that nothing but the name reveals. None of them is supported.
const UNSIGNED_EXTENSIONS: [&str; 8] = ["br", "snappy", "sz", "deflate", "zz", "lzma", "lzo", "lz"];

/// A lower-case file name without the extension of a codec, if it has one.
pub(super) fn strip_extension(name: &str) -> Option<&str> {
    let (stem, extension) = name.rsplit_once('.')?;
    (SIGNED_EXTENSIONS.contains(&extension) || UNSIGNED_EXTENSIONS.contains(&extension))
        .then_some(stem)
}

/// The bytes of `file`, decompressed if it is compressed.
pub(super) fn decompressed(file: &InputFile) -> Result<Box<dyn Read + Send>> {
    let failure = |cause| read_error(file.name(), cause);
    let mut source = BufReader::with_capacity(32 << 10, file.open()?);
    let unsupported = match source.fill_buf().map_err(failure)? {
        [0x1f, 0x8b, ..] => return Ok(Box::new(MultiGzDecoder::new(source))),
        // Parallel compressors start with a skippable frame.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let decoder = zstd::Decoder::with_buffer(source).map_err(failure)?;
            return Ok(Box::new(decoder));
        }
        [b'B', b'Z', b'h', b'1'..=b'9', block @ ..]
            if block.starts_with(b"1AY&SY") || block.starts_with(b"\x17rE8P") =>
        {
            return Ok(Box::new(MultiBzDecoder::new(source)));
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Some("xz"),
        [0x04, 0x22, 0x4d, 0x18, ..] | [0x02, 0x21, 0x4c, 0x18, ..] => Some("lz4"),
        [0xff, 0x06, 0, 0, b's', b'N', ..] => Some("snappy"),
        [b'7', b'z', 0xbc, 0xaf, ..] => Some("7z"),
        [0x1f, 0x9d, ..] => Some("compress"),
        _ => {
            let extension = file.name().extension().unwrap_or_default();
            UNSIGNED_EXTENSIONS
                .into_iter()
                .find(|codec| extension.eq_ignore_ascii_case(codec))
        }
    };
    match unsupported {
        None => Ok(Box::new(source)),
        Some(codec) => Err(Error::reading(
            file.name(),
            format_args!(
                "it is compressed with {codec}, and only gzip, Zstandard and bzip2 are read: \
                 decompress it, or pipe it into `-t NAME=-`"
            ),
        )),
    }
}

/// Explains an error from the reader that [`decompressed`] gave.
pub(super) fn read_error(name: &Path, cause: io::Error) -> Error {
    if is_storage_error(&cause) {
        return Error::reading(name, cause);
    }
    Error::reading(name, format_args!("it is cut short or damaged ({cause})"))
}
