//! Asks a running levee's admin port.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Failure;
use super::render::{Document, Output, print_json, safe};
use crate::config::address::HostPort;
use crate::config::{SERVE_ADMIN_PORT, WATCH_ADMIN_PORT};

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 64 << 20;

/// The flags of every command that asks a running levee.
#[derive(clap::Args)]
pub(super) struct Flags {
    /// levee's admin address [default: 127.0.0.1:23791, or else 127.0.0.1:23793 for `levee watch`]
    #[arg(long, env = "LEVEE_ADMIN", value_name = "ADDR", value_parser = parse_address)]
    admin: Option<HostPort>,
    /// Print the API's reply
    #[arg(long)]
    pub(super) json: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("no levee answers at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("{address} answers, but not as levee's admin port does: {cause}")]
    Stranger { address: String, cause: String },
    #[error("{0}")]
    Query(String),
}

pub(super) trait Ask {
    /// `path` is what follows `/api/v1/`.
    fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, Error>;
}

pub(super) struct Client {
    /// Tried in order. Once one has answered it is the only one.
    addresses: Vec<HostPort>,
}

fn parse_address(text: &str) -> Result<HostPort, String> {
    let mut address: HostPort = text.trim_start_matches("http://").trim_end_matches('/').parse()?;
    // `:23791` is what the server was given, and there it means every interface.
    if address.host == "0.0.0.0" {
        address = HostPort::loopback(address.port);
    }
    Ok(address)
}

impl Flags {
    pub(super) fn client(&self) -> Client {
        let defaults = || [SERVE_ADMIN_PORT, WATCH_ADMIN_PORT].map(HostPort::loopback).into();
        Client { addresses: self.admin.clone().map_or_else(defaults, |address| vec![address]) }
    }

    /// Prints one reply, as JSON or through `view`.
    pub(super) fn show<T: DeserializeOwned>(
        &self,
        path: &str,
        view: impl FnOnce(&mut Document, &T),
    ) -> Result<(), Failure> {
        if self.json {
            return Ok(print_json(&self.client().get::<Value>(path)?)?);
        }
        let reply = self.client().get(path)?;
        Ok(Output::print(|page| view(page, &reply))?)
    }
}

/// `route?name=value&...`, encoded.
pub(super) fn path<'a>(route: &str, query: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    format!("{route}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish())
}

impl Client {
    pub(super) fn address(&self) -> String {
        self.addresses.iter().map(HostPort::to_string).collect::<Vec<_>>().join(" or ")
    }

    fn fetch(&mut self, path: &str) -> io::Result<(StatusCode, Bytes)> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut result = Err(io::ErrorKind::NotFound.into());
        for address in self.addresses.clone() {
            let silent = || io::Error::other(format!("no reply within {} s", PATIENCE.as_secs()));
            let timed = runtime.block_on(async { tokio::time::timeout(PATIENCE, exchange(&address, path)).await });
            result = timed.unwrap_or_else(|_| Err(silent()));
            if result.is_ok() {
                self.addresses = vec![address];
                break;
            }
        }
        result
    }
}

impl Ask for Client {
    fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, Error> {
        let (status, body) = self
            .fetch(path)
            .map_err(|error| Error::Unreachable { address: self.address(), cause: error.to_string() })?;
        let stranger = |cause: String| Error::Stranger { address: self.address(), cause };
        match status {
            StatusCode::OK => serde_json::from_slice(&body)
                .map_err(|_| stranger("its reply is not understood; is it another version of levee?".into())),
            StatusCode::FORBIDDEN => {
                Err(stranger("HTTP 403; use its IP address, or add the name to admin_hosts".into()))
            }
            StatusCode::NOT_FOUND => {
                Err(stranger("HTTP 404; the --metrics and --listen ports do not serve the API".into()))
            }
            _ => Err(match serde_json::from_slice::<crate::model::ApiError>(&body) {
                Ok(refusal) => Error::Query(safe(&refusal.error)),
                Err(_) => stranger(format!("HTTP {status}")),
            }),
        }
    }
}

async fn exchange(address: &HostPort, path: &str) -> io::Result<(StatusCode, Bytes)> {
    let stream = tokio::net::TcpStream::connect(address.resolve()?).await?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let request = Request::get(format!("/api/v1/{path}")).header(header::HOST, address.to_string());
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let (head, body) = sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
    Ok((head.status, Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(io::Error::other)?.to_bytes()))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Query(_) => Self::Usage(error.to_string()),
            Error::Stranger { .. } => Self::Failed(error.to_string()),
            Error::Unreachable { .. } => Self::Failed(format!(
                "{error}\n  \
                 If it runs on another node: ssh -L 23791:127.0.0.1:23791 NODE\n  \
                 If it uses another address: --admin HOST:PORT\n  \
                 If it does not run yet:     levee watch --etcd URL   (reads etcd, changes nothing)\n  \
                 If it has stopped:          levee audit FILE"
            )),
        }
    }
}
