//! `levee kubeadm-patch`, with the real kubeadm on both sides of it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use lab::{Etcd, Identity, Metrics, Output, Pki};
use serde_json::{Value, json};

use crate::pod::Pod;
use crate::{LEVEE, answers, assert_admin_is_private, documents, files, items, read, text, write};

/// A control-plane node's files, in a temporary folder.
pub struct Node {
    dir: tempfile::TempDir,
}

impl Node {
    /// `cluster` holds fields of kubeadm's ClusterConfiguration.
    pub async fn new(cluster: Value) -> Self {
        let node = Self { dir: lab::scratch() };
        std::fs::create_dir(node.path("patches")).unwrap();
        node.configure(cluster);
        write(&node.manifest(), node.generate().await.success());
        node
    }

    fn configure(&self, mut cluster: Value) {
        let api_version = "kubeadm.k8s.io/v1beta4";
        // With an address, a socket and a version given, kubeadm looks for none of them.
        let init = json!({
            "apiVersion": api_version, "kind": "InitConfiguration", "localAPIEndpoint": {"advertiseAddress": "192.0.2.1"},
            "nodeRegistration": {"name": "lab", "criSocket": format!("unix://{}", self.path("cri.sock"))},
            "patches": {"directory": self.path("patches")},
        });
        cluster["apiVersion"] = api_version.into();
        cluster["kind"] = "ClusterConfiguration".into();
        cluster["kubernetesVersion"] = "v1.34.3".into();
        write(self.path("kubeadm.yaml").as_ref(), format!("{init}\n---\n{cluster}\n"));
    }

    fn path(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }

    fn manifest(&self) -> PathBuf {
        self.path("manifests/kube-apiserver.yaml").into()
    }

    async fn kubeadm(&self, args: &[&str]) -> Output {
        let kubeadm = lab::program("kubeadm").display().to_string();
        let dry_run = format!("KUBEADM_INIT_DRYRUN_DIR={}", self.dir.path().display());
        lab::run("env", [&[&dry_run, &*kubeadm], args].concat()).await
    }

    fn config(&self) -> String {
        format!("--config={}", self.path("kubeadm.yaml"))
    }

    async fn generate(&self) -> Output {
        self.generate_with(&[&self.config()]).await
    }

    /// The manifest that kubeadm makes is in `stdout`.
    async fn generate_with(&self, flags: &[&str]) -> Output {
        let output =
            self.kubeadm(&[&["init", "phase", "control-plane", "apiserver", "--dry-run"], flags].concat()).await;
        if output.code == Some(0) {
            Output { stdout: read(self.path("kube-apiserver.yaml")), ..output }
        } else {
            output
        }
    }

    async fn patch(&self, flags: &[&str]) -> Output {
        self.patch_from(&self.manifest(), flags).await
    }

    async fn patch_from(&self, manifest: &Path, flags: &[&str]) -> Output {
        let (out, config) = (self.path("patches"), self.path("levee/levee.toml"));
        let args =
            ["kubeadm-patch", manifest.to_str().unwrap(), "--image=levee:test", "--out", &out, "--config", &config];
        lab::run(LEVEE, args.iter().chain(flags)).await
    }

    pub async fn patched(&self, flags: &[&str]) -> Value {
        self.patch(flags).await.success();
        documents(&self.generate().await.success()).remove(0)
    }

    /// Runs the commands of one paragraph of the printed steps.
    async fn follow(&self, steps: &str, heading: &str) -> Output {
        let paragraph = steps.split("\n\n").find(|paragraph| paragraph.starts_with(heading)).expect(heading);
        let programs = r#"kubectl() { "$KUBECTL" "$@"; }; levee() { "$0" "$@"; }"#;
        let script = format!("{programs}\n{}", paragraph.split_once('\n').unwrap().1);
        let kubectl = format!("KUBECTL={}", lab::program("kubectl").display());
        lab::run("env", [&kubectl, &format!("KUBECONFIG={}", self.path("none")), "bash", "-ec", &script, LEVEE]).await
    }

    async fn refusal(&self) -> String {
        let output = self.patch(&[]).await;
        assert_eq!((output.code, &*output.stdout), (Some(1), ""), "{}", output.stderr);
        assert_eq!(files(self.path("patches").as_ref()), [] as [PathBuf; 0]);
        output.stderr
    }
}

