//! One look at a member, for `levee doctor`. It only reads.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use etcd_client::{Client, Error, GetOptions};
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, ClientConfig};
use tokio::time::timeout;
use tonic::transport::Channel;

use super::client::{self, Etcd};
use super::members::{Member, Members, Protocol};
use super::roster::MemberState;
use super::status::{self, MemberStatus, StatusExtras};
use crate::config::Config;
use crate::config::address::{Address, Endpoint};
use crate::kube::policy::COMPACTION_KEY;
use crate::kube::value::{self, Envelope};
use crate::model::EtcdStatus;
use crate::net::Stream;
use crate::net::tls::inspect::{self, Lifetime};
use crate::net::tls::{Rotating, TowardsEtcd};
use crate::wire::protobuf::{self, Value, bytes_field};

pub(crate) const DEADLINE: Duration = Duration::from_secs(4);
pub(crate) const SLOW_READ: Duration = Duration::from_millis(100);
/// For trying the other of TLS and plaintext.
const SECOND_TRY: Duration = Duration::from_secs(2);

/// Why a member gave no answer.
pub(crate) enum Unreached {
    /// `None` if the attempt neither succeeded nor failed.
    NoConnection(Option<String>),
    Silent,
    SpeaksTls,
    SpeaksPlaintext,
    ItsCertificate(String),
    /// With its TLS alert.
    RefusesClient(String),
    Broken(String),
}

pub(crate) enum ReadRights {
    Everything,
    /// Keys under one of the apiserver's prefixes, but not all keys.
    Prefix(String),
    /// With etcd's reason.
    Refused(String),
}

/// What was learnt before the deadline. `None` is unknown.
#[derive(Default)]
pub(crate) struct MemberProbe {
    pub(crate) unreached: Option<Unreached>,
    pub(crate) certificate: Option<Lifetime>,
    /// With whether kube-apiserver can serve consistent reads from its cache.
    pub(crate) version: Option<([u32; 3], bool)>,
    pub(crate) is_learner: bool,
    pub(crate) has_leader: Option<bool>,
    pub(crate) figures: Option<EtcdStatus>,
    /// Of a read that goes through the leader, or why it failed.
    pub(crate) latency: Option<Result<Duration, String>>,
    pub(crate) rights: Option<ReadRights>,
    /// It refuses reads that come with no password, as the apiserver's do.
    pub(crate) wants_password: bool,
    pub(crate) history_age: Option<HistoryAge>,
}

#[derive(Clone, Copy)]
pub(crate) struct HistoryAge {
    pub(crate) seconds: u64,
    /// Otherwise the history may be older.
    pub(crate) is_exact: bool,
}

type EtcdTls = Option<Arc<Rotating<TowardsEtcd>>>;

impl MemberProbe {
    pub(crate) async fn of(endpoint: Endpoint, tls: EtcdTls, config: Arc<Config>) -> Self {
        // The same address twice: as it was given, and without TLS.
        let plain = Endpoint { tls: false, ..endpoint.clone() };
        let members = Arc::new(Members::new(&[endpoint, plain], tls.clone()));
        let etcd = Etcd::new(members, config.etcd_credentials_file.clone());
        let mut probe = Self { unreached: Some(Unreached::NoConnection(None)), ..Self::default() };
        if let Ok(Err(unreached)) = timeout(DEADLINE, probe.examine(&etcd, tls, config.key_map().prefixes())).await {
            probe.unreached = Some(unreached);
        }
        probe
    }

