//! Asks each member for its status. Any answer will do, an alarm or "no leader" included: clients
//! need such a member to repair it.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use etcd_client::{Client, Error, StatusResponse};
use http_body_util::{BodyExt, Full, Limited};

use tokio::time::{sleep, timeout, timeout_at};

use super::client::{self, Etcd};
use super::members::{self, Member, Protocol};
use crate::config::Live;
use crate::model::EtcdStatus;


const INTERVAL: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// Longer than etcd's own request timeout, so that an overloaded member is not taken for a frozen one.
const SILENCE: Duration = Duration::from_secs(10);
/// For the questions that only add detail.
const DETAIL_TIMEOUT: Duration = Duration::from_secs(1);

/// What each member last said, by its position.
type Reports = RefCell<Vec<Option<EtcdStatus>>>;

/// Runs for ever, on a `LocalSet`.
pub(crate) async fn run(etcd: Etcd, config: Live) {
    let reports = std::rc::Rc::new(RefCell::new(vec![None; etcd.0.members.all.len()]));
    for (position, member) in etcd.0.members.all.iter().enumerate() {
        etcd.0.members.set_up(member, false);
        let (etcd, config, member, reports) = (etcd.clone(), config.clone(), member.clone(), reports.clone());
        tokio::task::spawn_local(
            async move { Check { etcd, config, member, position, reports: &reports }.run().await },
        );
    }
    std::future::pending().await
}

struct Check<'a> {
    etcd: Etcd,
    config: Live,
    member: Arc<Member>,
    position: usize,
    reports: &'a Reports,
}

enum Loss {
    Unreachable(Error),
    Silent,
    /// It is alive, but this connection may not be.
    Slow,
}

