//! What the names in a table's folder mean, on a disk or in a bucket.

use std::path::Path;

use crate::Error;
use crate::input::compression;
use crate::input::format::{Format, extension};

/// The folders in which table formats record which of their data files are current.
pub(super) const TABLE_LOGS: [(&str, &str); 4] = [
    ("_delta_log", "a Delta Lake table"),
    (".hoodie", "a Hudi table"),
    ("_spark_metadata", "the output of a Spark stream"),
    (ICEBERG_LOG, "an Iceberg table"),
];
const ICEBERG_LOG: &str = "metadata";

pub(super) const GLOB_OPTIONS: glob::MatchOptions = glob::MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

pub(super) fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

/// What a file that was found in a folder is.
pub(super) enum Role {
    Data,
    Document,
    Unknown,
}

pub(super) fn role(path: &Path) -> Role {
    let name = path.file_name().unwrap_or_default();
    let name = name.to_string_lossy().to_lowercase();
    match extension(path).as_deref() {
        _ if Format::of_name(path).is_some() => Role::Data,
        // Hadoop and Athena name their parts like `part-00000.gz`.
        None if compression::strip_extension(&name).is_some() => Role::Data,
        Some("md" | "crc") => Role::Document,
        _ if name.starts_with("readme") || name.starts_with("license") => Role::Document,
        _ => Role::Unknown,
    }
}

/// Hidden files, and the likes of `_SUCCESS` and `_temporary` that writers leave beside data.
/// A folder such as `_day=1` holds a partition.
pub(super) fn is_bookkeeping(path: &Path) -> bool {
    match path.file_name().map(|name| name.as_encoded_bytes()) {
        Some([b'.', ..]) => true,
        Some([b'_', rest @ ..]) => !rest.contains(&b'='),
        _ => false,
    }
}

/// Whether `found` is bookkeeping, or lies in a folder of it that only a wildcard matched.
pub(super) fn is_hidden_from_glob(found: &Path, pattern: &Path) -> bool {
    let is_spelled_out =
        |folder: &Path| pattern.iter().any(|name| Some(name) == folder.file_name());
    let mut folders = found.ancestors().skip(1);
    (is_bookkeeping(found) && Format::of_name(found).is_none())
        || folders.any(|folder| is_bookkeeping(folder) && !is_spelled_out(folder))
}

/// Whether `entry`, in a folder named `log`, shows that folder to be the log of a table format.
pub(super) fn is_log_entry(log: &str, entry: &Path) -> bool {
    let name = entry.file_name().unwrap_or_default().to_string_lossy();
    // Iceberg numbers the versions: `v3.metadata.json`, or `00003-<id>.metadata.json`.
    let is_numbered = (name.trim_start_matches('v')).starts_with(|c: char| c.is_ascii_digit());
    log != ICEBERG_LOG || (is_numbered && name.ends_with(".metadata.json"))
}

/// A table format leaves deleted and replaced rows in its folder, and only its log tells them apart.
pub(super) fn table_format_error(folder: &Path, kind: &str) -> Error {
    Error::Failed(format!(
        "{} is {kind}, whose files also hold deleted and uncommitted rows, and its log is not \
         read: export it as plain files, or give --all-files to read every file",
        folder.display()
    ))
}
