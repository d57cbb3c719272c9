//! Whether certificates can be used, and for how long.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::check::CheckStatus::{Failed, Warning};
use super::check::{Check, Topic};
use crate::cli::render::format::{between, time};
use crate::config::Config;
use crate::net::tls::inspect::{self, Lifetime};
use crate::net::tls::{self, Rotating, TowardsEtcd};

const SOON: SignedDuration = SignedDuration::from_hours(30 * 24);
const RENEW: &str =
    "Renew it. With kubeadm, `kubeadm certs check-expiration` gives the name for `kubeadm certs renew`.";

pub(super) fn of_files(config: &Config, etcd: &Result<Option<Arc<Rotating<TowardsEtcd>>>, tls::Error>) -> Vec<Check> {
    let topic = Topic("certificate", "Settings and files");
    let clients = tls::towards_clients(config, etcd.clone().ok().flatten());
    let cure =
        "Give PEM files that this user can read (try sudo), and with each certificate the key that it was issued for.";
    let unusable = [etcd.as_ref().err(), clients.as_ref().err()].into_iter().flatten();
    let mut checks: Vec<_> = unusable.map(|error| topic.says(Failed, format!("{error}."), cure)).collect();
    for (flag, path, is_bundle) in [
        ("--etcd-cafile", &config.etcd_cafile, true),
        ("--etcd-certfile", &config.etcd_certfile, false),
        ("--trusted-ca-file", &config.trusted_ca_file, true),
        ("--cert-file", &config.cert_file, false),
    ] {
        let (mut all, now) = (inspect::lifetimes(path), Timestamp::now());
        // A bundle of CAs may hold some that are out of use, but a chain needs every link.
        let is_valid = |it: &Lifetime| (it.from..=it.until).contains(&now);
        if is_bundle && all.iter().any(is_valid) {
            all.retain(is_valid);
        }
        let weakest = all.iter().min_by_key(|it| (is_valid(it), it.until));
        checks.extend(weakest.map(|it| expiry(topic, &format!("In {flag}, the certificate"), it)));
    }
    checks
}

pub(super) fn expiry(topic: Topic<'_>, which: &str, Lifetime { subject, from, until }: &Lifetime) -> Check {
    let now = Timestamp::now();
    if now < *from {
        let cure = "Set this machine's clock right, or issue the certificate again.";
        topic.says(Failed, format!("{which} {subject} is not valid before {}.", time(*from)), cure)
    } else if now > *until {
        topic.says(Failed, format!("{which} {subject} expired on {}.", time(*until)), RENEW)
    } else if until.duration_since(now) < SOON {
        topic.says(
            Warning,
            format!("{which} {subject} expires in {}, on {}.", between(now, *until), time(*until)),
            RENEW,
        )
    } else {
        topic.ok(format!("{which} {subject} is valid until {}.", time(*until)))
    }
}
