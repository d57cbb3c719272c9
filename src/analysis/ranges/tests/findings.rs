//! Each finding opens for its cause, stays shut for its likeness, and closes.

use super::*;

const ENCRYPTED: Option<&str> = Some("k8s:enc:aescbc:v1:key:x");

#[test]
fn churn_is_allocating_for_no_service() {
    let mut rig = Rig::started("");
    for _ in 0..10 {
        for offset in 1..6 {
            rig.swap([0, offset]);
            rig.swap([0]);
        }
        rig.wait(1);
    }
    let summary = rig.summary("range_churn").unwrap();
    assert!(summary.contains("serviceips (10.0.0.0/27) are taken and given back 5"), "{summary}");
    rig.wait(25);
    assert_eq!(rig.summary("range_churn"), None);
}

#[test]
fn creating_and_deleting_services_however_fast_raises_nothing() {
    for encrypted in [false, true] {
        let mut rig = Rig::started("leak_grace = '2s'");
        for _ in 0..60 {
            for _ in 0..20 {
                rig.swap([0, 1]);
                match encrypted {
                    true => rig.watched(SERVICES_PATH, "default/web", ENCRYPTED),
                    false => rig.service("web", Some("10.0.0.2")),
                }
                rig.service("web", None);
                rig.swap([0]);
            }
            rig.wait(1);
            assert_eq!(rig.findings(), []);
        }
    }
}

#[test]
fn a_leak_is_named_after_its_grace_unless_a_service_cannot_be_read() {
    let mut rig = Rig::started("");
    rig.swap([0, 8]);
    rig.wait(59);
    assert_eq!(rig.summary("range_leak"), None);
    rig.wait(2);
    assert!(rig.summary("range_leak").unwrap().starts_with("10.0.0.9 is allocated in serviceips (10.0.0.0/27)"));
    assert_eq!(rig.view("serviceips").leaked, Some(1));

    rig.watched(SERVICES_PATH, "default/web", ENCRYPTED);
    let view = rig.view("serviceips");
    assert_eq!((rig.summary("range_leak"), view.leaked, view.owners_known), (None, None, false));

    rig.service("web", Some("10.0.0.9"));
    rig.wait(1);
    assert_eq!(rig.view("serviceips").leaked, Some(0));
}

#[test]
fn an_ipaddress_with_another_kind_of_parent_is_no_leak() {
    let mut rig = Rig::started("leak_grace = '1s'");
    rig.cidrs(&[("kubernetes", SMALL)]);
    rig.address("10.0.0.7", "gateways");
    rig.address("10.0.0.8", "services");
    rig.wait(3);
    assert!(rig.summary("range_leak").unwrap().starts_with("10.0.0.8 is"));
}

#[test]
fn filling_opens_at_80_percent_with_a_forecast_while_it_grows() {
    let mut rig = Rig::started("");
    for used in 2..=24 {
        assert_eq!(rig.summary("range_filling"), None);
        rig.swap(0..used);
        rig.wait(60);
    }
    let summary = rig.summary("range_filling").unwrap();
    assert!(summary.contains("80% full: 24 of 30") && summary.ends_with("full in about 6 minutes."), "{summary}");
    rig.wait(3600);
    assert!(rig.summary("range_filling").unwrap().ends_with("6 left."));
    for used in 25..=28 {
        rig.swap(0..used);
        rig.wait(1);
    }
    assert!(rig.view("serviceips").full_in_seconds.unwrap() < 60);
}

