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

/// The series that a scrape makes from a snapshot.
pub(crate) fn series(snapshot: &crate::model::Snapshot, key_labels: bool) -> String {
    crate::telemetry::render_once(|| crate::telemetry::snapshot::record(snapshot, key_labels)).replace("\n\n", "\n")
}

/// A protobuf field that holds bytes, text or a message.
pub(crate) fn field(number: u32, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    prost::encoding::bytes::encode(number, &bytes.as_ref().to_vec(), &mut out);
    out
}
