//! How a command fails, and with which exit status.

use std::io::{self, Write};
use std::process::ExitCode;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// A wrong flag or configuration.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Failed(String),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

impl Failure {
    pub(super) fn report(self) -> ExitCode {
        let status = match &self {
            // `levee ... | head` is no failure.
            Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
            Self::Usage(_) => 2,
            Self::Failed(_) | Self::Output(_) => 1,
        };
        _ = writeln!(io::stderr(), "levee: {self}");
        ExitCode::from(status)
    }
}
