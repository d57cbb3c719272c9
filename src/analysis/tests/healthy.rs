//! A healthy cluster of 1,000 nodes, with rollouts, CronJobs and an autoscaler.

use super::*;

fn time(second: u64) -> jiff::Timestamp {
    jiff::Timestamp::from_second(second as i64).unwrap()
}

fn start_pod(sim: &mut Sim, name: &str, kind: &str, owner: &str) {
    for phase in ["Pending", "Bound", "Creating", "Running"] {
        let mut pod = owned_by(kind, owner);
        pod["status"] = json!({ "phase": phase });
        sim.put(&format!("/registry/pods/shop/{name}"), pod.to_string());
    }
    sim.put(&format!("/registry/events/shop/{name}.{:016x}", sim.ms), "{}");
}

fn scale(sim: &mut Sim, resource: &str, name: &str, replicas: u64) {
    for ready in [replicas.saturating_sub(1), replicas] {
        let mut value = if resource == "replicasets" { owned_by("Deployment", &name[..3]) } else { json!({}) };
        (value["spec"], value["status"]) = (
            json!({ "replicas": replicas }),
            json!({ "readyReplicas": ready, "unavailableReplicas": replicas - ready }),
        );
        sim.put(&format!("/registry/{resource}/shop/{name}"), managed("kube-controller-manager", sim.ms / 1000, value));
    }
}

fn live(seconds: u64) {
    let mut sim = Sim { tick_ms: 2000, ..Sim::new() };
    let leases: Vec<_> = (0..1000).map(|n| format!("/registry/leases/kube-node-lease/n{n}")).collect();
    let (mut random, mut pods) = (fastrand::Rng::with_seed(16), vec![]);
    sim.run(seconds, 1.0, |sim, second| {
        let renewed = Bytes::from(stamped(second));
        leases.iter().skip(second as usize % 10).step_by(10).for_each(|key| sim.put(key, renewed.clone()));
        sim.put(&format!("/registry/leases/kube-system/leader-{}", second % 2), renewed);
        for node in (second % 300..1000).step_by(300) {
            let conditions = json!([{ "type": "Ready", "status": "True", "lastHeartbeatTime": time(second) }]);
            sim.put(&format!("/registry/minions/n{node}"), object(json!({ "conditions": conditions })));
        }

        // Every twenty minutes, 300 pods are replaced in five.
        let (release, step) = (second / 1200 + 1, second % 1200);
        if step < 300 {
            scale(sim, "replicasets", &format!("web-{release}"), step + 1);
            start_pod(sim, &format!("web-{release}-{step}"), "ReplicaSet", &format!("web-{release}"));
            sim.delete(&format!("/registry/pods/shop/web-{}-{step}", release - 1));
            scale(sim, "deployments", "web", 300);
        }

        // Five CronJobs run each minute and keep three Jobs. Each hour they give way to five others.
        let (run, cron) = (second / 60, format!("report-{}-{}", second / 3600, second % 60 % 5));
        if second % 60 < 10 {
            let (job, old) = (format!("{cron}-{run}"), format!("{cron}-{}", run.wrapping_sub(3)));
            let active = (second % 60 < 5).then(|| json!([{ "name": job }]));
            sim.put(
                &format!("/registry/cronjobs/shop/{cron}"),
                object(json!({ "active": active, "lastScheduleTime": time(run * 60) })),
            );
            sim.put(&format!("/registry/jobs/shop/{job}"), owned_by("CronJob", &cron).to_string());
            if active.is_some() {
                start_pod(sim, &job, "Job", &job);
            } else if run % 60 >= 3 {
                ["jobs", "pods"]
                    .into_iter()
                    .for_each(|resource| sim.delete(&format!("/registry/{resource}/shop/{old}")));
            }
        }

        if second % 15 == 0 {
            let wanted = (pods.len() + random.usize(..7)).saturating_sub(3).clamp(2, 20);
            let status = json!({ "desiredReplicas": wanted, "utilization": random.u8(40..80) });
            sim.put("/registry/horizontalpodautoscalers/shop/api", object(status));
            if wanted != pods.len() {
                scale(sim, "deployments", "api", wanted as u64);
                scale(sim, "replicasets", "api-1", wanted as u64);
            }
            pods.drain(wanted.min(pods.len())..)
                .for_each(|pod: String| sim.delete(&format!("/registry/pods/shop/{pod}")));
            while pods.len() < wanted {
                pods.push(format!("api-1-{second}-{}", pods.len()));
                start_pod(sim, &pods[pods.len() - 1], "ReplicaSet", "api-1");
            }
        }
        sim.assert_quiet();
        sim.records(&[]);
    });
}

#[test]
fn half_an_hour_raises_nothing() {
    live(1800);
}

#[test]
#[ignore = "takes minutes; scripts/healthy-cluster runs it"]
fn a_day_raises_nothing() {
    live(86_400);
}
