//! Who can read the page and the API.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use lab::{Etcd, Levee, Output, Pki, Process, Signal};

use crate::{LEVEE, assert_fails, etcd_with_socket};

const KEY: &str = "/registry/configmaps/payroll/bank";
const ROOT: u32 = 0;
const OWNER: u32 = 1234;
const STRANGER: u32 = 65534;

/// levee with no variable set, from a place where every user can run it. Only for an isolated test.
fn levee(user: u32, args: &[&str]) -> Command {
    if !Path::new("/run/binary").exists() {
        std::fs::copy(LEVEE, "/run/binary").unwrap();
    }
    let mut command = Command::new("/run/binary");
    command.args(args).env_clear().current_dir("/");
    if user != ROOT {
        command.uid(user).gid(user);
    }
    command
}

fn ask(user: u32, args: &[&str]) -> Output {
    let output = levee(user, args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

async fn status(url: &str) -> Option<u16> {
    lab::http_get(url).await.map(|(status, _)| status)
}

async fn start(user: u32, port: u16, args: &[&str]) -> Process {
    let levee = Process::spawn(&mut levee(user, args), format!("/run/{}.log", fastrand::u64(..)).as_ref());
    lab::wait_until("levee to be ready", async || {
        levee.assert_running();
        status(&format!("http://127.0.0.1:{port}/readyz")).await == Some(200)
    })
    .await;
    levee
}

/// `user` and root can read the page and the API with no flag, and nobody else can.
async fn assert_private(user: u32, port: u16) {
    let port = format!("http://127.0.0.1:{port}");
    for path in ["/", "/api/v1/keys", "/api/v1/link", "/0/api/v1/keys", "/metrics/../api/v1/keys", "//api/v1/keys"] {
        assert_eq!(status(&format!("{port}{path}")).await, Some(403), "{path}");
    }
    for path in ["/metrics", "/livez", "/readyz", "/runbook"] {
        assert_eq!(status(&format!("{port}{path}")).await, Some(200), "{path}");
    }
    for reader in [user, ROOT] {
        ask(reader, &["findings"]).success();
        ask(reader, &["findings", "--admin", &port]).success();
    }
    let link = ask(user, &["page"]).success().trim().to_owned();
    assert!(link.starts_with(&port), "{link}");
    for path in ["", "page/main.js", "api/v1/keys?limit=1"] {
        assert_eq!(status(&format!("{link}{path}")).await, Some(200), "{path}");
    }
    if lab::can_switch_user() {
        for command in ["top", "page"] {
            assert_fails(ask(STRANGER, &[command]), 1, "answers only its own user and root");
        }
    }
}

#[tokio::test]
async fn with_a_certificate_only_root_reads_the_page_and_api() {
    if !lab::isolated("admin::with_a_certificate_only_root_reads_the_page_and_api").await {
        return;
    }
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let (url, tls) = (etcd.url(), pki.client().flags(["--etcd-cafile", "--etcd-certfile", "--etcd-keyfile"]));
    let flags = ["--etcd", &url, &tls[0], &tls[1], &tls[2]];

    let watch = start(ROOT, 23793, &[&["watch"], &flags[..]].concat()).await;
    lab::wait_until("root to see the key", async || {
        etcd.etcdctl(["put", KEY, "v"]).await.success();
        ask(ROOT, &["top"]).stdout.contains(KEY)
    })
    .await;
    assert_private(ROOT, 23793).await;
    assert!(!watch.log().contains("WARN"), "{}", watch.log());

    // Any user could open the port of `levee serve` while none runs.
    let impostor = std::net::TcpListener::bind("127.0.0.1:23791").unwrap();
    impostor.set_nonblocking(true).unwrap();
    assert!(ask(ROOT, &["top", "--by=size"]).success().contains(KEY) && impostor.accept().is_err());
    let sidecar =
        [&["serve", "--fail-open", "--listen=unix:///run/etcd.sock", "--metrics=:23792"], &flags[..]].concat();
    let _serve = start(ROOT, 23792, &sidecar).await;
    assert_fails(ask(ROOT, &["page"]), 1, "ssh -L 23791:/run/levee/admin/serve.sock");
    drop(impostor);
    lab::wait_until("levee to take its port", async || ask(ROOT, &["page"]).code == Some(0)).await;
    watch.kill();
    assert_private(ROOT, 23791).await;
}

#[tokio::test]
async fn any_credential_or_an_unread_file_makes_them_private_and_nothing_else_does() {
    if !lab::isolated("admin::any_credential_or_an_unread_file_makes_them_private_and_nothing_else_does").await {
        return;
    }
    let (etcd, socket) = etcd_with_socket("/run".as_ref()).await;
    let url = etcd.url();
    std::fs::write("/run/credentials", "root:password").unwrap();
    let password = ["watch", "--etcd", &url, "--etcd-credentials-file=/run/credentials"];
    let on_socket = start(ROOT, 23793, &["watch", "--etcd", &socket]).await;
    assert_private(ROOT, 23793).await;
    on_socket.kill();

    let user = if lab::can_switch_user() { OWNER } else { ROOT };
    let with_password = start(user, 23793, &password).await;
    assert_private(user, 23793).await;
    let log = with_password.log();
    let socket = Path::new(log.split_once("page and API at unix://").unwrap().1.lines().next().unwrap());
    assert_eq!(socket.parent().unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    with_password.signal(Signal::TERM);
    assert!(with_password.exited().await.success() && !socket.exists());

    let _unread = start(ROOT, 23793, &["watch", "--etcd", &url, "--fail-open", "--config=/run/levee.toml"]).await;
    assert_private(ROOT, 23793).await;
    std::fs::write("/run/levee.toml", "").unwrap();
    lab::wait_until("the page to open", async || status("http://127.0.0.1:23793/").await == Some(200)).await;

    let _plain = start(ROOT, 23791, &["serve", "--etcd", &url]).await;
    assert_eq!(status("http://127.0.0.1:23791/api/v1/keys").await, Some(200));
    assert_eq!(ask(user, &["page", "--admin=:23791"]).success(), "http://127.0.0.1:23791/\n");
}

#[tokio::test]
async fn a_given_port_is_open_with_a_warning_and_a_given_socket_is_private() {
    let dir = lab::scratch();
    let (_etcd, url) = etcd_with_socket(dir.path()).await;
    let open = Levee::watch(LEVEE, &url).start().await;
    open.api("/api/v1/keys").await;
    open.logged(&format!("anyone who reaches {} can read key names", open.admin)).await;

    let path = dir.path().join("admin.sock");
    let admin = format!("--admin=unix://{}", path.display());
    let private = Levee::watch(LEVEE, &url).flags([&admin]).spawn();
    private.logged("page and API at unix://").await;
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    for command in ["top", "findings", "ranges"] {
        lab::run(LEVEE, [command, &admin]).await.success();
    }
    // As through `ssh -L`.
    let browser = lab::http_over(&path);
    for (host, expected) in [("localhost:23791", 200), ("other.example", 403)] {
        assert_eq!(browser.get(format!("http://{host}/")).send().await.unwrap().status(), expected);
    }
    let second = Levee::watch(LEVEE, &url).flags([&admin]).spawn();
    assert_eq!(second.process.exited().await.code(), Some(1));
    assert!(!private.log().contains("WARN") && private.stop().await.success() && !path.exists(), "{}", private.log());
}
