//! Shared by unit tests.

use proptest::test_runner::{Config, RngSeed};

/// Property tests try the same cases on every run, unless `PROPTEST_RNG_SEED` says otherwise.
pub(crate) fn seeded() -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    match config.rng_seed {
        RngSeed::Random => Config { rng_seed: RngSeed::Fixed(2379), ..config },
        _ => config,
    }
}
