//! `levee decode` and `levee diff`, on what the real etcdctl prints.

use std::path::{Path, PathBuf};

use lab::proto::Message;
use lab::{Etcd, Output};
use serde_json::{Value, json};

use crate::support::{LEVEE, bitmap};

fn stored(kind: &str, object: Message) -> Vec<u8> {
    let type_meta = Message::new().bytes(1, "v1").bytes(2, kind);
    Message::new().raw(b"k8s\0").bytes(1, type_meta.0).bytes(2, object.0).bytes(3, "").bytes(4, "").0
}

fn file(dir: &Path, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    std::fs::write(dir.join(name), contents).unwrap();
    dir.join(name)
}

async fn levee(words: &[&str], files: &[&PathBuf]) -> Output {
    lab::run(LEVEE, words.iter().copied().chain(files.iter().map(|file| file.to_str().unwrap()))).await
}

/// `etcdctl get ARGUMENTS | levee decode --json`
async fn piped(etcdctl: &str, etcd: &Etcd, arguments: &str) -> Output {
    let script = format!(r#""$0" --endpoints "$1" get {arguments} | "$2" decode --json"#);
    lab::run("sh", ["-c", &script, lab::program(etcdctl).to_str().unwrap(), &etcd.url(), LEVEE]).await
}

#[tokio::test]
async fn every_output_of_etcdctl_is_decoded_or_refused_with_its_cause() {
    let etcd = Etcd::start().await;
    let mut client = etcd.client().await;
    // The data ends in a line feed, as etcdctl's output does.
    let object = Message::new().bytes(1, "").bytes(2, "10.96.0.0/12").bytes(3, [0x02, 0x0a]);
    client.put("/registry/ranges/protobuf", stored("RangeAllocation", object), None).await.unwrap();
    client.put("/registry/ranges/json", bitmap("10.96.0.0/12", [1, 3, 9]), None).await.unwrap();
    client.put("/registry/secrets/a/b", b"k8s:enc:aescbc:v1:key:\xff\x00".to_vec(), None).await.unwrap();

    client.put("plain", r#"{"range":"a-b","header":{},"metadata":7}"#, None).await.unwrap();
    client.put("/text/a", "some words", None).await.unwrap();

    let forms = [
        "",
        "--print-value-only",
        "-w json",
        "-w fields",
        "-w protobuf",
        "--hex",
        "--hex --print-value-only",
        "--print-value-only | base64",
        "-w protobuf | base64",
    ];
    for (etcdctl, form) in ["etcdctl-3.4", "etcdctl-3.5"].into_iter().flat_map(|tool| forms.map(|form| (tool, form))) {
        let plain: Value = piped(etcdctl, &etcd, &format!("plain {form}")).await.success().parse().unwrap();
        assert_eq!((&plain["kind"], &plain["fields"][0]["path"]), (&Value::Null, &json!("range")), "{form}");
        for encoding in ["protobuf", "json"] {
            let decoded: Value =
                piped(etcdctl, &etcd, &format!("/registry/ranges/{encoding} {form}")).await.success().parse().unwrap();
            let shown = ["kind", "range", "used", "capacity", "allocated"].map(|name| &decoded[name]);
            let addresses = ["10.96.0.2", "10.96.0.4", "10.96.0.10"];
            assert_eq!(json!(shown), json!(["RangeAllocation", "10.96.0.0/12", 3, 1_048_574, addresses]), "{form}");
        }
        for (arguments, after, cause) in [
            ("/registry/secrets/a/b", "", "encrypted at rest (aescbc)"),
            ("/registry/ranges/ --prefix", "", "more than one"),
            ("/registry/ranges/missing", "", "does not exist"),
            ("/registry/ranges/json --keys-only", "", if form.contains("value") { "" } else { "--keys-only" }),
            ("/text/a", "", "not Kubernetes protobuf"),
            ("/registry/ranges/protobuf", "| head -c -14", "truncated"),
        ] {
            // In hexadecimal, fourteen characters are only some of the empty fields at the end.
            let after = if form.contains("hex") { after.replace("14", "41") } else { after.to_owned() };
            // `-w fields` ends with 40 bytes about the reply.
            let after = if form.contains("fields") { after.replace("14", "54") } else { after };
            let refused = piped(etcdctl, &etcd, &format!("{arguments} {form} {after}")).await;
            assert_eq!((refused.code, &*refused.stdout), (Some(1), ""), "{arguments} {form}");
            assert!(refused.stderr.contains(cause), "{arguments} {form}: {}", refused.stderr);
        }
    }
}

#[tokio::test]
async fn a_bitmap_is_shown_as_runs_and_two_as_what_changed() {
    let dir = lab::scratch();
    let old = file(dir.path(), "old", bitmap("10.192.0.0/10", [0, 1, 2, 9, 4_194_301]));
    let new = file(dir.path(), "new", bitmap("10.192.0.0/10", [0, 1, 2, 300, 301, 4_194_301]));
    insta::assert_snapshot!(levee(&["decode"], &[&old]).await.success(), @r"
    Kind         RangeAllocation (v1)
    Size         682.8 KiB of JSON
    Range        10.192.0.0/10
    Used         5 of 4,194,302 addresses (under 0.1%)
    Free         4,194,297
    Allocated    10.192.0.1-10.192.0.3, 10.192.0.10, 10.255.255.254
    ");
    insta::assert_snapshot!(levee(&["diff"], &[&old, &new]).await.success(), @r"
    Range        10.192.0.0/10
    Used         6 of 4,194,302 addresses (under 0.1%)
    Allocated    10.192.1.45-10.192.1.46
    Released     10.192.0.10
    ");
    let diff: Value = levee(&["diff", "--json"], &[&old, &new]).await.success().parse().unwrap();
    assert_eq!(
        (&diff["allocated"], &diff["released"]),
        (&json!(["10.192.1.45", "10.192.1.46"]), &json!(["10.192.0.10"]))
    );
    assert_eq!(levee(&["diff", "-", "-"], &[]).await.code, Some(2));
}

#[tokio::test]
async fn other_kinds_are_shown_by_their_fields_and_a_secret_gives_nothing_away() {
    let secret = |label: &str, password: &str| {
        let entry = |key: &str, value: &str| Message::new().bytes(1, key).bytes(2, value).0;
        let metadata = Message::new().bytes(1, "db").bytes(3, "shop").bytes(11, entry("tier", label));
        stored("Secret", Message::new().bytes(1, metadata.0).bytes(2, entry("password", password)))
    };
    let dir = lab::scratch();
    let (old, new) = (file(dir.path(), "old", secret("a", "hunter2")), file(dir.path(), "new", secret("b", "hunter3")));
    let yaml =
        |password| format!("apiVersion: v1\ndata:\n  password: {password}\nkind: Secret\nmetadata:\n  name: db\n");
    let (old_yaml, new_yaml) = (file(dir.path(), "a", yaml("hunter2")), file(dir.path(), "b", yaml("hunter3")));
    let broken = file(dir.path(), "broken", yaml("[hunter2"));

    assert!(levee(&["decode"], &[&old]).await.success().contains("Secret (v1) shop/db"));
    assert!(levee(&["diff"], &[&old, &new]).await.success().contains("metadata.labels"));
    assert!(levee(&["diff"], &[&old_yaml, &new_yaml]).await.success().contains("data"));
    for (command, files) in [
        ("decode", &[&old][..]),
        ("decode", &[&old_yaml]),
        ("decode", &[&broken]),
        ("diff", &[&old, &new]),
        ("diff", &[&old_yaml, &new_yaml]),
    ] {
        for words in [&[command][..], &[command, "--json"]] {
            let Output { stdout, stderr, .. } = levee(words, files).await;
            let printed = stdout + &stderr;
            assert!(!printed.is_empty() && !printed.contains("hunter") && !printed.contains("password"), "{printed}");
        }
    }
}

async fn decode(contents: impl AsRef<[u8]>) -> Output {
    let dir = lab::scratch();
    levee(&["decode"], &[&file(dir.path(), "input", contents)]).await
}

async fn diff(old: impl AsRef<[u8]>, new: impl AsRef<[u8]>) -> String {
    let dir = lab::scratch();
    levee(&["diff"], &[&file(dir.path(), "old", old), &file(dir.path(), "new", new)]).await.success()
}

#[tokio::test]
async fn a_hexdump_is_read_with_its_repeated_lines() {
    // As `hexdump -C` printed it.
    let dump = r#"me@node:~$ hexdump -C value
00000000  6b 38 73 00 0a 15 0a 02  76 31 12 0f 52 61 6e 67  |k8s.....v1..Rang|
00000010  65 41 6c 6c 6f 63 61 74  69 6f 6e 12 75 12 0c 31  |eAllocation.u..1|
00000020  30 2e 39 36 2e 30 2e 30  2f 31 32 1a 65 01 00 00  |0.96.0.0/12.e...|
00000030  00 00 00 00 00 00 00 00  00 00 00 00 00 00 00 00  |................|
*
00000090  00 01 1a 00 22 00                                 |....".|
00000096
me@node:~$ "#;
    assert!(decode(dump).await.success().contains("Allocated    10.96.0.1, 10.96.3.33\n"));
    assert!(decode(dump.replace("*\n", "")).await.stderr.contains("the hexdump is damaged"));
    assert!(decode(dump.replace("*\n000000", "*\nffffff")).await.stderr.contains("limit of 16 MiB"));
}

#[tokio::test]
async fn any_json_is_compared_by_its_values_and_not_its_spelling() {
    let stored = r#"{"cidr":"\u003c","slots":[{"a":1.0,"b":2},{"a":3}]}"#;
    let edited = "{\n  \"slots\": [{\"a\": 3}, {\"b\": 2, \"a\": 1.00}],\n  \"cidr\": \"<\"\n}";
    assert_eq!(diff(stored, edited).await, "Kind         not a Kubernetes object\nReordered    slots\n");
    let yaml = "kind: X\nmetadata:\n  commit: 5e84729\n";
    assert!(diff(yaml, r#"{"kind":"X","metadata":{"commit":"5e84729"}}"#).await.ends_with("No field differs.\n"));
    assert!(diff(r#"[{"a":1}]"#, r#"[{"a":2}]"#).await.contains("items[0].a"));
}

#[tokio::test]
async fn what_etcd_can_hold_is_read_and_what_is_past_a_limit_is_refused() {
    let nested = |depth: usize| format!("{}1{}", "[".repeat(depth - 1), "]".repeat(depth - 1));
    let yaml = |spec: &str| format!("apiVersion: v1\nkind: X\nmetadata: {{name: a}}\nspec: {spec}\n");
    let json = |spec: &str| format!(r#"{{"spec":{spec}}}"#);
    let entry = |n| Message::new().bytes(1, format!("key-{n}")).0;
    let config_map = |keys| stored("ConfigMap", (0..keys).fold(Message::new(), |all, n| all.bytes(2, entry(n))));
    assert!(diff(config_map(20_000), config_map(20_001)).await.contains("Changed      data\n"));
    for input in [json(&nested(10_000)), yaml(&nested(1000))] {
        assert!(decode(input).await.success().contains("spec"));
    }
    let full = Message::new().bytes(2, "10.0.0.0/8").bytes(3, vec![0xff; (1 << 19) + 1]);
    for (input, cause) in [
        (json(&nested(10_001)).into(), "limit of 10,000 levels"),
        (json(&"1".repeat(17 << 20)).into(), "limit of 16 MiB"),
        (yaml(&nested(1001)).into(), "limit of 1,000 levels"),
        (yaml(&nested(100_000)).into(), "limit of 1,000 levels"),
        (yaml(&format!("[&a {}{}]", "x".repeat(100_000), ", *a".repeat(20_000))).into(), "aliases included"),
        (stored("RangeAllocation", full), "limit of 4,194,304 allocations"),
    ] {
        let refused = decode(input).await;
        assert!(refused.code == Some(1) && refused.stderr.contains(cause), "{cause}: {refused:?}");
    }
    assert!(levee(&["decode", "/dev/zero"], &[]).await.stderr.contains("limit of 64 MiB"));
}

#[tokio::test]
async fn a_name_that_is_a_credential_is_never_shown() {
    let dir = lab::scratch();
    let forms: [fn(&str) -> Vec<u8>; 4] = [
        |name| {
            let token = stored("OAuthAccessToken", Message::new().bytes(1, Message::new().bytes(1, name).0));
            [format!("/openshift.io/oauth/accesstokens/{name}\n").into(), token].concat()
        },
        |name| format!("/other/{name}\n{}", json!({"kind": "OAuthAuthorizeToken", "metadata": {"name": name}})).into(),
        |name| json!({"kind": "OAuthAccessTokenList", "items": [{"metadata": {"name": name}}]}).to_string().into(),
        |name| format!("kind: X\nmetadata:\n  ownerReferences: [{{kind: OAuthAccessToken, name: {name}}}]\n").into(),
    ];
    for form in forms {
        let (old, new) = (file(dir.path(), "old", form("hunter2")), file(dir.path(), "new", form("hunter3")));
        for (command, files) in [("decode", &[&old][..]), ("diff", &[&old, &new])] {
            for words in [&[command][..], &[command, "--json"]] {
                let printed = levee(words, files).await.success();
                assert!(!printed.contains("hunter"), "{printed}");
            }
        }
    }
}
