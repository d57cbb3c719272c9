//! `--client-crl-file`, with etcd reading the same file.

use std::fs;

use lab::grpc::Connection;
use lab::proto::put;
use lab::{Certificate, Etcd, Identity, Pki, wait_until};
use rustls::version::{TLS12, TLS13};

use crate::support::{APISERVER, can_write, can_write_with, flag, replace, serve, showing};

fn client(pki: &Pki, issuer: &Identity) -> Identity {
    pki.issue(&Certificate::leaf(APISERVER), Some(issuer))
}

#[tokio::test]
async fn a_new_list_stops_new_connections_and_old_sessions_as_in_etcd() {
    let pki = Pki::new().await;
    let list = pki.dir.path().join("crl");
    replace(&list, pki.revoke(&[], "DER"));
    let etcd = Etcd::builder().tls(&pki).flags(flag("--client-crl-file", &list)).start().await;
    let levee = serve(&etcd.url()).etcd_tls(&pki).listen_tls(&pki.server()).flags(flag("--client-crl-file", &list));
    let levee = levee.start().await;
    let (revoked, middle) = (client(&pki, &pki.ca()), pki.issue(&Certificate::ca("middle"), Some(&pki.ca())));
    let below = client(&pki, &middle);
    let below = Identity { cert: pki.bundle([&below, &middle]), ..below };

    let mut before = Vec::new();
    for (url, version) in [(etcd.url(), &TLS13), (levee.url(), &TLS12), (levee.url(), &TLS13)] {
        // Clones of a configuration share its sessions.
        let resuming = showing(&revoked, version);
        let open = Connection::try_open_tls(&url, resuming.clone()).await.unwrap();
        open.call("KV/Put", &put("a", "")).await.ok();
        assert!(can_write(&url, &below).await);
        before.push((url, resuming, open));
    }

    replace(&list, pki.revoke(&[&revoked, &middle], "DER"));
    wait_until("the new list", async || !can_write(&levee.url(), &revoked).await).await;
    for (url, resuming, open) in before {
        assert!(!can_write_with(&url, resuming).await && !can_write(&url, &below).await, "{url}");
        assert!(can_write(&url, &pki.client()).await, "{url}");
        open.call("KV/Put", &put("a", "")).await.ok();
    }
    levee.logged("is revoked by --client-crl-file").await;
}

#[tokio::test]
async fn a_missing_or_broken_list_admits_nobody_until_it_is_mended() {
    let pki = Pki::new().await;
    let (list, revoked) = (pki.dir.path().join("crl"), client(&pki, &pki.ca()));
    let [der, pem] = ["DER", "PEM"].map(|form| pki.revoke(&[&revoked], form));
    replace(&list, &der);
    // levee uses the other etcd, or the control's refusal of levee would hide levee's own verdict.
    let control = Etcd::builder().tls(&pki).flags(flag("--client-crl-file", &list)).start();
    let (control, etcd) = tokio::join!(control, Etcd::builder().tls(&pki).start());
    let start = || serve(&etcd.url()).etcd_tls(&pki).listen_tls(&pki.server()).flags(flag("--client-crl-file", &list));
    let levee = start().start().await;
    let degraded = async || levee.get("/metrics").await.unwrap().1.contains("levee_degraded{part=\"client_crl\"} 1");

    // The tag of the entry's date, which is the third in the list.
    let date = der.windows(2).enumerate().filter(|(_, pair)| pair == &[0x17, 13]).nth(2).unwrap().0;
    let bad_entry = [&der[..date], &[0x04], &der[date + 1..]].concat();
    let certificate = fs::read(&revoked.cert).unwrap();
    for broken in
        [None, Some(&[][..]), Some(&der[..der.len() / 2]), Some(&pem[1..]), Some(&bad_entry), Some(&certificate)]
    {
        match broken {
            Some(contents) => replace(&list, contents),
            None => fs::remove_file(&list).unwrap(),
        }
        wait_until("levee to notice", degraded).await;
        for url in [control.url(), levee.url()] {
            assert!(!can_write(&url, &revoked).await && !can_write(&url, &pki.client()).await, "{url}: {broken:?}");
        }
        let starting = start().flags(["--fail-open"]).spawn();
        assert_eq!(starting.process.exited().await.code(), Some(2));
        assert!(starting.log().contains("--client-crl-file"), "{}", starting.log());

        replace(&list, &der);
        wait_until("the mended list", async || can_write(&levee.url(), &pki.client()).await).await;
        assert!(!degraded().await && !can_write(&levee.url(), &revoked).await);
    }
}

#[tokio::test]
async fn every_list_in_a_file_counts_and_none_is_passed_over() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let (list, clients) = (pki.dir.path().join("crl"), [(); 2].map(|()| client(&pki, &pki.ca())));
    let start = || serve(&etcd.url()).etcd_tls(&pki).listen_tls(&pki.server()).flags(flag("--client-crl-file", &list));
    for form in ["DER", "PEM"] {
        replace(&list, clients.each_ref().map(|client| pki.revoke(&[client], form)).concat());
        let levee = start().start().await;
        for client in &clients {
            assert!(can_write(&etcd.url(), client).await && !can_write(&levee.url(), client).await, "{form}");
        }
        assert!(can_write(&levee.url(), &pki.client()).await);
    }
    replace(&list, &fs::read(&list).unwrap()[1..]);
    assert_eq!(start().spawn().process.exited().await.code(), Some(2));
}
