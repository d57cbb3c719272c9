//! Which names each output may hold.

use etcd_client::{DeleteOptions, GetOptions};
use lab::{Etcd, Levee, wait_until};
use serde_json::json;

use crate::LEVEE;

/// Each has `PRIVATE` for a name that no metric label may hold.
const PRIVATE: [&str; 6] = [
    "/registry/secrets/payroll/PRIVATE",
    "/registry/bitnami.com/sealedsecrets/payroll/PRIVATE",
    "/registry/events/payroll/PRIVATE.17a2",
    "/openshift.io/users/PRIVATE",
    "/openshift.io/useridentities/ldap:PRIVATE",
    "/tenant/secrets/payroll/PRIVATE",
];
/// Each has `TOKEN` in a name that no output may hold.
const TOKENS: [&str; 3] = [
    "/openshift.io/oauth/accesstokens/TOKEN-a",
    "/openshift.io/oauth/authorizetokens/sha256~TOKEN-b",
    "/tenant/oauth/accesstokens/TOKEN-c",
];
const PUBLIC: &str = "/registry/configmaps/payroll/public";

#[tokio::test]
async fn no_label_names_a_secret_or_a_user_and_no_output_names_a_token() {
    let etcd = Etcd::start().await;
    let settings = "findings.large_value_bytes = 1000\n[[limits.rule]]\nname = 'trial'\nprefix = '/openshift.io/oauth/'\nwrites_per_second = 1";
    let levee =
        Levee::serve(LEVEE, &etcd.url()).config(settings).flags(["--log-level=debug"]).audit_all().start().await;
    let (mut client, mut turn) = (levee.client().await, 0);
    let keys: Vec<_> = PRIVATE.into_iter().chain(TOKENS).chain([PUBLIC]).collect();
    wait_until("findings for every key", async || {
        for key in keys.iter().cycle().take(3 * keys.len()) {
            turn += 1;
            client.put(*key, json!({"turn": turn, "bulk": "x".repeat(1000)}).to_string(), None).await.unwrap();
        }
        client.get(TOKENS[0], Some(GetOptions::new().with_range(TOKENS[1]))).await.unwrap();
        levee.metrics().await.series("levee_finding", &[("kind", "hot_key")]).len() == keys.len()
    })
    .await;
    client.delete(TOKENS[0], Some(DeleteOptions::new().with_range(TOKENS[1]))).await.unwrap();

    let control = etcd.metrics().await.text;
    assert!(!control.contains("PRIVATE") && !control.contains("TOKEN"));
    let metrics = levee.metrics().await;
    assert!(!metrics.text.contains("PRIVATE"), "{}", metrics.text);
    for key in [PUBLIC, "/registry/secrets/payroll/<redacted>"] {
        assert!(metrics.get("levee_hot_key_writes_per_second", &[("key", key)]).is_some(), "{key}");
    }
    let findings = levee.api("/api/v1/findings").await;
    let secret = findings["findings"].as_array().unwrap().iter().find(|finding| finding["key"] == PRIVATE[0]).unwrap();
    let rule: toml::Table = secret["rule"].as_str().unwrap().parse().unwrap();
    let rule = &rule["limits"]["rule"][0];
    assert_eq!(rule["key"].as_str(), Some(PRIVATE[0]));
    assert!(!rule["name"].to_string().contains("PRIVATE"), "a rule's name is a label: {rule}");

    let mut outputs = vec![metrics.text];
    for route in
        ["findings", "keys", "heat", "limits", &format!("key?key={}", TOKENS[0]), "key?key=oauthaccesstokens/TOKEN-z"]
    {
        outputs.push(levee.api(&format!("/api/v1/{route}")).await.to_string());
    }
    levee.stop().await;
    outputs.extend([levee.log(), std::fs::read_to_string(levee.audit_path()).unwrap()]);
    outputs.iter().for_each(|output| assert!(!output.contains("TOKEN"), "{output}"));
    assert!(!levee.audited_writes("/openshift.io/oauth/accesstokens/<redacted>").is_empty());
}