fn extra_args(flags: &[(&str, &str)]) -> Value {
    flags.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

fn etcd_flags(pod: &Pod) -> Vec<&str> {
    pod.words("kube-apiserver").into_iter().filter(|word| word.starts_with("--etcd")).collect()
}

#[tokio::test]
async fn a_patched_apiserver_becomes_ready_through_its_sidecar() {
    lab::program("kube-apiserver");
    if !lab::isolated("kubeadm::a_patched_apiserver_becomes_ready_through_its_sidecar").await {
        return;
    }
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let (port, metrics) = (lab::free_port().to_string(), "127.0.0.1:23792");
    let flags = extra_args(&[
        ("etcd-servers", &etcd.url()),
        ("bind-address", "127.0.0.1"),
        ("secure-port", &port),
        ("advertise-address", "127.0.0.1"),
        ("endpoint-reconciler-type", "none"),
    ]);
    let apiserver = json!({"certSANs": ["127.0.0.1"], "extraArgs": flags});
    let node = Node::new(json!({"certificatesDir": pki.dir.path(), "apiServer": apiserver})).await;
    node.kubeadm(&["init", "phase", "certs", "all", &node.config()]).await.success();
    let pod = Pod::new(&node.patched(&[]).await["spec"]);

    assert_eq!(etcd_flags(&pod), ["--etcd-servers=unix:///run/levee/etcd.sock"]);
    let mounted: Vec<_> = pod.mounts("levee").iter().flat_map(|(_, here)| files(here)).collect();
    let Identity { ca, cert, key } = pki.client();
    assert_eq!(mounted, [ca, cert.clone(), key]);
    let sidecar = pod.container("levee");
    assert_eq!(sidecar["restartPolicy"], "Always");
    assert!(sidecar["readinessProbe"].is_null() && sidecar["startupProbe"].is_null());
    let probe = &sidecar["livenessProbe"]["httpGet"];
    assert_eq!(
        format!("{}:{}{}", text(&probe["host"]), probe["port"], text(&probe["path"])),
        format!("{metrics}/livez")
    );

    // Both start at once, as under the kubelet, and the operator has forgotten the configuration file.
    let (levee, apiserver) = (pod.run("levee", &[]), pod.run("kube-apiserver", &[]));
    let client = Identity { ca: pki.dir.path().join("ca.crt"), ..pki.identity("apiserver-kubelet-client") }.https();
    lab::wait_for_within(lab::PATIENCE * 2, "the apiserver to be ready", async || {
        levee.assert_running();
        apiserver.assert_running();
        client.get(format!("https://127.0.0.1:{port}/readyz")).send().await.ok()?.error_for_status().ok()
    })
    .await;
    answers(metrics, "/livez").await;
    let admin_folder = Path::new("/run/levee/admin");
    assert!(pod.mounts("levee").contains(&(admin_folder, admin_folder.into())), "the node's CLI looks there");
    assert!(admin_folder.join("serve.sock").exists());
    assert_admin_is_private(23791).await;
    let scrape = async || Metrics::parse(lab::http_get(&format!("http://{metrics}/metrics")).await.unwrap().1);
    assert!(scrape().await.sum("levee_writes_total", &[("resource", "clusterroles"), ("outcome", "committed")]) > 10.0);
    assert_eq!(scrape().await.get("levee_config_ok", &[]), Some(0.0));
    write(node.path("levee/levee.toml").as_ref(), read(crate::source("config/observe.toml")));
    lab::wait_until("the configuration to load", async || scrape().await.sum("levee_config_ok", &[]) == 1.0).await;

    let audit_log = pod.volume("levee-log").join("audit.jsonl");
    lab::wait_until("a start in the audit log", async || read(&audit_log).contains(r#""type":"start""#)).await;

    // The mount of a single file shows a new certificate only if it is written into the same inode.
    let (inode, before) = (cert.metadata().unwrap().ino(), read(&cert));
    let no_cluster = format!("--kubeconfig={}", node.path("none"));
    node.kubeadm(&["certs", "renew", "apiserver-etcd-client", &no_cluster, &node.config()]).await.success();
    assert!(read(&cert) != before && cert.metadata().unwrap().ino() == inode);
}

fn egress_selector(entry: &str) -> String {
    let head = "apiVersion: apiserver.k8s.io/v1beta1\nkind: EgressSelectorConfiguration\n";
    format!("{head}# No etcd here.\negressSelections:\n- name: {entry}\n  connection: {{proxyProtocol: Direct}}\n")
}

/// kubeadm's settings for an apiserver with these flags and the egress selector in `folder`.
fn with_egress(folder: &Path, flags: &[(&str, &str)]) -> Value {
    json!({
        "extraArgs": extra_args(&[flags, &[("egress-selector-config-file", "/egress/selector.yaml")]].concat()),
        "extraVolumes": [{"name": "egress", "hostPath": folder, "mountPath": "/egress"}],
        "certSANs": ["127.0.0.1"],
    })
}

#[tokio::test]
async fn events_reach_their_own_etcd_beside_an_egress_selector() {
    lab::program("kube-apiserver");
    if !lab::isolated("kubeadm::events_reach_their_own_etcd_beside_an_egress_selector").await {
        return;
    }
    let (pki, egress, port) = (Pki::new().await, lab::scratch(), lab::free_port().to_string());
    let (main, events) = tokio::join!(Etcd::builder().tls(&pki).start(), Etcd::builder().tls(&pki).start());
    write(&egress.path().join("selector.yaml"), egress_selector("cluster"));
    let flags = [
        ("etcd-servers", &*main.url()),
        ("etcd-servers-overrides", &format!("/events#{}", events.url())),
        ("bind-address", "127.0.0.1"),
        ("secure-port", &port),
        ("advertise-address", "127.0.0.1"),
        ("endpoint-reconciler-type", "none"),
    ];
    let node =
        Node::new(json!({"certificatesDir": pki.dir.path(), "apiServer": with_egress(egress.path(), &flags)})).await;
    node.kubeadm(&["init", "phase", "certs", "all", &node.config()]).await.success();
    let pod = Pod::new(&node.patched(&[]).await["spec"]);
    let running = ["levee", "levee-2", "kube-apiserver"].map(|name| pod.run(name, &[]));

    let client = Identity { ca: pki.dir.path().join("ca.crt"), ..pki.identity("apiserver-kubelet-client") }.https();
    // kubeadm's admin group gets its rights only in a later phase.
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "test"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "User", "name": "kube-apiserver-kubelet-client"}],
    });
    main.etcdctl(["put", "/registry/clusterrolebindings/test", &binding.to_string()]).await.success();
    let event = json!({"metadata": {"name": "seen"}, "involvedObject": {"namespace": "default"}}).to_string();
    lab::wait_for_within(lab::PATIENCE * 2, "a ready apiserver to store an Event", async || {
        running.iter().for_each(lab::Process::assert_running);
        client.get(format!("https://127.0.0.1:{port}/readyz")).send().await.ok()?.error_for_status().ok()?;
        let create = client.post(format!("https://127.0.0.1:{port}/api/v1/namespaces/default/events"));
        create.header("content-type", "application/json").body(event.clone()).send().await.ok()?.error_for_status().ok()
    })
    .await;

    for (etcd, port, has, lacks) in [(&main, 23792, "namespaces", "events"), (&events, 23795, "events", "namespaces")] {
        let keys = etcd.etcdctl(["get", "--prefix", "--keys-only", "/registry/"]).await.success();
        assert!(
            keys.contains(&format!("/registry/{has}/")) && !keys.contains(&format!("/registry/{lacks}/")),
            "{keys}"
        );
        lab::wait_until("the sidecar to count its writes", async || {
            let scrape = Metrics::parse(lab::http_get(&format!("http://127.0.0.1:{port}/metrics")).await.unwrap().1);
            scrape.sum("levee_writes_total", &[("resource", has), ("outcome", "committed")]) > 0.0
        })
        .await;
    }
    lab::run(LEVEE, ["findings", "--admin=unix:///run/levee/admin/serve-2.sock"]).await.success();
}

