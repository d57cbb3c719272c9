//! What one member's answers mean.

use std::time::Duration;

use super::certificates;
use super::check::CheckStatus::{Failed, Unknown, Warning};
use super::check::{Check, Topic};
use crate::config::Config;
use crate::etcd::probe::{DEADLINE, MemberProbe, SLOW_READ, Unreached};
use crate::model::Alarm;
use crate::net::tls::inspect;

/// Half of what kube-apiserver allows its health check.
const TOO_SLOW: Duration = Duration::from_secs(1);
pub(super) const NEEDS_ROOT: &str = "Give --etcd-credentials-file a user with the root role.";

pub(super) fn checks(name: &str, probe: &MemberProbe, config: &Config) -> Vec<Check> {
    let topic = |check| Topic(check, name);
    let expiry = probe.certificate.as_ref().map(|it| certificates::expiry(topic("certificate"), "Its certificate", it));
    if let Some(unreached) = &probe.unreached {
        let (summary, cure) = explain(unreached, config);
        return [topic("member").says(Failed, summary, cure)].into_iter().chain(expiry).collect();
    }
    let denied = |check| topic(check).says(Unknown, "etcd denies levee its Status, and gives no metrics.", NEEDS_ROOT);
    let version = probe.version.map_or_else(|| denied("version"), |numbers| version(topic("version"), numbers));
    let leader = match probe.has_leader {
        _ if probe.is_learner => topic("leader").says(
            Failed,
            "It is a learner, which serves no reads or writes.",
            "Promote it with `etcdctl member promote ID` once it has caught up, or take it out of --etcd.",
        ),
        Some(true) => topic("leader").ok("It has a leader."),
        Some(false) => topic("leader").says(
            Failed,
            "It has no leader, so it can commit nothing.",
            "Start the members that are down until most of them run, and check that they reach each other's peer URLs.",
        ),
        None => denied("leader"),
    };
    let alarms = match probe.figures.as_ref().map(|figures| &figures.alarms[..]) {
        Some([]) => topic("alarms").ok("No alarm is raised."),
        Some(alarms) if alarms.contains(&Alarm::Corrupt) => topic("alarms").says(
            Failed,
            "The CORRUPT alarm stands: a member's data differs from the others'.",
            "Find that member with `etcdctl endpoint hashkv --cluster`, replace it, and run `etcdctl alarm disarm`.",
        ),
        Some(_) => topic("alarms").says(
            Failed,
            "The NOSPACE alarm stands, so etcd refuses writes.",
            "Compact and defragment as `space` below says, unless it is ok. Then run `etcdctl alarm disarm`.",
        ),
        None => denied("alarms"),
    };
    let reached = topic("member").ok("It answers.");
    [reached].into_iter().chain(expiry).chain([version, leader, alarms, latency(topic("latency"), probe)]).collect()
}

fn explain(unreached: &Unreached, config: &Config) -> (String, &'static str) {
    let seconds = DEADLINE.as_secs();
    match unreached {
        Unreached::NoConnection(Some(why)) => (
            format!("levee cannot connect to it: {why}."),
            "Start that member, or correct --etcd: it must be one of the member's --listen-client-urls.",
        ),
        Unreached::NoConnection(None) => (
            format!("No connection was made within {seconds} s."),
            "Check that its machine is up, that its name resolves, and that no firewall drops the packets.",
        ),
        Unreached::Silent => (
            format!("It takes connections, but gave no answer within {seconds} s."),
            "It is frozen, overloaded or defragmenting. Read its log, and restart it if it stays so.",
        ),
        Unreached::SpeaksTls => (
            "It speaks TLS, but its URL asks for plaintext.".into(),
            "Use https:// in --etcd, with --etcd-cafile, and --etcd-certfile and --etcd-keyfile if it asks for them.",
        ),
        Unreached::SpeaksPlaintext => (
            "It speaks plaintext, but its URL asks for TLS.".into(),
            "Use http:// in --etcd, or give etcd --cert-file, --key-file and an https:// client URL.",
        ),
        Unreached::ItsCertificate(why) => {
            let has = |words: &[&str]| words.iter().any(|word| why.contains(word));
            let cure = if has(&["untrusted CA", "not signed by"]) {
                "Give --etcd-cafile the CA that signed etcd's certificate. With kubeadm it is pki/etcd/ca.crt, not pki/ca.crt."
            } else if has(&["alternative name for"]) {
                "Put a name or address that the certificate holds in --etcd, or issue it again with this one."
            } else if has(&["expired on", "not valid before"]) {
                "Renew that certificate (with kubeadm: `kubeadm certs renew etcd-server`), or set this machine's clock right."
            } else {
                "Issue that certificate again, without this fault."
            };
            (format!("levee does not accept its certificate: {why}."), cure)
        }
        Unreached::RefusesClient(_) if config.etcd_certfile.is_none() => (
            "It asks for a client certificate, and levee has none.".into(),
            "Give --etcd-certfile and --etcd-keyfile. With kubeadm they are pki/apiserver-etcd-client.crt and .key.",
        ),
        Unreached::RefusesClient(alert) => (
            format!(
                "It refuses levee's client certificate: {}.",
                inspect::client_fault(config).as_ref().unwrap_or(alert)
            ),
            "Give --etcd-certfile a certificate for clients that is valid now, from a CA in etcd's --trusted-ca-file \
             and with any name that its --client-cert-allowed-hostname asks for.",
        ),
        Unreached::Broken(why) => (
            format!("It takes the connection, but does not answer as etcd does: {why}."),
            "Check that this is etcd's client port. Its log says if its --client-crl-file or \
             --client-cert-allowed-hostname shuts out levee's certificate.",
        ),
    }
}

fn version(topic: Topic<'_>, ([major, minor, patch], is_sound): ([u32; 3], bool)) -> Check {
    let runs = format!("It runs etcd {major}.{minor}.{patch}");
    if is_sound {
        return topic.ok(format!("{runs}."));
    }
    let summary = format!("{runs}, with which kube-apiserver cannot serve consistent lists from its cache.");
    topic.says(Warning, summary, "Upgrade to 3.5.13 or later, or within 3.4 to 3.4.31 or later.")
}

fn latency(topic: Topic<'_>, probe: &MemberProbe) -> Check {
    let cure =
        "Check etcd's disk and CPU and the network between members. `levee findings` says if traffic is the cause.";
    match &probe.latency {
        Some(Ok(took)) => {
            let summary = format!("A read through the leader took {:.1} ms.", took.as_secs_f64() * 1e3);
            match *took {
                took if took < SLOW_READ => topic.ok(summary),
                took => topic.says(if took < TOO_SLOW { Warning } else { Failed }, summary, cure),
            }
        }
        Some(Err(why)) => topic.says(Failed, format!("A read through the leader failed: {why}."), cure),
        None => topic.says(Unknown, "No read through the leader was tried.", "Try again once it can serve reads."),
    }
}
