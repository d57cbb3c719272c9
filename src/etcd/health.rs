//! Checks each member over and over, and publishes what is known of the cluster.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use etcd_client::{Client, Error, StatusResponse};

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::transport::Channel;

use super::client::{self, Etcd};
use super::members::Member;
use super::roster::{EtcdVersion, MemberState};
use super::status::{self, MemberStatus, StatusExtras};
use crate::config::Live;
use crate::model::EtcdStatus;
use crate::telemetry;

const SECOND: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// How long the first client waits for every member's first answer, so that it meets no learner and the oldest version.
const FIRST_ANSWERS: Duration = Duration::from_millis(500);
/// Seconds without an answer.
const STALLED_AFTER: u32 = 3;
/// Seconds without a byte. Longer than etcd's own request timeout, so that an overloaded member is not taken for frozen.
const FROZEN_AFTER: u32 = 10;
const STATUS_TIMEOUT: Duration = Duration::from_secs(30);
const NO_SIZE: &str = "etcd gives its size neither in Status nor in /metrics, so above_quota rules do not apply, and no \
    finding or alert can say that it is full. Give --etcd-credentials-file a user with the root role.";
const NO_QUOTA: &str = "etcd does not give its quota, so above_quota rules do not apply, and no finding or alert can say \
    that it is filling. Set --etcd-quota-bytes to etcd's --quota-backend-bytes, which is 2GiB by default.";

/// Runs for ever, on a `LocalSet`.
pub(crate) async fn run(etcd: Etcd, config: Live) {
    let members = &etcd.0.members;
    let figures = Rc::new(RefCell::new(vec![None; members.all.len()]));
    for member in members.all.iter().cloned() {
        let check = Checker { etcd: etcd.clone(), config: config.clone(), member, figures: figures.clone() };
        tokio::task::spawn_local(check.run());
    }
    members.publish_any_up(FIRST_ANSWERS).await;
}

struct Checker {
    etcd: Etcd,
    config: Live,
    member: Arc<Member>,
    /// Each member's latest, by its position.
    figures: Rc<RefCell<Vec<Option<EtcdStatus>>>>,
}

/// An answer of etcd's own, be it a refusal, and the connection that it came on.
type Answered = (Result<StatusResponse, Error>, (Channel, Client));

/// Something that is asked less often than Status.
#[derive(Default)]
struct Cached<T> {
    value: Option<T>,
    expires: Option<Instant>,
}

impl<T> Cached<T> {
    fn is_stale(&self) -> bool {
        self.expires.is_none_or(|expires| Instant::now() >= expires)
    }

    fn new(value: Option<T>, lifetime: Duration) -> Self {
        Self { value, expires: Some(Instant::now() + lifetime) }
    }
}

impl Checker {
    async fn run(self) {
        // With one member there is nothing to choose, and so no hurry.
        let interval = if self.etcd.0.members.all.len() > 1 { SECOND } else { SECOND * 2 };
        let (mut connection, mut warned) = (None, false);
        let (mut extras, mut auth, mut login) = <(Cached<StatusExtras>, Cached<bool>, Cached<()>)>::default();
        loop {
            let (reply, (channel, mut client)) = match self.ask(connection.take(), &mut warned).await {
                Ok(answered) => answered,
                Err(error) => {
                    let refusal = if warned { None } else { self.member.tls_refusal().await };
                    let refusal = refusal.map(|error| format!("it refuses levee's client certificate ({error})"));
                    self.lose(&refusal.unwrap_or_else(|| client::describe(&error)), &mut warned);
                    (extras, auth, login) = Default::default();
                    sleep(RETRY_AFTER).await;
                    continue;
                }
            };
            let next_check = Instant::now() + interval;
            let MemberStatus { state, version, figures } = match &reply {
                Ok(reply) => MemberStatus::from_reply(reply),
                Err(_) => MemberStatus::from_metrics(&self.member).await.unwrap_or(MemberStatus::UNKNOWN),
            };
            self.etcd.0.members.record(&self.member, state, version);
            warned = false;

            // A quick restart, perhaps with another quota, can pass unnoticed.
            if extras.is_stale() {
                let read = status::read_extras(&self.member).await.or(extras.value);
                // A busy etcd may miss one request. A port that has no metrics may log each.
                let first_miss = read.is_none() && extras.expires.is_none();
                extras = Cached::new(read, SECOND * if first_miss { 3 } else { 30 });
            }
            if !self.config.borrow().shield.enabled {
                auth = Cached::default();
            } else if auth.is_stale() {
                let on = timeout(SECOND, auth_is_on(&channel, version)).await.ok().and_then(Result::ok);
                // With auth on, etcd logs each such question.
                auth = Cached::new(on, SECOND * if on == Some(true) { 300 } else { 1 });
            }
            let StatusExtras { quota_bytes, compacted_revision } = extras.value.unwrap_or_default();
            self.publish(figures.map(|rest| EtcdStatus {
                quota_bytes: rest.quota_bytes.or(quota_bytes),
                compacted_revision,
                auth_enabled: auth.value,
                ..rest
            }));
            // A login at a learner, or with no leader, would fail and count towards etcd's alerts.
            if reply.is_err_and(|error| client::is_about_auth(&error))
                && state <= MemberState::Unknown
                && login.is_stale()
            {
                login = Cached::new(None, client::STAND_DOWN);
                if let Ok(Ok((logged_in, _))) = timeout(SECOND * 3, self.etcd.login(channel.clone())).await {
                    client = logged_in;
                }
            }
            connection = Some((channel, client));
            sleep(RETRY_AFTER / 5).await;
            _ = timeout_at(next_check, self.member.suspected.notified()).await;
        }
    }

