//! levee's own connection to etcd, for reads and watches.

use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use etcd_client::{Client, ConnectOptions, Error, GetOptions, KvClient, WatchClient};
use hyper_util::rt::TokioIo;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::members::{Member, Members, Protocol};
use crate::config::Config;
use crate::model::{EtcdStatus, Source};
use crate::net::tls;
use crate::telemetry;

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// Each refused login costs etcd a password hash and a log line.
pub(super) const STAND_DOWN: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Etcd(pub(super) Arc<EtcdState>);

pub(super) struct EtcdState {
    pub(super) members: Arc<Members>,
    pub(super) cluster: watch::Sender<EtcdStatus>,
    credentials: Option<PathBuf>,
    session: Mutex<Option<Session>>,
    warned: AtomicBool,
}

/// Clients on one connection to one member.
#[derive(Clone)]
pub(crate) struct Session {
    pub(crate) kv: KvClient,
    pub(crate) watch: WatchClient,
    closing: CancellationToken,
    /// Shared by the clones of this session.
    retired: Arc<AtomicBool>,
    logged_in: bool,
}

impl Session {
    /// Ends when the member is frozen or cut off. Any other loss shows as an error from a call.
    pub(crate) async fn lost(&self) {
        self.closing.cancelled().await;
    }
}

impl Etcd {
    pub(crate) fn new(members: Arc<Members>, credentials: Option<PathBuf>) -> Self {
        let (cluster, session, warned) = Default::default();
        telemetry::degraded("etcd_reads", None);
        Self(Arc::new(EtcdState { members, cluster, credentials, session, warned }))
    }

    /// For a command, which runs no health checks. Fails if a setting, or a file that one names, cannot be used.
    pub(crate) fn for_command(config: &Config) -> Result<Self, String> {
        config.validate(Source::Watch).map_err(|error| error.to_string())?;
        let tls = tls::towards_etcd(config).map_err(|error| error.to_string())?.map(Arc::new);
        Ok(Self::new(Arc::new(Members::new(&config.etcd, tls)), config.etcd_credentials_file.clone()))
    }

    /// Fails if the credentials file cannot be used. It is read again at each login.
    pub(crate) fn check_credentials(&self) -> Result<(), String> {
        self.0.credentials.as_deref().map_or(Ok(()), |path| read_credentials(path).map(drop))
    }

    pub(crate) fn cluster(&self) -> watch::Receiver<EtcdStatus> {
        self.0.cluster.subscribe()
    }

    /// Waits until a member has a leader, since reads that fail would count towards etcd's alerts.
    pub(crate) async fn session(&self) -> Session {
        let mut current = self.0.session.lock().await;
        loop {
            self.0.members.wait_for_leader().await;
            match &*current {
                Some(session) if !session.retired.load(Ordering::Relaxed) && !session.closing.is_cancelled() => {
                    return session.clone();
                }
                _ => *current = self.open().await,
            }
        }
    }

    /// A key's present revision and value, if a session is open and may read it. For the data path, so it opens none.
    pub(crate) async fn value_of(self, key: bytes::Bytes) -> Option<(i64, bytes::Bytes)> {
        let session = tokio::time::timeout(Duration::from_millis(20), self.0.session.lock()).await.ok()?.clone();
        let mut kv = session.filter(|it| !it.retired.load(Ordering::Relaxed) && !it.closing.is_cancelled())?.kv;
        let found = kv.get(&*key, None).await.ok()?.take_kvs().pop();
        Some(found.map(|kv| (kv.mod_revision(), kv.into_key_value().1.into())).unwrap_or_default())
    }

    /// Call after any error: the next session is a new one, and this waits as long as suits the error.
    pub(crate) async fn failed(&self, session: &Session, error: &Error) {
        session.retired.store(true, Ordering::Relaxed);
        // A token that expired, or auth that was just turned on, needs only a new login.
        let login_helps = self.0.credentials.is_some() && !(session.logged_in && says(error, "permission denied"));
        if is_about_auth(error) && !login_helps {
            return self.stand_down(error).await;
        }
        tracing::debug!("a read of levee's own failed: {}", describe(error));
        tokio::time::sleep(RETRY_AFTER).await;
    }

    async fn open(&self) -> Option<Session> {
        let member = self.0.members.in_turn().into_iter().next()?;
        let closing = member.closing();
        let login = async { self.login(connect(&member).await?).await };
        match closing.run_until_cancelled(login).await? {
            Ok((client, logged_in)) => {
                let kv = client.kv_client().max_decoding_message_size(usize::MAX);
                let watch = client.watch_client().max_decoding_message_size(usize::MAX);
                return Some(Session { kv, watch, closing, retired: Arc::default(), logged_in });
            }
            Err(error) if is_about_auth(&error) => self.stand_down(&error).await,
            Err(_) => tokio::time::sleep(RETRY_AFTER).await,
        }
        None
    }

