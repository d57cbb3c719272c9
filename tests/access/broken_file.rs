//! With `--fail-open`, a broken file loosens nothing, and a mended one is in force or is said not to be.

use lab::grpc::Connection;
use lab::proto::put;
use lab::{Etcd, Levee, LeveeBuilder, Pki};

use crate::{LEVEE, can_write};

const RULE: &str = "[limits]\nmode = 'enforce'\n[[limits.rule]]\nname = 'r'\nresource = 'configmaps'\n\
    writes_per_second = 0.001\nburst = 1\nmax_delay = '0s'\n";

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// With `None`, the file is missing.
fn with_file(levee: LeveeBuilder, dir: &tempfile::TempDir, contents: Option<&[u8]>) -> LeveeBuilder {
    let path = dir.path().join(format!("{}.toml", fastrand::u64(..)));
    contents.inspect(|contents| std::fs::write(&path, contents).unwrap());
    levee.flags(["--fail-open", "--config", path.to_str().unwrap()])
}

async fn config_ok(levee: &Levee) -> bool {
    levee.metrics().await.get("levee_config_ok", &[]) == Some(1.0)
}

async fn refuses_a_second_write(levee: &Levee, key: &str) -> bool {
    let (client, write) = (Connection::open(&levee.url()).await, put(key, "v"));
    !client.call("KV/Put", &write).await.is_ok() || !client.call("KV/Put", &write).await.is_ok()
}

/// Makes `key` hot, and says whether the metrics then name it.
async fn is_labelled(levee: &Levee, key: &str) -> bool {
    let client = Connection::open(&levee.url()).await;
    lab::wait_until("the key to be hot", async || {
        client.call("KV/Put", &put(key, "v")).await.ok();
        levee.metrics().await.get("levee_finding", &[("kind", "hot_key")]).is_some()
    })
    .await;
    levee.metrics().await.text.contains(key)
}

#[tokio::test]
async fn no_file_turns_a_mutual_tls_listener_into_an_open_one() {
    let (etcd, pki, dir) = (Etcd::start().await, Pki::new().await, lab::scratch());
    let lab::Identity { ca, cert, key } = pki.server();
    let (pair, ca) = (format!("cert_file = {cert:?}\nkey_file = {key:?}\n"), format!("trusted_ca_file = {ca:?}\n"));
    let tls = format!("{pair}{ca}");
    let serve = |contents: Option<&[u8]>| with_file(Levee::serve(LEVEE, &etcd.url()), &dir, contents);

    let latin1 = [b"# J\xfcrgen\n", tls.as_bytes()].concat();
    for contents in [utf16(&tls), latin1, format!("{tls}[limits]\nmode = 'on'").into()] {
        let levee = serve(Some(&contents)).start().await;
        let (plain, secure, client) = (levee.url(), format!("https://{}", levee.listen), pki.client());
        assert!(can_write(&secure, Some(&client)).await);
        assert!(lab::http_get(&format!("{plain}/version")).await.is_none_or(|(status, _)| status != 200));
    }
    let broken = [
        format!("[limits]\nmode = 'observe'\n{tls}"),
        format!("{pair}{RULE}{ca}"),
        format!("{pair}[shield]\n{}", ca.replacen('_', "-", 2)),
        format!("[tls]\n{tls}"),
        format!("{pair}{}", ca.replacen("file", "fiel", 1)),
        format!("{tls}audit_level = 'ALL'"),
        format!("{tls}not TOML"),
        format!("{pair}trusted_ca_file = '/nowhere/ca.crt'"),
    ];
    for contents in broken.iter().map(|text| Some(text.as_bytes())).chain([None]) {
        let levee = serve(contents).spawn();
        assert_eq!(levee.process.exited().await.code(), Some(2), "{:?}", contents.map(String::from_utf8_lossy));
    }
    let by_flags = serve(Some(b"client_crl_fiel = 'revoked'")).listen_tls(&pki.server()).spawn();
    assert_eq!(by_flags.process.exited().await.code(), Some(2), "the file may hold the revocation list");
}

#[tokio::test]
async fn a_sidecar_starts_whatever_the_file_holds() {
    let (etcd, dir) = (Etcd::start().await, lab::scratch());
    let files: [&[u8]; _] = [
        b"etcd = 5\nlisten = 6\ncert_file = 7",
        b"cert_file = 'alone'",
        b"cert_file = '/nowhere/a'\nkey_file = '/nowhere/b'",
        b"allowed_client_names = ['a']",
        b"\x00\xff\xfe",
        &[b'#'; 2 << 20],
        &[b"a = ".as_slice(), &[b'['; 100_000]].concat(),
    ];
    for contents in files.map(Some).into_iter().chain([None]) {
        let levee = with_file(Levee::serve(LEVEE, &etcd.url()).unix_socket(), &dir, contents).start().await;
        assert!(can_write(&levee.url(), None).await && !config_ok(&levee).await, "{}", levee.log());
    }
}

