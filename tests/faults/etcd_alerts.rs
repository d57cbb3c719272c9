//! levee's own calls never count towards etcd's stock alert on failed gRPC requests.

use futures_util::future::join_all;
use lab::{Etcd, Levee, Pki, wait_until};

use crate::{RECENT_ETCD, serve, turn_auth_on};

/// The codes that etcdHighNumberOfFailedGRPCRequests counts.
const FAILURES: [&str; 7] =
    ["Unknown", "FailedPrecondition", "ResourceExhausted", "Internal", "Unavailable", "DataLoss", "DeadlineExceeded"];
const SHIELD: &str = "[shield]\nenabled = true";

async fn assert_no_failures_over_several_checks(etcd: &Etcd, levees: usize, case: &str) {
    let checks = async || etcd.metrics().await.sum("grpc_server_handled_total", &[("grpc_method", "Status")]);
    let enough = checks().await + 3.0 * levees as f64;
    wait_until("several health checks", async || checks().await >= enough).await;
    let metrics = etcd.metrics().await;
    let failed = FAILURES.iter().flat_map(|code| metrics.series("grpc_server_handled_total", &[("grpc_code", code)]));
    assert_eq!(failed.filter(|series| series.value > 0.0).collect::<Vec<_>>(), [] as [&lab::Sample; 0], "{case}");
}

#[tokio::test]
async fn with_the_shield_on_and_credentials_right_wrong_or_needless() {
    join_all(["3.4", "3.5", RECENT_ETCD].map(async |version| {
        let (etcd, dir) = (Etcd::builder().version(version).flags(["--bcrypt-cost=4"]).start().await, lab::scratch());
        let mut levees = vec![serve(&etcd.url()).config(SHIELD).start().await];
        for (name, line) in [("right", "reader:pw"), ("wrong", "reader:other")] {
            let file = dir.path().join(name);
            std::fs::write(&file, line).unwrap();
            let flags = ["--etcd-credentials-file", file.to_str().unwrap()];
            levees.push(serve(&etcd.url()).config(SHIELD).flags(flags).start().await);
        }
        assert_no_failures_over_several_checks(&etcd, levees.len(), &format!("{version}, auth off")).await;
        turn_auth_on(&etcd).await;
        assert_no_failures_over_several_checks(&etcd, levees.len(), &format!("{version}, auth on")).await;
    }))
    .await;
}

/// levee's certificate passes etcd's auth here, so no refusal of an ordinary read shows that auth is on.
#[tokio::test]
async fn the_shield_still_learns_of_auth_that_levees_certificate_passes() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).flags(["--bcrypt-cost=4"]).start().await;
    let levee = serve(&etcd.url()).etcd_tls(&pki).unix_socket().config(SHIELD).start().await;
    let client = crate::connect(&levee).await;
    let shields = async |levee: &Levee| {
        let count = async || levee.metrics().await.sum("levee_shield_writes_total", &[("mode", "enforce")]);
        let before = count().await;
        client.call("KV/Put", &lab::proto::put("/registry/pods/a/b", [0; 200])).await;
        let lost = client.call("KV/Txn", &lab::proto::swap("/registry/pods/a/b", "", 1)).await;
        assert!(lost.is_ok(), "{lost:?}");
        count().await > before
    };
    wait_until("the shield to act", async || shields(&levee).await).await;
    for command in ["user add kube-apiserver-etcd-client:pw", "user grant-role kube-apiserver-etcd-client root"] {
        etcd.etcdctl(command.split(' ')).await.success();
    }
    turn_auth_on(&etcd).await;
    assert_no_failures_over_several_checks(&etcd, 1, "a certificate").await;
    assert!(!shields(&levee).await);
}
