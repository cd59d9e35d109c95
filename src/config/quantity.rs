//! Sizes and durations as people write them. An error is a phrase that says what to write instead.

use std::time::Duration;

use bytesize::ByteSize;

use super::suggest::closest;

const SIZE_UNITS: [&str; 11] = [
    "B", "KiB", "MiB", "GiB", "TiB", "PiB", "kB", "MB", "GB", "TB", "PB",
];

/// A number of bytes, or a part of `whole` if that is given and the text is a percentage.
pub(super) fn size(text: &str, whole: Option<fn() -> u64>) -> Result<u64, String> {
    let (number, unit) = split(text, "64MiB")?;
    let unit = match unit.as_str() {
        "%" if number > 100.0 => return Err("it is more than 100%".into()),
        "%" => {
            let whole = whole.ok_or("a percentage has no meaning here: give a size")?;
            return Ok((whole() as f64 / 100.0 * number).round() as u64);
        }
        "" | "b" | "byte" | "bytes" if number.fract() != 0.0 => {
            return Err("it is no whole number of bytes: add a unit, such as GiB or %".into());
        }
        "" | "byte" | "bytes" => "b".into(),
        // A bare prefix is binary, as for Docker.
        "k" | "m" | "g" | "t" | "p" => unit + "ib",
        _ => unit,
    };
    let Ok(ByteSize(unit_bytes)) = format!("1{unit}").parse() else {
        let near = closest(&unit, &SIZE_UNITS).map(|near| format!("did you mean {near}?"));
        let advice = near.unwrap_or_else(|| format!("use one of {}", SIZE_UNITS.join(", ")));
        return Err(format!("there is no unit \"{unit}\"; {advice}"));
    };
    match (number * unit_bytes as f64).round() {
        bytes if bytes < i64::MAX as f64 => Ok(bytes as u64),
        _ => Err("it is too large".into()),
    }
}

/// Bytes a second, with or without the `/s`.
pub(super) fn rate(text: &str) -> Result<u64, String> {
    let per_second = ["/s", "/S", "/sec"];
    let bare = per_second.iter().find_map(|end| text.strip_suffix(end));
    size(bare.unwrap_or(text), None)
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    let (number, unit) = split(text, "2ms")?;
    let unit = humantime::parse_duration(&format!("1{}", unit.replace('μ', "u")))
        .map_err(|_| "it needs one of the units ns, us, ms or s")?;
    Duration::try_from_secs_f64(number * unit.as_secs_f64()).map_err(|_| "it is too large".into())
}

/// The number, and its unit in lower case.
fn split(text: &str, example: &str) -> Result<(f64, String), String> {
    let text = text.trim();
    if text.starts_with(['-', '−']) {
        return Err("it cannot be negative".into());
    }
    if text.contains(',') {
        return Err("a comma is ambiguous: write 1.5 for one and a half, and 1500 without".into());
    }
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || matches!(c, '.' | '_'));
    match text[..text.len() - unit.len()].replace('_', "").parse() {
        Ok(number) if !unit.contains(|c: char| c.is_ascii_digit()) => {
            Ok((number, unit.trim_start().to_lowercase()))
        }
        _ => Err(format!("write a number and a unit, such as {example}")),
    }
}