    async fn examine(&mut self, etcd: &Etcd, tls: EtcdTls, prefixes: &[String]) -> Result<(), Unreached> {
        let (member, plain) = (&etcd.0.members.all[0], &etcd.0.members.all[1]);
        let stream = plain.dial(Protocol::Http2).await.map_err(|it| Unreached::NoConnection(Some(it.to_string())))?;
        self.unreached = Some(Unreached::Silent);
        if let Some(tls) = tls.filter(|_| member.endpoint.tls) {
            self.certificate = match handshake(member, stream, tls.current().http2.clone()).await {
                Ok(certificate) => certificate,
                Err(error) => return Err(explain_handshake(plain, &error).await),
            };
        }
        let (channel, mut client, status) = match ask_status(member).await {
            Ok(answered) => answered,
            Err(error) => return Err(explain_first_call(member, &error).await),
        };
        self.unreached = None;
        let is_denied = status.is_none();
        self.record(status);
        let (said, extras) = tokio::join!(
            async { if is_denied { MemberStatus::from_metrics(member).await } else { None } },
            status::read_extras(member)
        );
        self.record(said);
        self.add_extras(extras);
        // A learner refuses reads.
        if self.is_learner {
            return Ok(());
        }
        if self.has_leader != Some(false) {
            self.time_reads(&mut client).await;
        }
        let mut own = match etcd.login(channel).await {
            Ok((own, logged_in)) => {
                self.wants_password = logged_in && readable_prefix(&mut client, prefixes).await.is_none();
                own
            }
            Err(error) => {
                self.rights = refusal(&error);
                return Ok(());
            }
        };
        if is_denied {
            self.record(own.status().await.ok().as_ref().map(MemberStatus::from_reply));
            self.add_extras(extras);
        }
        self.rights = match (own.get("\0", local_read()).await, readable_prefix(&mut own, prefixes).await) {
            (Ok(_), _) => Some(ReadRights::Everything),
            (Err(_), Some(prefix)) => Some(ReadRights::Prefix(prefix)),
            (Err(error), None) => refusal(&error),
        };
        self.read_compaction(&mut own, prefixes).await;
        Ok(())
    }

    fn record(&mut self, status: Option<MemberStatus>) {
        let Some(MemberStatus { state, version, figures }) = status else { return };
        (self.version, self.figures) = (version.map(|it| (it.0, it.has_sound_watch_progress())), figures);
        (self.is_learner, self.has_leader) = (state == MemberState::Learner, Some(state != MemberState::NoLeader));
    }

    fn add_extras(&mut self, extras: Option<StatusExtras>) {
        if let Some((figures, extras)) = self.figures.as_mut().zip(extras) {
            figures.quota_bytes = figures.quota_bytes.or(extras.quota_bytes);
            figures.compacted_revision = extras.compacted_revision;
        }
    }

    /// The best of up to three, so that one hiccup is no finding.
    async fn time_reads(&mut self, client: &mut Client) {
        self.latency = Some(Err(format!("no answer within the {} s that a member is given", DEADLINE.as_secs())));
        let mut best = Duration::MAX;
        for _ in 0..3 {
            let began = Instant::now();
            // etcd asks the leader before it looks at rights, so a refusal takes as long.
            if let Some(error) = client.get("\0", None).await.err().filter(|error| !client::is_about_auth(error)) {
                return self.latency = Some(Err(client::describe(&error)));
            }
            best = best.min(began.elapsed());
            (self.latency, self.has_leader) = (Some(Ok(best)), Some(true));
            if best < SLOW_READ {
                break;
            }
        }
    }

    /// etcd keeps no times, but a Lease is renewed every few seconds, so its oldest version dates the history.
    async fn read_compaction(&mut self, client: &mut Client, prefixes: &[String]) -> Option<()> {
        let figures = self.figures.as_mut()?;
        if figures.compacted_revision.is_none() {
            let record = client.get(COMPACTION_KEY, local_read()).await.ok()?;
            figures.apiservers_compacted = record.kvs().first()?.value_str().ok()?.parse().ok();
        }
        let (compacted, mut leases) = (figures.compacted()?, Vec::new());
        for prefix in prefixes {
            let options = local_read().map(|options| options.with_prefix().with_limit(20));
            let listed = client.get(format!("{prefix}/leases/kube-system/"), options).await;
            leases.extend(listed.map(|mut listed| listed.take_kvs()).unwrap_or_default());
        }
        let renewed = leases.iter().filter(|lease| lease.mod_revision() > compacted);
        let now = renewed.max_by_key(|lease| (lease.create_revision() <= compacted, lease.version()))?;
        let oldest = local_read().map(|options| options.with_revision(compacted.max(now.create_revision())));
        let then = client.get(now.key(), oldest).await.ok()?;
        let seconds = renew_time(now.value())?.checked_sub(renew_time(then.kvs().first()?.value())?)?;
        self.history_age = Some(HistoryAge { seconds, is_exact: now.create_revision() <= compacted });
        Some(())
    }
}

