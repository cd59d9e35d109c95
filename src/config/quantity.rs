//! Sizes and durations as people write them. An error is a phrase that says what to write instead.

use std::time::Duration;

use super::suggest::closest;

const SIZE_UNITS: [&str; 11] = [
    "B", "KiB", "MiB", "GiB", "TiB", "PiB", "kB", "MB", "GB", "TB", "PB",
];

/// A number of bytes, or a part of `whole` if that is given and the text is a percentage.
pub(super) fn size(text: &str, whole: Option<&dyn Fn() -> u64>) -> Result<u64, String> {
    let (number, unit) = split(text, "64MiB")?;
    let scale = match (unit.to_lowercase().as_str(), whole) {
        ("%", None) => return Err("a percentage has no meaning here: give a size".into()),
        ("%", Some(_)) if number > 100.0 => return Err("it is more than 100%".into()),
        ("%", Some(whole)) => whole() as f64 / 100.0,
        (name, _) => bytes_per(name).ok_or_else(|| match closest(unit, &SIZE_UNITS) {
            Some(near) => format!("there is no unit \"{unit}\"; did you mean {near}?"),
            None => {
                format!("there is no unit \"{unit}\": use KiB, MiB, GiB, TiB, kB, MB, GB or TB")
            }
        })?,
    };
    if scale == 1.0 && number.fract() != 0.0 {
        return Err("it is no whole number of bytes: add a unit, such as GiB or %".into());
    }
    let bytes = number * scale;
    if bytes >= i64::MAX as f64 {
        return Err("it is too large".into());
    }
    Ok(bytes.round() as u64)
}

/// Bytes a second, with or without the `/s`.
pub(super) fn rate(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let per_second = ["/s", "/S", "/sec"];
    let bare = per_second.iter().find_map(|end| text.strip_suffix(end));
    size(bare.unwrap_or(text), None)
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    let (number, unit) = split(text, "2ms")?;
    let seconds = match unit.to_lowercase().as_str() {
        "ns" => 1e-9,
        "us" | "µs" | "μs" => 1e-6,
        "ms" => 1e-3,
        "s" | "sec" => 1.0,
        _ => return Err("it needs one of the units ns, us, ms or s".into()),
    };
    Duration::try_from_secs_f64(number * seconds).map_err(|_| "it is too large".into())
}

/// `MB` is decimal and `MiB` binary. So are a bare `M`, as for Docker, and `Mi`, as for Kubernetes.
fn bytes_per(unit: &str) -> Option<f64> {
    if matches!(unit, "" | "b" | "byte" | "bytes") {
        return Some(1.0);
    }
    let (prefix, rest) = unit.split_at_checked(1)?;
    let base: f64 = match rest {
        "" | "i" | "ib" => 1024.0,
        "b" => 1000.0,
        _ => return None,
    };
    Some(base.powi("kmgtp".find(prefix)? as i32 + 1))
}

fn split<'a>(text: &'a str, example: &str) -> Result<(f64, &'a str), String> {
    let text = text.trim();
    if text.starts_with(['-', '−']) {
        return Err("it cannot be negative".into());
    }
    let in_number = |c: char| c.is_ascii_digit() || matches!(c, '.' | ',' | '_');
    let (digits, unit) = text.split_at(text.find(|c| !in_number(c)).unwrap_or(text.len()));
    if digits.contains(',') {
        return Err("a comma is ambiguous: write 1.5 for one and a half, and 1500 without".into());
    }
    match digits.replace('_', "").parse() {
        Ok(number) => Ok((number, unit.trim_start())),
        Err(_) => Err(format!("write a number and a unit, such as {example}")),
    }
}