impl Check<'_> {
    async fn run(&self) {
        let mut reported = false;
        loop {
            let mut answered = false;
            let Err(loss) = self.follow(&mut answered).await;
            reported &= !answered;
            let cause = match loss {
                // One connection ending says little; whether the next one works decides.
                Loss::Unreachable(_) if answered => continue,
                Loss::Slow => continue,
                Loss::Unreachable(error) => client::describe(&error),
                Loss::Silent => {
                    self.member.cut_connections();
                    format!("no answer for {} s", SILENCE.as_secs())
                }
            };
            self.etcd.0.members.set_up(&self.member, false);
            self.report(None);
            if !std::mem::replace(&mut reported, true) {
                let refusal = self.member.tls_refusal().await;
                let cause = refusal.map_or(cause, |error| format!("it refuses levee's client certificate ({error})"));
                tracing::warn!("etcd at {} is unreachable: {cause}; levee keeps trying", self.member.endpoint);
            }
            sleep(RETRY_AFTER).await;
        }
    }

    /// Polls the member over one connection for as long as it answers.
    async fn follow(&self, answered: &mut bool) -> Result<std::convert::Infallible, Loss> {
        let channel = self.unless_silent(client::connect(&self.member)).await?.map_err(Loss::Unreachable)?;
        let mut client = client::anonymous(channel.clone()).await.map_err(Loss::Unreachable)?;
        let (mut quota, mut auth_enabled) = (None, None);
        let [mut next_login, mut next_auth_check, mut next_quota] = [Instant::now(); 3];
        loop {
            let status = match self.unless_silent(client.status()).await? {
                Err(error) if !client::came_from_etcd(&error) => return Err(Loss::Unreachable(error)),
                status => status,
            };
            if !self.member.is_up() {
                tracing::info!("etcd at {} answers", self.member.endpoint);
                self.etcd.0.members.set_up(&self.member, true);
            }
            *answered = true;
            let next_check = Instant::now() + INTERVAL;
            // A quick restart, perhaps with another quota, can pass unnoticed.
            if Instant::now() >= next_quota {
                quota = timeout(INTERVAL, read_quota(&self.member)).await.ok().flatten().or(quota);
                next_quota = Instant::now() + if quota.is_some() { INTERVAL * 15 } else { INTERVAL * 5 };
            }
            if !self.config.borrow().shield.enabled {
                (auth_enabled, next_auth_check) = (None, Instant::now());
            } else if Instant::now() >= next_auth_check {
                auth_enabled = timeout(DETAIL_TIMEOUT, ask_about_auth(&client)).await.ok().flatten();
                // With auth on, etcd logs each such question as a failed login.
                next_auth_check =
                    Instant::now() + if auth_enabled == Some(true) { INTERVAL * 150 } else { INTERVAL / 2 };
            }
            self.report(status.as_ref().ok().map(|status| describe(status, quota, auth_enabled)));
            if status.is_err_and(|error| client::is_about_auth(&error)) && Instant::now() >= next_login {
                next_login = Instant::now() + client::STAND_DOWN;
                if let Ok(Ok((logged_in, _))) = timeout(DETAIL_TIMEOUT * 3, self.etcd.login(channel.clone())).await {
                    client = logged_in;
                }
            }
            sleep(RETRY_AFTER / 5).await;
            _ = timeout_at(next_check.into(), self.member.suspected.notified()).await;
        }
    }

    /// Waits for `call` for as long as the member sends anything on any connection.
    async fn unless_silent<T>(&self, call: impl Future<Output = T>) -> Result<T, Loss> {
        // etcd answers no call while it defragments, so it is given something else to answer.
        let prod = async {
            loop {
                sleep(INTERVAL).await;
                _ = self.member.greet().await;
            }
        };
        let mut call = std::pin::pin!(async {
            tokio::select! {
                answer = call => answer,
                never = prod => never,
            }
        });
        let (mut silent, mut waited) = (0, 0);
        // Counted in steps, not by the clock, so that a pause of levee itself does not look like etcd's.
        while silent < SILENCE.as_secs() {
            self.member.heard.store(false, Ordering::Relaxed);
            if let Ok(answer) = timeout(Duration::from_secs(1), &mut call).await {
                return Ok(answer);
            }
            silent = if self.member.heard.load(Ordering::Relaxed) { 0 } else { silent + 1 };
            waited += 1;
            if waited > 3 * SILENCE.as_secs() {
                return Err(Loss::Slow);
            }
        }
        Err(Loss::Silent)
    }

    fn report(&self, report: Option<EtcdStatus>) {
        let mut reports = self.reports.borrow_mut();
        reports[self.position] = report;
        let known = || reports.iter().flatten();
        let Some(fullest) = known().max_by_key(|report| report.db_bytes) else {
            return self.etcd.0.cluster.send_modify(|cluster| {
                (cluster.troubled, cluster.db_bytes, cluster.db_bytes_in_use) = (true, 0, 0);
            });
        };
        let cluster = EtcdStatus {
            revision: known().map(|report| report.revision).max().unwrap_or(0),
            quota_bytes: self.config.borrow().etcd_quota_bytes.map(|size| size.0).or(fullest.quota_bytes),
            troubled: known().any(|report| report.troubled),
            auth_enabled: known().map(|report| report.auth_enabled).max().flatten(),
            ..fullest.clone()
        };
        self.etcd.0.cluster.send_replace(cluster);
    }
}

fn describe(status: &StatusResponse, quota_bytes: Option<u64>, auth_enabled: Option<bool>) -> EtcdStatus {
    EtcdStatus {
        id: status.header().map_or(0, |header| header.cluster_id()),
        revision: status.header().map_or(0, |header| header.revision()),
        db_bytes: status.db_size().try_into().unwrap_or(0),
        db_bytes_in_use: status.raft_used_db_size().try_into().unwrap_or(0),
        quota_bytes,
        troubled: !status.errors().is_empty(),
        auth_enabled,
    }
}

/// Tries to log in as nobody. AuthStatus would go through Raft, and 3.4 lacks it.
async fn ask_about_auth(client: &Client) -> Option<bool> {
    match client.auth_client().authenticate(String::new(), String::new()).await {
        Err(error) if client::says(&error, client::AUTH_IS_OFF) => Some(false),
        Err(error) if !client::is_about_auth(&error) => None,
        _ => Some(true),
    }
}

/// Before 3.6, only etcd's metrics give its quota.
async fn read_quota(member: &Member) -> Option<u64> {
    let request = http::Request::get("/metrics").header(http::header::HOST, "localhost").body(Full::default()).ok()?;
    let response = members::fetch(member.dial(Protocol::Http1).await.ok()?, request).await.ok()?;
    let body = Limited::new(response.into_body(), 8 << 20).collect().await.ok()?.to_bytes();
    let quota =
        str::from_utf8(&body).ok()?.lines().find_map(|line| line.strip_prefix("etcd_server_quota_backend_bytes "));
    quota?.parse::<f64>().ok().filter(|bytes| *bytes > 0.0).map(|bytes| bytes as u64)
}
