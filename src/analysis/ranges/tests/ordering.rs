//! Only consecutive revisions are compared.

use super::*;
use crate::model::Outcome;

#[test]
fn a_lost_race_changes_nothing() {
    let mut rig = Rig::started("");
    for outcome in [Outcome::Conflict, Outcome::Refused, Outcome::Failed, Outcome::Unknown] {
        assert!(!rig.proxied(Write { outcome, revision: None, ..swap(protobuf(SMALL, [0, 7]), 5, 20) }));
    }
    rig.swap([0, 1]);
    assert_eq!(rig.log(), ["12 proxy +10.0.0.2"]);
}

#[test]
fn without_the_earlier_revision_no_address_is_named() {
    let mut rig = Rig::started("");
    rig.proxied(swap(protobuf(SMALL, [0, 1, 2]), 15, 20));
    rig.proxied(swap(protobuf(SMALL, [0, 1, 2, 3]), 20, 25));
    assert_eq!(rig.log(), [""; 0]);
    rig.wait(4);
    assert_eq!(rig.log(), ["20 proxy ?", "25 proxy +10.0.0.4"]);
    assert_eq!(rig.view("serviceips").used, 4);
}

#[test]
fn a_plain_put_is_compared_only_if_no_revision_went_unseen() {
    let mut rig = Rig::started("");
    let put = |key: &'static str, offsets: &[u64], revision| {
        Write::committed(key.into(), Operation::Put, Some(protobuf(SMALL, offsets.to_vec())), revision)
    };
    rig.proxied(put("other", &[], 11));
    rig.proxied(put(IPS, &[0, 1], 12));
    rig.proxied(put(IPS, &[0, 1, 2, 3], 14));
    assert_eq!(rig.log(), ["12 proxy +10.0.0.2"]);
    rig.commit(&swap(protobuf(SMALL, [0, 1, 2]), 12, 13));
    assert_eq!(rig.log(), ["13 watch +10.0.0.3", "14 proxy +10.0.0.4"]);
}

#[test]
fn compacted_writes_leave_a_gap_and_the_right_count() {
    let mut rig = Rig::started("");
    rig.proxied(swap(protobuf(SMALL, [0, 1, 2]), 15, 20));
    rig.load(30, (22, protobuf(SMALL, 0..5)), Vec::new());
    rig.proxied(swap(protobuf(SMALL, 0..6), 22, 31));
    assert_eq!(rig.log(), ["gap", "20 proxy ?", "31 proxy +10.0.0.6"]);
    assert_eq!(rig.view("serviceips").used, 6);
}

#[test]
fn an_unreadable_value_hides_the_range_until_a_readable_one_comes() {
    let mut rig = Rig::started("");
    rig.swap_value("k8s:enc:aescbc:v1:key:x".into());
    assert_eq!(rig.views(), []);
    rig.swap([0, 1]);
    rig.swap([0]);
    assert_eq!(rig.log(), ["12 proxy ?", "13 proxy ?", "14 proxy -10.0.0.2"]);
}