#[tokio::test]
async fn an_egress_selector_that_may_take_etcd_is_refused() {
    let folder = lab::scratch();
    let node = Node::new(json!({"apiServer": with_egress(folder.path(), &[])})).await;
    assert!(node.refusal().await.contains("cannot tell whether the egress selector"));
    let windows = format!("\u{feff}{}", egress_selector("\"etcd\"").replace('\n', "\r\n"));
    let json = json!({"egressSelections": [{"name": "cluster"}, {"name": "Etcd"}]}).to_string();
    for selector in [egress_selector("etcd"), windows, json] {
        write(&folder.path().join("selector.yaml"), selector);
        assert!(node.refusal().await.contains("has an entry for etcd, so"));
    }
}

#[tokio::test]
async fn a_patch_is_made_for_an_upgrade_that_moves_the_flags_and_is_undone_after_it() {
    let node = Node::new(json!({})).await;
    let running = node.patched(&[]).await.to_string();
    write(&node.manifest(), &running);
    node.configure(json!({"apiServer": {"extraArgs": extra_args(&[("audit-log-maxage", "7")])}}));
    assert_ne!(node.generate().await.code, Some(0));

    std::fs::remove_file(node.path("patches/kube-apiserver_levee+json.yaml")).unwrap();
    let plain = node.generate().await.success();
    // In the form of `kubeadm upgrade --dry-run`, which needs a cluster. scripts/guest gives levee the real thing.
    for indent in ["", "\t"] {
        let plan =
            [("etcd", "kind: Pod"), ("kube-apiserver", &plain), ("kube-scheduler", "kind: Pod")].map(|(name, yaml)| {
                let lines: String = yaml.lines().map(|line| format!("{indent}{line}\n")).collect();
                format!("[dryrun] Would write file \"/etc/kubernetes/manifests/{name}.yaml\" with content:\n{lines}")
            });
        write(node.path("plan").as_ref(), plan.concat());
        assert!(node.patch_from(node.path("plan").as_ref(), &[]).await.success().contains("no --dry-run"));
    }
    assert_eq!(read(node.manifest()), running);
    let upgraded = node.generate().await.success();
    assert!(upgraded.contains("--audit-log-maxage=7") && upgraded.contains("--etcd-servers=unix:"));
    write(&node.manifest(), upgraded);

    let steps = node.patch(&["--update", "--metrics=127.0.0.1:9"]).await.success();
    node.follow(&steps, "Apply").await.success();
    assert!(read(node.manifest()).contains("--metrics=127.0.0.1:9"));
    assert_eq!(documents(&read(node.manifest())), documents(&node.generate().await.success()));

    node.follow(&steps, "Roll back after").await.success();
    assert_eq!(documents(&read(node.manifest())), documents(&plain));
    assert_eq!(node.generate().await.success(), plain);
    assert!(node.follow(&steps, "Roll back after").await.stderr.contains("it has no sidecar"));
    assert_eq!(documents(&read(node.manifest())), documents(&plain));
}