/// A serializable read needs no leader, and adds nothing to Raft.
fn local_read() -> Option<GetOptions> {
    Some(GetOptions::new().with_serializable())
}

fn refusal(error: &Error) -> Option<ReadRights> {
    client::is_about_auth(error).then(|| ReadRights::Refused(client::describe(error)))
}

async fn readable_prefix(client: &mut Client, prefixes: &[String]) -> Option<String> {
    for prefix in prefixes {
        if client.get(format!("{prefix}/health"), local_read()).await.is_ok() {
            return Some(format!("{prefix}/"));
        }
    }
    None
}

/// The seconds of a Lease's `spec.renewTime`.
fn renew_time(lease: &[u8]) -> Option<u64> {
    let Envelope::Protobuf { object, .. } = value::open(lease).ok()? else { return None };
    match protobuf::fields(bytes_field(bytes_field(object, 2).ok()??, 4).ok()??).next()? {
        Ok((1, Value::Varint(seconds))) => Some(seconds),
        _ => None,
    }
}

/// The status is `None` if etcd denies it.
async fn ask_status(member: &Arc<Member>) -> Result<(Channel, Client, Option<MemberStatus>), Error> {
    let channel = client::connect(member).await?;
    let mut client = client::anonymous(channel.clone()).await?;
    match client.status().await {
        Ok(reply) => Ok((channel, client, Some(MemberStatus::from_reply(&reply)))),
        Err(error) if client::is_about_auth(&error) => Ok((channel, client, None)),
        Err(error) => Err(error),
    }
}

async fn handshake(member: &Member, stream: Stream, config: Arc<ClientConfig>) -> io::Result<Option<Lifetime>> {
    let host = match &member.endpoint.address {
        Address::Tcp(address) => address.host.clone(),
        Address::Unix(_) => "localhost".into(),
    };
    let name = ServerName::try_from(host).map_err(io::Error::other)?;
    let stream = tokio_rustls::TlsConnector::from(config).connect(name, stream).await?;
    Ok(stream.get_ref().1.peer_certificates().and_then(|chain| Lifetime::of(chain.first()?)))
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

async fn explain_handshake(plain: &Arc<Member>, error: &io::Error) -> Unreached {
    use AlertDescription::{BadCertificate, CertificateExpired, CertificateRequired, UnknownCA};
    match tls_error(error) {
        Some(rustls::Error::Other(why)) => {
            Unreached::ItsCertificate(why.to_string().replace("invalid peer certificate: ", ""))
        }
        Some(rustls::Error::AlertReceived(BadCertificate | CertificateExpired | CertificateRequired | UnknownCA)) => {
            Unreached::RefusesClient(error.to_string())
        }
        _ if matches!(timeout(SECOND_TRY, ask_status(plain)).await, Ok(Ok(_))) => Unreached::SpeaksPlaintext,
        _ => Unreached::Broken(format!("the TLS handshake fails: {error}")),
    }
}

async fn explain_first_call(member: &Member, error: &Error) -> Unreached {
    let speaks_tls = async {
        let stream = member.dial(Protocol::Http2).await.ok()?;
        let error = handshake(member, stream, inspect::trusting_nobody()?).await.err()?;
        Some(matches!(tls_error(&error)?, rustls::Error::Other(_) | rustls::Error::AlertReceived(_)))
    };
    match member.tls_refusal().await {
        Some(alert) => Unreached::RefusesClient(alert.to_string()),
        None if !member.endpoint.tls && timeout(SECOND_TRY, speaks_tls).await == Ok(Some(true)) => Unreached::SpeaksTls,
        None => Unreached::Broken(client::describe(error)),
    }
}
