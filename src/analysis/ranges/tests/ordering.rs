//! Only consecutive revisions are compared, and each is audited once.

use proptest::prelude::*;

use super::*;

fn fill(rig: &mut Rig, value: &[u8], after: i64, revision: i64) {
    rig.feed().fill(&StoredObject { key: IPS.as_bytes(), value, created: 2, revision }, after);
}

#[test]
fn a_lost_race_changes_nothing() {
    let mut rig = Rig::started("");
    for outcome in [Outcome::Conflict, Outcome::Refused, Outcome::Failed, Outcome::Unknown] {
        assert!(!rig.proxied(Write { outcome, ..swap(protobuf(SMALL, [0, 7]), 5, 20) }));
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
    fill(&mut rig, &protobuf(SMALL, [0, 1, 2]), 12, 13);
    assert_eq!(rig.log(), ["13 watch +10.0.0.3", "14 proxy +10.0.0.4"]);
}

#[test]
fn compacted_writes_leave_a_gap_and_the_right_count() {
    let mut rig = Rig::started("");
    rig.proxied(swap(protobuf(SMALL, [0, 1, 2]), 15, 20));
    rig.feed().skip(IPS.as_bytes(), Some((22, protobuf(SMALL, 0..5))), 30, "compacted");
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

#[test]
fn an_ipaddress_that_both_the_watch_and_the_proxy_bring_is_audited_once() {
    let mut rig = Rig::started("");
    rig.cidrs(&[("kubernetes", SMALL)]);
    let create = |ip: &str, revision| {
        let key = format!("/registry/ipaddresses/{ip}").into();
        Write::committed(key, Operation::Create, Some("{}".into()), revision)
    };
    rig.address("10.0.0.2", "services");
    rig.proxied(create("10.0.0.2", 13));
    rig.proxied(create("10.0.0.3", 14));
    rig.address("10.0.0.3", "services");
    rig.address("10.0.0.4", "services");
    rig.wait(5);
    rig.proxied(create("10.0.0.4", 15));
    assert_eq!(rig.log(), ["13 proxy +10.0.0.2", "14 proxy +10.0.0.3", "15 watch +10.0.0.4"]);
    assert_eq!(rig.view("kubernetes").allocations, 3);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn writes_that_come_in_any_order_from_either_side_are_each_audited_once(
        order in Just((0..40).collect::<Vec<u64>>()).prop_shuffle(),
        shed: [bool; 20],
    ) {
        let mut rig = Rig::started("");
        let revision = |write: u64| if write == 0 { 5 } else { 10 + 2 * write as i64 };
        let mut fetched = 0;
        for turn in order {
            // A watch keeps the order and brings every write; the proxy brings some, in any order.
            let write = turn / 2 + 1;
            if turn % 2 == 0 {
                fetched += 1;
                fill(&mut rig, &protobuf(SMALL, 0..=fetched), revision(fetched - 1).max(10), revision(fetched));
            } else if write % 3 > 0 {
                let swap = swap(protobuf(SMALL, 0..=write), revision(write - 1), revision(write));
                rig.proxied(Write { value: swap.value.clone().filter(|_| !shed[turn as usize / 2]), ..swap });
            }
        }
        let log: Vec<_> = rig.log().iter().map(|line| line.replace("watch", "proxy")).collect();
        let expected: Vec<_> = (1..=20).map(|write| format!("{} proxy +10.0.0.{}", revision(write), write + 1)).collect();
        prop_assert_eq!(log, expected);
    }
}
