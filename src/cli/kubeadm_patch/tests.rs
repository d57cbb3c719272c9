use clap::Parser;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::args::Args;
use super::manifest::{Manifest, Refusal};
use super::{patch, undo};

const SERVERS: &str = "--etcd-servers=https://a:2379";

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    args: Args,
}

fn pod(flags: &[&str]) -> Value {
    let mount = |name, path| json!({"name": name, "mountPath": path});
    json!({"kind": "Pod", "spec": {
        "hostNetwork": true,
        "containers": [{
            "name": "kube-apiserver",
            "image": "registry:5000/kube-apiserver:v1.29.0-rc.1@sha256:00",
            "command": flags,
            "volumeMounts": [mount("pki", "/pki"), mount("logs", "/var/log/api"), mount("log", "/var/log/api/one.log")],
        }],
        "volumes": [
            {"name": "pki", "hostPath": {"path": "/srv/kubernetes/pki"}},
            {"name": "logs", "hostPath": {"path": "/srv/logs"}},
            {"name": "log", "hostPath": {"path": "/srv/one.log"}},
        ],
    }})
}

/// The pod's spec once the patch is applied.
fn patched(mut pod: Value, flags: &[&str]) -> Result<Value, Refusal> {
    let Line { args } = Line::parse_from(["levee", "manifest", "--image=levee", "--out=out"].iter().chain(flags));
    for operation in patch::build(&Manifest::parse(&pod.to_string(), args.kubernetes_version)?, &args)?.operations {
        let (path, value) = (operation["path"].as_str().unwrap(), operation["value"].clone());
        let (parent, last) = path.rsplit_once('/').unwrap();
        if operation["op"] == "test" {
            assert_eq!(pod.pointer(path).unwrap_or(&Value::Null), &value);
            continue;
        }
        match (operation["op"] == "add", pod.pointer_mut(parent).unwrap()) {
            (true, Value::Array(list)) => list.insert(last.parse().unwrap_or(list.len()), value),
            (true, object) => object[last] = value,
            (false, list) => _ = list.as_array_mut().unwrap().remove(last.parse().unwrap()),
        }
    }
    Ok(pod["spec"].take())
}

fn has(list: &Value, item: Value) -> bool {
    list.as_array().unwrap().contains(&item)
}

#[test]
fn every_spelling_of_the_etcd_flags_is_moved() {
    let mut pod = pod(&["--etcd-servers", "https://a:2379", "--v=2", "--etcd_certfile", "/pki/both.pem"]);
    pod["spec"]["containers"][0]["args"] = json!([
        "--etcd-servers=https://b:2379",
        "--etcd-keyfile=/pki/both.pem",
        "--etcd-prefix=/tenant",
        "--etcd-servers-overrides=/events#https://b:2379",
    ]);
    let spec = patched(pod, &[]).unwrap();
    assert_eq!(spec["containers"][0]["command"], json!(["--v=2"]));
    assert_eq!(
        spec["containers"][0]["args"],
        json!([
            "--etcd-servers=unix:///run/levee/etcd.sock",
            "--etcd-prefix=/tenant",
            "--etcd-servers-overrides=/events#unix:///run/levee/etcd.sock",
        ])
    );
    for flag in ["--etcd=https://a:2379,https://b:2379", "--etcd-certfile=/pki/both.pem", "--prefixes=/tenant"] {
        assert!(has(&spec["initContainers"][0]["command"], flag.into()), "{flag}");
    }
    assert_eq!(spec["volumes"].to_string().matches("\"/srv/kubernetes/pki/both.pem\"").count(), 1);
}

#[test]
fn each_etcd_cluster_gets_one_sidecar_and_undo_restores_the_flags() {
    let flags = [
        "--etcd-cafile=/pki/ca.crt",
        SERVERS,
        "--etcd-servers-overrides=/events#https://e:1;https://f:1,/pods#https://a:2379",
        "--etcd-servers-overrides=coordination.k8s.io/leases#http://l:1,events.k8s.io/events#https://e:1;https://f:1",
    ];
    let spec = patched(pod(&flags), &[]).unwrap();
    assert_eq!(
        spec["containers"][0]["command"].to_string().replace("unix:///run/levee/", ""),
        json!([
            "--etcd-servers=etcd.sock",
            "--etcd-servers-overrides=/events#etcd-2.sock,/pods#etcd.sock",
            "--etcd-servers-overrides=coordination.k8s.io/leases#etcd-3.sock,events.k8s.io/events#etcd-2.sock",
        ])
        .to_string()
    );
    let sidecars = spec["initContainers"].as_array().unwrap();
    assert_eq!(sidecars.iter().map(|it| &it["ports"][0]["containerPort"]).collect::<Vec<_>>(), [23792, 23795, 23796]);
    assert!(has(&sidecars[1]["command"], "--etcd=https://e:1,https://f:1".into()));
    assert_eq!(sidecars[1]["env"][0], json!({"name": "LEVEE_ADMIN", "value": "unix:///run/levee/admin/serve-2.sock"}));
    let undone = undo::without_levee(&json!({"kind": "Pod", "spec": spec}).to_string()).unwrap();
    assert_eq!(serde_saphyr::from_str::<Value>(&undone).unwrap(), pod(&flags));
}

