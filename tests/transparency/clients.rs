//! Real clients: etcdctl, which is Go's clientv3, and the etcd-client crate.

use etcd_client::{Compare, CompareOp, GetOptions, LeaseGrantOptions, PutOptions, Txn, TxnOp, WatchOptions};
use lab::{Etcd, Levee, Output};

use crate::twins::{Twins, assert_same};

crate::on_each_etcd!(etcdctl_prints_the_same, the_etcd_client_crate_sees_the_same);

async fn etcdctl(version: &str, url: &str, command: &str) -> Output {
    let args = ["--endpoints", url, "--command-timeout=60s"].into_iter().chain(command.split(' '));
    let mut output = lab::run(lab::program(&format!("etcdctl-{version}")), args).await;
    // Its own log lines carry a time and the address.
    output.stderr = output.stderr.lines().filter(|line| !line.starts_with('{')).collect();
    output
}

async fn etcdctl_prints_the_same(version: &str) {
    let twins = Twins::start(version).await;
    let (direct, levee) = (twins.direct.url(), twins.levee.url());
    for (command, succeeds) in [
        ("put a 1", true),
        ("put a 2 --prev-kv --write-out=json", true),
        ("get a --rev=2 --write-out=fields", true),
        ("get --prefix a --consistency=s --write-out=json", true),
        ("get a --rev=99", false),
        ("put a 1 --lease=404", false),
        ("lease revoke 404", false),
        ("lease list", true),
        ("compaction 3 --physical", true),
        ("get a --rev=2", false),
        ("del a --prev-kv", true),
        ("member list --write-out=json", true),
        ("alarm list", true),
        ("user add ann:secret", true),
        ("role get missing", false),
    ] {
        let (expected, got) = tokio::join!(etcdctl(version, &direct, command), etcdctl(version, &levee, command));
        assert_same(command, &expected, &got);
        assert_eq!(got.code == Some(0), succeeds, "{command}: {got:?}");
    }

    let snapshot = twins.levee.dir().join("snapshot");
    let save = format!("snapshot save {}", snapshot.display());
    for command in ["put saved yes", "endpoint health", "endpoint status", "defrag", "lock name true", &save] {
        etcdctl(version, &levee, command).await.success();
    }
    let mut restored = Etcd::builder().version(version).start().await;
    restored.restore(&snapshot, "restored").await;
    assert_eq!(restored.etcdctl(["get", "saved"]).await.success(), "saved\nyes\n");
}

async fn the_etcd_client_crate_sees_the_same(version: &str) {
    let twins = Twins::start(version).await;
    let story = async |mut client: etcd_client::Client| {
        let mut seen = Vec::new();
        let mut see = |reply: &dyn std::fmt::Debug| seen.push(format!("{reply:?}"));
        let mut watch = client.watch("k", Some(WatchOptions::new().with_prev_key())).await.unwrap();
        see(&watch.message().await.unwrap());
        see(&client.lease_grant(600, Some(LeaseGrantOptions::new().with_id(5))).await.unwrap());
        see(&client.put("k", "1", Some(PutOptions::new().with_lease(5))).await.unwrap());
        see(&watch.message().await.unwrap());
        let lost = Txn::new().when([Compare::version("k", CompareOp::Equal, 0)]).or_else([TxnOp::get("k", None)]);
        see(&client.txn(lost).await.unwrap());
        see(&client.get("k", Some(GetOptions::new().with_revision(99))).await.unwrap_err().to_string());
        let (mut keeper, mut renewals) = client.lease_keep_alive(5).await.unwrap();
        keeper.keep_alive().await.unwrap();
        see(&renewals.message().await.unwrap());
        see(&client.campaign("vote", "me", 5).await.unwrap());
        see(&client.lease_revoke(5).await.unwrap());
        see(&watch.message().await.unwrap());
        see(&client.member_list().await.unwrap());
        seen
    };
    let (direct, proxied) = (story(twins.direct.client().await).await, story(twins.levee.client().await).await);
    assert_eq!(direct, proxied);
}

/// On a socket, and for calls to one member, clientv3 3.4 sends an `:authority` that is not one.
#[tokio::test]
async fn a_client_with_a_malformed_authority_works_over_a_socket() {
    let etcd = Etcd::start().await;
    let levee = Levee::serve(crate::LEVEE, &etcd.url()).unix_socket().start().await;
    for command in ["put a 1", "endpoint status", "lock name true"] {
        etcdctl("3.4", &levee.url(), command).await.success();
    }
}

/// A known difference: a client that follows the member list leaves levee.
#[tokio::test]
async fn the_member_list_names_etcd_and_not_levee() {
    let etcd = Etcd::start().await;
    let levee = Levee::serve(crate::LEVEE, &etcd.url()).start().await;
    let list = levee.client().await.member_list().await.unwrap();
    assert_eq!(list.members()[0].client_urls(), [etcd.url()]);
}
