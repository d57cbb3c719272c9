//! The Helm chart: rendered, validated by a real apiserver, and its command lines run.

use std::path::Path;

use lab::{Apiserver, Etcd, Identity, Output, Pki};
use serde_json::{Value, json};

use crate::kubeadm::Node;
use crate::pod::Pod;
use crate::{alerts, answers, assert_admin_is_private, documents, files, items, loopback, read, source, text, write};

const OPERATOR: &str = "--api-versions=monitoring.coreos.com/v1";

/// With no kubeconfig but one that `args` name.
pub async fn helm(args: &[&str]) -> Output {
    let (helm, home) = (lab::program("helm"), lab::scratch());
    let settings = ["KUBECONFIG", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"];
    let settings = settings.map(|name| format!("{name}={}/{name}", home.path().display()));
    lab::run("env", settings.iter().map(String::as_str).chain(helm.to_str()).chain(args.iter().copied())).await
}

async fn template(chart: &Path, flags: &[&str]) -> Output {
    helm(&[&["template", "levee", chart.to_str().unwrap()], flags].concat()).await
}

async fn render(flags: &[&str]) -> Vec<Value> {
    documents(&template(&source("charts/levee"), flags).await.success())
}

fn example(name: &str) -> String {
    format!("--values={}", source(&format!("charts/levee/examples/{name}.yaml")).display())
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("no {kind} {name}"))
}

/// A chart made as the comment in examples/sidecar.yaml says.
async fn render_parent(flags: &[&str]) -> Vec<Value> {
    let (dir, example) = (lab::scratch(), read(source("charts/levee/examples/sidecar.yaml")));
    let spec: String =
        example.lines().filter_map(|line| line.strip_prefix("#   ")).map(|line| format!("      {line}\n")).collect();
    let head = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: apiserver}\nspec:\n  \
        selector: {matchLabels: {component: kube-apiserver}}\n  template:\n    \
        metadata: {labels: {component: kube-apiserver}}\n    spec:\n";
    write(&dir.path().join("templates/apiserver.yaml"), format!("{head}{spec}"));
    let chart = json!({"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": [{"name": "levee", "version": "*"}]});
    write(&dir.path().join("Chart.yaml"), chart.to_string());
    write(&dir.path().join("values.yaml"), json!({"levee": documents(&example)[0]}).to_string());
    let destination = format!("--destination={}/charts", dir.path().display());
    helm(&["package", source("charts/levee").to_str().unwrap(), &destination]).await.success();
    documents(&template(dir.path(), flags).await.success())
}

#[tokio::test]
async fn the_chart_passes_lint_with_each_example() {
    let chart = source("charts/levee");
    for values in files(&chart.join("examples")).into_iter().chain([chart.join("values.yaml")]) {
        helm(&["lint", "--strict", chart.to_str().unwrap(), "--values", values.to_str().unwrap()]).await.success();
    }
}

#[tokio::test]
async fn the_operators_objects_come_with_its_api_and_from_the_plain_files() {
    let kinds = |objects: &[Value]| objects.iter().map(|object| text(&object["kind"])).collect::<Vec<_>>().join(" ");
    assert_eq!(kinds(&render(&[]).await), "ConfigMap ConfigMap Deployment");
    let objects = render(&[OPERATOR]).await;
    assert_eq!(kinds(&objects), "ConfigMap ConfigMap Deployment PodMonitor PodMonitor PrometheusRule");
    assert_eq!(find(&objects, "PrometheusRule", "levee")["spec"], documents(&read(source("config/alerts.yaml")))[0]);
    assert_eq!(
        find(&objects, "ConfigMap", "levee-dashboard")["data"]["levee.json"],
        read(source("config/dashboard.json"))
    );

    let rules = json!({"enabled": true, "disabled": ["LeveeWriteStorm"], "labels": {"team": "x"}, "runbookBase": "https://d.example/"});
    let objects = render(&[&format!("--set-json=monitoring.rules={rules}")]).await;
    let groups = &find(&objects, "PrometheusRule", "levee")["spec"]["groups"];
    let rules: Vec<_> = items(groups).flat_map(|group| items(&group["rules"])).collect();
    assert_eq!(rules.len(), alerts().len() - 1);
    for rule in rules {
        assert!(rule["labels"]["team"] == "x" && rule["labels"]["severity"].is_string());
        assert!(text(&rule["annotations"]["runbook_url"]).starts_with("https://d.example/docs/metrics.md#"));
    }
}

