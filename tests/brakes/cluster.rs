//! Two apiservers and a controller manager, with a fight over a Deployment and a flood of pods.

use std::process::Command;
use std::time::{Duration, Instant};

use lab::{Apiserver, Etcd, Levee, Process, Storm, wait_for, wait_for_within, wait_until};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{LEVEE, ask, items, limits};

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const PODS: &str = "/api/v1/namespaces/default/pods";
const FOUGHT_OVER: &str = "/registry/deployments/default/web";
/// Low enough that a slow machine still makes a flood and a grave fight.
const CONFIG: &str = "[findings]\ncreates_per_second = 2\nwarning_writes_per_day = 20000\n";

fn pod_spec() -> Value {
    json!({"containers": [{"name": "c", "image": "i"}]})
}

async fn deploy(api: &Apiserver, name: &str, replicas: usize) {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec()});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    api.admin.post(DEPLOYMENTS, &json!({"metadata": {"name": name}, "spec": spec})).await.ok();
    wait_for_within(lab::PATIENCE * 2, &format!("the pods of {name}"), async || {
        let stored = api.admin.get(&format!("{DEPLOYMENTS}/{name}")).await.ok();
        (stored["status"]["replicas"] == replicas).then_some(())
    })
    .await;
}

/// One controller on each apiserver wants its own number of replicas.
fn fight(apis: [&Apiserver; 2]) -> [Storm; 2] {
    [(apis[0].user("alice", "autoscaler"), 1), (apis[1].user("bob", "gitops"), 2)].map(|(user, replicas)| {
        Storm::start(1, u64::MAX, move |_| {
            let user = user.clone();
            async move {
                sleep(Duration::from_millis(200)).await;
                user.patch(&format!("{DEPLOYMENTS}/web"), &json!({"spec": {"replicas": replicas}})).await
            }
        })
    })
}

async fn finding(levee: &Levee, what: &str, fits: impl Fn(&Value) -> bool) -> Value {
    wait_for(what, async || items(&levee.api("/api/v1/findings").await["findings"]).iter().find(|it| fits(it)).cloned())
        .await
}

/// Includes the controller manager's writes of the status.
async fn commits_per_second(etcd: &Etcd, meanwhile: impl Future) -> f64 {
    let mut client = etcd.client().await;
    let mut version = async || client.get(FOUGHT_OVER, None).await.unwrap().kvs()[0].version();
    let (first, start) = (version().await, Instant::now());
    tokio::join!(sleep(Duration::from_secs(24)), meanwhile);
    (version().await - first) as f64 / start.elapsed().as_secs_f64()
}

/// Whom the brakes that are in force have held or refused.
async fn affected(levees: &[Levee]) -> Vec<String> {
    let mut names = Vec::new();
    for levee in levees {
        for brake in items(&levee.api("/api/v1/limits").await["brakes"]).iter().filter(|it| it["effect"].is_object()) {
            names.extend(items(&brake["effect"]["affected"]).iter().map(|it| it["name"].as_str().unwrap().to_owned()));
        }
    }
    names
}

/// The side that answers at once may always find a token, so only one levee need hold anything.
async fn until_the_fight_is_held(levees: &[Levee]) {
    wait_until("a brake to act", async || affected(levees).await.contains(&FOUGHT_OVER.into())).await;
}

#[tokio::test]
async fn brakes_stop_the_culprit_on_two_apiservers_and_spare_everyone_else() {
    let etcd = Etcd::start().await;
    let sidecar = || Levee::serve(LEVEE, &etcd.url()).config(CONFIG).start();
    let levees = [sidecar().await, sidecar().await];
    let urls = levees.each_ref().map(Levee::url);
    let (first, second) = tokio::join!(Apiserver::start(&urls[0]), Apiserver::start(&urls[1]));
    let mut command = Command::new(lab::program("kube-controller-manager-1.34"));
    command.arg("--kubeconfig").arg(first.kubeconfig("admin"));
    command.args(["--secure-port=0", "--leader-elect=false", "--controllers=deployment,replicaset"]);
    let _manager = Process::spawn(&mut command, &first.dir().join("manager.log"));
    deploy(&first, "web", 1).await;

    one_command_calms_a_fight(&etcd, &levees, [&first, &second]).await;
    an_automatic_brake_calms_it_and_holds_no_rollout(&etcd, &levees, [&first, &second]).await;
    a_flood_is_slowed_by_its_owner(&levees, [&first, &second]).await;
}