#[tokio::test]
async fn external_etcd_keeps_all_its_members_and_its_own_certificates() {
    let endpoints = ["https://etcd-1.example:2379", "https://etcd-2.example:2379"];
    let external = json!({
        "endpoints": endpoints, "caFile": "/srv/etcd/ca.pem", "certFile": "/srv/etcd/c.pem", "keyFile": "/srv/etcd/k.pem",
    });
    let pod = Pod::new(&Node::new(json!({"etcd": {"external": external}})).await.patched(&[]).await["spec"]);
    assert_eq!(etcd_flags(&pod), ["--etcd-servers=unix:///run/levee/etcd.sock"]);
    assert!(pod.words("levee").contains(&&*format!("--etcd={}", endpoints.join(","))));
    let mounted: Vec<_> =
        pod.mounts("levee").into_iter().map(|(_, here)| here).filter(|path| path.starts_with("/srv")).collect();
    assert_eq!(mounted, ["/srv/etcd/ca.pem", "/srv/etcd/c.pem", "/srv/etcd/k.pem"].map(PathBuf::from));
}

#[tokio::test]
async fn the_printed_steps_apply_and_roll_back_with_no_api() {
    let node = Node::new(json!({})).await;
    let (original, steps) = (read(node.manifest()), node.patch(&[]).await.success());
    // kubeadm takes --patches only in place of --config.
    let flags =
        ["--patches", &node.path("patches"), "--kubernetes-version=v1.34.3", "--apiserver-advertise-address=192.0.2.1"];
    let by_kubeadm = documents(&node.generate_with(&flags).await.success());
    let follow = async |heading: &str| node.follow(&steps, heading).await;
    follow("Apply").await.success();
    assert_eq!(documents(&read(node.manifest())), by_kubeadm);
    assert_eq!(files(node.manifest().parent().unwrap()), [node.manifest()]);
    assert_ne!(follow("Apply").await.code, Some(0), "a second time must not overwrite the saved manifest");
    let applied = read(node.manifest());

    follow("Roll back").await.success();
    assert_eq!(read(node.manifest()), original);
    assert_eq!(node.generate().await.success(), original);
    write(&node.manifest(), applied);
    assert!(node.refusal().await.contains("already patched"));
}

