//! The flags that say how CSV and JSON files are written.

use clap::Args;
use encoding_rs::Encoding;

use super::value::{DateOrder, DecimalMark, Overrides};

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "CSV and JSON input (detected unless given)")]
pub(super) struct TextArgs {
    /// The character between fields, or `tab`
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    pub(super) delimiter: Option<u8>,

    /// The text's encoding, such as utf-8, windows-1251 or shift_jis
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    pub(super) encoding: Option<&'static Encoding>,

    /// Whether 03/04/2025 has its day or its month first
    #[arg(long, value_enum, value_name = "ORDER", ignore_case = true)]
    pub(super) date_order: Option<DateOrder>,

    /// The decimal mark: whether 1,234 is over a thousand or under two
    #[arg(long, value_enum, value_name = "MARK", ignore_case = true)]
    pub(super) decimal: Option<DecimalMark>,

    /// A spelling of NULL, in place of the usual ones; may be repeated
    #[arg(long = "null", value_name = "TEXT", allow_hyphen_values = true)]
    pub(super) nulls: Vec<String>,

    /// Read this column as text, exactly as it is written; may be repeated
    #[arg(long, value_name = "COLUMN")]
    pub(super) as_text: Vec<String>,

    /// The number of lines above the header
    #[arg(long, value_name = "N")]
    pub(super) skip_lines: Option<u64>,

    /// The first row is data; columns are named column_1, column_2, ...
    #[arg(long)]
    pub(super) no_header: bool,

    /// A double quote is a character like any other
    #[arg(long)]
    pub(super) no_quotes: bool,

    /// The character that makes the next quote or delimiter part of a value, as `\` does in "a\"b"
    #[arg(long, value_name = "CHAR", value_parser = parse_escape)]
    pub(super) escape: Option<u8>,

    /// A row with no values is a row of NULLs, and is not skipped
    #[arg(long)]
    pub(super) keep_blank_rows: bool,
}

impl TextArgs {
    pub(super) fn keeps_as_text(&self, column: &str) -> bool {
        self.as_text
            .iter()
            .any(|name| plain_name(name) == plain_name(column))
    }

    pub(super) fn overrides(&self) -> Overrides<'_> {
        Overrides {
            decimal: self.decimal,
            date_order: self.date_order,
            nulls: &self.nulls,
        }
    }
}

/// A column's name as SQL takes it without quotes: `Unit Price ` becomes `unit_price`.
pub(crate) fn plain_name(name: &str) -> String {
    name.split_whitespace()
        .collect::<Vec<_>>()
        .join("_")
        .to_lowercase()
}

fn parse_escape(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"backslash" | b"\\\\" => Ok(b'\\'),
        &[byte] if byte.is_ascii_punctuation() => Ok(byte),
        _ => Err("give one ASCII punctuation mark, or `backslash`"),
    }
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"comma" => Ok(b','),
        b"semicolon" => Ok(b';'),
        &[byte] if !matches!(byte, b'"' | b'\n' | b'\r') => Ok(byte),
        _ => Err("give one ASCII character, or `tab`"),
    }
}

fn parse_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("not a known encoding: try utf-8, utf-16le, windows-1252, gbk or shift_jis")
}
