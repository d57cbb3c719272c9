//! The admin and metrics listeners.

use lab::{Etcd, Levee};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::LEVEE;

#[tokio::test]
async fn the_admin_port_is_read_only_and_particular_and_the_metrics_port_has_nothing_else() {
    let etcd = Etcd::start().await;
    let metrics = format!("127.0.0.1:{}", lab::free_port());
    let levee = Levee::serve(LEVEE, &etcd.url())
        .config("admin_hosts = ['levee.example']")
        .flags(["--metrics", &metrics])
        .start()
        .await;
    let status = async |method: &str, address: &str, path: &str, host: &str| {
        let request = lab::http().request(method.parse().unwrap(), format!("http://{address}{path}"));
        request.header("host", host).send().await.unwrap().status().as_u16()
    };

    for path in ["/", "/page/main.js", "/api/v1/keys", "/metrics"] {
        for (host, expected) in [("localhost:8080", 200), ("levee.example", 200), ("other.example", 403)] {
            assert_eq!(status("GET", &levee.admin, path, host).await, expected, "{host}{path}");
        }
        for method in ["POST", "PUT", "PATCH", "DELETE"] {
            assert_eq!(status(method, &levee.admin, path, "localhost").await, 405, "{method} {path}");
        }
    }
    for (path, expected) in [("/metrics", 200), ("/livez", 200), ("/readyz", 200), ("/", 404), ("/api/v1/keys", 404)] {
        assert_eq!(status("GET", &metrics, path, "other.example").await, expected, "{path}");
    }
    let mistaken = lab::run(LEVEE, ["findings", "--admin", &metrics]).await;
    assert!(mistaken.code == Some(1) && mistaken.stderr.contains("--metrics"), "{mistaken:?}");

    let refusal = r#"{"error":"the parameter `limit` must be a whole number from 1 to 1000","parameter":"limit"}"#;
    assert_eq!(levee.get("/api/v1/keys?limit=-1").await, Some((400, refusal.into())));
    assert_eq!(levee.get("/api/v1/nothing").await.unwrap().0, 404);

    let mut stuck = Vec::new();
    for request in ["GET /metrics HTTP/1.1\r\n\r\n", "GET /metr", ""].into_iter().cycle().take(300) {
        let mut connection = TcpStream::connect(&levee.admin).await.unwrap();
        _ = connection.write_all(request.as_bytes()).await;
        stuck.push(connection);
    }
    assert_eq!(levee.get("/livez").await.unwrap().0, 200);
    assert_eq!(levee.metrics().await.get("levee_audit_log_up", &[]), Some(1.0));
    assert!(levee.process.open_files() < 150);
}
