//! Planned work that would fill etcd.

use super::*;

fn with_quota(quota: u64) -> Sim {
    Sim { cluster: EtcdStatus { id: 1, quota_bytes: Some(quota), ..EtcdStatus::default() }, ..Sim::new() }
}

fn fill(sim: &mut Sim, key: &str, bytes: usize) {
    sim.put(key, vec![0; bytes]);
    sim.cluster.db_bytes_in_use += bytes as u64;
    sim.cluster.db_bytes = sim.cluster.db_bytes_in_use;
}

#[test]
fn the_forecast_blames_nobody_for_a_restore_or_a_single_pass() {
    let is_blamed = |sim: &Sim| {
        let Finding { advice, remedy, severity, .. } =
            sim.snapshot.findings.iter().find(|it| it.kind == "quota_forecast").unwrap();
        assert_eq!(*severity, Severity::Critical);
        assert_eq!(advice.to_lowercase().contains("stop the writer"), remedy.is_some(), "{advice}");
        remedy.is_some()
    };
    let key = |n: u64| format!("/registry/configmaps/ns{}/c{n}", n % 7);
    let mut sim = with_quota(8 << 20);
    sim.run(70, 3.0, |sim, n| fill(sim, &key(n), 1000));
    assert!(!is_blamed(&sim));
    sim.tick_ms = 5000;
    sim.run(1820, 3.0, |sim, n| fill(sim, &key(n + 1000), 1000));
    assert!(is_blamed(&sim), "a restore that never ends is a flood");

    let mut sim = with_quota(4 << 20);
    (0..1000).for_each(|n| sim.put(&key(n), vec![1; 2000]));
    sim.rest(60);
    sim.run(20, 20.0, |sim, n| fill(sim, &key(n), 2000));
    assert!(!is_blamed(&sim));
    sim.run(20, 20.0, |sim, n| fill(sim, &key(n), 2000));
    assert!(is_blamed(&sim), "a second pass is a storm");
}