async fn one_command_calms_a_fight(etcd: &Etcd, levees: &[Levee], apis: [&Apiserver; 2]) {
    let sides = fight(apis);
    let found = finding(&levees[0], "the fight", |it| it["kind"] == "fight" && it["key"] == FOUGHT_OVER).await;
    assert_eq!((&found["remedy"]["fields"], &found["remedy"]["mode"]), (&json!(["spec.replicas"]), &json!("enforce")));
    let is_reported = |it: &Value| it["target"] == FOUGHT_OVER && it["mode"] == "observe" && it["effect"].is_null();
    limits(&levees[0], "an automatic brake to be reported", |it| items(&it["brakes"]).iter().any(is_reported)).await;

    ask(&levees[0], &["brake", found["id"].as_str().unwrap()]).await;
    until_the_fight_is_held(levees).await;
    let rate = commits_per_second(etcd, async {}).await;
    assert!(rate < 2.0, "{rate}");
    for turn in 0..20 {
        let edit = json!({"metadata": {"labels": {"edit": turn.to_string()}}});
        apis[turn % 2].admin.patch(&format!("{DEPLOYMENTS}/web"), &edit).await.ok();
    }
    let is_held_back = async |levee: &Levee| {
        let open = levee.api("/api/v1/findings").await;
        items(&open["findings"]).iter().any(|it| it["id"] == found["id"] && it["held_back"] == true)
    };
    wait_until("the fight to be held back", async || is_held_back(&levees[0]).await || is_held_back(&levees[1]).await)
        .await;
    ask(&levees[1], &["release", "deployments/default/web"]).await;
    for side in sides {
        side.stop().await;
    }
}

async fn an_automatic_brake_calms_it_and_holds_no_rollout(etcd: &Etcd, levees: &[Levee], apis: [&Apiserver; 2]) {
    for levee in levees {
        levee.write_config(&format!("{CONFIG}[auto_brake]\nmode = 'enforce'"));
        limits(levee, "the release", |it| items(&it["brakes"]).iter().all(|brake| brake["automatic"] == true)).await;
    }
    let sides = fight(apis);
    until_the_fight_is_held(levees).await;
    let rate = commits_per_second(etcd, deploy(apis[0], "rollout", 300)).await;
    assert!(rate < 2.0, "{rate}");
    let held = affected(levees).await;
    assert!(held.contains(&FOUGHT_OVER.into()) && held.iter().all(|name| name.contains("/default/web")), "{held:?}");
    for side in sides {
        let tally = side.stop().await;
        assert!(!tally.last_error.contains("levee"), "{tally:?}");
    }
}

async fn a_flood_is_slowed_by_its_owner(levees: &[Levee], apis: [&Apiserver; 2]) {
    let user = apis[0].user("carol", "runner");
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "flood", "uid": "1", "controller": true});
    let pod = json!({"metadata": {"generateName": "flood-", "ownerReferences": [owner]}, "spec": pod_spec()});
    let flood = Storm::start(2, u64::MAX, move |_| {
        let (user, pod) = (user.clone(), pod.clone());
        async move {
            sleep(Duration::from_millis(80)).await;
            user.post(PODS, &pod).await
        }
    });
    let found = finding(&levees[1], "the flood", |it| it["remedy"]["owner"] == "Job/flood").await;
    ask(&levees[1], &["brake", found["id"].as_str().unwrap(), "--rate=1"]).await;
    wait_until("the flood to be held", async || affected(levees).await.contains(&"Job/flood".into())).await;
    let (before, start) = (flood.tally().succeeded, Instant::now());
    deploy(apis[0], "bystander", 15).await;
    assert!(flood.tally().succeeded - before <= start.elapsed().as_secs() + 5);
    assert!(!affected(levees).await.iter().any(|name| name.contains("bystander")));
    flood.stop().await;
}
