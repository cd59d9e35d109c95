//! Parses TOML, and explains the slips that people make in it.

use toml::de::DeTable;

use super::table::{Parsed, Problem};

/// As much of a line as a message quotes.
const QUOTED_CHARS: usize = 80;

pub(super) fn parse(text: &str) -> Parsed<DeTable<'_>> {
    let error = match DeTable::parse(text) {
        Ok(document) => return Ok(document.into_inner()),
        Err(error) => error,
    };
    let offset = text.floor_char_boundary(error.span().map_or(0, |span| span.start));
    let start = text[..offset].rfind('\n').map_or(0, |end| end + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    let quoted: String = line.trim().chars().take(QUOTED_CHARS).collect();
    let quoted = quoted.replace(char::is_control, " ");
    let reason = mend(line, error.message()).unwrap_or_else(|| error.message().to_owned());
    Err(Problem {
        offset,
        message: format!("cannot understand `{quoted}`: {reason}"),
    })
}

fn mend(line: &str, complaint: &str) -> Option<String> {
    let code = line.split('#').next()?;
    let invisible =
        |c: &char| !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
    if let Some(space) = code.chars().find(invisible) {
        let number = u32::from(space);
        return Some(format!(
            "it holds the invisible character U+{number:04X}: type a plain space"
        ));
    }
    let code = code.trim();
    let advice = match code
        .split_once('=')
        .map(|(key, value)| (key.trim(), value.trim()))
    {
        _ if code.contains(['“', '”', '„', '‘', '’']) => "use straight quotes (\")",
        _ if code.starts_with("```") => "it is a Markdown fence, not TOML: delete the line",
        _ if code.starts_with(';') || code.starts_with("//") => "a comment begins with #",
        _ if complaint.contains("duplicate") && code.to_lowercase().contains("tier]") => {
            "begin every tier with [[tier]], in double brackets"
        }
        _ if complaint.contains("duplicate") => "it is given twice",
        None if code.contains(':') => "write key = \"value\"",
        Some((_, value)) if value.contains('\\') => "write a backslash twice, or use '...'",
        Some((key, value)) if !value.is_empty() && !value.contains(['"', '\'', '[', '{']) => {
            return Some(format!("put the value in quotes: {key} = {value:?}"));
        }
        _ => return None,
    };
    Some(advice.into())
}
