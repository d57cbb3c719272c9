//! The error for a setting that is well-formed but cannot be used.

#[derive(Debug, thiserror::Error)]
#[error("{setting}: {expected}")]
pub(crate) struct Invalid {
    pub(super) setting: String,
    pub(crate) expected: String,
}

impl Invalid {
    pub(super) fn new(setting: impl Into<String>, expected: impl Into<String>) -> Self {
        Self { setting: setting.into(), expected: expected.into() }
    }

    /// Fails if `is_wrong`.
    pub(super) fn when(is_wrong: bool, setting: &str, expected: &str) -> Result<(), Self> {
        if is_wrong { Err(Self::new(setting, expected)) } else { Ok(()) }
    }
}
