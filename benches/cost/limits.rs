//! What a rule and the shield do to a real control plane, against one without levee.

use std::time::Duration;

use lab::{Apiserver, Etcd, Levee, Storm, Tally, User};
use serde_json::json;

use crate::{heading, row, serve};

const CONFIGMAPS: &str = "/api/v1/namespaces/default/configmaps";
const STORM: Duration = Duration::from_secs(10);

struct Plane {
    api: Apiserver,
    _levee: Option<Levee>,
    etcd: Etcd,
}

impl Plane {
    /// With 120 seats and, if there is a `config`, levee in the path.
    async fn start(version: &str, config: Option<&str>) -> Self {
        let etcd = Etcd::builder().fsync().start().await;
        let levee = match config {
            Some(config) => Some(serve(&etcd).config(config).start().await),
            None => None,
        };
        let api = Apiserver::builder(&levee.as_ref().map_or(etcd.url(), Levee::url)).version(version);
        let api = api.flags(["--max-requests-inflight=80", "--max-mutating-requests-inflight=40"]).start().await;
        Self { api, _levee: levee, etcd }
    }

    async fn create(&self, name: &str, bytes: usize) -> String {
        let object = json!({"metadata": {"name": name}, "data": {"a": "x".repeat(bytes)}});
        self.api.admin.post(CONFIGMAPS, &object).await.ok();
        format!("{CONFIGMAPS}/{name}")
    }

    /// Raft proposals, WAL bytes, etcd's CPU and the apiserver's.
    async fn spent(&self) -> [f64; 4] {
        let metrics = self.etcd.metrics().await;
        let [proposals, wal] = ["etcd_server_proposals_committed_total", "etcd_disk_wal_write_bytes_total"];
        let [etcd, api] = [&self.etcd.process, &self.api.process].map(lab::Process::cpu_seconds);
        [metrics.sum(proposals, &[]), metrics.sum(wal, &[]), etcd, api]
    }

    async fn cost_of<T>(&self, work: impl Future<Output = T>) -> (T, [String; 4]) {
        let before = self.spent().await;
        let done = work.await;
        let after = self.spent().await;
        let [proposals, wal, etcd, api] = std::array::from_fn(|n| after[n] - before[n]);
        (done, [format!("{proposals}"), format!("{:.1}", wal / 1e6), format!("{etcd:.1}"), format!("{api:.1}")])
    }

    /// Another user, who makes a request every 100 ms.
    fn bystander<F>(&self, request: impl Fn(User) -> F + Clone + Send + 'static) -> Storm
    where
        F: Future<Output = lab::Reply> + Send,
    {
        let bob = self.api.user("bob", "bystander");
        Storm::start(1, u64::MAX, move |_| {
            let request = request(bob.clone());
            async move { tokio::join!(request, tokio::time::sleep(Duration::from_millis(100))).0 }
        })
    }
}

async fn create_configmap(user: User) -> lab::Reply {
    user.post(CONFIGMAPS, &json!({"metadata": {"generateName": "own-"}})).await
}

async fn create_service(user: User) -> lab::Reply {
    user.create_service(&format!("s{:x}", fastrand::u64(..)), json!({})).await
}

fn worst(tally: &Tally) -> String {
    format!("{:.2}{}", tally.slowest.as_secs_f64(), if tally.failed > 0 { ", with errors" } else { "" })
}

pub async fn measure() {
    let rule =
        |rest: &str| format!("[limits]\nmode = 'enforce'\n[[limits.rule]]\nname = 'r'\nwrites_per_second = 10\n{rest}");
    let costs = ["Raft proposals", "WAL, MB", "etcd CPU, s", "apiserver CPU, s"];

    println!("Writers PATCH one 10 KB ConfigMap in a loop for 10 s:\n");
    heading(
        &[["Writers", "Path", "Commits", "Errors"].as_slice(), &costs, &["Another user's worst write, s"]].concat(),
    );
    for (path, config) in [("direct", None), ("10 writes/s", Some(rule("")))] {
        let plane = Plane::start("1.34", config.as_deref()).await;
        for writers in [2, 8, 100] {
            let object = plane.create(&format!("loop-{writers}"), 10_000).await;
            let storm = async {
                let storm = Storm::patching(&plane.api.user("alice", "looper"), &object, writers, u64::MAX);
                let bystander = plane.bystander(create_configmap);
                tokio::time::sleep(STORM).await;
                (storm.tally(), storm, bystander)
            };
            let ((tally, storm, bystander), costs) = plane.cost_of(storm).await;
            let (_, bystander) = tokio::join!(storm.stop(), bystander.stop());
            let counts = [writers.to_string(), path.into(), tally.succeeded.to_string(), tally.failed.to_string()];
            row(&[counts.as_slice(), &costs, &[worst(&bystander)]].concat());
        }
    }

    println!("\nWriters race to make 256 PATCHes to one 100 KB ConfigMap:\n");
    heading(&[["Writers", "Path", "Commits"].as_slice(), &costs].concat());
    for (path, config) in [("direct", None), ("shield", Some("[shield]\nenabled = true"))] {
        let plane = Plane::start("1.34", config).await;
        for writers in [4, 32] {
            let object = plane.create(&format!("race-{writers}"), 100_000).await;
            let race =
                async { Storm::patching(&plane.api.user("alice", "racer"), &object, writers, 256).finish().await };
            let (tally, costs) = plane.cost_of(race).await;
            row(&[[writers.to_string(), path.into(), tally.succeeded.to_string()].as_slice(), &costs].concat());
        }
    }

    println!("\n100 clients create Services in a loop for 10 s, on kube-apiserver 1.30:\n");
    heading(&["Path", "Services created", "Errors", "Another user's worst Service, s", "Their worst ConfigMap, s"]);
    for (path, config) in
        [("direct", None), ("`ranges` paced", Some(rule("resource = 'ranges'\ninclude_protected = true")))]
    {
        let plane = Plane::start("1.30", config.as_deref()).await;
        let alice = plane.api.user("alice", "looper");
        let storm = Storm::start(100, u64::MAX, move |_| create_service(alice.clone()));
        let (services, configmaps) = (plane.bystander(create_service), plane.bystander(create_configmap));
        tokio::time::sleep(STORM).await;
        let tally = storm.tally();
        let (_, services, configmaps) = tokio::join!(storm.stop(), services.stop(), configmaps.stop());
        row(&[
            path.into(),
            tally.succeeded.to_string(),
            tally.failed.to_string(),
            worst(&services),
            worst(&configmaps),
        ]);
    }
}
