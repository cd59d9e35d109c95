//! How the command fails, and the exit status that each failure gets.

use std::fmt::Display;
use std::path::Path;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;

/// A result whose error ends the command, or the statement at a prompt.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the command stopped.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call or the configuration is wrong.
    #[error("{0}")]
    Usage(String),
    /// A statement, an input or an output failed.
    #[error("{0}")]
    Failed(String),
    /// The user pressed Ctrl-C.
    #[error("interrupted")]
    Interrupted,
    /// The reader of the output has gone, as `head` does when it has enough.
    #[error("the output was closed")]
    ClosedPipe,
}

impl Error {
    /// The status that the process ends with.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::ClosedPipe => 0,
            Self::Failed(_) => 1,
            Self::Usage(_) => 2,
            Self::Interrupted => 130,
        }
    }

    /// A wrong call or configuration.
    pub fn usage(cause: impl Display) -> Self {
        Self::Usage(cause.to_string())
    }

    /// A failure of the work itself.
    pub fn failed(cause: impl Display) -> Self {
        Self::Failed(cause.to_string())
    }

    pub(crate) fn writing(path: &Path, cause: impl Display) -> Self {
        Self::Failed(format!("cannot write {}: {cause}", path.display()))
    }

    pub(crate) fn reading(path: &Path, cause: impl Display) -> Self {
        Self::Failed(format!("cannot read {}: {cause}", path.display()))
    }
}

impl From<DataFusionError> for Error {
    /// Keeps the root cause, without the layers that it passed through.
    fn from(error: DataFusionError) -> Self {
        Self::Failed(match error.find_root() {
            DataFusionError::SQL(cause, _) => match &**cause {
                ParserError::ParserError(text) | ParserError::TokenizerError(text) => {
                    format!("bad SQL: {text}")
                }
                ParserError::RecursionLimitExceeded => {
                    "the statement is nested too deeply: split it into views".to_owned()
                }
            },
            DataFusionError::ArrowError(cause, _) => match &**cause {
                ArrowError::ExternalError(cause) => cause.to_string(),
                cause => cause.to_string(),
            },
            root @ DataFusionError::NotImplemented(_) => root.to_string(),
            root => root.message().into_owned(),
        })
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}
