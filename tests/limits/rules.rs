//! Holding, refusing and reloading, as an etcd client sees them.

use futures_util::future::join_all;
use lab::grpc::Connection;
use lab::proto::{self, Message};
use lab::{Etcd, Signal, wait_for, wait_until};

use crate::{KEY, commits, enforcing, metric, serve, until_metric};

const RESOURCE_EXHAUSTED: Option<u32> = Some(8);
/// One write, and then none for the rest of the test.
const REFUSING: &str = "writes_per_second = 0.001\nmax_delay = '0s'";
const HOLDING: &str = "writes_per_second = 0.001\nmax_delay = '30s'";

fn put() -> Message {
    proto::put(KEY, "v")
}

#[tokio::test]
async fn a_refusal_names_key_rule_and_limit_and_a_txn_is_refused_whole() {
    let _together = lab::together().await;
    let etcd = Etcd::start().await;
    let levee = serve(&etcd, &enforcing(REFUSING)).start().await;
    let client = Connection::open(&levee.url()).await;
    client.call("KV/Put", &put()).await.ok();

    let cold = "/registry/configmaps/default/cold";
    let nested = Message::new().bytes(2, Message::new().bytes(2, put()));
    let both = Message::new()
        .bytes(2, Message::new().bytes(2, proto::put(cold, "v")))
        .bytes(2, Message::new().bytes(4, nested));
    let refused = client.call("KV/Txn", &both).await;
    assert_eq!(refused.code(), RESOURCE_EXHAUSTED);
    let mut kv = levee.client().await;
    let message = kv.put(KEY, "v", None).await.unwrap_err().to_string();
    assert!([KEY, "calm", "0.001 writes/s per key"].iter().all(|part| message.contains(part)), "{message}");
    assert_eq!((commits(&etcd, KEY).await, commits(&etcd, cold).await), (1, 0));

    let record = wait_for("its record", async || levee.audited_writes(cold).pop()).await;
    assert_eq!((&record["outcome"], &record["rule"]), (&"refused".into(), &"calm".into()));
    kv.get(KEY, None).await.unwrap();
    assert_eq!(kv.delete(KEY, None).await.unwrap().deleted(), 1);
}

#[tokio::test]
async fn a_catch_all_rule_spares_the_quotas_that_admission_writes() {
    let _together = lab::together().await;
    let etcd = Etcd::start().await;
    let levee = serve(&etcd, &enforcing(REFUSING)).start().await;
    let mut client = levee.client().await;
    for (key, stored) in [
        ("/kubernetes.io/resourcequotas/ns/q", 3),
        ("/kubernetes.io/quota.openshift.io/clusterresourcequotas/q", 3),
        ("/openshift.io/clusterresourcequotas/q", 3),
        ("/kubernetes.io/example.io/clusterresourcequotas/q", 1),
    ] {
        for _ in 0..3 {
            _ = client.put(key, "{}", None).await;
        }
        assert_eq!(commits(&etcd, key).await, stored, "{key}");
    }
}

#[tokio::test]
async fn observing_changes_nothing_and_reports_what_it_would_have_done() {
    let _together = lab::together().await;
    let etcd = Etcd::start().await;
    let levee = serve(&etcd, &format!("[[limits.rule]]\nname = 'trial'\n{REFUSING}")).start().await;
    let client = Connection::open(&levee.url()).await;
    for _ in 0..5 {
        client.call("KV/Put", &put()).await.ok();
    }
    assert_eq!(commits(&etcd, KEY).await, 5);
    let labels = [("rule", "trial"), ("decision", "refused"), ("mode", "observe")];
    assert_eq!(metric(&levee, "levee_limit_decisions_total", &labels).await, 4.0);
}

#[tokio::test]
async fn a_held_write_is_answered_before_its_deadline_and_dropped_when_its_client_leaves() {
    let _together = lab::together().await;
    let etcd = Etcd::start().await;
    let levee = serve(&etcd, &enforcing(HOLDING)).start().await;
    let client = Connection::open(&levee.url()).await;
    client.call("KV/Put", &put()).await.ok();

    let hurried = client.call_with("KV/Put", &[("grpc-timeout", "300m")], put().framed()).await;
    assert_eq!(hurried.code(), RESOURCE_EXHAUSTED);
    assert_eq!(metric(&levee, "levee_held_seconds_bucket", &[("le", "10")]).await, 1.0, "not the rule's 30 s");

    let leaving = client.begin("KV/Put", &put()).await;
    until_metric(&levee, "levee_held_writes", &[], 1.0).await;
    leaving.cancel();
    until_metric(&levee, "levee_writes_total", &[("outcome", "failed")], 1.0).await;
    assert_eq!((metric(&levee, "levee_held_writes", &[]).await, commits(&etcd, KEY).await), (0.0, 1));
}

