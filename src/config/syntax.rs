//! Parses TOML into serde types, forgiving what is unambiguous and explaining the usual slips.

use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue, Deserializer},
};

use super::suggest::{explain_unknown_key, normalize};

/// As much of a line as a message quotes.
const QUOTED_CHARS: usize = 80;

/// What is wrong, and at which byte of the text.
pub(super) struct Problem {
    offset: usize,
    reason: String,
}

impl Problem {
    pub(super) fn at<T>(place: &Spanned<T>, reason: impl Into<String>) -> Self {
        let (offset, reason) = (place.span().start, reason.into());
        Self { offset, reason }
    }

    fn of(error: &toml::de::Error, rewrite: impl FnOnce(usize, &str) -> Option<String>) -> Self {
        let (offset, message) = (error.span().map_or(0, |span| span.start), error.message());
        let reason = rewrite(offset, message).unwrap_or_else(|| message.into());
        Self { offset, reason }
    }

    /// The line's number, its text and the reason.
    pub(super) fn describe(&self, text: &str) -> String {
        let (number, line) = line_at(text, self.offset);
        let quoted: String = line.trim().chars().take(QUOTED_CHARS).collect();
        let quoted = quoted.replace(char::is_control, " ");
        format!("line {number}: `{quoted}`: {}", self.reason)
    }
}

/// Reads a document. Under the keys in `list_keys`, a single value stands for a list of one.
pub(super) fn parse<T: DeserializeOwned>(text: &str, list_keys: &[&str]) -> Result<T, Problem> {
    let fix = |offset, message: &str| suggest_fix(line_at(text, offset).1, message);
    let mut document = DeTable::parse(text).map_err(|error| Problem::of(&error, fix))?;
    normalize_table(document.get_mut(), list_keys)?;
    T::deserialize(Deserializer::from(document))
        .map_err(|error| Problem::of(&error, |_, message| explain_unknown_key(message)))
}

fn normalize_table(table: &mut DeTable<'_>, list_keys: &[&str]) -> Result<(), Problem> {
    let mut entries = Vec::from_iter(std::mem::take(table));
    entries.sort_by_key(|(key, _)| key.span().start);
    for (mut key, mut value) in entries {
        *key.get_mut() = normalize(key.get_ref()).into();
        if table.contains_key(&key) {
            return Err(Problem::at(&key, "it is given twice"));
        }
        normalize_value(value.get_mut(), list_keys)?;
        match (
            list_keys.contains(&key.get_ref().as_ref()),
            value.get_ref().is_array(),
        ) {
            (true, false) => {
                value = Spanned::new(value.span(), DeValue::Array([value].into_iter().collect()))
            }
            (false, true)
                if value
                    .get_ref()
                    .as_array()
                    .is_some_and(|items| !items.iter().any(|item| item.get_ref().is_table())) =>
            {
                return Err(Problem::at(&value, "expected a single value, found array"));
            }
            _ => {}
        }
        table.insert(key, value);
    }
    Ok(())
}

/// Turns numbers and booleans into text.
fn normalize_value(value: &mut DeValue<'_>, list_keys: &[&str]) -> Result<(), Problem> {
    let text = match value {
        DeValue::Table(table) => return normalize_table(table, list_keys),
        DeValue::Array(items) => {
            return items
                .iter_mut()
                .try_for_each(|item| normalize_value(item.get_mut(), list_keys));
        }
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string(), |number| number.to_string()),
        DeValue::Float(number) => number.as_str().parse().unwrap_or(f64::NAN).to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::String(_) | DeValue::Datetime(_) => return Ok(()),
    };
    *value = DeValue::String(text.into());
    Ok(())
}

fn line_at(text: &str, offset: usize) -> (usize, &str) {
    let before = &text[..text.floor_char_boundary(offset)];
    let start = before.rfind('\n').map_or(0, |end| end + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    (before.matches('\n').count() + 1, line)
}

/// How to fix a line that is not TOML, if it is one of the usual slips.
fn suggest_fix(line: &str, complaint: &str) -> Option<String> {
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
