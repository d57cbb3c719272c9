//! Each kind of chain, put to Go and to levee: as a client's, and as etcd's own.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use lab::{Certificate, Etcd, Identity, Pki, wait_for};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::version::{TLS12, TLS13};

use self::Verdict::{Refused, Stricter, Valid};
use crate::support::{APISERVER, TOWARDS_ETCD, can_write, can_write_with, etcdctl_can_write, flag, serve, showing};

/// A refusal comes with the name of the certificate at fault, and the cause that levee must give.
#[derive(Clone, Copy)]
enum Verdict {
    Valid,
    Refused(&'static str, &'static str),
    /// Go, as built into etcd 3.5, takes it.
    Stricter(&'static str, &'static str),
}

struct Case {
    name: &'static str,
    verdict: Verdict,
    root: Identity,
    /// With its intermediates.
    leaf: Identity,
}

fn leaf() -> Certificate {
    Certificate::leaf(APISERVER)
}

/// `purpose` is the extended key usage that the leaf needs, and `other` is the one for the other side.
#[rustfmt::skip]
fn chains(purpose: &str, other: &str) -> Vec<(&'static str, Verdict, Vec<Certificate>)> {
    let (root, middle) = (|| Certificate::ca("root"), || Certificate::ca("middle"));
    let only = |usage: &str| format!("extendedKeyUsage={usage}");
    let limited = |constraints: &str| root().with(&format!("nameConstraints={constraints}"));
    let named = |name: &str| leaf().with(&format!("subjectAltName=IP:127.0.0.1,{name}"));
    let (unknown, outside) = ("1.2.3.4=critical,ASN1:NULL", Refused("root", "name constraints"));
    let explicit = "policyConstraints=critical,requireExplicitPolicy:0";
    let policy = "certificatePolicies=critical,1.2.3";
    let by_subject = "permitted;dirName:allowed\n[allowed]\nO=elsewhere";
    vec![
        ("plain", Valid, vec![root(), leaf()]),
        ("two intermediates", Valid, vec![root(), middle(), Certificate::ca("lower"), leaf()]),
        ("self-signed", Valid, vec![leaf()]),
        ("self-signed CA", Valid, vec![leaf().with("basicConstraints=critical,CA:TRUE")]),
        ("leaf is a CA", Valid, vec![root(), leaf().with("basicConstraints=CA:TRUE")]),
        ("P-521", Valid, vec![root().key("P-521"), leaf().key("P-521").flags("-sha512")]),
        ("P-256 with SHA-512", Valid, vec![root(), leaf().key("P-384").flags("-sha512")]),
        ("Ed25519", Valid, vec![root().key("ed25519"), leaf().key("ed25519")]),
        ("RSA-PSS", Valid, vec![root().key("rsa:2048"), leaf().flags("-sha512 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest")]),
        ("SHA-1", Refused(APISERVER, "unsupported signature"), vec![root(), leaf().flags("-sha1")]),
        ("RSA-1024 CA", Stricter("root", "RSA of 1024 bits"), vec![root().key("rsa:1024"), leaf()]),
        ("P-224 CA", Stricter("root", "unsupported key"), vec![root().key("P-224"), leaf()]),
        ("expired CA", Refused("root", "expired"), vec![root().years(2001, 2002), leaf()]),
        ("future CA", Refused("root", "not valid before"), vec![root().years(2101, 2102), leaf()]),
        ("expired intermediate", Refused("middle", "expired"), vec![root(), middle().years(2001, 2002), leaf()]),
        ("expired leaf", Refused(APISERVER, "expired"), vec![root(), leaf().years(2001, 2002)]),
        ("future leaf", Refused(APISERVER, "not valid before"), vec![root(), leaf().years(2101, 2102)]),
        ("expired self-signed", Refused(APISERVER, "expired"), vec![leaf().years(2001, 2002)]),
        ("CA:FALSE", Refused("root", "is not a CA"), vec![root().with("basicConstraints=CA:FALSE"), leaf()]),
        ("no basic constraints", Refused("root", "is not a CA"), vec![root().without("basicConstraints"), leaf()]),
        ("a leaf signs", Refused("middle", "is not a CA"), vec![root(), Certificate::leaf("middle"), leaf()]),
        ("version 1 CA", Valid, vec![Certificate::version_1("root"), leaf()]),
        ("version 1 signs", Refused("middle", "is not a CA"), vec![root(), Certificate::version_1("middle"), leaf()]),
        ("no key usage", Valid, vec![root().without("keyUsage"), leaf()]),
        ("CA may not sign", Refused("root", "keyCertSign"), vec![root().with("keyUsage=digitalSignature"), leaf()]),
        ("intermediate may not sign", Refused("middle", "keyCertSign"), vec![root(), middle().with("keyUsage=digitalSignature"), leaf()]),
        ("within pathlen", Valid, vec![root().with("basicConstraints=CA:TRUE,pathlen:1"), middle().with("basicConstraints=CA:TRUE,pathlen:0"), leaf()]),
        ("past pathlen", Refused("root", "pathlen:0"), vec![root().with("basicConstraints=CA:TRUE,pathlen:0"), middle(), leaf()]),
        ("one purpose", Valid, vec![root().with(&only(purpose)), leaf().with(&only(purpose))]),
        ("any purpose", Valid, vec![root(), leaf().with(&only("anyExtendedKeyUsage"))]),
        ("CA for the other side", Refused("root", "extended key usage"), vec![root().with(&only(other)), leaf()]),
        ("intermediate for the other side", Refused("middle", "extended key usage"), vec![root(), middle().with(&only(other)), leaf()]),
        ("leaf for the other side", Refused(APISERVER, "extended key usage"), vec![root(), leaf().with(&only(other))]),
        ("unknown extension", Valid, vec![root(), leaf().with("1.2.3.4=ASN1:NULL")]),
        ("critical in the CA", Refused("root", "critical extension, 1.2.3.4"), vec![root().with(unknown), leaf()]),
        ("critical in the leaf", Refused(APISERVER, "critical extension, 1.2.3.4"), vec![root(), leaf().with(unknown)]),
        ("critical issuer name", Refused(APISERVER, "critical extension"), vec![root(), leaf().with("issuerAltName=critical,DNS:a")]),
        ("malformed usage", Refused(APISERVER, "malformed"), vec![root(), leaf().with("extendedKeyUsage=DER:0500")]),
        ("critical policy", Valid, vec![root().with(policy), leaf().with(policy)]),
        ("required policy missing", Refused("middle", "requireExplicitPolicy"), vec![root(), middle().with(explicit), leaf()]),
        ("required policy", Stricter("middle", "requireExplicitPolicy"), vec![root(), middle().with(explicit).with(policy), leaf().with(policy)]),
        ("permitted names", Valid, vec![
            limited("critical,permitted;DNS:a.test,permitted;IP:127.0.0.0/255.0.0.0,permitted;email:a.test,permitted;URI:.a.test,excluded;DNS:c.a.test"),
            named("DNS:A.test,DNS:b.a.test,email:me@a.test,URI:spiffe://b.a.test:1/c"),
        ]),
        ("domain not permitted", outside, vec![limited("permitted;DNS:a.test"), named("DNS:ba.test")]),
        ("only subdomains permitted", outside, vec![limited("permitted;DNS:.a.test"), named("DNS:a.test")]),
        ("domain excluded", outside, vec![limited("excluded;DNS:a.test"), middle(), named("DNS:b.A.test")]),
        ("domain with a last dot", outside, vec![limited("excluded;DNS:a.test"), named("DNS:a.test.")]),
        ("wildcard over an exclusion", Stricter("root", "name constraints"), vec![limited("excluded;DNS:b.a.test"), named("DNS:*.a.test")]),
        ("intermediate's name", outside, vec![limited("excluded;DNS:a.test"), middle().with("subjectAltName=DNS:a.test"), leaf()]),
        ("address not permitted", outside, vec![limited("permitted;IP:192.0.2.0/255.255.255.0"), leaf()]),
        ("email not permitted", outside, vec![limited("permitted;email:you@a.test"), named("email:me@a.test")]),
        ("URI excluded", outside, vec![limited("excluded;URI:a.test"), named("URI:spiffe://a.test/c")]),
        ("constraint on subjects", Valid, vec![limited(by_subject), leaf()]),
        ("critical constraint on subjects", Refused("root", "critical extension"), vec![limited(&format!("critical,{by_subject}")), leaf()]),
    ]
}

