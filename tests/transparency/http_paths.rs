//! What etcd serves over plain HTTP on its client port.

use lab::grpc::Connection;
use lab::{Etcd, Levee, http_get};

use crate::twins::{Twins, assert_same};

crate::on_each_etcd!(read_only_paths_answer_the_same, the_json_gateway_is_refused_unless_allowed);

/// Puts `a`.
const PUT: &str = r#"{"key": "YQ==", "value": "MQ=="}"#;

async fn fetch(method: &str, url: String) -> (u16, http::HeaderMap, String) {
    let response = lab::http().request(method.parse().unwrap(), url).send().await.unwrap();
    let (status, mut headers) = (response.status().as_u16(), response.headers().clone());
    headers.remove("date");
    (status, headers, response.text().await.unwrap())
}

async fn read_only_paths_answer_the_same(version: &str) {
    let twins = Twins::start(version).await;
    let (etcd, levee) = (twins.behind.url(), twins.levee.url());
    lab::wait_until("etcd to settle on its cluster version", async || {
        !fetch("GET", format!("{etcd}/version")).await.2.contains("not_decided")
    })
    .await;
    for path in ["/version", "/health", "/health?serializable=true", "/livez", "/readyz", "/readyz/data_corruption"] {
        for method in ["GET", "HEAD"] {
            let direct = fetch(method, format!("{etcd}{path}")).await;
            assert_same(&format!("{method} {path}"), &direct, &fetch(method, format!("{levee}{path}")).await);
        }
    }
    for (path, expected) in [("/metrics", "etcd_server_has_leader 1"), ("/debug/vars", "raft.status")] {
        let (status, body) = http_get(&format!("{levee}{path}")).await.unwrap();
        assert!(status == 200 && body.contains(expected), "{path}: {status}");
    }

    // curl and Go's client use HTTP/2 for these where TLS offers it.
    let request = http::Request::get("http://localhost/version").body(()).unwrap();
    let reply = Connection::open(&levee).await.request(request, true).await.unwrap().finish().await;
    assert_eq!(String::from_utf8(reply.rest).unwrap(), fetch("GET", format!("{etcd}/version")).await.2);
}

async fn the_json_gateway_is_refused_unless_allowed(version: &str) {
    let etcd = Etcd::builder().version(version).start().await;
    let closed = Levee::serve(crate::LEVEE, &etcd.url()).start().await;
    let post = async |levee: &Levee, path: &str| {
        let response = lab::http().post(format!("{}{path}", levee.url())).body(PUT).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    };
    for path in ["/v3/kv/put", "/v3beta/kv/put", "/%76%33/kv/put", "//v3/kv/put", "/health/..%2fv3/kv/put"] {
        let (status, message) = post(&closed, path).await;
        assert!(status == 403 && message.contains("json"), "{path}: {status} {message}");
    }
    // etcd's gateway also takes a GET that upgrades to a WebSocket, and a body of any content type.
    assert_eq!(http_get(&format!("{}/v3/kv/put?method=POST", closed.url())).await.unwrap().0, 403);
    let side = Connection::open(&closed.url()).await;
    for content_type in ["application/json", "application/grpc", "application/json; x=application/grpc"] {
        side.call_with("/v3/kv/put", &[("content-type", content_type)], PUT.into()).await;
    }
    assert_eq!(etcd.revision().await, 1);

    let open = Levee::serve(crate::LEVEE, &etcd.url()).config("allow_json_gateway = true").start().await;
    assert_eq!(post(&open, "/v3/kv/put").await.0, 200);
    assert_eq!(etcd.etcdctl(["get", "a"]).await.success(), "a\n1\n");
}
