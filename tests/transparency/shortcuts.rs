//! What levee does to save CPU, against the real peer.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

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
    for _ in 0..500 {
        client.call("KV/Range", &key("a")).await.ok();
    }
    // etcd sends no probe while one is unanswered.
    wait_until("probes to go on", async || client.call("KV/Range", &key("a")).await.is_ok() && answers() > 5).await;
    // An answer that shares a write with the handshake goes at once.
    let most = started.elapsed().as_secs_f64() * 50.0 + 2.0;
    assert!(answers() as f64 <= most, "{} in {:?}", answers(), started.elapsed());
}

/// The first frame and the padding leave part of the window freed but unannounced.
#[tokio::test]
async fn a_padded_upload_is_not_left_waiting_for_its_window() {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const PING: u8 = 6;
    const WINDOW_UPDATE: u8 = 8;
    let etcd = Etcd::start().await;
    let levee = Levee::serve(LEVEE, &etcd.url()).start().await;
    let (mut from, mut to) = TcpStream::connect(&levee.listen).await.unwrap().into_split();
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let mut next = async |kind: u8, stream: u8| loop {
        let mut header = [0; 9];
        let read = tokio::time::timeout(Duration::from_secs(30), from.read_exact(&mut header));
        read.await.expect("a frame from levee").unwrap();
        let mut payload = vec![0; u16::from_be_bytes([header[1], header[2]]).into()];
        from.read_exact(&mut payload).await.unwrap();
        if (header[3], header[8]) == (kind, stream) {
            return payload;
        }
    };
    let request = put("padded", vec![1; 300_000]).framed();
    let headers = b"\x83\x86\x04\x14/etcdserverpb.KV/Put\x01\x01a\x0f\x10\x10application/grpc";
    let mut opening = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), frame(4, 0, 0, &[]), frame(4, 1, 0, &[])].concat();
    opening.extend([frame(HEADERS, 4, 1, headers), frame(DATA, 0, 1, &request[..16_384])].concat());
    opening.extend(
        request[16_384..][..70].iter().flat_map(|byte| frame(DATA, 8, 1, &[&[255, *byte][..], &[0; 255]].concat())),
    );
    for bytes in [opening, Vec::new()] {
        to.write_all(&[bytes, frame(PING, 0, 0, &[0; 8])].concat()).await.unwrap();
        next(PING, 0).await;
    }

    let (mut rest, mut window) = (&request[16_384 + 70..], (128 << 10) - 16_384 - 70 * 257);
    while !rest.is_empty() {
        if window == 0 {
            window = u32::from_be_bytes(next(WINDOW_UPDATE, 1).await.try_into().unwrap()) as usize;
        }
        let piece = rest.split_off(..rest.len().min(window).min(16_384)).unwrap();
        window -= piece.len();
        to.write_all(&frame(DATA, rest.is_empty().into(), 1, piece)).await.unwrap();
    }
    next(DATA, 1).await;
    assert_eq!(etcd.revision().await, 2);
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
