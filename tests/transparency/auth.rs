//! etcd's password authentication.

use lab::grpc::Connection;
use lab::proto::{Message, key, prefix, put, watch};
use lab::{Etcd, Levee, wait_until};

use crate::twins::Twins;

crate::on_each_etcd!(levee_reads_with_its_own_password_or_stands_down_once);

const PASSWORD: &str = "correct horse";

fn pair(first: &str, second: &str) -> Message {
    put(first, second)
}

async fn token(side: &Connection, user: &str) -> String {
    side.call("Auth/Authenticate", &pair(user, PASSWORD)).await.ok().get(2).text()
}

pub async fn every_auth_rpc(twins: &Twins) {
    let none = Message::new();
    assert!(!twins.same("Auth/AuthEnable", &none).await.is_ok(), "there is no root yet");
    for (method, request) in [
        ("UserAdd", pair("root", PASSWORD)),
        ("RoleAdd", key("root")),
        ("UserGrantRole", pair("root", "root")),
        ("UserAdd", pair("ann", "first")),
        ("UserChangePassword", pair("ann", PASSWORD)),
        ("RoleAdd", key("own")),
        ("RoleGrantPermission", key("own").bytes(2, Message::new().int(1, 2).bytes(2, "ann/").bytes(3, "ann0"))),
        ("UserGrantRole", pair("ann", "own")),
        ("UserGet", key("ann")),
        ("UserList", none.clone()),
        ("RoleGet", key("own")),
        ("RoleList", none.clone()),
        ("AuthEnable", none.clone()),
    ] {
        twins.same(&format!("Auth/{method}"), &request).await.ok();
    }
    twins.same("Auth/AuthStatus", &none).await;
    assert!(!twins.same("Auth/Authenticate", &pair("ann", "wrong")).await.is_ok());
    twins.same_but(&[2], "Auth/Authenticate", &pair("ann", PASSWORD)).await.ok();
    assert!(!twins.same("KV/Put", &put("ann/a", "")).await.is_ok());

    let story = async |side: &Connection| {
        let (mut calls, mut watches) = (Vec::new(), Vec::new());
        for token in [token(side, "ann").await, "expired.1".into()] {
            let headers = [("token", token.as_str())];
            for (method, request) in
                [("KV/Put", put("ann/a", "")), ("KV/Put", put("b", "")), ("KV/Range", prefix("ann/"))]
            {
                calls.push(side.call_with(method, &headers, request.framed()).await);
            }
            for under in ["ann/", "other/"] {
                let mut stream = side.stream("Watch/Watch", &headers).await;
                stream.send(&watch(under, 0));
                watches.push(stream.next().await.expect("a watch is never silent"));
            }
        }
        let root = token(side, "root").await;
        calls.push(side.call_with("Auth/AuthDisable", &[("token", &root)], none.framed()).await);
        (calls, watches)
    };
    let (calls, watches) = twins.play("a user, then a bad token", story).await;
    assert_eq!(calls.iter().map(|reply| reply.code().unwrap()).collect::<Vec<_>>(), [0, 7, 0, 16, 16, 16, 0]);
    assert_eq!(watches.iter().map(|reply| reply.get_int(4)).collect::<Vec<_>>(), [0, 1, 1, 1], "cancelled");

    for (method, request) in [
        ("RoleRevokePermission", pair("own", "ann/").bytes(3, "ann0")),
        ("UserRevokeRole", pair("ann", "own")),
        ("RoleDelete", key("own")),
        ("UserDelete", key("ann")),
    ] {
        twins.same(&format!("Auth/{method}"), &request).await.ok();
    }
    assert!(!twins.levee.log().contains(PASSWORD));
}

async fn levee_reads_with_its_own_password_or_stands_down_once(version: &str) {
    let etcd = Etcd::builder().version(version).flags(["--bcrypt-cost=4"]).start().await;
    let ports = r#"{"kind":"RangeAllocation","apiVersion":"v1","range":"30000-32767","data":"Bw=="}"#;
    etcd.etcdctl(["put", "/registry/ranges/servicenodeports", ports]).await.success();
    let root = format!("root:{PASSWORD}");
    etcd.etcdctl(["user", "add", &root]).await.success();
    etcd.etcdctl(["auth", "enable"]).await.success();

    let dir = lab::scratch();
    let start = async |credentials: Option<&str>| {
        let flag = credentials.map(|text| {
            let path = dir.path().join(text.len().to_string());
            std::fs::write(&path, format!("{text}\n")).unwrap();
            format!("--etcd-credentials-file={}", path.display())
        });
        Levee::serve(crate::LEVEE, &etcd.url()).flags(flag).audit_all().start().await
    };
    let (none, wrong, right) = tokio::join!(start(None), start(Some("root:mistaken")), start(Some(&root)));
    let used = async |levee: &Levee| levee.metrics().await.get("levee_range_used", &[]);
    let warnings =
        |levee: &Levee| levee.log().lines().filter(|line| line.contains("WARN") && !line.contains("--admin")).count();
    wait_until("levee to read the range by itself", async || used(&right).await == Some(3.0)).await;
    wait_until("the others to stand down", async || warnings(&none) > 0 && warnings(&wrong) > 0).await;

    for levee in [&none, &wrong, &right] {
        let side = Connection::open(&levee.url()).await;
        assert!(!side.call("KV/Put", &put("k", "")).await.is_ok(), "levee's password is not lent to clients");
        let token = token(&side, "root").await;
        side.call_with("KV/Put", &[("token", &token)], put("k", "").framed()).await.ok();
    }
    // Seeing a change from elsewhere takes a round of polling, in which the others could have warned again.
    etcd.etcdctl(["--user", &root, "put", "/registry/ranges/servicenodeports", &ports.replace("Bw==", "Dw==")])
        .await
        .success();
    wait_until("levee to follow the range", async || used(&right).await == Some(4.0)).await;
    for (levee, expected) in [(&none, 1), (&wrong, 1), (&right, 0)] {
        assert!(levee.is_ready().await && levee.stop().await.success());
        assert_eq!(warnings(levee), expected, "{}", levee.log());
        assert!(levee.audited_writes("k").iter().any(|write| write["outcome"] == "committed"));
        assert!(["ERROR", PASSWORD, "mistaken"].iter().all(|text| !levee.log().contains(text)), "{}", levee.log());
    }
}