#[tokio::test]
async fn a_typo_shows_no_key_and_a_mended_file_is_in_force_or_said_not_to_be() {
    const KEY: &str = "/registry/deployments/default/payroll";
    let etcd = Etcd::start().await;
    let sidecar = Levee::serve(LEVEE, &etcd.url()).unix_socket().flags(["--fail-open"]);
    let mut levee = sidecar.config("key_labels = false\naudit_level = 'NONE'").start().await;
    assert!(!is_labelled(&levee, KEY).await);
    assert_eq!(levee.audit().len(), 0);

    levee.write_config(&format!("prefixes = ['/tenant']\n{RULE}"));
    levee.logged("only at the next start: limits (with prefixes), prefixes").await;
    lab::wait_until("the API to say what is not in force", async || {
        let status = levee.api("/api/v1/findings").await["status"].to_string();
        status.contains("not wholly in force") && status.contains("prefixes")
    })
    .await;
    assert!(!config_ok(&levee).await && !is_labelled(&levee, KEY).await);

    levee.write_config(RULE);
    lab::wait_until("the mended file", async || config_ok(&levee).await).await;
    lab::wait_until("its rule", async || refuses_a_second_write(&levee, "/registry/configmaps/default/a").await).await;
    assert!(is_labelled(&levee, KEY).await);
    assert_eq!(levee.metrics().await.get("levee_degraded", &[("part", "rules")]), Some(0.0));
    lab::wait_until("the audit log", async || !levee.audited_writes(KEY).is_empty()).await;

    levee.write_config(&format!("prefixes = ['/tenant']\n{RULE}"));
    lab::wait_until("a reload that needs a restart", async || !config_ok(&levee).await).await;
    levee.restart().await;
    lab::wait_until("the restart to settle it", async || config_ok(&levee).await).await;
    assert!(refuses_a_second_write(&levee, "/tenant/configmaps/default/a").await);
}

#[tokio::test]
async fn a_mistake_in_the_rules_costs_only_the_rules() {
    let etcd = Etcd::start().await;
    let good = format!("fail_open = true\nprefixes = ['/tenant']\n[audit]\nmax_backups = 9\n{RULE}");
    let levee = Levee::serve(LEVEE, &etcd.url()).config(&good.replace("burst", "brust")).start().await;
    assert!(!refuses_a_second_write(&levee, "/tenant/configmaps/default/a").await && !config_ok(&levee).await);
    assert_eq!(levee.metrics().await.sum("levee_writes_total", &[("resource", "configmaps")]), 2.0);

    levee.write_config(&good);
    lab::wait_until("the mended file", async || config_ok(&levee).await).await;
    lab::wait_until("its rule", async || refuses_a_second_write(&levee, "/tenant/configmaps/default/a").await).await;
}

#[tokio::test]
async fn who_is_admitted_changes_only_at_the_next_start() {
    let (etcd, pki) = (Etcd::start().await, Pki::new().await);
    let levee = Levee::serve(LEVEE, &etcd.url()).listen_tls(&pki.server()).config("").start().await;
    levee.write_config("allowed_client_names = ['a']\nclient_crl_file = 'b'");
    levee.logged("only at the next start: allowed_client_names, client_crl_file").await;
    lab::wait_until("the metric to say so", async || !config_ok(&levee).await).await;
}

#[tokio::test]
async fn a_credentials_file_is_read_as_people_save_it() {
    let (etcd, dir) = (Etcd::builder().flags(["--bcrypt-cost=4"]).start().await, lab::scratch());
    etcd.etcdctl(["user", "add", "root:pässword"]).await.success();
    etcd.etcdctl(["auth", "enable"]).await.success();
    let path = dir.path().join("credentials");
    std::fs::write(&path, utf16("root:pässword\r\n")).unwrap();
    // `levee watch` is ready only once etcd lets it watch.
    let watch = |path: &str| Levee::watch(LEVEE, &etcd.url()).flags(["--etcd-credentials-file", path]);
    watch(path.to_str().unwrap()).start().await;
    std::fs::write(&path, b"root:p\xe4ssword").unwrap();
    for (path, reason) in [(path.to_str().unwrap(), "in UTF-8"), ("/dev/zero", "over the limit of 1 MiB")] {
        let levee = watch(path).spawn();
        assert_eq!(levee.process.exited().await.code(), Some(2));
        assert!(levee.log().contains(reason), "{}", levee.log());
    }
}
