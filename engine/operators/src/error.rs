//! What can go wrong in an operator.

use arrow::error::ArrowError;

/// The result of an operator's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operator stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The runtime could not provide memory or a block, or the pool was cancelled.
    #[error(transparent)]
    Runtime(#[from] spillring::Error),
    /// An Arrow kernel failed.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// The operator's description or its input is wrong.
    #[error("{0}")]
    Invalid(String),
    /// A result does not fit its type.
    #[error("{0}")]
    Overflow(String),
    /// The host's code failed: an input, or an aggregate that it supplied.
    #[error(transparent)]
    External(Box<dyn std::error::Error + Send + Sync>),
}