/// Every root has the same name and its own key, so each search also has to pass over the wrong ones.
fn issue(pki: &Pki, (name, verdict, chain): (&'static str, Verdict, Vec<Certificate>)) -> Case {
    let mut made: Vec<Identity> = Vec::new();
    for certificate in &chain {
        made.push(pki.issue(certificate, made.last()));
    }
    let sent = pki.bundle(made.iter().rev().take((made.len() - 1).max(1)));
    Case { name, verdict, root: made[0].clone(), leaf: Identity { cert: sent, ..made.pop().unwrap() } }
}

impl Case {
    /// `refusal` is levee's log, if it refused.
    fn disagreement(&self, go_accepts: bool, refusal: Option<String>) -> Option<String> {
        let agreed = match (self.verdict, &refusal) {
            (Valid, None) => go_accepts,
            (Refused(name, cause) | Stricter(name, cause), Some(log)) => {
                let explains =
                    |line: &str| line.contains(&format!("certificate: \"CN={name}\"")) && line.contains(cause);
                go_accepts == matches!(self.verdict, Stricter(..)) && log.lines().any(explains)
            }
            _ => false,
        };
        (!agreed).then(|| format!("{}: Go accepts: {go_accepts}; levee's refusal: {refusal:?}", self.name))
    }
}

#[tokio::test]
async fn a_clients_chain_gets_etcds_verdict() {
    let pki = Pki::new().await;
    let cases: Vec<_> = chains("clientAuth", "serverAuth").into_iter().map(|chain| issue(&pki, chain)).collect();
    let trusted = pki.bundle(cases.iter().map(|case| &case.root).chain([&pki.ca()]));
    let etcd = Etcd::builder().tls(&pki).flags(flag("--trusted-ca-file", &trusted)).start().await;
    let mut wrong = Vec::new();
    // levee logs ten failed handshakes in 30 s.
    for cases in cases.chunks(10) {
        let listener = Identity { ca: trusted.clone(), ..pki.server() };
        let levee = serve(&etcd.url()).etcd_tls(&pki).listen_tls(&listener).start().await;
        for case in cases {
            let before = levee.log().len();
            let logged = async || {
                Some(levee.log().split_off(before)).filter(|new| new.contains("refused") && new.ends_with('\n'))
            };
            let admitted = can_write(&levee.url(), &case.leaf).await;
            let refusal = if admitted { None } else { Some(wait_for(case.name, logged).await) };
            wrong.extend(case.disagreement(can_write(&etcd.url(), &case.leaf).await, refusal));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn etcds_chain_gets_the_verdict_of_etcds_client() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let mut chains = chains("serverAuth", "clientAuth");
    // etcd cannot load this one as its own.
    chains.retain(|(name, ..)| *name != "malformed usage");
    let elsewhere = leaf().subject("/CN=127.0.0.1").with("subjectAltName=DNS:127.0.0.1,IP:127.0.0.2");
    chains.push(("another host", Refused("127.0.0.1", "no subject alternative name for 127.0.0.1"), vec![elsewhere]));
    let mut wrong = Vec::new();
    for case in chains.into_iter().map(|chain| issue(&pki, chain)) {
        wrong.extend(as_etcds_own(&pki, &etcd.url(), &case).await);
    }
    let by_name = etcd.url().replace("127.0.0.1", "localhost");
    let refused = Refused(APISERVER, "no subject alternative name for localhost");
    for (names, verdict) in [("DNS:LocalHost", Valid), ("DNS:*.localhost,IP:127.0.0.1", refused)] {
        let case = issue(&pki, (names, verdict, vec![leaf().with(&format!("subjectAltName={names}"))]));
        wrong.extend(as_etcds_own(&pki, &by_name, &case).await);
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

async fn as_etcds_own(pki: &Pki, url: &str, case: &Case) -> Option<String> {
    // etcd reads these at every handshake.
    fs::copy(&case.leaf.cert, pki.server().cert).unwrap();
    fs::copy(&case.leaf.key, pki.server().key).unwrap();
    let client = Identity { ca: case.root.cert.clone(), ..pki.client() };
    let levee = serve(url).flags(client.flags(TOWARDS_ETCD)).unix_socket().spawn();
    let verdict = wait_for(case.name, async || match levee.log() {
        log if log.contains("levee keeps trying") => Some(Some(log)),
        _ => levee.is_ready().await.then_some(None),
    });
    let (go_accepts, refusal) = tokio::join!(etcdctl_can_write(url, &client), verdict);
    case.disagreement(go_accepts, refusal)
}

#[tokio::test]
async fn each_kind_of_key_and_version_1_serve_a_client_and_levee_but_only_with_the_right_key() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    for kind in ["rsa:2048", "P-256", "P-384", "P-521", "ed25519"] {
        let make = |certificate: Certificate| pki.issue(&certificate.key(kind), Some(&pki.ca()));
        let (own, server) = (make(Certificate::version_1(APISERVER)), make(Certificate::leaf("levee")));
        let levee = serve(&etcd.url()).flags(own.flags(TOWARDS_ETCD)).listen_tls(&server).start().await;
        let keyless = Identity { key: server.key.clone(), ..own.clone() };
        for url in [etcd.url(), levee.url()] {
            assert!(etcdctl_can_write(&url, &own).await, "{kind} at {url}");
            for version in [&TLS12, &TLS13] {
                assert!(can_write_with(&url, showing(&own, version)).await, "{kind}, {version:?} at {url}");
                assert!(!can_write_with(&url, showing(&keyless, version)).await, "{kind}, {version:?} at {url}");
            }
        }
    }
}

#[tokio::test]
async fn one_valid_chain_is_enough_and_a_cas_name_is_not() {
    let pki = Pki::new().await;
    let root = pki.issue(&Certificate::ca("root"), None);
    let same_key = format!("-key {}", root.key.display());
    let retired = Certificate::ca("root").with("extendedKeyUsage=codeSigning").flags(&same_key);
    let trusted = pki.bundle([&pki.issue(&retired, None), &root, &pki.ca()]);
    let etcd = Etcd::builder().tls(&pki).flags(flag("--trusted-ca-file", &trusted)).start().await;
    let levee = serve(&etcd.url()).etcd_tls(&pki).listen_tls(&Identity { ca: trusted, ..pki.server() }).start().await;

    let (middle, namesake) =
        (pki.issue(&Certificate::ca("middle"), Some(&root)), pki.issue(&Certificate::ca("root"), None));
    let sending = |issuer: &Identity, more: &[&Identity]| {
        let leaf = pki.issue(&leaf(), Some(issuer));
        Identity { cert: pki.bundle([&leaf].into_iter().chain(more.iter().copied())), ..leaf }
    };
    for (client, valid) in [
        (sending(&root, &[]), true),
        (sending(&middle, &[&namesake, &root, &middle]), true),
        (sending(&middle, &[]), false),
        (sending(&namesake, &[]), false),
        (sending(&namesake, &[&namesake, &root]), false),
        (sending(&namesake, &[&namesake; 110]), false),
    ] {
        assert_eq!((can_write(&etcd.url(), &client).await, can_write(&levee.url(), &client).await), (valid, valid));
    }
    for cause in
        ["is from an untrusted CA, \"CN=middle\"", "was not signed by the key of \"CN=root\"", "over 100 signature"]
    {
        levee.logged(cause).await;
    }
}

#[tokio::test]
async fn a_small_rsa_key_is_refused_by_name_as_a_clients_and_as_levees() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let small = pki.issue(&leaf().key("rsa:1024"), Some(&pki.ca()));
    assert!(etcdctl_can_write(&etcd.url(), &small).await);
    let levee = serve(&etcd.url()).etcd_tls(&pki).listen_tls(&pki.server()).start().await;
    assert!(!etcdctl_can_write(&levee.url(), &small).await);
    levee.logged("has an unsupported key (RSA of 1024 bits)").await;

    let levee = serve(&etcd.url()).flags(small.flags(TOWARDS_ETCD)).unix_socket().spawn();
    assert_eq!(levee.process.exited().await.code(), Some(2));
    let log = levee.log();
    assert!(["--etcd-certfile", APISERVER, "RSA of 1024 bits"].iter().all(|part| log.contains(part)), "{log}");
}

#[tokio::test]
async fn a_certificate_with_any_byte_damaged_is_refused() {
    let (pki, etcd) = tokio::join!(Pki::new(), Etcd::start());
    let levee = serve(&etcd.url()).listen_tls(&pki.server()).start().await;
    let client = pki.issue(&leaf(), Some(&pki.ca()));
    let der = CertificateDer::from_pem_file(&client.cert).unwrap();
    // The last round damages nothing.
    for at in 0..=der.len() {
        let damaged: Vec<_> = der.iter().enumerate().map(|(index, byte)| byte ^ u8::from(index == at)).collect();
        let text = BASE64_STANDARD.encode(damaged);
        fs::write(&client.cert, format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n")).unwrap();
        assert_eq!(can_write(&levee.url(), &client).await, at == der.len(), "byte {at}");
    }
    assert!(!levee.log().contains("panic"), "{}", levee.log());
}
