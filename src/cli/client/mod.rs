//! Asks a running levee's admin port.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::error::Failure;
use super::render::{Document, Output, print_json, safe};
use crate::config::address::Address;
use crate::config::admin::{self as defaults, SOCKET_FOLDER, SOCKET_HEADER};
use crate::model::Source;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 64 << 20;

/// The flags of every command that asks a running levee.
#[derive(clap::Args)]
pub(super) struct Flags {
    /// levee's admin address: host:port or unix:///path [default: that of `levee serve`, or else of `levee watch`]
    #[arg(long, env = "LEVEE_ADMIN", value_name = "ADDR", value_parser = parse_address)]
    admin: Option<Address>,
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
    #[error("the levee at {address} answers only its own user and root, at {socket}: {cause}")]
    Private { address: String, socket: String, cause: String },
    #[error("{0}")]
    Query(String),
}

pub(super) trait Ask {
    /// `path` is what follows `/api/v1/`.
    fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, Error>;
}

pub(super) struct Client {
    /// Tried in order. Once one has answered it is the only one.
    addresses: Vec<Address>,
}

fn parse_address(text: &str) -> Result<Address, String> {
    text.trim_start_matches("http://").trim_end_matches('/').parse()
}

impl Flags {
    pub(super) fn client(&self) -> Client {
        Client::new(self.admin.clone())
    }

    /// Whether the levee that answered is one that the user named, or one that only root could have put there.
    pub(super) fn trusts(&self, client: &Client) -> bool {
        let own = [Source::Proxy, Source::Watch].map(|role| Address::Unix(defaults::socket(SOCKET_FOLDER, role)));
        self.admin.is_some() || client.addresses.iter().all(|address| own.contains(address))
    }

    /// Prints one reply, as JSON or through `view`.
    pub(super) fn show<T: DeserializeOwned>(
        &self,
        path: &str,
        view: impl FnOnce(&mut Document, &T),
    ) -> Result<(), Failure> {
        let reply = self.reply(path, |_| true)?;
        self.print(&reply, view)
    }

    /// One reply, with only those items of its lists that `keep` wants.
    pub(super) fn reply<T: DeserializeOwned>(
        &self,
        path: &str,
        keep: impl Fn(&Value) -> bool,
    ) -> Result<(Value, T), Error> {
        let mut levee = self.client();
        let mut json: Value = levee.get(path)?;
        let fields = json.as_object_mut().into_iter().flat_map(|fields| fields.values_mut());
        fields.filter_map(Value::as_array_mut).for_each(|list| list.retain(&keep));
        let typed = levee.parse(T::deserialize(&json))?;
        Ok((json, typed))
    }

    pub(super) fn print<T>(
        &self,
        (json, typed): &(Value, T),
        view: impl FnOnce(&mut Document, &T),
    ) -> Result<(), Failure> {
        Ok(if self.json { print_json(json) } else { Output::print(|page| view(page, typed)) }?)
    }
}

/// `route?name=value&...`, encoded.
pub(super) fn path<'a>(route: &str, query: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    format!("{route}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish())
}

impl Client {
    pub(super) fn new(admin: Option<Address>) -> Self {
        // Sockets come first, since any user could open a port that no levee holds.
        let roles = [Source::Proxy, Source::Watch];
        let sockets = roles.map(|role| Address::Unix(defaults::socket(SOCKET_FOLDER, role)));
        let defaults = [sockets, roles.map(|role| Address::Tcp(defaults::port(role)))].concat();
        let addresses = match admin {
            Some(Address::Tcp(address)) => vec![Address::Tcp(address.reachable())],
            Some(socket) => vec![socket],
            None => defaults,
        };
        Self { addresses }
    }

    fn parse<T: DeserializeOwned>(&self, parsed: serde_json::Result<T>) -> Result<T, Error> {
        let cause = "its reply is not understood; is it another version of levee?".into();
        parsed.map_err(|_| Error::Stranger { address: self.address(), cause })
    }

    pub(super) fn address(&self) -> String {
        self.addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(" or ")
    }

    fn fetch(&mut self, path: &str) -> Result<Response<Bytes>, Error> {
        let (mut private, mut cause) = (None, String::new());
        for address in self.addresses.clone() {
            let reply = exchange(&address, path);
            // A port that keeps the API private says which socket serves it.
            let named = reply.as_ref().ok().and_then(|reply| reply.headers().get(SOCKET_HEADER));
            let socket = named.map(|socket| Address::Unix(String::from_utf8_lossy(socket.as_bytes()).as_ref().into()));
            match (socket.as_ref().map_or(reply, |socket| exchange(socket, path)), socket) {
                (Ok(reply), socket) => {
                    self.addresses = vec![socket.unwrap_or(address)];
                    return Ok(reply);
                }
                (Err(error), Some(socket)) => {
                    let (address, socket) = (address.to_string(), safe(&socket.to_string()));
                    private.get_or_insert(Error::Private { address, socket, cause: error.to_string() });
                }
                (Err(error), None) => cause = error.to_string(),
            }
        }
        Err(private.unwrap_or_else(|| Error::Unreachable { address: self.address(), cause }))
    }
}

impl Ask for Client {
    fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, Error> {
        let reply = self.fetch(path)?;
        let (status, body) = (reply.status(), reply.into_body());
        let stranger = |cause: String| Error::Stranger { address: self.address(), cause };
        match status {
            StatusCode::OK => self.parse(serde_json::from_slice(&body)),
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

fn exchange(address: &Address, path: &str) -> io::Result<Response<Bytes>> {
    let exchange = async {
        match address {
            Address::Tcp(at) => get(TcpStream::connect(at.resolve()?).await?, &at.to_string(), path).await,
            Address::Unix(socket) => get(UnixStream::connect(socket).await?, "localhost", path).await,
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let timed = runtime.block_on(async { tokio::time::timeout(TIMEOUT, exchange).await });
    timed.map_err(|_| io::Error::other(format!("no reply within {} s", TIMEOUT.as_secs())))?
}

async fn get(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    host: &str,
    path: &str,
) -> io::Result<Response<Bytes>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let request = Request::get(format!("/api/v1/{path}")).header(header::HOST, host);
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let (head, body) = sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
    let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(io::Error::other)?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Query(_) => Self::Usage(error.to_string()),
            Error::Stranger { .. } => Self::Failed(error.to_string()),
            Error::Private { ref socket, .. } => Self::Failed(format!(
                "{error}\n  \
                 If it runs on this machine: use sudo\n  \
                 If it runs in a pod:        kubectl exec POD -- levee ...\n  \
                 If it runs on another node: ssh -L 23791:{} root@NODE",
                socket.trim_start_matches("unix://")
            )),
            Error::Unreachable { .. } => Self::Failed(format!(
                "{error}\n  \
                 If it runs on another node: ssh -L 23791:{SOCKET_FOLDER}/serve.sock root@NODE\n  \
                 If it uses another address: --admin HOST:PORT, or --admin unix:///PATH\n  \
                 If it does not run yet:     levee watch --etcd URL   (reads etcd, changes nothing)\n  \
                 If it has stopped:          levee audit FILE"
            )),
        }
    }
}
