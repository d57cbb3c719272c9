//! The release, the ways to install it, and the files in config/.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::process::Command;

use lab::{Etcd, Levee, Pki};
use serde_json::Value;

use crate::chart::helm;
use crate::{LEVEE, answers, assert_admin_is_private, files, read, source, text, write};

async fn assert_proxies(binary: &Path) {
    let etcd = Etcd::start().await;
    let levee = Levee::serve(binary, &etcd.url()).start().await;
    levee.client().await.put("/registry/pods/default/a", "{}", None).await.unwrap();
    assert_eq!(etcd.client().await.get("/registry/pods/default/a", None).await.unwrap().count(), 1);
    assert!(levee.get("/").await.is_some_and(|(status, page)| status == 200 && page.contains("<html")));
}

#[tokio::test]
async fn the_release_works_outside_the_checkout() {
    let dir = lab::scratch();
    let out = dir.path().to_str().unwrap();
    let printed = lab::run(source("scripts/release"), ["--binary", LEVEE, "--out", out]).await.success();
    let checked = lab::run("env", ["-C", out, "sha256sum", "--check", "SHA256SUMS"]).await.success();
    assert_eq!(checked.lines().count(), 3);
    let made = |extension| printed.lines().find(|file| file.ends_with(extension)).expect(extension);
    assert!(
        helm(&["template", "levee", made(".tgz")])
            .await
            .success()
            .contains(concat!("levee:", env!("CARGO_PKG_VERSION")))
    );

    lab::run("tar", ["-xzf", made(".tar.gz"), "-C", out]).await.success();
    let unpacked = Path::new(made(".tar.gz").strip_suffix(".tar.gz").unwrap());
    for file in [
        "LICENSE",
        "config/alerts.yaml",
        "config/dashboard.json",
        "config/levee.service",
        "config/observe.toml",
        "docs/metrics.md",
    ] {
        assert_eq!(read(unpacked.join(file)), read(source(file)));
    }
    for file in ["levee.bash", "_levee", "levee.fish"] {
        assert!(read(unpacked.join("completions").join(file)).contains("kubeadm-patch"));
    }
    assert_proxies(&unpacked.join("levee")).await;
    assert_is_levees_image(made(".oci.tar"), &unpacked.join("levee")).await;
}

/// scripts/guest has containerd import and run the archive.
async fn assert_is_levees_image(archive: &str, binary: &Path) {
    let dir = lab::scratch();
    let path = |name: &str| dir.path().join(name).display().to_string();
    lab::run("tar", ["-xf", archive, "-C", &path("")]).await.success();
    let blob = async |described: &Value| {
        let file = path(&format!("blobs/{}", text(&described["digest"]).replace(':', "/")));
        assert!(file.ends_with(&lab::run("sha256sum", [&file]).await.success()[..64]));
        assert_eq!(described["size"], std::fs::metadata(&file).unwrap().len());
        file
    };
    let json = |file: String| serde_json::from_str::<Value>(&read(file)).unwrap();
    let entry = json(path("index.json"))["manifests"][0].take();
    let name = concat!("docker.io/library/levee:", env!("CARGO_PKG_VERSION"));
    assert_eq!(entry["annotations"]["io.containerd.image.name"], name);
    let manifest = json(blob(&entry).await);
    let (config, layer) = (json(blob(&manifest["config"]).await), &manifest["layers"][0]);
    assert_eq!(config["rootfs"]["diff_ids"][0], layer["digest"]);

    std::fs::create_dir(path("root")).unwrap();
    lab::run("tar", ["-xf", &blob(layer).await, "-C", &path("root")]).await.success();
    let (variable, program) = (text(&config["config"]["Env"][0]), text(&config["config"]["Entrypoint"][0]));
    let inside = format!("{}/{program}", variable.strip_prefix("PATH=").unwrap());
    let version = lab::run("unshare", ["--map-root-user", "--root", &path("root"), &inside, "--version"]).await;
    assert_eq!(
        version.success().trim(),
        concat!("levee ", env!("CARGO_PKG_VERSION")),
        "it needs nothing of this machine"
    );

    let (license, script) = (format!("IMAGE_LICENSE={}", source("LICENSE").display()), source("scripts/image"));
    let again = [script.to_str().unwrap(), &path("again.tar"), name, "65532:65532", binary.to_str().unwrap()];
    lab::run("env", [&license, "sh", "-c", "umask 077 && exec \"$0\" \"$@\""].into_iter().chain(again)).await.success();
    lab::run("cmp", [archive, &path("again.tar")]).await.success();
}