#[test]
fn a_forecast_ends_when_allocation_stops() {
    let forecasts = |rig: &Rig| {
        let in_finding = rig.summary("range_filling").unwrap().contains("will be full");
        [rig.view("serviceips").full_in_seconds.is_some(), in_finding]
    };
    // Seconds since an earlier allocation, between allocations, and until the forecast is gone.
    for (calm, pace, gone_after) in [(0, 0, 11), (1500, 0, 11), (1500, 1, 11), (0, 20, 61), (0, 60, 181)] {
        for churning in [false, true] {
            let mut rig = Rig::started("");
            rig.swap(0..2);
            rig.wait(calm);
            for used in 3..=28 {
                rig.wait(pace);
                assert!(used < 25 || forecasts(&rig) == [true; 2], "at {used}, one every {pace} s");
                rig.swap(0..used);
            }
            rig.swap(0..29);
            for second in 1..200 {
                rig.swap(0..28 + u64::from(churning));
                rig.swap(0..28);
                rig.wait(1);
                assert!(second < gone_after || forecasts(&rig) == [false; 2], "{second} s after one every {pace} s");
            }
        }
    }
    let mut rig = Rig::started("");
    (2..=30).for_each(|used| rig.swap(0..used));
    assert_eq!(forecasts(&rig), [false; 2], "it is full already");
}

#[test]
fn servicecidrs_of_a_family_fill_up_together_and_overlaps_count_once() {
    let mut rig = Rig::started("");
    let overlapping = [("inner", "10.0.0.0/28"), ("kubernetes", SMALL), ("same", SMALL)];
    rig.cidrs(&overlapping);
    (1..=23).for_each(|host| rig.address(&format!("10.0.0.{host}"), "services"));
    let inner = rig.view("inner");
    assert_eq!((inner.used, inner.capacity, inner.within.as_deref()), (14, 14, Some("kubernetes")));
    assert_eq!(rig.summary("range_filling"), None);
    rig.address("10.0.0.24", "services");
    assert!(rig.summary("range_filling").unwrap().starts_with("kubernetes (10.0.0.0/27) is 80% full"));
    rig.cidrs(&[("kubernetes", SMALL), ("more", "10.1.0.0/24")]);
    assert_eq!(rig.summary("range_filling"), None);
}

#[test]
fn a_changed_range_is_open_while_services_lie_outside() {
    let mut rig = Rig::started("");
    rig.swap_value(protobuf("192.152.183.0/24", []));
    rig.wait(3600);
    let expected = "The range of serviceips changed from 10.0.0.0/27 to 192.152.183.0/24, and 1 Service lies \
        outside it: default/kubernetes.";
    assert_eq!(rig.summary("range_changed").unwrap(), expected);
    rig.service("kubernetes", None);
    assert_eq!(rig.summary("range_changed"), None);
}

#[test]
fn a_mismatch_is_with_the_settings_or_with_an_apiservers_flag() {
    assert_eq!(Rig::started("expected_service_cidrs = ['10.0.0.0/27']").summary("range_mismatch"), None);
    let summary = Rig::started("expected_service_cidrs = ['10.0.0.0/24']").summary("range_mismatch").unwrap();
    assert!(summary.contains("serviceips (10.0.0.0/27), but levee is set to expect 10.0.0.0/24"), "{summary}");

    let mut rig = Rig::started("");
    rig.cidrs(&[("kubernetes", SMALL)]);
    let message = "The default ServiceCIDR [10.0.0.0/27] does not match the controller flag configurations \
        [10.9.0.0/24 fd00::/108]";
    let event = json!({"reason": "KubernetesDefaultServiceCIDRInconsistent", "message": message}).to_string();
    rig.watched("events/default/", "kubernetes.17a", Some(&event));
    assert!(rig.summary("range_mismatch").unwrap().contains("10.9.0.0/24 and fd00::/108, but"));
    rig.cidrs(&[("kubernetes", "10.9.0.0/24")]);
    assert_eq!(rig.summary("range_mismatch"), None);
}

#[test]
fn nothing_is_called_churn_while_services_have_never_been_listed() {
    let mut rig = Rig::new("");
    rig.load(10, (5, protobuf(SMALL, [0])), vec![SERVICES_PATH]);
    for _ in 0..10 {
        for offset in 1..6 {
            rig.swap([0, offset]);
            rig.swap([0]);
        }
        rig.wait(1);
    }
    assert_eq!((rig.view("serviceips").releases, rig.summary("range_churn")), (50, None));
}
