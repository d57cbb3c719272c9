use proptest::prelude::*;
use prost::encoding;
use serde_json::{Value, json};

use super::*;

fn json_diff(old: &Value, new: &Value) -> Diff {
    diff(old.to_string().as_bytes(), new.to_string().as_bytes()).unwrap()
}

fn paths(diff: &Diff) -> Vec<String> {
    diff.changes.iter().map(|change| format!("{:?} {}", change.kind, change.path)).collect()
}

fn field(number: u32, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut message = Vec::new();
    encoding::bytes::encode(number, &bytes.as_ref().to_vec(), &mut message);
    message
}

fn message(number: u32, fields: &[Vec<u8>]) -> Vec<u8> {
    field(number, fields.concat())
}

fn stored(api_version: &str, kind: &str, fields: &[Vec<u8>]) -> Vec<u8> {
    [b"k8s\0".to_vec(), message(1, &[field(1, api_version), field(2, kind)]), message(2, fields)].concat()
}

#[test]
fn a_label_is_named_and_its_return_is_recognised() {
    let without = json!({"metadata": {"generation": 1}});
    let with = json!({"metadata": {"generation": 2, "labels": {"example.io/skip": "true"}}});
    let (set, unset) = (json_diff(&without, &with), json_diff(&with, &without));
    assert_eq!(paths(&set), [r#"Added metadata.labels["example.io/skip"]"#]);
    assert_eq!(paths(&unset), [r#"Removed metadata.labels["example.io/skip"]"#]);
    let (set, unset) = (&set.changes[0], &unset.changes[0]);
    assert_eq!((set.place, set.old, set.new), (unset.place, unset.new, unset.old));
    assert_ne!(set.old, set.new);
}

#[test]
fn bookkeeping_shows_only_when_it_is_alone() {
    let object =
        |n: u32| json!({"metadata": {"generation": n, "managedFields": [{"fieldsV1": {format!("f:k{n}"): {}}}]}});
    let diff = json_diff(&object(1), &object(2));
    assert_eq!(paths(&diff), ["Changed metadata.generation", "Changed metadata.managedFields"]);
    assert!(diff.changes.iter().all(|change| change.bookkeeping) && !diff.only_timestamps && !diff.only_order);
    assert_eq!(json_diff(&object(1), &object(1)), Diff::default());
}

#[test]
fn timestamps_are_told_from_other_changes() {
    let only = |name: &str, old: Value, new: Value| json_diff(&json!({name: old}), &json!({name: new})).only_timestamps;
    assert!(only("x", json!("2026-01-01T00:00:00Z"), json!("2026-01-01T00:00:01.5+01:00")));
    assert!(only("x", json!("2026-01-01 00:00:00 +0000 UTC"), json!("2026-01-01 00:00:01.2 +0000 UTC m=+3.1")));
    assert!(only("syncedAt", json!(1_790_000_000), json!("1790000001000")));
    assert!(!only("bytes", json!(1_790_000_000), json!(1_790_000_001)));
    assert!(!only("x", json!("2026-01-01T00:00:00Z"), json!("2026-01-01T00:00:00Z failed")));

    let stamped = |second: u32, last: u32| {
        let mut items: Vec<_> =
            (0..100).map(|n| json!({"type": format!("T{n}"), "at": format!("2026-01-01T00:00:0{second}Z")})).collect();
        items.push(json!({"type": "Last", "count": last}));
        json!({"conditions": items})
    };
    let diff = json_diff(&stamped(0, 0), &stamped(1, 0));
    assert_eq!(
        (diff.changes[0].path.as_str(), diff.omitted, diff.only_timestamps),
        ("conditions[type=T0].at", 68, true)
    );
    assert!(!json_diff(&stamped(0, 0), &stamped(1, 1)).only_timestamps, "an omitted change still counts");
}

#[test]
fn lists_are_matched_by_key_then_position() {
    let list = |old: Value, new: Value| paths(&json_diff(&json!({"l": old}), &json!({"l": new})));
    let (a, b) = (json!({"name": "a", "v": 1}), json!({"name": "b", "v": 1}));
    assert_eq!(list(json!([a, b]), json!([b, a])), ["Reordered l"]);
    assert_eq!(list(json!([1, 2, 2]), json!([2, 2, 1])), ["Reordered l"]);
    assert_eq!(list(json!([b]), json!([a, b])), ["Added l[name=a]"]);
    assert_eq!(list(json!([a, b]), json!([b])), ["Removed l[name=a]"]);
    assert_eq!(list(json!([a, b]), json!([b, {"name": "a", "v": 2}])), ["Reordered l", "Changed l[name=a].v"]);
    assert_eq!(list(json!([{"v": 1}, {"v": 5}]), json!([{"v": 1}, {"v": 6}])), ["Changed l[1].v"]);
    assert_eq!(list(json!(["x"]), json!(["x", "y"])), ["Added l"]);
    assert_eq!(list(json!(["x"]), json!(["y"])), ["Changed l"]);
    assert!(json_diff(&json!({"l": [a, b]}), &json!({"l": [b, a]})).only_order);
    assert!(!json_diff(&json!({"l": [a, b], "n": 1}), &json!({"l": [b, a], "n": 2})).only_order);
}

#[test]
fn only_keys_that_are_names_are_shown() {
    let added = |item: Value| paths(&json_diff(&json!({}), &json!({"l": [item]})));
    assert_eq!(added(json!({"key": "zone", "operator": "Exists"})), ["Added l[key=zone]"]);
    assert_eq!(added(json!({"key": "AKIAEXAMPLE"})), ["Added l[*]"]);
    assert_eq!(added(json!({"ip": "10.0.0.1"})), ["Added l[*]"]);
    assert_eq!(added(json!({"name": "user:password@host"})), ["Added l[*]"]);
    let member = |name: &str| paths(&json_diff(&json!({"m": {}}), &json!({"m": {name: 1}})));
    assert_eq!(member("a whole sentence"), ["Added m[*]"]);
    assert_eq!(member("\u{1b}[2J\""), [r#"Added m["\x1b[2J\""]"#]);
}

#[test]
fn secrets_show_no_data_keys() {
    let secret = |key: &str| stored("v1", "Secret", &[message(2, &[field(1, key), field(2, "2026-01-01T00:00:00Z")])]);
    let diff = diff(&secret("password"), &secret("token")).unwrap();
    assert_eq!(paths(&diff), ["Added data[*]", "Removed data[*]"]);
    assert!(diff.changes[0].place != diff.changes[1].place && !diff.only_timestamps);

    let secret =
        json!({"kind": "Secret", "stringData": {"password": "x"}, "metadata": {"managedFields": [{"f:password": 1}]}});
    let sealed = json!({"kind": "SealedSecret", "spec": {"encryptedData": {"password": "x"}}});
    for new in [&secret, &sealed, &json!({"spec": {"manifest": secret}})] {
        let shown = paths(&json_diff(&json!({}), new)).concat();
        assert!(shown.contains("Data[*]") && !shown.contains("password"), "{shown}");
    }
}

#[test]
fn protobuf_fields_have_their_json_names() {
    let pod = |ip: &str, seconds: u8, path: &str| {
        let volume = message(1, &[field(1, "logs"), message(2, &[message(1, &[field(1, path)])])]);
        let condition = message(2, &[field(1, "Ready"), field(4, [8, seconds])]);
        stored("v1", "Pod", &[message(2, &[volume]), message(3, &[condition, field(6, ip), field(999, ip)])])
    };
    assert_eq!(
        paths(&diff(&pod("a", 1, "/a"), &pod("b", 1, "/b")).unwrap()),
        ["Changed spec.volumes[name=logs].hostPath.path", "Changed status.#999", "Changed status.podIP"]
    );
    let stamped = diff(&pod("a", 1, "/a"), &pod("a", 2, "/a")).unwrap();
    assert_eq!(paths(&stamped), ["Changed status.conditions[type=Ready].lastTransitionTime"]);
    assert!(stamped.only_timestamps);

    let webhook = |selector: &[Vec<u8>]| {
        let webhook = message(2, &[field(1, "hook.example.io"), message(5, selector)]);
        stored("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", &[webhook])
    };
    assert_eq!(
        paths(&diff(&webhook(&[]), &webhook(&[message(2, &[field(1, "managed"), field(2, "Exists")])])).unwrap()),
        ["Added webhooks[name=hook.example.io].namespaceSelector.matchExpressions[key=managed]"]
    );
}

#[test]
fn unreadable_values_say_why() {
    assert_eq!(diff(b"k8s:enc:aescbc:v1:k:x", b"{}"), Err(Unreadable::Encrypted { provider: "aescbc" }));
    assert_eq!(diff(b"{}", b"\xd9\xd9\xf7\xa0"), Err(Unreadable::Cbor));
    assert_eq!(diff(b"{}", b"{\"a\":"), Err(Unreadable::Json));
    assert_eq!(diff(b"{}", &stored("v1", "Pod", &[])), Err(Unreadable::Mismatched));
}

#[test]
fn depth_and_work_are_bounded() {
    let deep = |leaf: u32| format!("{}{leaf}{}", "{\"a\":".repeat(20_000), "}".repeat(20_000));
    let changes = diff(deep(1).as_bytes(), deep(2).as_bytes()).unwrap().changes;
    assert_eq!(changes[0].path, ["a"; 24].join("."));
    let wide = |n: u32| json!({"l": vec![json!({"v": n}); 120_000]});
    assert_eq!(paths(&json_diff(&wide(1), &wide(2))), ["Changed l"]);
    let wide = |text: &str| message(3, &[field(1, text).repeat(9000)]);
    let (old, new) = (stored("v1", "Pod", &[wide("a")]), stored("v1", "Pod", &[wide("b")]));
    assert_eq!(paths(&diff(&old, &new).unwrap()), ["Changed status"]);
    assert_eq!(diff(&old, &stored("v1", "Pod", &[field(2, "").repeat(9000)])), Err(Unreadable::TooWide));

    let costly = |n: u32| Value::from_iter((0..8).map(|list| (format!("l{list}"), vec![json!({"v": n}); 8000])));
    let diff = json_diff(&costly(1), &costly(2));
    assert!((8..30_000).contains(&(diff.changes.len() + diff.omitted)), "later lists are reported whole");
}

#[test]
fn a_writer_is_named_only_on_evidence() {
    let entry = |name: &str, second: u32, label: &str| {
        let fields = json!({"f:metadata": {"f:labels": {".": {}, format!("f:{label}"): {}}}});
        json!({"manager": name, "operation": "Update", "time": format!("2026-01-01T00:00:0{second}Z"), "fieldsV1": fields})
    };
    let object = |labels: Value, entries: Value| json!({"metadata": {"labels": labels, "managedFields": entries}});
    let (alice, bob) = (entry("alice", 0, "a"), entry("bob", 5, "b"));
    let old = object(json!({"a": "1", "b": "1"}), json!([alice, bob]));
    let writer = |labels, entries| json_diff(&old, &object(labels, entries)).writer;
    assert_eq!(writer(json!({"a": "2", "b": "1"}), json!([entry("alice", 6, "a"), bob])).as_deref(), Some("alice"));
    assert_eq!(writer(json!({"a": "1", "b": "2"}), json!([alice, bob])).as_deref(), Some("bob"), "in the same second");
    assert_eq!(writer(json!({"b": "1"}), json!([bob])), None, "a removal");
    assert_eq!(writer(json!({"a": "1", "b": "1", "c": "1"}), json!([alice, bob])), None, "a field that nobody owns");
    assert_eq!(writer(json!({"a": "2", "b": "2"}), json!([entry("alice", 6, "a"), entry("bob", 6, "b")])), None);
}

#[test]
fn metadata_is_read_from_both_encodings() {
    let time = jiff::Timestamp::from_second(100).ok();
    let expected = Meta {
        generate_name: Some("web-".into()),
        owner: Some("ReplicaSet/web".into()),
        created: time,
        managers: vec![meta::Manager { name: "kcm".into() }],
        ..Meta::default()
    };
    let json = json!({"metadata": {
        "generateName": "web-",
        "creationTimestamp": time,
        "ownerReferences": [{"kind": "FieldNode", "name": "n"}, {"kind": "ReplicaSet", "name": "web", "controller": true}],
        "managedFields": [{"manager": "kcm", "time": time}],
    }});
    assert_eq!(meta(json.to_string().as_bytes()), Ok(expected.clone()));
    let owner = message(13, &[field(1, "ReplicaSet"), field(3, "web")]);
    let metadata = [field(2, "web-"), field(8, [8, 100]), owner, message(17, &[field(1, "kcm"), field(4, [8, 100])])];
    assert_eq!(meta(&stored("example.io/v1", "Unlisted", &[message(1, &metadata)])), Ok(expected));
}

#[test]
fn an_outline_lists_set_fields_by_size_and_no_data_keys() {
    let metadata = message(1, &[field(1, "name"), field(2, "")]);
    let secret = stored("v1", "Secret", &[metadata, message(2, &[field(1, "password"), field(2, [0; 100])])]);
    assert_eq!(outline(&secret).unwrap(), [("data".into(), 114), ("metadata.name".into(), 6)]);
    let wide = json!({"status": Value::from_iter((0..50).map(|n| (format!("f{n}"), "x".repeat(n))))});
    let fields = outline(wide.to_string().as_bytes()).unwrap();
    assert_eq!((fields.len(), &fields[0]), (32, &("status.f49".into(), 51)));
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![(0..3u8).prop_map(Value::from), "[ab]".prop_map(Value::from), Just(Value::Null)];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map("name|type|x", inner, 0..3).prop_map(Value::from_iter),
        ]
    })
}

fn any_message() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>(), 0..4).prop_recursive(5, 32, 4, |inner| {
        prop::collection::vec((1..18u32, inner), 0..4)
            .prop_map(|all| all.into_iter().flat_map(|(n, v)| field(n, v)).collect())
    })
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn json_differs_exactly_when_a_change_is_found(old in any_json(), new in any_json()) {
        let diff = json_diff(&json!({"spec": old}), &json!({"spec": new}));
        prop_assert_eq!(diff.changes.is_empty(), old == new);
        prop_assert!(diff.changes.iter().all(|change| change.old != change.new));
    }

    #[test]
    fn any_shuffle_is_one_reordering(order in Just((0..50).collect::<Vec<u32>>()).prop_shuffle()) {
        let object = |order: Vec<u32>| json!({"l": order.iter().map(|n| json!({"name": n})).collect::<Vec<_>>()});
        prop_assert_eq!(paths(&json_diff(&object((0..50).collect()), &object(order))), ["Reordered l"]);
    }

    #[test]
    fn any_protobuf_gives_printable_paths_or_an_error(old in any_message(), new in any_message()) {
        let (old, new) = (stored("v1", "Pod", &[old]), stored("v1", "Pod", &[new]));
        if let Ok(diff) = diff(&old, &new) {
            prop_assert!(diff.changes.len() <= walk::MAX_CHANGES && meta(&new).is_ok());
            prop_assert!(diff.changes.iter().all(|change| !change.path.contains(char::is_control)));
        }
    }
}
