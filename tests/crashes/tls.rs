//! A new worker admits the clients that the last one did, and no others.

use std::fs;

use lab::grpc::{Connection, tls_config};
use lab::proto::put;
use lab::{Certificate, Etcd, Identity, Pki};

use crate::support::*;

#[tokio::test]
async fn certificates_outlast_broken_files_and_a_broken_revocation_list_admits_nobody() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let issue = |name| pki.issue(&Certificate::leaf(name), Some(&pki.ca()));
    let (server, revoked, dir) = (issue("levee"), issue("kube-apiserver-etcd-client"), lab::scratch());
    let (list, good) = (dir.path().join("crl"), pki.revoke(&[&revoked], "DER"));
    fs::write(&list, &good).unwrap();
    let levee = serve(&etcd.url()).etcd_tls(&pki).listen_tls(&server);
    let levee = levee.flags(["--client-crl-file", list.to_str().unwrap()]).start().await;
    let admits = async |client: &Identity| match Connection::try_open_tls(&levee.url(), tls_config(client, true)).await
    {
        Ok(connection) => connection.call("KV/Put", &put("a", "")).await.is_ok(),
        Err(_) => false,
    };
    fs::write(&server.key, "half a key").unwrap();
    fs::remove_file(&server.cert).unwrap();
    for (contents, is_good) in [(&good[..], true), (b"broken", false), (&good, true)] {
        fs::write(&list, contents).unwrap();
        crash(&levee).await;
        assert_eq!((admits(&pki.client()).await, admits(&revoked).await), (is_good, false));
    }
}