#[tokio::test]
async fn cargo_installs_it_from_git() {
    // The same URL and commit each time, and the tests' own build folder, so that cargo reuses all that it can.
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("install");
    // cargo never runs a git source's build script again, so another schema needs another URL.
    let schema = BuildHasherDefault::<DefaultHasher>::default().hash_one(read(source("proto/kv.proto")));
    let (repository, root) = (dir.join(format!("levee-{schema:x}.git")), lab::scratch());
    let commit = "rm -rf \"$GIT_DIR\" && mkdir -p \"$GIT_DIR\" && git init -q && git add -A && \
        git -c user.name=test -c user.email=test@example.invalid commit -qm 'The working tree'";
    let mut git = Command::new("sh");
    git.args(["-c", commit])
        .current_dir(lab::repository())
        .env("GIT_DIR", &repository)
        .env("GIT_WORK_TREE", lab::repository());
    git.envs(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "2000-01-01T00:00:00Z")));
    assert!(git.env("GIT_CONFIG_GLOBAL", "/dev/null").env_remove("GIT_INDEX_FILE").status().unwrap().success());

    // Niced, since other tests run meanwhile.
    let mut cargo = Command::new("nice");
    cargo.args([env!("CARGO"), "install", "--locked", "--debug", "--git", &format!("file://{}", repository.display())]);
    cargo.arg("--root").arg(root.path()).arg("--target-dir").arg(dir.join("target"));
    cargo.env("CARGO_BUILD_BUILD_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
    let cargo = lab::Process::spawn(&mut cargo, &root.path().join("log"));
    assert!(lab::wait_for_within(lab::PATIENCE * 20, "cargo install", async || cargo.status()).await.success());
    assert_proxies(&root.path().join("bin/levee")).await;
}

#[tokio::test]
async fn each_example_configuration_is_valid() {
    let examples: Vec<_> =
        files(&source("config")).into_iter().filter(|file| file.extension().unwrap() == "toml").collect();
    assert!(examples.len() >= 3);
    for example in examples {
        lab::run(LEVEE, ["check", example.to_str().unwrap()]).await.success();
    }
}

#[tokio::test]
async fn the_systemd_units_command_runs_against_etcd() {
    if !lab::isolated("package::the_systemd_units_command_runs_against_etcd").await {
        return;
    }
    let pki = Pki::new().await;
    let (etcd, root) = (Etcd::builder().tls(&pki).start().await, lab::scratch());
    let unit = read(source("config/levee.service"));
    let settings = |name: &'static str| unit.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix('='));
    let here = |text: &str| {
        let rooted = ["/run/", "/var/", "/etc/"].iter().find_map(|top| text.find(top)).map(|at| text.split_at(at));
        rooted.map_or_else(
            || text.replace("https://127.0.0.1:2379", &etcd.url()),
            |(before, path)| format!("{before}{}{path}", root.path().display()),
        )
    };
    for (setting, parent) in [("RuntimeDirectory", "/run/"), ("LogsDirectory", "/var/log/")] {
        std::fs::create_dir_all(here(parent) + settings(setting).next().unwrap()).unwrap();
    }
    write(here("/etc/levee/levee.toml").as_ref(), "not TOML");
    let client = pki.client();
    for (file, contents) in [("server-ca.crt", client.ca), ("client.crt", client.cert), ("client.key", client.key)] {
        write(&Path::new(&here("/var/lib/rancher/k3s/server/tls/etcd")).join(file), read(contents));
    }

    let mut command = Command::new(LEVEE);
    command.args(settings("ExecStart").next().unwrap().split(' ').skip(1).map(here));
    command
        .envs(settings("Environment").filter_map(|pair| pair.split_once('=')).map(|(name, value)| (name, here(value))));
    let _levee = lab::Process::spawn(&mut command, &root.path().join("log"));
    answers("127.0.0.1:23792", "/readyz").await;
    assert_admin_is_private(23791).await;
    lab::run(lab::program("etcdctl"), ["--endpoints", &here("unix:///run/levee/etcd.sock"), "put", "a", "b"])
        .await
        .success();
    assert_eq!(etcd.etcdctl(["get", "a"]).await.success(), "a\nb\n");
}

#[test]
fn the_image_is_built_with_a_rust_that_is_new_enough() {
    assert!(read(source("Dockerfile")).contains(concat!("/rust:", env!("CARGO_PKG_RUST_VERSION"), "-")));
}