    /// Asks for Status, and again on a new connection every other second until any of them answers. That gets round a
    /// dead connection, and draws a greeting from a member that is defragmenting, which shows that it is not frozen.
    async fn ask(&self, mut connection: Option<(Channel, Client)>, warned: &mut bool) -> Result<Answered, Error> {
        let (members, mut attempts) = (&self.etcd.0.members, JoinSet::new());
        // Counted in steps, not by the clock, so that a pause of levee itself does not look like etcd's.
        let (mut waited, mut silent) = (0, 0);
        loop {
            if waited % 2 == 0 {
                attempts.spawn_local(timeout(STATUS_TIMEOUT, ask_once(self.member.clone(), connection.take())));
            }
            self.member.heard.store(false, Ordering::Relaxed);
            let step = Instant::now() + SECOND;
            while let Ok(Some(ended)) = timeout_at(step, attempts.join_next()).await {
                match ended {
                    Ok(Ok(answer)) if answer.is_ok() || attempts.is_empty() => return answer,
                    _ => {}
                }
            }
            silent = if self.member.heard.load(Ordering::Relaxed) { 0 } else { silent + 1 };
            waited += 1;
            if silent == FROZEN_AFTER {
                self.lose(&format!("no answer for {FROZEN_AFTER} s"), warned);
                self.member.cut_connections();
            } else if waited >= STALLED_AFTER && members.state(&self.member) != MemberState::Down {
                members.record(&self.member, MemberState::Stalled, None);
            }
        }
    }

    fn lose(&self, cause: &str, warned: &mut bool) {
        self.etcd.0.members.record(&self.member, MemberState::Down, None);
        self.publish(None);
        if !std::mem::replace(warned, true) {
            tracing::warn!("etcd at {} is unreachable: {cause}; levee keeps trying", self.member.endpoint);
        }
    }

    fn publish(&self, figures: Option<EtcdStatus>) {
        let mut all = self.figures.borrow_mut();
        all[self.member.position] = figures;
        let known = || all.iter().flatten();
        let fullest = known().max_by_key(|member| member.db_bytes);
        let members = &self.etcd.0.members;
        let states = || members.all.iter().map(|member| members.state(member));
        self.etcd.0.cluster.send_modify(|cluster| {
            let configured = self.config.borrow().etcd_quota_bytes.map(|size| size.0);
            *cluster = match fullest {
                Some(fullest) => EtcdStatus {
                    id: known().map(|member| member.id).max().unwrap_or(0),
                    revision: known().map(|member| member.revision).max().unwrap_or(0),
                    quota_bytes: configured.or(fullest.quota_bytes).or(known().find_map(|member| member.quota_bytes)),
                    troubled: known().any(|member| member.troubled),
                    auth_enabled: known().map(|member| member.auth_enabled).max().flatten(),
                    // Every member knows of every alarm, unless it is cut off.
                    alarms: known().map(|member| member.alarms.clone()).max_by_key(Vec::len).unwrap_or_default(),
                    compacted_revision: known().map(|member| member.compacted_revision).max().flatten(),
                    apiservers_compacted: cluster.apiservers_compacted,
                    survey: cluster.survey.take(),
                    ..fullest.clone()
                },
                None => EtcdStatus {
                    db_bytes: 0,
                    db_bytes_in_use: 0,
                    troubled: true,
                    alarms: Vec::new(),
                    ..cluster.clone()
                },
            };
            let all_down = states().all(|state| state == MemberState::Down);
            cluster.unreachable_since = all_down.then(|| cluster.unreachable_since.unwrap_or_else(SystemTime::now));
        });
        let no_size = fullest.is_none() && states().any(|state| state == MemberState::Unknown);
        own_up("etcd_size", no_size, NO_SIZE);
        own_up("etcd_quota", fullest.is_some() && self.etcd.0.cluster.borrow().quota_bytes.is_none(), NO_QUOTA);
    }
}

/// Reports a figure that etcd does not give, and logs it once.
fn own_up(part: &'static str, is_missing: bool, reason: &str) {
    if is_missing && !telemetry::blind_spots().iter().any(|spot| spot.part == part) {
        tracing::warn!("{reason}");
    }
    telemetry::degraded(part, is_missing.then(|| reason.into()));
}

/// One connection ending says little, so only the failure of a new one is an error.
async fn ask_once(member: Arc<Member>, mut open: Option<(Channel, Client)>) -> Result<Answered, Error> {
    loop {
        let is_new = open.is_none();
        let (channel, mut client) = match open.take() {
            Some(connection) => connection,
            None => {
                let channel = client::connect(&member).await?;
                (channel.clone(), client::anonymous(channel).await?)
            }
        };
        match client.status().await {
            Err(error) if !client::came_from_etcd(&error) && is_new => return Err(error),
            Err(error) if !client::came_from_etcd(&error) => {}
            reply => return Ok((reply, (channel, client))),
        }
    }
}

/// AuthStatus would go through Raft, and a trial login counts towards etcd's alerts, so this tries a read. A made-up
/// token also shows auth that levee's certificate would pass, but older versions refuse one even with auth off.
async fn auth_is_on(channel: &Channel, version: Option<EtcdVersion>) -> Result<bool, Error> {
    let token = (version >= Some(EtcdVersion([3, 5, 16]))).then_some("levee-asks-whether-auth-is-on");
    client::refuses_reads(channel.clone(), token).await
}
