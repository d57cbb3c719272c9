//! What the binary, tests, benches and fuzzers need. May change in any release.

pub mod fuzzing;

pub use crate::cli::main;
