//! Every RPC, succeeding and failing.

use lab::grpc::Connection;
use lab::proto::{Message, key, prefix, put, swap, watch};

use crate::twins::{Twins, without};

crate::on_each_etcd!(every_rpc_answers_the_same);

const INVALID_ARGUMENT: Option<u32> = Some(3);
const NOT_FOUND: Option<u32> = Some(5);
const FAILED_PRECONDITION: Option<u32> = Some(9);
const OUT_OF_RANGE: Option<u32> = Some(11);

fn m() -> Message {
    Message::new()
}

async fn every_rpc_answers_the_same(version: &str) {
    let twins = Twins::start(version).await;
    kv(&twins).await;
    leases(&twins).await;
    watches(&twins).await;
    locks_and_elections(&twins).await;
    maintenance(&twins).await;
    snapshot(&twins).await;
    crate::auth::every_auth_rpc(&twins).await;
    cluster(&twins).await;

    // etcd lists its methods in its metrics from the start, so it can say whether any was left out.
    let metrics = twins.direct.metrics().await;
    let methods = metrics.series("grpc_server_started_total", &[]);
    let uncalled: Vec<_> = methods.iter().filter(|method| method.value == 0.0).map(|method| &method.labels).collect();
    assert!(methods.len() >= 40 && uncalled.is_empty(), "of {}, never called: {uncalled:?}", methods.len());
}

async fn kv(twins: &Twins) {
    const A: &str = "/registry/configmaps/default/a";
    let created = twins.same("KV/Txn", &swap(A, "1", 0)).await.ok().revision();
    assert_eq!(twins.same("KV/Txn", &swap(A, "lost", 0)).await.ok().get_int(2), 0);
    assert_eq!(twins.same("KV/Txn", &swap(A, "2", created)).await.ok().get_int(2), 1);
    twins.same("KV/Put", &put(A, "3").int(4, 1)).await.ok();
    twins.same("KV/Put", &put(b"\xff\x00binary", b"\x00\xff")).await.ok();
    for option in [m(), m().int(4, created), m().int(7, 1), m().int(8, 1), m().int(9, 1), m().int(3, 1).int(5, 2)] {
        twins.same("KV/Range", &prefix("/").raw(option)).await.ok();
    }
    twins.same("KV/Txn", &m().bytes(2, m().bytes(4, swap("nested", "1", 0)))).await.ok();
    twins.same("KV/DeleteRange", &prefix("/registry/").int(3, 1)).await.ok();
    twins.same("KV/Compact", &m().int(1, created + 1).int(2, 1)).await.ok();

    let twice = m().bytes(2, m().bytes(2, put("a", "1"))).bytes(2, m().bytes(2, put("a", "2")));
    let too_many = (0..129).fold(m(), |txn, n| txn.bytes(2, m().bytes(2, put(n.to_string(), ""))));
    for (method, request, code) in [
        ("KV/Range", key(A).int(4, created), OUT_OF_RANGE),
        ("KV/Range", key(A).int(4, 1 << 40), OUT_OF_RANGE),
        ("KV/Compact", m().int(1, 1), OUT_OF_RANGE),
        ("KV/Put", put("", "no key"), INVALID_ARGUMENT),
        ("KV/Put", put("a", "").int(3, 404), NOT_FOUND),
        ("KV/DeleteRange", m(), INVALID_ARGUMENT),
        ("KV/Txn", twice, INVALID_ARGUMENT),
        ("KV/Txn", too_many, INVALID_ARGUMENT),
    ] {
        assert_eq!(twins.same(method, &request).await.code(), code, "{method}");
    }
}

async fn leases(twins: &Twins) {
    let (grant, id) = (m().int(1, 600).int(2, 7), m().int(1, 7));
    twins.same("Lease/LeaseGrant", &grant).await.ok();
    assert_eq!(twins.same("Lease/LeaseGrant", &grant).await.code(), FAILED_PRECONDITION);
    twins.same("KV/Put", &put("leased", "").int(3, 7)).await.ok();
    let left = twins.same_but(&[3], "Lease/LeaseTimeToLive", &id.clone().int(2, 1)).await.ok();
    assert_eq!(left.get(5).text(), "leased");
    twins.same("Lease/LeaseLeases", &m()).await.ok();
    let renewals = twins.same_with("Lease/LeaseKeepAlive", &[], id.framed().repeat(3).into()).await;
    assert_eq!(renewals.messages.len(), 3);
    twins.same("Lease/LeaseRevoke", &id).await.ok();
    assert_eq!(twins.same("Lease/LeaseRevoke", &id).await.code(), NOT_FOUND);
}

