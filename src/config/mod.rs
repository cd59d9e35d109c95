//! The configuration file, and sizes as people write them.
//!
//! Invariant: a file is either understood whole or refused, with the line and what to write there.
//! No key is ignored, and nothing ambiguous is guessed.

mod folder;
mod quantity;
mod schema;
mod suggest;
mod syntax;
mod text;
mod value;

use std::fs::File;
use std::io::Read;
use std::path::{self, Path};

use crate::error::{Error, Result};
use crate::host::available_memory;
use crate::runtime::{Runtime, RuntimeBuilder};

/// Far above any real file; it stops a data file or a device that was named by mistake.
const LARGEST_FILE_BYTES: u64 = 1 << 20;

/// Reads a size such as `64MiB`, `1.5 GB`, `512m` or `50%`.
///
/// `MB` is decimal; `MiB`, `Mi` and `M` are binary; case does not matter. A percentage is of the
/// memory that this process may use: the lowest of the host's memory, its cgroups' limits and its
/// limit on address space.
///
/// ```
/// assert_eq!(spillring::parse_size("64 MiB")?, 64 << 20);
/// assert_eq!(spillring::parse_size("1.5gb")?, 1_500_000_000);
/// # Ok::<(), spillring::Error>(())
/// ```
pub fn parse_size(text: &str) -> Result<u64> {
    quantity::size(text, Some(available_memory))
        .map_err(|reason| Error::Config(format!("{text:?} is not a size: {reason}")))
}

impl RuntimeBuilder {
    /// Starts from the settings in a TOML file. Later `with_*` calls win over them.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let file = folder.path().join("spillring.toml");
    /// let settings = r#"
    ///     [memory]
    ///     limit = "256MiB"
    ///
    ///     [[tier]]
    ///     path = "spill" # beside the file
    /// "#;
    /// std::fs::write(&file, settings)?;
    /// let runtime = spillring::RuntimeBuilder::from_config_file(&file)?.build()?;
    /// assert_eq!(runtime.limit_bytes(), 256 << 20);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Config`], with the file, the line and what to write there.
    pub fn from_config_file(file: impl AsRef<Path>) -> Result<Self> {
        let file = file.as_ref();
        let unreadable = |reason| {
            let file = file.display();
            Error::Config(format!(
                "cannot read the configuration file {file}: {reason}"
            ))
        };
        let text = read_text(file).map_err(unreadable)?;
        let absolute = path::absolute(file).map_err(|cause| unreadable(cause.to_string()))?;
        let beside = absolute.parent().unwrap_or(&absolute);

        syntax::parse(&text, &schema::LIST_KEYS)
            .and_then(|settings: schema::File| settings.into_builder(beside))
            .map_err(|problem| {
                Error::Config(format!("{}, {}", file.display(), problem.describe(&text)))
            })
    }
}

impl Runtime {
    /// Builds a runtime with the settings in a TOML file.
    ///
    /// # Errors
    ///
    /// Those of [`RuntimeBuilder::from_config_file`] and of [`RuntimeBuilder::build`].
    pub fn from_config_file(file: impl AsRef<Path>) -> Result<Self> {
        RuntimeBuilder::from_config_file(file)?.build()
    }
}

fn read_text(file: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|file| file.take(LARGEST_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| cause.to_string())?;
    if bytes.len() as u64 > LARGEST_FILE_BYTES {
        return Err(
            "it is larger than 1 MiB, the limit for such a file; is it the right one?".into(),
        );
    }
    text::decode(&bytes).ok_or_else(|| "it is not text in UTF-8 or UTF-16".into())
}
