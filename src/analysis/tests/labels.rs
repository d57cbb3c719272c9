//! What metrics, which may be public, say of a finding.

use super::*;
use crate::telemetry::{render_once, snapshot};

#[test]
fn a_label_names_a_manager_and_an_owner_but_no_user() {
    let mut sim = Sim { callers: Callers::following(), ..Sim::new() };
    sim.rest(1);
    sim.run(20, 5.0, |sim, n| {
        let time = |ms: i64| jiff::Timestamp::from_millisecond(sim.ms as i64 + ms).unwrap();
        // With no user agent, a user looks like a manager.
        let event = json!({
            "stage": "ResponseComplete", "verb": "patch", "auditID": n.to_string(), "user": { "username": "alice" },
            "requestReceivedTimestamp": time(-4), "stageTimestamp": time(4), "responseStatus": { "code": 200 },
            "objectRef": { "resource": "configmaps", "namespace": "a", "name": "c" },
        });
        assert!(sim.callers.add_line(event.to_string().as_bytes(), time(4)));
        let mut object = owned_by("App", "shop");
        object["data"] = json!({ "side": n % 2 });
        sim.put("/registry/configmaps/a/c", managed("flipper", n, object));
    });
    let finding = sim.only("fight", 15);
    assert_eq!(finding.writers, ["flipper", "alice"]);
    let [named, unnamed] = [true, false].map(|key_labels| render_once(|| snapshot::record(&sim.snapshot, key_labels)));
    assert!(
        named.contains(r#"owner="App/shop",field="data",writer="flipper","#) && !named.contains("alice"),
        "{named}"
    );
    assert!(unnamed.contains(r#"object_namespace="a",owner="App/<redacted>",field="data",remedy"#), "{unnamed}");
    assert!(!unnamed.contains(&finding.id));
}