#[test]
fn the_audit_log_is_followed_unless_that_exposes_keys() {
    let mounted = |flags: &[&str]| {
        let spec = patched(pod(&[&[SERVERS, "--client-ca-file=/pki/ca.crt"], flags].concat()), &[]).unwrap();
        let volume =
            spec["volumes"].as_array().unwrap().iter().find(|volume| volume["name"] == "levee-apiserver-audit");
        assert_eq!(
            spec["initContainers"][0]["command"].to_string().contains("--apiserver-audit-log"),
            volume.is_some()
        );
        volume.map(|volume| volume["hostPath"]["path"].clone())
    };
    assert_eq!(mounted(&["--audit-log-path=/var/log/api/audit.log"]), Some(json!("/srv/logs")));
    assert_eq!(mounted(&["--audit-log-path=/var/log/api/one.log"]), Some(json!("/srv/one.log")));
    assert_eq!(mounted(&["--audit-log-path=/var/log/api/audit.log", "--audit-log-format=legacy"]), None);
    assert_eq!(mounted(&["--audit-log-path=/pki/audit.log"]), None);
    assert_eq!(mounted(&["--audit-log-path=-"]), None);
}

#[test]
fn the_sidecar_follows_the_pods_user_and_address_family() {
    let mut pod = pod(&[SERVERS, "--advertise-address=fd00::1"]);
    pod["spec"]["securityContext"] = json!({"runAsUser": 998});
    pod["spec"]["initContainers"] = json!([{"name": "kms"}]);
    let sidecar = &patched(pod, &[]).unwrap()["initContainers"][1];
    assert_eq!(sidecar["securityContext"]["runAsUser"], 998);
    assert_eq!(sidecar["livenessProbe"]["httpGet"]["host"], "::1");
    assert!(has(&sidecar["command"], "--metrics=[::]:23792".into()));
}

#[test]
fn only_a_given_admin_address_opens_the_page() {
    let command = |flags: &[&str]| patched(pod(&[SERVERS]), flags).unwrap()["initContainers"][0]["command"].take();
    assert!(!command(&[]).to_string().contains("--admin"));
    assert!(has(&command(&["--admin=127.0.0.1:9"]), "--admin=127.0.0.1:9".into()));
}

#[test]
fn what_cannot_work_is_refused() {
    let refusal = |flags: &[&str], own: &[&str]| patched(pod(flags), own).unwrap_err();
    assert_eq!(refusal(&[], &[]), Refusal::NoServers);
    assert!(matches!(refusal(&["--etcd-servers=$(ETCD)"], &[]), Refusal::BadServer(..)));
    assert_eq!(refusal(&[SERVERS, "--etcd-cafile=/ca.crt"], &[]), Refusal::NotOnHost("/ca.crt".into()));
    assert_eq!(refusal(&[SERVERS], &["--metrics=:6443"]), Refusal::PortTaken(6443));
    assert_eq!(refusal(&[SERVERS], &["--metrics=:23791"]), Refusal::PortTaken(23791));
    assert_eq!(
        refusal(&[SERVERS, "--etcd-cafile=/pki/etcd/ca.crt"], &["--config=/srv/kubernetes/levee.toml"]),
        Refusal::ExposesKeys("/srv/kubernetes".into())
    );

    let mut untagged = pod(&[SERVERS]);
    untagged["spec"]["containers"][0]["image"] = "registry:5000/kube-apiserver@sha256:00".into();
    assert!(matches!(patched(untagged.clone(), &[]), Err(Refusal::UnknownVersion(_))));
    assert!(matches!(patched(untagged.clone(), &["--kubernetes-version=1.9"]), Err(Refusal::TooOld(_))));
    assert!(patched(untagged, &["--kubernetes-version=v1.30.1"]).is_ok());
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn other_flags_stay_as_they_were(
        flags in prop::collection::vec("--etcd-(servers=http://[ab]:1|(ca|cert|key)file=/pki/[ab])|--[xy](=z)?", 0..12),
    ) {
        let flags: Vec<_> = flags.iter().map(String::as_str).chain([SERVERS]).collect();
        let mut expected: Vec<_> = flags.iter().copied().filter(|flag| !flag.starts_with("--etcd")).collect();
        expected.push("--etcd-servers=unix:///run/levee/etcd.sock");
        prop_assert_eq!(&patched(pod(&flags), &[]).unwrap()["containers"][0]["command"], &json!(expected));
    }

    #[test]
    fn other_text_is_refused(text in "(kind: Pod\n)?(spec:|containers:|[-\n {}:a]){0,12}") {
        prop_assert!(Manifest::parse(&text, None).is_err());
    }
}