#[tokio::test]
async fn a_bad_file_keeps_the_rules_and_observing_frees_the_held_on_the_same_connection() {
    let _together = lab::together().await;
    let etcd = Etcd::start().await;
    let levee = serve(&etcd, &enforcing(HOLDING)).start().await;
    let client = Connection::open(&levee.url()).await;
    client.call("KV/Put", &put()).await.ok();

    let write = put();
    let held = join_all((0..10).map(|_| client.call("KV/Put", &write)));
    let reload = async {
        until_metric(&levee, "levee_held_writes", &[], 8.0).await;
        levee.write_config(&enforcing("writes_per_second = 'many'"));
        levee.logged(":5: limits.rule[0].writes_per_second").await;
        until_metric(&levee, "levee_config_ok", &[], 0.0).await;
        levee.process.signal(Signal::HUP);
        until_metric(&levee, "levee_config_reloads_total", &[("result", "failed")], 2.0).await;
        assert_eq!(metric(&levee, "levee_held_writes", &[]).await, 8.0);
        levee.write_config(&enforcing(HOLDING).replace("enforce", "observe"));
    };
    let (replies, ()) = tokio::join!(held, reload);
    assert_eq!(replies.iter().filter(|reply| reply.is_ok()).count(), 8, "two found no room to wait");
    assert_eq!(commits(&etcd, KEY).await, 9);
    until_metric(&levee, "levee_config_ok", &[], 1.0).await;
    let events = async || {
        let records = levee.audit().into_iter().filter(|record| record["type"] == "config");
        records.map(|record| record["event"].clone()).collect::<Vec<_>>()
            == ["loaded", "rejected", "rejected", "reloaded"]
    };
    wait_until("the reloads to be audited", events).await;
}

#[tokio::test]
async fn a_rule_for_a_full_etcd_starts_when_it_fills() {
    let _together = lab::together().await;
    let etcd = Etcd::builder().flags(["--quota-backend-bytes=16000000"]).start().await;
    let rule = format!("prefix = '/app/'\nper = 'resource'\noperations = ['create']\nabove_quota = 0.3\n{REFUSING}");
    let levee = serve(&etcd, &enforcing(&rule)).start().await;
    until_metric(&levee, "levee_etcd_quota_bytes", &[], 16e6).await;
    let client = Connection::open(&levee.url()).await;
    let create =
        async |n: usize, bytes| client.call("KV/Txn", &proto::swap(&format!("/app/{n}"), vec![0; bytes], 0)).await;
    for n in 0..4 {
        create(n, 1).await.ok();
    }
    let mut direct = etcd.client().await;
    for n in 0..6 {
        direct.put(format!("ballast{n}"), vec![0; 1_000_000], None).await.unwrap();
    }
    let mut n = 10;
    wait_until("creates to be refused", async || {
        n += 1;
        create(n, 1).await.code() == RESOURCE_EXHAUSTED
    })
    .await;
    client.call("KV/Put", &proto::put("/app/0", "not a create")).await.ok();
}

#[tokio::test]
async fn values_larger_than_a_byte_budgets_burst_are_paced() {
    let _together = lab::together().await;
    let etcd = Etcd::start().await;
    let levee =
        serve(&etcd, &enforcing("bytes_per_second = '200KB'\nburst_bytes = '1KB'\nmax_delay = '10s'")).start().await;
    let (client, started) = (Connection::open(&levee.url()).await, std::time::Instant::now());
    for _ in 0..4 {
        client.call("KV/Put", &proto::put(KEY, vec![0; 100_000])).await.ok();
    }
    assert!(started.elapsed().as_secs_f64() > 1.45, "three of them had to be earned first");
}

#[tokio::test]
async fn a_thousand_rules_on_a_large_txn_leave_a_lease_alone_and_still_enforce() {
    let _together = lab::together().await;
    let etcd = Etcd::start().await;
    let trials =
        (0..1000).map(|n| format!("[[limits.rule]]\nname = 'r{n}'\nmode = 'observe'\nwrites_per_second = 1000\n"));
    let config = enforcing(REFUSING) + &trials.collect::<String>();
    let levee = serve(&etcd, &config).flags(["--threads=1"]).start().await;
    let (writer, bystander) = (Connection::open(&levee.url()).await, Connection::open(&levee.url()).await);
    let puts = (0..128).map(|n| Message::new().bytes(2, proto::put(format!("{KEY}{n}"), "v")));
    let (txn, lease) =
        (puts.fold(Message::new(), |txn, put| txn.bytes(2, put)), proto::put("/registry/leases/a/b", "v"));
    let (txn, lease) = tokio::join!(writer.call("KV/Txn", &txn), bystander.call("KV/Put", &lease));
    assert!(txn.is_ok() && lease.is_ok());
    assert_eq!(metric(&levee, "levee_dropped_total", &[("stage", "limit")]).await, 127_000.0, "one key for each trial");
    assert_eq!(writer.call("KV/Put", &proto::put(format!("{KEY}127"), "v")).await.code(), RESOURCE_EXHAUSTED);
}
