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
async fn piped(etcd: &Etcd, arguments: &str) -> Output {
    let script = format!(r#""$0" --endpoints "$1" get {arguments} | "$2" decode --json"#);
    lab::run("sh", ["-c", &script, lab::program("etcdctl").to_str().unwrap(), &etcd.url(), LEVEE]).await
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

    for form in
        ["", "--print-value-only", "-w json", "--hex", "--hex --print-value-only", "--print-value-only | base64"]
    {
        for encoding in ["protobuf", "json"] {
            let decoded: Value =
                piped(&etcd, &format!("/registry/ranges/{encoding} {form}")).await.success().parse().unwrap();
            let shown = ["kind", "range", "used", "capacity", "allocated"].map(|name| &decoded[name]);
            let addresses = ["10.96.0.2", "10.96.0.4", "10.96.0.10"];
            assert_eq!(json!(shown), json!(["RangeAllocation", "10.96.0.0/12", 3, 1_048_574, addresses]), "{form}");
        }
        for (arguments, after, cause) in [
            ("/registry/secrets/a/b", "", "encrypted at rest (aescbc)"),
            ("/registry/ranges/ --prefix", "", "more than one"),
            ("/registry/ranges/missing", "", "does not exist"),
            ("/registry/ranges/protobuf", "| head -c -14", "truncated"),
        ] {
            // In hexadecimal, fourteen characters are only some of the empty fields at the end.
            let after = if form.contains("hex") { after.replace("14", "41") } else { after.to_owned() };
            let refused = piped(&etcd, &format!("{arguments} {form} {after}")).await;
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
