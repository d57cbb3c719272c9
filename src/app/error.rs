//! Why levee does not start.

use std::io;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The settings, or a file that they name, are wrong.
    #[error("{0}")]
    Settings(String),
    #[error("{0}")]
    Start(String),
}

impl Error {
    pub(super) fn settings(error: impl ToString) -> Self {
        Self::Settings(error.to_string())
    }

    pub(super) fn start(error: impl ToString) -> Self {
        Self::Start(error.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Start(format!("cannot start: {error}"))
    }
}
