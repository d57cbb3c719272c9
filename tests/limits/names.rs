//! The ways in which a rule may name its keys.

use lab::{Etcd, Output};

use crate::{commits, serve};

const FOO: &str = "/registry/configmaps/default/foo";
const WIDGET: &str = "/registry/example.io/widgets/default/foo";
const NODE: &str = "/registry/minions/n1";
const TOKEN: &str = "sha256~Zm9vYmFyQmF6UXV4MDEyMzQ1Njc4OWFiY2RlZmdoaWo";

fn rule(name: &str, names: &str) -> String {
    format!("[[limits.rule]]\nname = '{name}'\nwrites_per_second = 0.001\nmax_delay = '0s'\n{names}\n")
}

async fn check(config: &str, flags: &[&str]) -> Output {
    let dir = lab::scratch();
    let path = dir.path().join("levee.toml");
    std::fs::write(&path, config).unwrap();
    lab::run(env!("CARGO_BIN_EXE_levee"), [&["check", path.to_str().unwrap()], flags].concat()).await
}

/// Every spelling is a rule of its own, and must limit exactly the keys that are listed with it.
#[tokio::test]
async fn each_spelling_limits_the_keys_that_it_names_and_no_others() {
    const BAR: &str = "/registry/configmaps/team-a/bar";
    const OPENSHIFT_FOO: &str = "/kubernetes.io/configmaps/default/foo";
    const SERVICE: &str = "/registry/services/specs/shop/web";
    const ENDPOINTS: &str = "/registry/services/endpoints/shop/web";
    const KNATIVE: &str = "/registry/serving.knative.dev/services/shop/web";
    const DEPLOYMENT: &str = "/registry/deployments/shop/web";
    const CRD: &str = "/registry/apiextensions.k8s.io/customresourcedefinitions/widgets.example.io";
    const ROUTE: &str = "/openshift.io/routes/shop/web";
    const CLONES: &str = "/registry/apps.kruise.io/clonesets/shop/web";
    const ROLE: &str = "/registry/clusterroles/Admin";
    let spellings: &[(&str, &[&str], &[&str])] = &[
        (
            "resource",
            &["configmaps", "cm", "configmap", "ConfigMap", " configmaps ", "configmaps.v1", "/registry/configmaps/"],
            &[FOO, BAR, OPENSHIFT_FOO],
        ),
        ("resource", &["svc", "services", "Service", "services/specs"], &[SERVICE]),
        ("resource", &["services.serving.knative.dev", "Service.serving.knative.dev"], &[KNATIVE]),
        ("resource", &["deploy", "deployments.apps", "Deployment.v1.apps", "deployments.extensions"], &[DEPLOYMENT]),
        ("resource", &["widgets", "Widget", "widget.example.io", "widgets.v1.example.io"], &[WIDGET]),
        ("resource", &["example.io/widgets"], &[WIDGET]),
        ("resource", &["crd", "customresourcedefinitions", "CustomResourceDefinition.apiextensions.k8s.io"], &[CRD]),
        ("resource", &["routes", "routes.route.openshift.io"], &[ROUTE]),
        ("resource", &["no", "minions", "Node"], &[NODE]),
        ("namespace", &["default", "Default", "default ", "ns/default"], &[FOO, OPENSHIFT_FOO, WIDGET]),
        ("namespace", &["team-*"], &[BAR]),
        ("key", &["configmaps/default/foo", "cm/Default/foo", "ConfigMap/default/foo/"], &[FOO, OPENSHIFT_FOO]),
        ("key", &[FOO, "registry/configmaps/default/foo", " /registry//cm/default/foo "], &[FOO]),
        ("key", &["/registry/configmaps/*", "/registry/configmaps/"], &[FOO, BAR]),
        ("key", &["/registry/configmaps/*/bar", "cm/team-a/", "cm/team-a/b*"], &[BAR]),
        ("key", &["/registry/*/default/foo"], &[FOO, WIDGET]),
        ("key", &["widget/default/foo", "widgets.example.io/default/foo", "example.io/widgets/default/foo"], &[WIDGET]),
        ("key", &["/registry/widgets.example.io/default/foo", "/registry/widgets/default/foo"], &[WIDGET]),
        ("key", &["node/n1", "/registry/nodes/n1"], &[NODE]),
        ("key", &["svc/shop/web", "/registry/services/shop/web"], &[SERVICE]),
        ("key", &["clusterrole/Admin"], &[ROLE]),
        ("key", &["clusterrole/admin", "/app/*", "/app/", "cm/default/fo", "/configmaps/default/foo"], &[]),
        ("key", &["/app/x"], &["/app/x"]),
        ("key", &["jobs/x"], &["jobs/x"]),
        ("prefix", &["/registry/configmaps/*", "registry/configmaps/", "/registry/cm", "/registry/conf"], &[FOO, BAR]),
        ("prefix", &["configmaps", "cm/", "configmaps/*"], &[FOO, BAR, OPENSHIFT_FOO]),
        ("prefix", &["/registry/nodes/", "/registry/nodes", "/registry/minions/"], &[NODE]),
        ("prefix", &["/registry/services/"], &[SERVICE, ENDPOINTS]),
        ("prefix", &["/registry/endpoints/", "ep/shop/"], &[ENDPOINTS]),
        ("prefix", &["/registry/apps/deployments/", "/registry/deployments.apps/"], &[DEPLOYMENT]),
        ("prefix", &["/registry/example.io/", "/registry/widgets.example.io/", "/registry/example.io/wid"], &[WIDGET]),
        ("prefix", &["/registry/apps.kruise.io/", "/registry/apps.kruise.io/clonesets/"], &[CLONES]),
        ("prefix", &["/registry/configmaps/default/foo/", "/registry/cm/default/f"], &[FOO]),
        ("prefix", &["/registry/configmaps/default/fo/"], &[]),
        ("prefix", &["/app/", "/app/*"], &["/app/x"]),
    ];
    let rules = spellings.iter().flat_map(|(setting, all, keys)| {
        all.iter().map(move |typed| (format!("{setting} = \"{typed}\""), *setting != "namespace", *keys))
    });
    let rules: Vec<_> = rules.collect();
    let config = rules.iter().map(|(name, opted, _)| rule(name, &format!("{name}\ninclude_protected = {opted}")));

    let _together = lab::together().await;
    let etcd = Etcd::start().await;
    let levee = serve(&etcd, &config.collect::<String>()).audit_all().start().await;
    let mut client = levee.client().await;
    let keys: std::collections::BTreeSet<_> = spellings.iter().flat_map(|(.., keys)| keys.iter().copied()).collect();
    for key in keys.iter().chain(&keys) {
        client.put(*key, "v", None).await.unwrap();
    }
    levee.stop().await;
    let records = levee.audit();
    let wrong = rules.iter().filter_map(|(name, _, expected)| {
        let names_it = |limits: &Vec<serde_json::Value>| limits.iter().any(|limit| limit["rule"] == **name);
        let limited = records.iter().filter(|record| record["limits"].as_array().is_some_and(names_it));
        let limited: Vec<_> = limited.map(|record| record["key"].as_str().unwrap()).collect();
        let is_right = limited.len() == expected.len() && expected.iter().all(|key| limited.contains(key));
        (!is_right).then(|| format!("{name} limited {limited:?}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test]
async fn check_says_what_a_name_was_taken_as_and_warns_only_of_a_likely_mistake() {
    let cases = [
        ("resource = 'cm'\nnamespace = 'Default'", "to configmaps in namespace default to", ""),
        ("resource = 'deployments.apps'", "to deployments to", ""),
        ("resource = '*'", "every unprotected key", ""),
        ("key = 'svc/a/b'", "the key /registry/services/specs/a/b ", ""),
        ("key = 'cm/a/'", "the key /registry/configmaps/a/* ", ""),
        ("prefix = '/registry/nodes/'\ninclude_protected = true", "under /registry/minions/,", ""),
        ("", "", ""),
        ("resource = 'nodes'\ninclude_protected = true", "", ""),
        ("resource = 'widgets.example.io'\nnamespace = 'a'", "", ""),
        ("resource = 'pods'\nprefix = '/registry/'", "", ""),
        ("resource = 'endpoints'\nprefix = '/registry/services/'", "under /registry/services/ ", ""),
        ("resource = 'clonesets.apps.kruise.io'\nprefix = '/registry/apps.kruise.io/'", "", ""),
        ("resource = 'cm'\nnamespace = 'a'\nkey = 'configmap/a/b'", "", ""),
        ("prefix = '/registry/configmaps/*'", "", ""),
        ("prefix = '/registry/example.io/wid'", "under /registry/example.io/wid ", ""),
        ("prefix = '/registry/leases'", "", ""),
        ("prefix = '/app/'", "under /app/ ", ""),
        ("resource = 'other'", "", ""),
        ("resource = 'minions'", "to nodes to", "protected"),
        ("resource = 'leases'", "", "protected"),
        ("prefix = '/registry/minions/'", "", "protected"),
        ("key = 'lease/a/b'", "", "protected"),
        ("key = 'compact_rev_key'", "the key compact_rev_key ", "protected"),
        ("operations = ['delete']", "", "protected"),
        ("resource = 'pods'\nkey = '/registry/secrets/a/b'", "", "does not fit"),
        ("resource = 'pods'\nprefix = '/registry/secrets/'", "", "does not fit"),
        ("namespace = 'a'\nprefix = '/registry/secrets/b/'", "", "does not fit"),
        ("namespace = 'a'\nresource = 'namespaces'", "", "no namespaces"),
        ("namespace = 'a'\nresource = 'sc'", "", "no namespaces"),
        ("resource = 'configmpas'", "", "configmpas is not built in"),
        ("namespace = 'kube_system'", "", "letters, digits and dashes"),
        ("key = 'cm/foo'", "", "configmaps/NAMESPACE/NAME"),
        ("key = 'pv/default/foo'", "", "persistentvolumes/NAME"),
        ("key = '/registry/example.io'", "", "names no object"),
        ("key = '/registry/pods/a/web-[0-9]'", "", "the only wildcard"),
        ("key = '/app/*'", "", "prefix names several"),
        ("prefix = '/configmaps/default/'", "", "such as /registry/"),
        ("prefix = '/app/ '", "", "spaces"),
    ];
    let config: String = cases.iter().enumerate().map(|(n, case)| rule(&n.to_string(), case.0)).collect();
    let said = check(&config, &[]).await.success();
    let said: Vec<_> = said.split("\nRule ").skip(1).collect();
    assert_eq!(said.len(), cases.len());
    let wrong = cases.iter().zip(said).filter(|((_, taken, warning), said)| {
        let warned = said.split_once("warning: ").map_or("", |(_, warned)| warned);
        !said.contains(taken) || !warned.contains(warning) || warned.is_empty() != warning.is_empty()
    });
    assert_eq!(wrong.collect::<Vec<_>>(), []);
}

#[tokio::test]
async fn a_name_that_no_key_can_have_is_refused_with_the_right_spelling() {
    for (names, expected) in [
        ("resource = 'pods/status'", ":5: limits.rule[0].resource: expected one resource"),
        ("resource = 'apps/v1/Deployment'", "such as deployments"),
        ("resource = 'cm,secrets'", "such as configmaps"),
        ("resource = 'widgets.example'", "widgets.example.io"),
        ("namespace = 'a,b'", ":5: limits.rule[0].namespace: expected one namespace"),
        ("resource = '*'\ninclude_protected = true", "expected a resource, prefix or key"),
    ] {
        let Output { code, stderr, .. } = check(&rule("r", names), &[]).await;
        assert!(code == Some(2) && stderr.contains(expected), "{names}: {stderr}");
    }
}

#[tokio::test]
async fn a_rule_on_an_oauth_token_limits_it_and_never_shows_its_name() {
    let key = format!("/openshift.io/oauth/accesstokens/{TOKEN}");
    let rules = rule("whole", &format!("key = '{key}'"))
        + &rule("short", &format!("key = 'OAuthAccessToken/{TOKEN}'"))
        + &rule("odd", &format!("prefix = 'oauthaccesstokens/a/b/{TOKEN}'"));
    let config = format!("[limits]\nmode = 'enforce'\n{rules}[[findings.silence]]\nkey = '{key}'");
    let _together = lab::together().await;
    let etcd = Etcd::start().await;
    let levee = serve(&etcd, &config).start().await;
    let mut client = levee.client().await;
    client.put(&*key, "v", None).await.unwrap();
    let refusal = client.put(&*key, "v", None).await.unwrap_err().to_string();
    assert_eq!(commits(&etcd, &key).await, 1);
    let api = lab::wait_for("the effect", async || {
        Some(levee.api("/api/v1/limits").await).filter(|api| api["rules"][1]["effect"]["refused"] == 1)
    })
    .await;
    let [checked, printed] = [check(&config, &[]).await.success(), check(&config, &["--print"]).await.success()];
    for output in [refusal, api.to_string(), checked, printed, levee.log()] {
        assert!(output.contains("<redacted>") && !output.contains(&TOKEN[7..20]), "{output}");
    }
}
