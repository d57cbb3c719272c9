//! Real programs on loopback.
//!
//! Everything here panics with the cause when it cannot do its job, and a process that is dropped during a panic prints
//! the end of its log. Set `LEVEE_LAB_KEEP=1` to keep logs and data.

mod apiserver;
mod cluster;
mod etcd;
pub mod grpc;
mod isolation;
mod levee;
mod metrics;
mod pki;
mod ports;
mod process;
mod programs;
pub mod proto;
mod relay;
mod storm;
mod wait;

pub use self::apiserver::{Apiserver, ApiserverBuilder, Reply, User, Watch};
pub use self::cluster::Cluster;
pub use self::etcd::{Etcd, EtcdBuilder};
pub use self::isolation::{can_switch_user, isolated};
pub use self::levee::{Levee, LeveeBuilder};
pub use self::metrics::{Metrics, Sample};
pub use self::pki::{Certificate, Identity, Pki};
pub use self::ports::free_port;
pub use self::process::{Process, Signal, scratch};
pub use self::programs::{Output, program, repository, run};
pub use self::relay::{Block, Relay};
pub use self::storm::{Storm, Tally};
pub use self::wait::{PATIENCE, alone, together, wait_for, wait_for_within, wait_until};

/// A client for plain HTTP on loopback.
pub fn http() -> reqwest::Client {
    http_builder().build().expect("an HTTP client")
}

/// A client that sends every request to a Unix socket.
pub fn http_over(socket: &std::path::Path) -> reqwest::Client {
    http_builder().unix_socket(socket).build().expect("an HTTP client")
}

/// The status and body of a GET, or `None` if nothing answers.
pub async fn http_get(url: &str) -> Option<(u16, String)> {
    get_with(&http(), url).await
}

async fn get_with(client: &reqwest::Client, url: &str) -> Option<(u16, String)> {
    let response = client.get(url).timeout(std::time::Duration::from_secs(20)).send().await.ok()?;
    Some((response.status().as_u16(), response.text().await.ok()?))
}

fn http_builder() -> reqwest::ClientBuilder {
    _ = tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().install_default();
    reqwest::Client::builder().no_proxy()
}

fn strings(items: impl IntoIterator<Item = impl AsRef<str>>) -> impl Iterator<Item = String> {
    items.into_iter().map(|item| item.as_ref().to_owned())
}

/// An etcd-client for a plaintext `url`. Raise a sub-client's own limit to read more than 4 MiB at once.
pub async fn connect(url: &str) -> etcd_client::Client {
    etcd_client::Client::connect([url], None).await.unwrap_or_else(|error| panic!("cannot connect to {url}: {error}"))
}
