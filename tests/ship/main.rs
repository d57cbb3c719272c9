//! What an operator installs: the kubeadm patch, the chart, the alerts and dashboard, the release and the manual.

mod chart;
mod field_names;
mod kubeadm;
mod layout;
mod manual;
mod monitoring;
mod package;
mod pod;

use std::path::{Path, PathBuf};

use serde_json::Value;

const LEVEE: &str = env!("CARGO_BIN_EXE_levee");

fn source(path: &str) -> PathBuf {
    lab::repository().join(path)
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display()))
}

fn write(path: &Path, contents: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, contents).unwrap();
}

/// Every file at or below `path`, apart from the page's lint tools.
fn files(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(_) if path.ends_with("node_modules") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => path.exists().then(|| path.to_owned()).into_iter().collect(),
    }
}

fn documents(yaml: &str) -> Vec<Value> {
    let options = serde_saphyr::options! { strict_booleans: true };
    let all: Vec<Value> = serde_saphyr::from_str_multiple_with_options(yaml, options).unwrap();
    all.into_iter().filter(|document| !document.is_null()).collect()
}

/// Empty for anything but a list.
fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

fn loopback() -> String {
    format!("127.0.0.1:{}", lab::free_port())
}

/// The shipped alert rules.
fn alerts() -> Vec<Value> {
    let file = documents(&read(source("config/alerts.yaml"))).remove(0);
    items(&file["groups"]).flat_map(|group| items(&group["rules"])).cloned().collect()
}

/// For an isolated test, in which a levee runs with its default admin addresses.
async fn assert_admin_is_private(port: u16) {
    assert_eq!(lab::http_get(&format!("http://127.0.0.1:{port}/api/v1/keys")).await.unwrap().0, 403);
    lab::run(LEVEE, ["findings"]).await.success();
    let link = lab::run(LEVEE, ["page"]).await.success();
    assert!(lab::http_get(link.trim()).await.unwrap().1.contains("<html"));
}

async fn answers(address: &str, path: &str) {
    let url = format!("http://{address}{path}");
    lab::wait_until(&url, async || matches!(lab::http_get(&url).await, Some((200, _)))).await;
}
