//! A one-bit diff of two stored bitmaps, against `memcmp` of two equal ones.

use std::hint::black_box;
use std::time::Instant;

use bytes::Bytes;

use crate::{heading, median, row, values};

pub fn compare() {
    heading(&["Bitmap", "Diff, µs", "memcmp, µs", "Ratio"]);
    for (name, json) in [("512 KiB raw", false), ("700 KB of base64", true)] {
        let [old, same, new] = [100, 100, 101].map(|taken| Bytes::from(values::bitmap(taken, json)));
        let round = |_| {
            let diff = microseconds(|| levee::internal::bitmap_changes(black_box(&old), black_box(&new)) == Some(1));
            (diff, microseconds(|| black_box(&old) == black_box(&same)))
        };
        let rounds: Vec<_> = (0..crate::rounds() * 5).map(round).collect();
        let of = |pick: fn(&(f64, f64)) -> f64| format!("{:.2}", median(rounds.iter().map(pick)));
        row(&[name.into(), of(|round| round.0), of(|round| round.1), of(|round| round.0 / round.1)]);
    }
}

fn microseconds(work: impl Fn() -> bool) -> f64 {
    let started = Instant::now();
    (0..200).for_each(|_| assert!(work()));
    started.elapsed().as_secs_f64() * 1e6 / 200.0
}
