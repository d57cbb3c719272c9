//! What levee does to save CPU, against the real peer.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::future::join_all;
use lab::grpc::{Connection, tls_config};
use lab::proto::{key, put};
use lab::{Etcd, Levee, Pki, wait_until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::LEVEE;

const PROBE_ANSWER: &[u8] = &[0, 0, 8, 6, 1, 0, 0, 0, 0, 2, 4, 16, 16, 9, 14, 7, 7];

type Recording = Arc<Mutex<Vec<u8>>>;

/// A relay to etcd, and what each connection has sent through it.
async fn tap(etcd_port: u16) -> (String, Arc<Mutex<Vec<Recording>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, all) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
    let recordings = all.clone();
    tokio::spawn(async move {
        while let Ok((levee, _)) = listener.accept().await {
            let etcd = TcpStream::connect(("127.0.0.1", etcd_port)).await.unwrap();
            levee.set_nodelay(true).and(etcd.set_nodelay(true)).unwrap();
            let ((mut from_levee, mut to_levee), (mut from_etcd, mut to_etcd)) =
                (levee.into_split(), etcd.into_split());
            let recording = Recording::default();
            recordings.lock().unwrap().push(recording.clone());
            tokio::spawn(async move { tokio::io::copy(&mut from_etcd, &mut to_levee).await });
            tokio::spawn(async move {
                let mut buffer = vec![0; 4096];
                while let Ok(count @ 1..) = from_levee.read(&mut buffer).await {
                    recording.lock().unwrap().extend(&buffer[..count]);
                    _ = to_etcd.write_all(&buffer[..count]).await;
                }
            });
        }
    });
    (url, all)
}

#[tokio::test]
async fn etcds_bandwidth_probes_are_answered_but_at_most_50_a_second() {
    let etcd = Etcd::start().await;
    let (url, recordings) = tap(etcd.port).await;
    let levee = Levee::serve(LEVEE, &url).start().await;
    let answers = || {
        let count =
            |recording: &Recording, bytes: &[u8]| memchr::memmem::find_iter(&recording.lock().unwrap(), bytes).count();
        let all = recordings.lock().unwrap();
        all.iter().find(|one| count(one, b"the client's key") > 0).map_or(0, |one| count(one, PROBE_ANSWER))
    };
    let (started, client) = (Instant::now(), Connection::open(&levee.url()).await);
    client.call("KV/Range", &key("the client's key")).await.ok();
    wait_until("an answer on a connection that has gone quiet", async || answers() == 1).await;
    for _ in 0..500 {
        client.call("KV/Range", &key("a")).await.ok();
    }
    wait_until("more answers", async || answers() > 1).await;
    assert!(answers() as f64 <= started.elapsed().as_secs_f64() * 50.0, "{} in {:?}", answers(), started.elapsed());
}

/// Sizes on both sides of where levee stops copying, and of each step of the window.
async fn large_values_arrive_whole(client: &Connection) {
    let mut random = fastrand::Rng::with_seed(2379);
    let values = (0..45).map(|n| std::iter::repeat_with(|| random.u8(..)).take(n * (32 << 10) + n % 7).collect());
    let round_trip = async |(n, value): (usize, Vec<u8>)| {
        client.call("KV/Put", &put(format!("k{n}"), &value)).await.ok();
        let stored = client.call("KV/Range", &key(format!("k{n}"))).await.ok();
        assert!(stored.get(2).get_all(5).first().map_or(&[][..], |stored| &stored.0) == value, "value {n}");
    };
    join_all(values.enumerate().map(round_trip)).await;
}

#[tokio::test]
async fn large_values_sent_at_once_arrive_whole() {
    let etcd = Etcd::start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).start().await;
    large_values_arrive_whole(&Connection::open(&levee.url()).await).await;
}

#[tokio::test]
async fn large_values_sent_at_once_arrive_whole_over_tls() {
    let pki = Pki::new().await;
    let etcd = Etcd::builder().tls(&pki).start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).etcd_tls(&pki).listen_tls(&pki.server()).start().await;
    let client = Connection::try_open_tls(&levee.url(), tls_config(&pki.client(), true)).await.unwrap();
    large_values_arrive_whole(&client).await;
}
