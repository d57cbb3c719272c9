//! Who may use the certificate that levee lends.

use std::fs;

use lab::grpc::{Connection, tls_config};
use lab::proto::put;
use lab::{Certificate, Etcd, Identity, Pki, wait_until};

use crate::support::{APISERVER, TOWARDS_ETCD, can_write, replace, serve};

fn with_subject(pki: &Pki, subject: &str) -> Identity {
    pki.issue(&Certificate::leaf("").subject(subject), Some(&pki.ca()))
}

#[tokio::test]
async fn only_levees_own_user_gets_its_rights_unless_the_flag_adds_another() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    for command in [
        "user add root --no-password",
        "user add kube-apiserver-etcd-client --no-password",
        "user add tenant --no-password",
        "role add tenant",
        "role grant-permission tenant --prefix readwrite /tenant/",
        "user grant-role tenant tenant",
        "user grant-role root root",
        "user grant-role kube-apiserver-etcd-client root",
        "auth enable",
    ] {
        etcd.etcdctl(command.split(' ')).await.success();
    }
    let mutual = || serve(&etcd.url()).etcd_tls(&pki).listen_tls(&pki.server());
    let levee = mutual().start().await;
    for (subject, allowed) in [
        (format!("/O=other/CN={APISERVER}"), true),
        (format!("/CN=tenant/CN={APISERVER}"), true),
        (format!("/CN={APISERVER}/CN=tenant"), false),
        (format!("/CN={}", APISERVER.to_uppercase()), false),
        (format!("/CN={APISERVER}2"), false),
        (format!("/O={APISERVER}"), false),
    ] {
        let client = with_subject(&pki, &subject);
        let verdicts = (can_write(&etcd.url(), &client).await, can_write(&levee.url(), &client).await);
        assert_eq!(verdicts, (allowed, allowed), "{subject}");
    }

    // Windows writes some names in UTF-16, as a BMPString.
    let wide = Certificate::leaf(APISERVER).with("keyUsage=digitalSignature\n[req]\nstring_mask=MASK:0x800\n[ext]");
    let wide = pki.issue(&wide, Some(&pki.ca()));
    let fields = lab::run("openssl", ["asn1parse", "-in", &wide.cert.to_string_lossy()]).await.success();
    assert!(
        fields.contains("BMPSTRING") && can_write(&etcd.url(), &wide).await && can_write(&levee.url(), &wide).await
    );

    let tenant = with_subject(&pki, "/CN=tenant");
    let direct = Connection::try_open_tls(&etcd.url(), tls_config(&tenant, true)).await.unwrap();
    direct.call("KV/Put", &put("/tenant/a", "")).await.ok();
    assert_eq!(direct.call("KV/Put", &put("a", "")).await.error(), "etcdserver: permission denied");
    assert!(!can_write(&levee.url(), &tenant).await);
    assert!(tenant.https().get(format!("{}/metrics", levee.url())).send().await.is_err());
    levee.logged("--allowed-client-names=tenant would admit it").await;

    // A known difference: etcd takes an added name for levee.
    let levee = mutual().flags(["--allowed-client-names=backup,tenant"]).start().await;
    assert!(can_write(&levee.url(), &tenant).await && can_write(&levee.url(), &pki.client()).await);
    assert!(!can_write(&levee.url(), &pki.server()).await);
}

#[tokio::test]
async fn a_client_without_etcds_allowed_hostname_stays_out() {
    let pki = Pki::new().await;
    let make = |certificate| pki.issue(&certificate, Some(&pki.ca()));
    let own = make(Certificate::leaf(APISERVER).with("subjectAltName=DNS:apiserver"));
    fs::copy(own.cert, pki.client().cert).unwrap();
    fs::copy(own.key, pki.client().key).unwrap();
    let etcd = Etcd::builder().tls(&pki).flags(["--client-cert-allowed-hostname=apiserver"]).start().await;
    let levee = serve(&etcd.url()).etcd_tls(&pki).listen_tls(&pki.server()).start().await;
    let tenant = make(Certificate::leaf("tenant"));
    for url in [etcd.url(), levee.url()] {
        assert!(can_write(&url, &pki.client()).await && !can_write(&url, &tenant).await, "{url}");
    }
}

#[tokio::test]
async fn an_empty_name_matches_nothing() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let (own, nameless) = (with_subject(&pki, "/O=levee"), with_subject(&pki, "/O=tenant"));
    let levee = serve(&etcd.url()).flags(own.flags(TOWARDS_ETCD)).listen_tls(&pki.server());
    let levee = levee.flags([format!("--allowed-client-names={APISERVER}")]).start().await;
    assert!(can_write(&etcd.url(), &nameless).await && can_write(&levee.url(), &pki.client()).await);
    assert!(!can_write(&levee.url(), &nameless).await);
    levee.logged("has no common name").await;
}

#[tokio::test]
async fn with_nothing_lent_any_name_gets_in_unless_names_are_given() {
    let (pki, etcd) = tokio::join!(Pki::new(), Etcd::start());
    let [tenant, nameless] = ["/CN=tenant", "/O=tenant"].map(|subject| with_subject(&pki, subject));
    let open = serve(&etcd.url()).listen_tls(&pki.server()).start().await;
    let named = serve(&etcd.url()).listen_tls(&pki.server()).flags(["--allowed-client-names=tenant"]).start().await;
    for (client, is_named) in [(tenant, true), (nameless, false), (pki.client(), false)] {
        assert!(can_write(&open.url(), &client).await);
        assert_eq!(can_write(&named.url(), &client).await, is_named);
    }
}

#[tokio::test]
async fn every_refused_name_is_logged_as_text_however_many_tried_before() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let levee = serve(&etcd.url()).etcd_tls(&pki).listen_tls(&pki.server()).start().await;
    let mut names: Vec<_> =
        (10..25).map(|n| (format!("user-{n}"), format!("--allowed-client-names=user-{n} "))).collect();
    names.extend([
        ("a $(b)".into(), "--allowed-client-names='a $(b)' ".into()),
        ("Doe, Jo".into(), r#""Doe, Jo" (allowed_client_names"#.into()),
        ("a\nERROR \x1b[2J\u{202e}".into(), r#""a\nERROR \u{1b}[2J\u{202e}" (allowed_client_names"#.into()),
    ]);
    for (name, _) in &names {
        assert!(!can_write(&levee.url(), &with_subject(&pki, &format!("/CN={name}"))).await);
    }
    for (_, logged) in &names {
        levee.logged(logged).await;
    }
    assert!(!levee.log().contains("\nERROR") && !levee.log().contains(['\x1b', '\u{202e}']), "{}", levee.log());
}

#[tokio::test]
async fn the_default_name_follows_the_certificate_in_use() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let [own, old, new] = ["/CN=old", "/CN=old", "/CN=new"].map(|subject| with_subject(&pki, subject));
    let levee = serve(&etcd.url()).flags(own.flags(TOWARDS_ETCD)).listen_tls(&pki.server()).start().await;

    replace(&own.cert, fs::read(&new.cert).unwrap());
    levee.logged("keeping the previous TLS certificates").await;
    assert!(can_write(&levee.url(), &old).await && !can_write(&levee.url(), &new).await);

    replace(&own.key, fs::read(&new.key).unwrap());
    wait_until("the new name", async || can_write(&levee.url(), &new).await).await;
    assert!(!can_write(&levee.url(), &old).await);
    levee.logged(r#"went from "old" to "new""#).await;
}