#[tokio::test]
async fn a_pod_monitor_finds_each_kind_of_levee() {
    let scraped = |objects: &[Value], pod: &Value, namespace: &str| {
        let containers = || items(&pod["spec"]["initContainers"]).chain(items(&pod["spec"]["containers"]));
        let finds = |monitor: &&Value| {
            let (spec, labels) = (&monitor["spec"], &pod["metadata"]["labels"]);
            spec["namespaceSelector"]["matchNames"] == json!([namespace])
                && spec["selector"]["matchLabels"]
                    .as_object()
                    .unwrap()
                    .iter()
                    .all(|(name, value)| labels[name] == *value)
                && containers()
                    .flat_map(|c| items(&c["ports"]))
                    .any(|port| port["name"] == spec["podMetricsEndpoints"][0]["port"])
        };
        assert_eq!(objects.iter().filter(|object| object["kind"] == "PodMonitor").filter(finds).count(), 1, "{pod}");
    };
    let default = render(&[OPERATOR]).await;
    scraped(&default, &Node::new(json!({})).await.patched(&[]).await, "kube-system");
    let (service, parent) = (render(&[OPERATOR, &example("service")]).await, render_parent(&[OPERATOR]).await);
    for (objects, name) in [(&default, "levee-watch"), (&service, "levee-proxy"), (&parent, "apiserver")] {
        scraped(objects, &find(objects, "Deployment", name)["spec"]["template"], "default");
    }
}

#[tokio::test]
async fn a_pod_on_the_hosts_network_resolves_services() {
    let objects = render(&["--set=etcd.endpoints={http://etcd.tenant.svc:2379}"]).await;
    let spec = &find(&objects, "Deployment", "levee-watch")["spec"]["template"]["spec"];
    assert_eq!((&spec["hostNetwork"], text(&spec["dnsPolicy"])), (&json!(true), "ClusterFirstWithHostNet"));
}

#[tokio::test]
async fn wrong_values_are_refused_with_the_reason() {
    for (values, reason) in [
        ("wacth.enabled=true", "wacth"),
        ("watch.metricsPort=70000", "metricsPort"),
        ("etcd.endpoints={etcd:2379}", "endpoints"),
        ("proxy.enabled=true", "proxy.tlsSecret is required"),
        ("proxy.enabled=true,proxy.tlsSecret=s", "set etcd.endpoints"),
        ("proxy.enabled=true,proxy.tlsSecret=s,etcd.endpoints={https://e:1}", "etcd.tlsSecret must name"),
        ("proxy.enabled=true,proxy.tlsSecret=s,etcd.endpoints={http://e:1}", "proxy.allowedClientNames must list"),
        ("monitoring.rules.disabled={LeveeHot}", "no alert is called LeveeHot"),
    ] {
        let output = template(&source("charts/levee"), &[OPERATOR, "--set", values]).await;
        assert!(output.code != Some(0) && output.stderr.contains(reason), "{values}: {}", output.stderr);
    }
}

