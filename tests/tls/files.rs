//! The files themselves: how they are saved, and how they change.

use std::fs;
use std::sync::Arc;

use lab::{Certificate, Etcd, Identity, Pki, wait_until};
use rustls::HandshakeKind;
use rustls::version::{TLS12, TLS13};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{APISERVER, TOWARDS_ETCD, can_write, flag, replace, serve, showing};

#[tokio::test]
async fn files_saved_on_windows_mean_the_same() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let revoked = pki.issue(&Certificate::leaf(APISERVER), Some(&pki.ca()));
    let list = pki.dir.path().join("crl");
    replace(&list, pki.revoke(&[&revoked], "PEM"));
    for utf16 in [false, true] {
        let saved = |path: &std::path::Path| {
            let text = format!("\u{feff}{}", fs::read_to_string(path).unwrap().replace('\n', "\r\n"));
            let bytes =
                if utf16 { text.encode_utf16().flat_map(u16::to_le_bytes).collect() } else { text.into_bytes() };
            let copy = pki.dir.path().join(fastrand::u64(..).to_string());
            replace(&copy, bytes);
            copy
        };
        let [own, server] = [pki.client(), pki.server()].map(|files| Identity {
            ca: saved(&files.ca),
            cert: saved(&files.cert),
            key: saved(&files.key),
        });
        let levee = serve(&etcd.url()).flags(own.flags(TOWARDS_ETCD)).listen_tls(&server);
        let levee = levee.flags(flag("--client-crl-file", &saved(&list))).start().await;
        assert!(can_write(&levee.url(), &pki.client()).await && !can_write(&levee.url(), &revoked).await);
    }
}

#[tokio::test]
async fn half_of_a_new_pair_holds_back_neither_a_revocation_nor_the_removal_of_a_ca() {
    let (pki, etcd) = tokio::join!(Pki::new(), Etcd::start());
    let retiring = pki.issue(&Certificate::ca("retiring"), None);
    let [revoked, retired] = [&pki.ca(), &retiring].map(|ca| pki.issue(&Certificate::leaf("client"), Some(ca)));
    let (server, list) =
        (Identity { ca: pki.bundle([&pki.ca(), &retiring]), ..pki.server() }, pki.dir.path().join("crl"));
    replace(&list, pki.revoke(&[], "DER"));
    let levee = serve(&etcd.url()).listen_tls(&server).flags(flag("--client-crl-file", &list)).start().await;
    replace(&server.cert, fs::read(&revoked.cert).unwrap());
    levee.logged("not its key").await;
    assert!(can_write(&levee.url(), &revoked).await && can_write(&levee.url(), &retired).await);

    replace(&list, pki.revoke(&[&revoked], "DER"));
    replace(&server.ca, fs::read(pki.ca().cert).unwrap());
    for client in [&revoked, &retired] {
        wait_until("a refusal", async || !can_write(&levee.url(), client).await).await;
    }

    replace(&server.ca, "");
    levee.logged("expected PEM certificates").await;
    assert!(can_write(&levee.url(), &pki.client()).await && !can_write(&levee.url(), &retired).await);
}

/// Go checks the dates again when it resumes, and rustls does not.
#[tokio::test]
async fn no_session_is_resumed() {
    let (pki, etcd) = tokio::join!(Pki::new(), Etcd::start());
    let levee = serve(&etcd.url()).listen_tls(&pki.server()).start().await;
    for version in [&TLS12, &TLS13] {
        let connector = tokio_rustls::TlsConnector::from(Arc::new(showing(&pki.client(), version)));
        for _ in 0..2 {
            let socket = lab::grpc::dial(&levee.url()).await.unwrap();
            let mut stream = connector.connect("localhost".try_into().unwrap(), socket).await.unwrap();
            assert_ne!(stream.get_ref().1.handshake_kind(), Some(HandshakeKind::Resumed));
            // A ticket would come before levee's first frame.
            stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();
            stream.read_u8().await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_used_stops_the_start_and_is_named() {
    let (pki, etcd) = tokio::join!(Pki::new(), Etcd::start());
    let (server, huge) = (pki.server(), pki.dir.path().join("huge"));
    fs::File::create(&huge).unwrap().set_len(1 << 30).unwrap();
    for (files, flag, cause) in [
        (Identity { ca: huge, ..pki.server() }, "--trusted-ca-file", "expected at most 16 MiB"),
        (Identity { cert: server.key, ..pki.server() }, "--cert-file", "expected PEM certificates"),
        (Identity { key: server.cert, ..pki.server() }, "--key-file", "expected an unencrypted PEM private key"),
        (Identity { key: pki.client().key, ..pki.server() }, "--key-file", "not its key"),
    ] {
        let levee = serve(&etcd.url()).listen_tls(&files).spawn();
        assert_eq!(levee.process.exited().await.code(), Some(2));
        assert!(levee.log().contains(flag) && levee.log().contains(cause), "{}", levee.log());
    }
}
