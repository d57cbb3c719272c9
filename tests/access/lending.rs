//! A listener that would take strangers to an etcd which they cannot reach by themselves.

use lab::{Levee, LeveeBuilder, Pki};

use crate::{LEVEE, assert_fails, can_write, etcd_with_socket};

const LEND: &str = "--lend-etcd-identity-to-unverified-clients";

async fn assert_refused(levee: LeveeBuilder, reason: &str) {
    let levee = levee.flags(["--fail-open"]).spawn();
    assert_eq!(levee.process.exited().await.code(), Some(2));
    assert!(levee.log().contains(reason) && levee.log().contains(LEND), "{}", levee.log());
}

#[tokio::test]
async fn an_etcd_on_a_socket_is_lent_only_by_the_flag_or_to_named_clients() {
    let (dir, pki) = (lab::scratch(), Pki::new().await);
    let (etcd, socket) = etcd_with_socket(dir.path()).await;
    let serve = || Levee::serve(LEVEE, &socket);
    assert_refused(serve(), "through its Unix socket").await;
    assert_refused(Levee::serve(LEVEE, &format!("{},{socket}", etcd.url())), "through its Unix socket").await;
    assert_refused(serve().listen_tls(&pki.server()), "expected --allowed-client-names").await;

    for levee in [serve().flags([LEND]), serve().unix_socket()] {
        let levee = levee.start().await;
        assert!(can_write(&levee.url(), None).await);
    }
    let named = serve().listen_tls(&pki.server()).flags(["--allowed-client-names=kube-apiserver-etcd-client"]);
    let levee = named.start().await;
    assert!(can_write(&levee.url(), Some(&pki.client())).await);
    assert!(!can_write(&levee.url(), Some(&pki.server())).await, "the same CA, and another name");
}

#[tokio::test]
async fn an_etcd_on_loopback_is_lent_to_the_network_only_by_the_flag() {
    if !lab::isolated("lending::an_etcd_on_loopback_is_lent_to_the_network_only_by_the_flag").await {
        return;
    }
    let (etcd, port) = (lab::Etcd::start().await, lab::free_port());
    let listen = format!("--listen=:{port}");
    for host in ["127.0.0.1", "localhost", "0.0.0.0", "[::1]", "[::ffff:127.0.0.1]"] {
        let levee = Levee::serve(LEVEE, &format!("http://{host}:{}", etcd.port)).flags([&listen]);
        assert_refused(levee, "on this machine's loopback").await;
    }
    let _lent = Levee::serve(LEVEE, &etcd.url()).flags([&listen, LEND]).start().await;
    let at_another_address = async |port| lab::http_get(&format!("http://127.0.0.2:{port}/version")).await.is_some();
    assert_eq!((at_another_address(etcd.port).await, at_another_address(port).await), (false, true));
}

#[tokio::test]
async fn names_and_a_revocation_list_are_refused_where_no_certificate_is_asked_for() {
    let etcd = format!("http://127.0.0.1:{}", lab::free_port());
    for flag in ["--allowed-client-names", "--client-crl-file"] {
        let output = lab::run(LEVEE, ["serve", "--etcd", &etcd, "--listen=127.0.0.1:0", flag, "a"]).await;
        assert_fails(output, 2, &format!("{flag}: expected --trusted-ca-file too"));
    }
}