#[tokio::test]
async fn a_real_apiserver_accepts_everything_that_is_rendered() {
    let etcd = Etcd::start().await;
    let api = Apiserver::start(&etcd.url()).await;
    api.create_crd("monitoring.coreos.com", "podmonitors", "PodMonitor").await;
    api.create_crd("monitoring.coreos.com", "prometheusrules", "PrometheusRule").await;
    let kubeconfig = format!("--kubeconfig={}", api.kubeconfig("admin").display());
    helm(&["install", "levee", source("charts/levee").to_str().unwrap(), "-n", "kube-system", &kubeconfig])
        .await
        .success();
    api.admin.get("/apis/monitoring.coreos.com/v1/namespaces/kube-system/prometheusrules/levee").await.ok();

    let validate = async |objects: &[Value]| {
        let file = api.dir().join("objects.json");
        write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        api.kubectl([
            "create",
            "--dry-run=server",
            "--validate=strict",
            "--warnings-as-errors",
            "-f",
            file.to_str().unwrap(),
        ])
        .await
        .success();
    };
    validate(&render(&[OPERATOR, "--set=watch.apiserverAuditLog=/var/log/kubernetes/audit.log,ipv6=true"]).await).await;
    validate(&render_parent(&[OPERATOR]).await).await;
    validate(&[Node::new(json!({})).await.patched(&[]).await]).await;

    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}});
    api.admin.patch("/api/v1/namespaces/default", &restricted).await.ok();
    validate(&render(&[OPERATOR, &example("service")]).await).await;
    validate(&render(&[OPERATOR, &example("external-etcd")]).await).await;
}

#[tokio::test]
async fn each_rendered_levee_runs_against_etcd() {
    lab::program("helm");
    if !lab::isolated("chart::each_rendered_levee_runs_against_etcd").await {
        return;
    }
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let endpoints = format!("etcd.endpoints={{{}}}", etcd.url());
    let Identity { ca, cert, key } = pki.client();
    let on_node = format!("--set-json=watch.hostCertificates={}", json!({"ca": ca, "cert": cert, "key": key}));
    let listen = loopback();
    let in_place_of_the_services = vec![format!("--listen={listen}"), format!("--etcd={}", etcd.url())];
    for (objects, name, flags) in [
        (render(&["--set", &endpoints, &on_node]).await, "levee-watch", vec![]),
        (render(&["--set", &endpoints, &example("external-etcd")]).await, "levee-watch", vec![]),
        (render(&[&example("service")]).await, "levee-proxy", in_place_of_the_services),
        (render_parent(&[&format!("--set=levee.{endpoints}")]).await, "apiserver", vec![]),
    ] {
        let spec = &find(&objects, "Deployment", name)["spec"]["template"]["spec"];
        let pod = Pod::new(spec);
        write(
            &pod.volume("levee-config").join("levee.toml"),
            text(&find(&objects, "ConfigMap", "levee")["data"]["levee.toml"]),
        );
        for volume in
            items(&spec["volumes"]).filter(|volume| volume["secret"].is_object()).map(|volume| text(&volume["name"]))
        {
            let Identity { ca, cert, key } = if volume == "tls" { pki.server() } else { pki.client() };
            for (file, contents) in [("ca.crt", ca), ("tls.crt", cert), ("tls.key", key)] {
                write(&pod.volume(volume).join(file), read(contents));
            }
        }
        let metrics = loopback();
        let _levee = pod.run("levee", &[flags, vec![format!("--metrics={metrics}")]].concat());
        answers(&metrics, "/readyz").await;
        let run = json!({"name": "levee-socket", "mountPath": "/run/levee"});
        assert!(items(&pod.container("levee")["volumeMounts"]).any(|mount| *mount == run), "{name}");
        assert_admin_is_private(if name == "levee-watch" { 23793 } else { 23791 }).await;
        let scrape = lab::Metrics::parse(lab::http_get(&format!("http://{metrics}/metrics")).await.unwrap().1);
        assert_eq!((scrape.sum("levee_config_ok", &[]), scrape.sum("levee_upstream_up", &[])), (1.0, 1.0), "{name}");
        if name == "levee-proxy" {
            let version = pki.client().https().get(format!("https://{listen}/version")).send().await.unwrap();
            assert!(version.text().await.unwrap().contains("etcdserver"));
        }
    }
}
