//! Ranges of etcd keys.

use bytes::Bytes;

/// From `start` up to but not including `end`, or to the last key if there is no end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeyRange {
    pub(crate) start: Bytes,
    pub(crate) end: Option<Bytes>,
}

impl KeyRange {
    /// etcd has no empty key.
    pub(crate) const ALL: Self = Self { start: Bytes::from_static(b"\0"), end: None };

    /// As etcd reads a request: no `range_end` means one key, and a NUL means no end.
    pub(crate) fn new(key: &[u8], range_end: &[u8]) -> Self {
        let start = if key.is_empty() { Self::ALL.start } else { Bytes::copy_from_slice(key) };
        let end = if range_end.is_empty() { [&start, &b"\0"[..]].concat() } else { range_end.to_vec() };
        Self { start, end: (end != b"\0").then(|| end.into()) }
    }

    /// The keys that start with `prefix`, which ends in a slash or a dot.
    pub(crate) fn under(prefix: &[u8]) -> Self {
        let mut end = prefix.to_vec();
        end.last_mut().into_iter().for_each(|last| *last += 1);
        Self::new(prefix, &end)
    }

    pub(crate) fn range_end(&self) -> &[u8] {
        self.end.as_deref().unwrap_or(b"\0")
    }

    pub(crate) fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && self.end.as_ref().is_none_or(|end| *key < **end)
    }
}

/// Ranges in ascending order, no two of which touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct KeySet(Vec<KeyRange>);

impl FromIterator<KeyRange> for KeySet {
    fn from_iter<I: IntoIterator<Item = KeyRange>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| range.contains(&range.start)).collect();
        ranges.sort_by(|a, b| a.start.cmp(&b.start));
        ranges.dedup_by(|next, kept| {
            let touches = kept.end.as_ref().is_none_or(|end| next.start <= *end);
            if touches {
                kept.end = kept.end.take().zip(next.end.take()).map(|(a, b)| a.max(b));
            }
            touches
        });
        Self(ranges)
    }
}

impl KeySet {
    pub(crate) fn ranges(&self) -> &[KeyRange] {
        &self.0
    }

    pub(crate) fn is_all(&self) -> bool {
        self.0 == [KeyRange::ALL]
    }

    pub(crate) fn contains(&self, key: &[u8]) -> bool {
        let starting_before = self.0.partition_point(|range| *range.start <= *key);
        starting_before.checked_sub(1).and_then(|last| self.0.get(last)).is_some_and(|range| range.contains(key))
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        let mut left = Vec::new();
        for range in &self.0 {
            let mut start = Some(&range.start);
            let ends_after = |cut: &&KeyRange| cut.end.as_ref().is_none_or(|end| *end > range.start);
            let starts_before = |cut: &&KeyRange| range.end.as_ref().is_none_or(|end| cut.start < *end);
            for cut in other.0.iter().skip(other.0.partition_point(|cut| !ends_after(&cut))).take_while(starts_before) {
                let before = start.filter(|start| **start < cut.start);
                left.extend(before.map(|start| KeyRange { start: start.clone(), end: Some(cut.start.clone()) }));
                start = cut.end.as_ref();
            }
            let rest = start.filter(|start| range.contains(start));
            left.extend(rest.map(|start| KeyRange { start: start.clone(), end: range.end.clone() }));
        }
        Self(left)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_difference_holds_the_keys_of_one_side_only(
            sides in prop::array::uniform2(prop::collection::vec(("[a-c]{0,2}", "[\0a-c]{0,2}"), 0..5)),
            key in "[a-c]{1,3}",
        ) {
            let sides = sides.map(|side| side.iter().map(|(a, b)| KeyRange::new(a.as_bytes(), b.as_bytes())).collect::<Vec<_>>());
            let [ours, theirs] = sides.each_ref().map(|side| side.iter().any(|range| range.contains(key.as_bytes())));
            let [all, less] = sides.map(KeySet::from_iter);
            prop_assert_eq!(all.without(&less).contains(key.as_bytes()), ours && !theirs);
            prop_assert_eq!(all.without(&less), all.without(&less).0.into_iter().collect());
        }
    }
}
