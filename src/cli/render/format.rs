//! Figures as people say them.

use jiff::Timestamp;

pub(crate) fn count(number: impl Into<u128>) -> String {
    let digits = number.into().to_string();
    let mut out = String::new();
    for (index, digit) in digits.chars().enumerate() {
        out.extend((index > 0 && (digits.len() - index).is_multiple_of(3)).then_some(','));
        out.push(digit);
    }
    out
}

/// `1 write`, `2 writes`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub(crate) fn bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

pub(crate) fn rate(per_second: f64) -> String {
    match per_second {
        ..=0.0 => "0".into(),
        ..0.05 => "<0.1".into(),
        ..99.95 => format!("{per_second:.1}"),
        _ => count(per_second.round() as u64),
    }
}

pub(crate) fn duration(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds % 86400 / 3600),
    }
}

pub(crate) fn between(earlier: Timestamp, later: Timestamp) -> String {
    duration(later.duration_since(earlier).as_secs())
}

/// To the second, in a form that `levee audit --since` takes.
pub(crate) fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// The first few of `total` things, and how many more there are.
pub(crate) fn some_of(listed: &[String], total: u64, most: usize) -> String {
    let shown = listed.get(..most).unwrap_or(listed);
    match total.saturating_sub(shown.len() as u64) {
        0 => shown.join(", "),
        more => format!("{} and {} more", shown.join(", "), count(more)),
    }
}

/// Rounds neither to 0% while something is used nor to 100% while something is free.
pub(crate) fn percent(part: u64, whole: u64) -> String {
    match part as f64 * 100.0 / whole.max(1) as f64 {
        share if part > 0 && share < 0.1 => "<0.1%".into(),
        share if part < whole && share > 99.9 => ">99.9%".into(),
        share => format!("{share:.1}%"),
    }
}

/// The last `width` values as bars, scaled to the highest of them.
pub(crate) fn sparkline(values: &[f32], width: usize) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let values = &values[values.len().saturating_sub(width)..];
    let peak = values.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    let bar = |value: &f32| if *value > 0.0 { BARS[((value / peak * 7.0).round() as usize).min(7)] } else { '·' };
    values.iter().map(bar).collect()
}
