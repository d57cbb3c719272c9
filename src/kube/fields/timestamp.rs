//! Whether a field holds a point in time.

use super::node::FieldNode;
use super::path::PathStep;
use super::schema::Type;

pub(super) fn is_timestamp(steps: &[PathStep<'_>], node: &FieldNode<'_>) -> bool {
    if matches!(node, FieldNode::Field(_, Type::Time)) {
        return true;
    }
    if node.size() > 80 {
        return false;
    }
    match (node.text(), node) {
        (Some(text), _) => is_date_and_time(&text) || is_epoch(steps, &text),
        (None, FieldNode::Json(number)) => is_epoch(steps, number),
        _ => false,
    }
}

/// RFC 3339, or what Go's `Time.String` prints.
fn is_date_and_time(text: &str) -> bool {
    const START: &[u8] = b"0000-00-00T00:00:00";
    let fits = |(byte, wanted): (&u8, &u8)| match wanted {
        b'0' => byte.is_ascii_digit(),
        b'T' => matches!(byte, b'T' | b' '),
        _ => byte == wanted,
    };
    text.as_bytes().split_at_checked(START.len()).is_some_and(|(start, rest)| {
        start.iter().zip(START).all(fits)
            && rest.iter().all(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase() || b".:+- m=".contains(byte))
    })
}

/// Seconds to nanoseconds since 1970. The name must agree, or any large counter would do.
fn is_epoch(steps: &[PathStep<'_>], text: &str) -> bool {
    let Some(PathStep::Member(name)) = steps.last() else { return false };
    let whole = text.split_once('.').map_or(text, |(whole, _)| whole);
    let lower = name.to_ascii_lowercase();
    matches!(whole.len(), 10 | 13 | 16 | 19)
        && whole.starts_with(['1', '2'])
        && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
        && (name.ends_with("At")
            || ["time", "timestamp", "-at", "_at", "heartbeat"].iter().any(|end| lower.ends_with(end))
            || names_an_occasion(name))
}

/// Such as `example.io/last-reconciled` or `lastSync`, but not `lastSyncedRevision` or `elasticity`.
fn names_an_occasion(name: &str) -> bool {
    const OCCASIONS: [&str; 5] = ["last", "updated", "sync", "synced", "reconciled"];
    const COUNTERS: [&str; 12] = [
        "bytes",
        "count",
        "generation",
        "hash",
        "id",
        "index",
        "offset",
        "revision",
        "sequence",
        "size",
        "total",
        "version",
    ];
    let (mut spaced, mut after_lower) = (String::new(), false);
    for c in name.rsplit('/').next().unwrap_or(name).chars() {
        if after_lower && c.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(c.to_ascii_lowercase());
        after_lower = c.is_ascii_lowercase();
    }
    let has = |words: &[&str]| spaced.split(|c: char| !c.is_ascii_alphabetic()).any(|word| words.contains(&word));
    has(&OCCASIONS) && !has(&COUNTERS)
}