async fn watches(twins: &Twins) {
    let story = async |side: &Connection| {
        let mut stream = side.stream("Watch/Watch", &[("hasleader", "true")]).await;
        let mut seen = Vec::new();
        stream.send(&m().bytes(1, prefix("w/").int(6, 1)));
        seen.push(stream.next().await.expect("created"));
        for (method, request) in [("KV/Put", put("w/a", "1")), ("KV/DeleteRange", key("w/a"))] {
            side.call(method, &request).await.ok();
            seen.push(stream.next().await.expect("an event"));
        }
        // A progress request, a cancellation, and a watch from before the compaction.
        for (request, replies) in [(m().bytes(3, m()), 1), (m().bytes(2, m()), 1), (watch("w/", 1), 2)] {
            stream.send(&request);
            for _ in 0..replies {
                seen.push(stream.next().await.expect("a reply"));
            }
        }
        seen
    };
    let seen = twins.play("a watch", story).await;
    assert_eq!(seen[3].get_int(2) as i64, -1, "progress is for the whole stream");
    assert!(seen[6].get_int(5) > 0, "the compacted watch says from where it could start");
}

async fn locks_and_elections(twins: &Twins) {
    twins.same("Lease/LeaseGrant", &m().int(1, 600).int(2, 8)).await.ok();
    let held = twins.same("/v3lockpb.Lock/Lock", &key("lock").int(2, 8)).await.ok();
    twins.same("/v3lockpb.Lock/Unlock", &key(held.get(2))).await.ok();
    assert!(!twins.same("/v3lockpb.Lock/Lock", &key("lock").int(2, 404)).await.is_ok());

    let election = |method| format!("/v3electionpb.Election/{method}");
    assert!(!twins.same(&election("Leader"), &key("vote")).await.is_ok());
    let leader = twins.same(&election("Campaign"), &key("vote").int(2, 8).bytes(3, "first")).await.ok().get(2);
    twins.same(&election("Proclaim"), &m().bytes(1, &leader).bytes(2, "second")).await.ok();
    twins.same(&election("Leader"), &key("vote")).await.ok();
    let observe = async |side: &Connection| {
        let mut stream = side.stream(&election("Observe"), &[]).await;
        stream.send_raw(key("vote").framed(), true);
        stream.next().await.expect("the leader")
    };
    assert_eq!(twins.play("Observe", observe).await.get(2).get(5).text(), "second");
    twins.same(&election("Resign"), &m().bytes(1, &leader)).await.ok();
}

async fn maintenance(twins: &Twins) {
    let status = twins.same_but(&[3, 5, 7, 9], "Maintenance/Status", &m()).await.ok();
    let member = status.get(1).get_int(2);
    for action in [1, 0, 2] {
        twins.same("Maintenance/Alarm", &m().int(1, action).int(2, member).int(3, 1)).await.ok();
    }
    twins.same("Maintenance/Defragment", &m()).await.ok();
    twins.same_but(&[2], "Maintenance/Hash", &m()).await.ok();
    twins.same("Maintenance/HashKV", &m()).await.ok();
    twins.same("Maintenance/MoveLeader", &m().int(1, member)).await.ok();
    assert!(!twins.same("Maintenance/MoveLeader", &m().int(1, 404)).await.is_ok());
    assert!(!twins.same("Maintenance/Downgrade", &m().bytes(2, "2.0")).await.is_ok());
    twins.same("/grpc.health.v1.Health/Check", &m()).await.ok();
    twins.same("/grpc.health.v1.Health/List", &m()).await;

    let health = async |side: &Connection| side.begin("/grpc.health.v1.Health/Watch", &m()).await.next().await;
    assert!(twins.play("a health watch", health).await.is_some());
}

/// No two snapshots have the same bytes, but each ends with their digest.
async fn snapshot(twins: &Twins) {
    twins.same("KV/Put", &put("bulk", vec![7; 1 << 20])).await.ok();
    let story = async |side: &Connection| {
        let mut reply = side.call("Maintenance/Snapshot", &m()).await;
        let digest: String = reply.messages.pop().unwrap().get(3).0.iter().map(|byte| format!("{byte:02x}")).collect();
        let database: Vec<u8> = reply.messages.drain(..).flat_map(|message| message.get(3).0).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &database).unwrap();
        assert!(database.len() > 1 << 20 && lab::run("sha256sum", [file.path()]).await.success().starts_with(&digest));
        reply
    };
    assert!(twins.play("Snapshot", story).await.is_ok());
}

async fn cluster(twins: &Twins) {
    twins.same("Cluster/MemberList", &m()).await.ok();
    let [first, second] = [(); 2].map(|()| format!("http://127.0.0.1:{}", lab::free_port()));
    let story = async |side: &Connection| {
        let added = side.call("Cluster/MemberAdd", &m().bytes(1, &first).int(2, 1)).await;
        // The new member's ID, and so the order of the members, comes from the clock.
        let id = m().int(1, added.clone().ok().get(2).get_int(1));
        let mut seen = vec![without(&[2, 3], added)];
        for (method, request) in [("Promote", id.clone()), ("Update", id.clone().bytes(2, &second)), ("Remove", id)] {
            seen.push(without(&[2], side.call(&format!("Cluster/Member{method}"), &request).await));
        }
        seen
    };
    let codes: Vec<_> = twins.play("a learner's life", story).await.iter().map(|reply| reply.code()).collect();
    assert_eq!(codes[..3], [Some(0), FAILED_PRECONDITION, Some(0)]);
    assert!(!twins.same("Cluster/MemberRemove", &m().int(1, 404)).await.is_ok());
}