    /// A client with levee's credentials if etcd wants any, and whether it does. A login that etcd does not want would
    /// count towards its alerts.
    pub(super) async fn login(&self, channel: Channel) -> Result<(Client, bool), Error> {
        if let Some(path) = &self.0.credentials
            && refuses_reads(channel.clone(), None).await?
        {
            let (user, password) = read_credentials(path).map_err(Error::InvalidArgs)?;
            let options = ConnectOptions::new().with_user(user, password);
            return Ok((Client::from_channel(etcd_client::Channel::Tonic(channel), Some(options)).await?, true));
        }
        Ok((anonymous(channel).await?, false))
    }

    async fn stand_down(&self, error: &Error) {
        if !self.0.warned.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "etcd refuses levee's own reads ({}), so they stand down: what other apiservers write stays unknown. \
                 Give --etcd-credentials-file a user who may read",
                describe(error)
            );
        }
        telemetry::degraded(
            "etcd_reads",
            Some("etcd refuses levee's own reads, so ranges and other apiservers' writes are unknown.".into()),
        );
        tokio::time::sleep(STAND_DOWN).await;
    }
}

/// Whether auth bars a read of the very first key, which only a user who may read everything is allowed.
pub(super) async fn refuses_reads(channel: Channel, token: Option<&'static str>) -> Result<bool, Error> {
    let channel = channel.map_err(tower::BoxError::from).map_request(move |mut request: http::Request<_>| {
        token.map(|token| request.headers_mut().insert("token", http::HeaderValue::from_static(token)));
        request
    });
    let mut client =
        Client::from_channel(etcd_client::Channel::Custom(BoxCloneSyncService::new(channel)), None).await?;
    match client.get("\0", Some(GetOptions::new().with_serializable().with_count_only())).await {
        Err(error) if is_about_auth(&error) => Ok(true),
        read => read.map(|_| false),
    }
}

pub(super) async fn connect(member: &Arc<Member>) -> Result<Channel, Error> {
    let member = member.clone();
    let connector = tower::service_fn(move |_| {
        let member = member.clone();
        async move { member.dial(Protocol::Http2).await.map(TokioIo::new) }
    });
    // The connector picks the address and does the TLS, so this URL is only a name.
    let endpoint = tonic::transport::Endpoint::from_static("http://etcd")
        .initial_stream_window_size(512 << 10)
        .initial_connection_window_size(1 << 30);
    Ok(endpoint.connect_with_connector(connector).await?)
}

pub(super) async fn anonymous(channel: Channel) -> Result<Client, Error> {
    Client::from_channel(etcd_client::Channel::Tonic(channel), None).await
}

fn read_credentials(path: &Path) -> Result<(String, String), String> {
    let wrong = |problem: &str| format!("--etcd-credentials-file {}: {problem}", path.display());
    let text = crate::config::text::read(path).map_err(|error| wrong(&format!("cannot read it: {error}")))?;
    let line = text.lines().next().unwrap_or_default();
    let pair = line.split_once(':').filter(|_| !line.contains(char::REPLACEMENT_CHARACTER));
    let (user, password) = pair.ok_or_else(|| wrong("expected user:password, in UTF-8"))?;
    Ok((user.into(), password.into()))
}

fn says(error: &Error, words: &str) -> bool {
    matches!(error, Error::GRpcStatus(status) if status.message().contains(words))
}

/// Goes by the text, as Maintenance calls and cancelled watches carry no fitting code.
pub(super) fn is_about_auth(error: &Error) -> bool {
    let text = error.to_string();
    let signs = ["user name is empty", "permission denied", "auth token", "authentication failed", "auth store"];
    matches!(error, Error::InvalidArgs(_)) || signs.iter().any(|sign| text.contains(sign))
}

/// Whether the error is etcd's own word rather than a broken connection.
pub(super) fn came_from_etcd(error: &Error) -> bool {
    matches!(error, Error::GRpcStatus(status) if status.source().is_none())
}

/// The innermost cause, in one line.
pub(super) fn describe(error: &Error) -> String {
    let outermost: &dyn std::error::Error = match error {
        Error::GRpcStatus(status) if status.source().is_none() => return status.message().into(),
        Error::GRpcStatus(status) => status,
        Error::TransportError(error) => error,
        other => other,
    };
    std::iter::successors(Some(outermost), |&error| error.source()).last().unwrap_or(outermost).to_string()
}
