//! Findings about what is not a commit.

use super::*;

fn reject(sim: &mut Sim, key: &str, error: &str) {
    sim.observe(Event::Write(Write { error: Some(error.into()), ..sim.uncommitted(key, Outcome::Failed) }));
}

#[test]
fn writes_that_etcd_keeps_refusing_give_the_key_and_the_reason() {
    for (rate, error, advice) in [
        (0.2, "etcdserver: request is too large", "--max-request-bytes"),
        (2.0, "etcdserver: requested lease not found", "a new one"),
    ] {
        let mut sim = Sim::new();
        sim.run(40, rate, |sim, _| reject(sim, KEY, error));
        let finding = sim.only("rejected_writes", 30);
        assert!(
            finding.key.as_deref() == Some(KEY) && finding.summary.contains(error) && finding.todo.contains(advice)
        );
        assert_eq!(sim.records(&["write"])[0]["error"], error);
        sim.rest(30);
        assert!(sim.snapshot.findings.is_empty());
    }
    let mut sim = Sim::new();
    sim.run(20, 2.0, |sim, n| {
        reject(sim, &format!("/registry/events/a/e{n}"), "etcdserver: requested lease not found")
    });
    assert_eq!(sim.only("rejected_writes", 20).evidence["last_key"], "/registry/events/a/e39");
}

#[test]
fn leases_pile_up_unless_they_are_short_or_revoked() {
    for (seconds, revoked, piles_up) in [(3600, false, true), (3600, true, false), (5, false, false)] {
        let mut sim = Sim::new();
        sim.run(60, 100.0, |sim, _| {
            sim.observe(Event::Lease { ttl: Some(Duration::from_secs(seconds)) });
            revoked.then(|| sim.observe(Event::Lease { ttl: None }));
        });
        match piles_up {
            true => assert_eq!(sim.only("lease_pile_up", 60).evidence["leases_expected"], 360_000),
            false => sim.assert_quiet(),
        }
    }
}

#[test]
fn a_slow_etcd_is_blamed_on_traffic_only_if_there_is_much() {
    for (bytes, verdict) in [(100, "is not the cause"), (500_000, "may be the cause")] {
        let (mut sim, value) = (Sim::new(), Bytes::from(encrypted(0) + &"x".repeat(bytes)));
        sim.run(20, 20.0, |sim, n| sim.put(&format!("/registry/leases/a/l{n}"), value.clone()));
        (0..5).for_each(|n| sim.observe(Event::Slow { waited: Duration::from_secs(3), answered: n > 0 }));
        sim.rest(10);
        sim.assert_quiet();
        sim.run(20, 20.0, |sim, n| sim.put(&format!("/registry/leases/a/l{n}"), value.clone()));
        sim.observe(Event::Slow { waited: Duration::from_secs(7), answered: false });
        sim.rest(1);
        let finding = sim.only("etcd_slow", 51);
        assert!(finding.summary.contains("for 10 s") && finding.summary.contains(verdict), "{}", finding.summary);
        sim.rest(80);
        assert!(sim.snapshot.findings.is_empty());
    }
}

#[test]
fn many_watches_are_a_storm_and_those_of_three_apiservers_are_not() {
    for watches in [3, 40] {
        let (mut sim, pod) = (Sim::new(), Bytes::from(encrypted(0) + &"x".repeat(600_000 / watches as usize)));
        sim.run(30, 10.0, |sim, n| {
            sim.put(&format!("/registry/pods/a/p{n}"), pod.clone());
            sim.analyst.watched(sim.now(), b"/registry/pods/", watches, 2 * watches * pod.len() as u64);
        });
        if watches == 3 {
            sim.assert_quiet();
        } else {
            let finding = sim.only("watch_storm", 24);
            assert_eq!((&*finding.resource, &finding.evidence["watches"]), ("pods", &json!(40)));
            assert_near(&finding.evidence["watch_bytes_per_second"], 12e6);
        }
    }
}
