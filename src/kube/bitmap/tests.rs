use std::collections::BTreeSet;

use proptest::collection::btree_set;
use proptest::prelude::*;

use super::samples::{json, protobuf};
use super::*;

const TEN: &str = "10.192.0.0/10";
const TOP: u64 = 4_194_301;

fn described(old: &Bytes, new: &Bytes) -> String {
    let Changes { allocated, released } = changes(old, new).unwrap();
    let signed = |sign, named: Named| named.items.into_iter().map(move |item| format!("{sign}{item}"));
    signed('+', allocated).chain(signed('-', released)).collect::<Vec<_>>().join(" ")
}

fn edited(value: &Bytes, from: &str, to: &str) -> Bytes {
    str::from_utf8(value).unwrap().replacen(from, to, 1).into()
}

#[test]
fn one_bit_in_700_kb_of_json_is_named_as_the_bitmap_grows_and_shrinks() {
    let full = json(TEN, [0, TOP]);
    assert!(full.len() > 699_000);
    assert_eq!(described(&full, &json(TEN, [0, 175_444, TOP])), "+10.194.173.85");
    // Each of these lengths shifts the base64 differently.
    for (top, address) in [(TOP - 8, "10.255.255.246"), (TOP - 16, "10.255.255.238"), (TOP - 24, "10.255.255.230")] {
        let (short, long) = (json(TEN, [0, top]), json(TEN, [0, top, TOP]));
        assert_eq!(described(&short, &long), "+10.255.255.254");
        assert_eq!(described(&long, &short), "-10.255.255.254");
        assert_eq!(described(&full, &short), format!("+{address} -10.255.255.254"));
    }
    assert_eq!(described(&full, &json(TEN, [])), "-10.192.0.1 -10.255.255.254");
}

#[test]
fn unchanged_base64_is_not_decoded_and_changed_base64_is_checked() {
    let damaged = |value| edited(&value, "AAAAAAAA", "AAAA!!!!");
    let (old, new) = (json(TEN, [TOP]), json(TEN, [9, TOP]));
    assert_eq!(described(&damaged(old.clone()), &damaged(new.clone())), "+10.192.0.10");
    assert_eq!(changes(&old, &damaged(new)), Err(Error::Base64));
    assert_eq!(Bitmap::read(&damaged(old)).err(), Some(Error::Base64));
}

#[test]
fn json_in_another_layout_gives_the_same_answer() {
    let (old, new) = (json(TEN, [99_999]), json(TEN, [0, 1, 2, 3, 4, 5, 6, 7, 99_999]));
    let expected = described(&old, &new);
    let long_tail = format!("\",\"note\":\"{}\"}}", "A".repeat(2002));
    for (from, to) in
        [("\"}", "\",\"more\":\"AA\"}"), ("\"}", &long_tail), ("\"data\":", "\"data\": "), ("AA", "A\\u0041")]
    {
        assert_eq!(described(&old, &edited(&new, from, to)), expected, "{to}");
        assert_eq!(described(&edited(&old, from, to), &new), expected, "{to}");
    }
    let custom = r#"{"data":"Aw==","kind":"RangeAllocation","metadata":{},"range":"1000000000-1999999999/10000"}"#;
    let none = r#"{"data":null,"kind":"RangeAllocation","range":"1000000000-1999999999/10000"}"#;
    assert_eq!(described(&none.into(), &custom.into()), "+1000000000/10000 +1000010000/10000");
}

#[test]
fn a_new_range_is_compared_by_address() {
    let (old, new) = (protobuf("10.0.1.0/24", [0, 1]), protobuf("10.0.0.0/16", [0, 256]));
    assert_eq!(described(&old, &new), "+10.0.0.1 -10.0.1.2");
}

#[test]
fn a_repair_is_counted_whole_and_named_in_part() {
    let Changes { allocated, .. } = changes(&protobuf(TEN, []), &protobuf(TEN, 0..5000)).unwrap();
    assert_eq!((allocated.items.len(), allocated.total), (MAX_NAMED, 5000));
}

#[test]
fn only_a_single_allocation_takes_one() {
    let old = protobuf(TEN, [1, 2]);
    assert!(takes_one(&old, &protobuf(TEN, [1, 2, 900])));
    for offsets in [&[1, 2][..], &[1], &[1, 3], &[1, 2, 3, 4]] {
        assert!(!takes_one(&old, &protobuf(TEN, offsets.iter().copied())), "{offsets:?}");
    }
    assert!(!takes_one(&old, &protobuf("10.192.0.0/12", [1, 2, 3])));
    assert!(!takes_one(&old, &"k8s:enc:aescbc:v1:key:x".into()));
}

#[test]
fn what_is_no_bitmap_is_refused_with_its_cause() {
    let cause = |value: Bytes| Bitmap::read(&value).unwrap_err();
    assert_eq!(cause(protobuf("10.0.0.0/27", [40])), Error::Oversized("10.0.0.0/27".parse().unwrap()));
    assert_eq!(cause(protobuf("9-1", [])), Error::Range("9-1".into()));
    assert_eq!(cause(r#"{"kind":"Pod"}"#.into()), Error::OtherKind);
    assert_eq!(cause(json(TEN, [999]).slice(..150)), Error::TruncatedJson);
    assert_eq!(cause("k8s:enc:kms:v2:x".into()), Error::Encrypted);
}

fn offsets() -> impl Strategy<Value = BTreeSet<u64>> {
    prop_oneof![btree_set(0..70_u64, 0..40), btree_set(0..5000_u64, 0..40), btree_set(0..400_000_u64, 0..40)]
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn the_fast_diff_agrees_with_a_difference_of_sets(old in offsets(), flipped in offsets(), as_json: [bool; 2]) {
        let new = &old ^ &flipped;
        let store = |set: &BTreeSet<u64>, as_json| {
            if as_json { json(TEN, set.clone()) } else { protobuf(TEN, set.clone()) }
        };
        let range: Range = TEN.parse().unwrap();
        let items = |set: BTreeSet<u64>| set.into_iter().map(|offset| range.item(offset)).collect::<Vec<_>>();
        let found = changes(&store(&old, as_json[0]), &store(&new, as_json[1])).unwrap();
        prop_assert_eq!(found.allocated.items, items(&new - &old));
        prop_assert_eq!(found.released.items, items(&old - &new));

        let bitmap = Bitmap::read(&store(&new, as_json[1])).unwrap();
        prop_assert_eq!(&bitmap.with_offsets(|offsets| offsets.collect::<BTreeSet<_>>()), &new);
        for offset in &old | &flipped {
            prop_assert_eq!(bitmap.contains(range.item(offset)), new.contains(&offset));
        }
    }

    #[test]
    fn a_damaged_value_reads_the_same_by_the_fast_way_and_the_careful_one(
        at: prop::sample::Index,
        byte in prop_oneof![any::<u8>(), Just(b'='), Just(b'"'), Just(b'B')],
        cut: bool,
        as_json: bool,
    ) {
        let good = if as_json { json(TEN, [3, 9000]) } else { protobuf(TEN, [3, 9000]) };
        let (mut bad, at) = (good.to_vec(), at.index(good.len()));
        if cut { bad.truncate(at) } else { bad[at] = byte }
        let listed = |bitmap: Bitmap| (bitmap.range, bitmap.with_offsets(|offsets| offsets.collect::<Vec<_>>()));
        let fast = Bitmap::read(&good).unwrap().followed_by(&bad.clone().into(), Changes::add);
        prop_assert_eq!(fast.map(|(bitmap, _)| listed(bitmap)), Bitmap::read(&bad.into()).map(listed));
    }
}