#[tokio::test]
async fn a_manifest_saved_on_windows_gives_the_same_patch() {
    let node = Node::new(json!({})).await;
    let patch = async || (node.patch(&[]).await.success(), read(node.path("patches/kube-apiserver_levee+json.yaml")));
    let (expected, windows) = (patch().await, format!("\u{feff}{}", read(node.manifest()).replace('\n', "\r\n")));
    for saved in [windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes()] {
        write(&node.manifest(), saved);
        assert_eq!(patch().await, expected);
    }
}

#[tokio::test]
async fn a_patch_that_no_longer_fits_stops_kubeadm() {
    let node = Node::new(json!({})).await;
    node.patch(&[]).await.success();
    let kms = node.path("patches/kube-apiserver0.json");
    write(kms.as_ref(), json!({"spec": {"initContainers": [{"name": "kms", "image": "kms"}]}}).to_string());
    let output = node.generate().await;
    assert!(output.stderr.contains("/spec/initContainers failed"), "another patch's sidecar would be lost: {output:?}");
    std::fs::remove_file(kms).unwrap();

    node.configure(json!({"etcd": {"external": {"endpoints": ["http://moved.example:2379"]}}}));
    let output = node.generate().await;
    assert!(
        output.code != Some(0) && output.stderr.contains("testing value /spec/containers/0/command/"),
        "{output:?}"
    );
}

#[tokio::test]
async fn patches_of_the_operators_own_are_kept() {
    let node = Node::new(json!({})).await;
    let own = json!({"spec": {"initContainers": [{"name": "kms", "image": "kms"}]}});
    write(node.path("patches/kube-apiserver0.json").as_ref(), own.to_string());
    write(&node.manifest(), node.generate().await.success());
    let pod = node.patched(&[]).await;
    assert_eq!(items(&pod["spec"]["initContainers"]).map(|c| text(&c["name"])).collect::<Vec<_>>(), ["kms", "levee"]);
}

#[tokio::test]
async fn a_refusal_gives_its_reason_and_writes_nothing() {
    let flags = extra_args(&[("etcd-servers-overrides", "/events#https://events.example:2379")]);
    let node = Node::new(json!({"apiServer": {"extraArgs": flags}})).await;
    let manifest = read(node.manifest());
    let aliases: String = (0..25).map(|n| format!("x{m}: &x{m} [*x{n}, *x{n}, *x{n}]\n", m = n + 1)).collect();
    for (text, reason) in [
        (
            &*manifest.replace("/events#", "events#"),
            "--etcd-servers-overrides has \"events#https://events.example:2379\"",
        ),
        (&manifest.replace("#https://", "#"), "\"events.example:2379\" is not an etcd server"),
        (&manifest.replace("v1.34.3", "v1.28.15"), "1.28 has no native sidecars, which need 1.29"),
        (&manifest.replace("name: kube-apiserver", "name: etcd"), "no container named kube-apiserver"),
        ("kind: Deployment", "its kind is \"Deployment\""),
        ("{", "not a Pod manifest"),
        (&format!("kind: Pod\nx: {}", "[".repeat(100_000)), "limit"),
        (&format!("kind: Pod\nx:\n{}a", "- ".repeat(100_000)), "limit"),
        (&format!("kind: Pod\nx0: &x0 [a]\n{aliases}"), "limit"),
        (&"#".repeat(2 << 20), "over the limit of 1 MiB"),
    ] {
        write(&node.manifest(), text);
        let said = node.refusal().await;
        assert!(said.contains(reason), "{said}");
    }
}
