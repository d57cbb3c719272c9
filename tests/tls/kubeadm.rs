//! Mutual TLS on both sides, with kubeadm's certificates.

use std::fs;

use lab::grpc::{Connection, tls_config};
use lab::proto::{key, put};
use lab::{Etcd, Identity, Levee, Pki, wait_until};

use crate::support::{copy, serve};

const LEND: &str = "--lend-etcd-identity-to-unverified-clients";

async fn can_write(levee: &Levee, identity: &Identity, show_certificate: bool) -> bool {
    crate::support::can_write_with(&levee.url(), tls_config(identity, show_certificate)).await
}

#[tokio::test]
async fn only_clients_of_the_trusted_ca_get_through() {
    let (pki, foreign) = tokio::join!(Pki::new(), Pki::new());
    for version in ["3.4", "3.5"] {
        let etcd = Etcd::builder().version(version).tls(&pki).start().await;
        let levee = serve(&etcd.url()).etcd_tls(&pki).listen_tls(&pki.server()).start().await;
        let plaintext = Connection::open(&levee.url()).await;
        assert!(!plaintext.call("KV/Put", &put("a", "")).await.is_ok());
        assert!(!can_write(&levee, &pki.client(), false).await);
        for _ in 0..30 {
            assert!(!can_write(&levee, &Identity { ca: pki.client().ca, ..foreign.client() }, true).await);
        }
        assert_eq!(etcd.revision().await, 1);

        let mut args = pki.client().flags(["--cacert", "--cert", "--key"]);
        args.extend(["--endpoints", &levee.url(), "put", "a", "1"].map(String::from));
        assert_eq!(lab::run(lab::program(&format!("etcdctl-{version}")), args).await.success(), "OK\n");
        let health = pki.client().https().get(format!("{}/health", levee.url())).send().await.unwrap();
        assert!(health.text().await.unwrap().contains(r#""health":"true""#));

        // On its TLS port etcd speaks HTTP/2 through another library than on a plain one.
        let open = async |url: String| Connection::try_open_tls(&url, tls_config(&pki.client(), true)).await.unwrap();
        let (direct, proxied) = (open(etcd.url()).await, open(levee.url()).await);
        proxied.call("KV/Put", &put("large", vec![1; 1_500_000])).await.ok();
        for (method, request) in [
            ("KV/Range", key("large")),
            ("KV/Range", key("a").int(4, 99)),
            ("KV/Put", put("too large", vec![1; 3 << 20])),
            ("KV/Unknown", key("a")),
        ] {
            assert!(direct.call(method, &request).await == proxied.call(method, &request).await, "{method}");
        }

        levee.stop().await;
        levee.assert_no_error_logged();
        let log = levee.log();
        assert!(log.contains("certificate") && log.lines().count() < 25, "refusals are told, but not each: {log}");
    }
}

#[tokio::test]
async fn new_files_are_picked_up_on_both_sides_without_a_restart() {
    let (live, next, old) = tokio::join!(Pki::new(), Pki::new(), Pki::new());
    copy(&live.client(), &old.client());
    let etcd = Etcd::builder().tls(&old);
    copy(&live.server(), &old.server());
    let mut etcd = etcd.start().await;
    let levee = serve(&etcd.url()).etcd_tls(&live).listen_tls(&live.server()).start().await;
    let before = Connection::try_open_tls(&levee.url(), tls_config(&old.client(), true)).await.unwrap();
    let mut watch = before.watch("a").await;

    // Halfway through a renewal the certificate and the key do not match, and the last good pair must serve.
    fs::copy(next.server().cert, live.server().cert).unwrap();
    wait_until("levee to notice", async || {
        assert!(can_write(&levee, &old.client(), true).await);
        levee.log().lines().any(|line| line.contains("WARN") && line.contains("server."))
    })
    .await;

    // While the CA changes, both are trusted.
    fs::copy(next.server().key, live.server().key).unwrap();
    fs::write(live.server().ca, [fs::read(old.server().ca).unwrap(), fs::read(next.server().ca).unwrap()].concat())
        .unwrap();
    wait_until("the new serving certificate", async || can_write(&levee, &next.client(), true).await).await;
    assert!(watch.next().await.is_some() && before.call("KV/Put", &put("a", "")).await.is_ok());

    // Now etcd and levee know only the new CA.
    let retired = Identity { ca: next.client().ca, ..old.client() };
    assert!(can_write(&levee, &retired, true).await);
    copy(&next.client(), &live.client());
    copy(&next.server(), &old.server());
    etcd.respawn();
    wait_until("the new client certificate", async || can_write(&levee, &next.client(), true).await).await;
    assert!(!can_write(&levee, &retired, true).await);
    levee.assert_no_error_logged();
}

#[tokio::test]
async fn etcds_identity_is_not_lent_to_unverified_clients_unless_a_flag_says_so() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let server_only = pki.server().flags(["", "--cert-file", "--key-file"]).split_off(1);
    for flags in [vec![], vec!["--fail-open".into()], server_only] {
        let levee = serve(&etcd.url()).etcd_tls(&pki).flags(flags).spawn();
        assert_eq!(levee.process.exited().await.code(), Some(2));
        assert!(levee.log().contains(LEND), "{}", levee.log());
    }
    for listener in [serve(&etcd.url()).flags([LEND]), serve(&etcd.url()).unix_socket()] {
        let levee = listener.etcd_tls(&pki).start().await;
        Connection::open(&levee.url()).await.call("KV/Put", &put("a", "")).await.ok();
    }
}

#[tokio::test]
async fn an_etcd_that_cannot_be_verified_or_refuses_levee_is_not_used_and_the_log_says_why() {
    let (pki, foreign) = tokio::join!(Pki::new(), Pki::new());
    let etcd = Etcd::builder().tls(&pki).start().await;
    let distrusting = Identity { ca: foreign.client().ca, ..pki.client() };
    let distrusted = Identity { ca: pki.client().ca, ..foreign.client() };
    for (identity, why) in
        [(distrusting, "invalid peer certificate"), (distrusted, "refuses levee's client certificate")]
    {
        let flags = identity.flags(["--etcd-cafile", "--etcd-certfile", "--etcd-keyfile"]);
        let levee = serve(&etcd.url()).flags(flags).unix_socket().spawn();
        levee.logged(why).await;
        assert!(!levee.is_ready().await && Connection::try_open(&levee.url()).await.is_err());
    }
}
