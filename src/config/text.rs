//! Turns a file as any editor saves it into text with plain line ends.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// `None` if the bytes are not text.
pub(super) fn decode(bytes: &[u8]) -> Option<String> {
    let (encoding, mark_bytes) = Encoding::for_bom(bytes).unwrap_or_else(|| (guess(bytes), 0));
    let text =
        encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark_bytes..])?;
    // Some editors of DOS descent end a file with Ctrl-Z.
    let text = text
        .trim_end_matches('\u{1a}')
        .trim_start_matches('\u{feff}');
    let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n");
    (!text.contains('\0')).then(|| text.replace('\r', "\n"))
}

/// TOML begins with an ASCII character, whose other byte in UTF-16 is zero.
fn guess(bytes: &[u8]) -> &'static Encoding {
    match bytes {
        [0, _, ..] => UTF_16BE,
        [_, 0, ..] => UTF_16LE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    }
}
