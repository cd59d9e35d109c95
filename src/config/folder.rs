//! Folders as a configuration file names them.

use std::env;
use std::path::{Path, PathBuf};

/// Expands a leading `~` or `$VARIABLE`, and takes a relative path from `beside`.
pub(super) fn resolve(text: &str, beside: &Path) -> Result<PathBuf, String> {
    let text = text.trim();
    if text.is_empty() {
        return Err("a path cannot be empty".into());
    }
    let (first, rest) = text.split_once('/').unwrap_or((text, ""));
    if rest.contains("${") || rest.split('/').any(|part| part.starts_with('$')) {
        return Err("a variable can only begin a path".into());
    }
    let start = if first == "~" {
        env::home_dir().ok_or("there is no home folder for ~ to mean: write the full path")?
    } else if first.starts_with('~') {
        return Err("only ~/ is understood: write the full path".into());
    } else if let Some(name) = first.strip_prefix('$') {
        let name = name.trim_start_matches('{').trim_end_matches('}');
        let value = env::var_os(name).filter(|value| !value.is_empty());
        PathBuf::from(value.ok_or_else(|| format!("the environment variable {name} is not set"))?)
    } else if text.contains('\\') {
        return Err("separate folders with /".into());
    } else {
        return Ok(beside.join(text).components().collect());
    };
    let folder = beside.join(start).join(rest.trim_start_matches('/'));
    Ok(folder.components().collect())
}
