//! The window that levee gives etcd follows the traffic and the distance.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lab::grpc::Connection;
use lab::proto::{prefix, put};
use lab::{Etcd, Relay, wait_until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::serve;

/// A relay to `port`, and each window that is announced through it after a connection's first SETTINGS frame.
async fn tap(port: u16) -> (String, Arc<Mutex<Vec<u32>>>) {
    const NEW_WINDOW: &[u8] = &[0, 0, 6, 4, 0, 0, 0, 0, 0, 0, 4];
    let (listener, windows) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (url, seen) = (format!("http://{}", listener.local_addr().unwrap()), windows.clone());
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let (mut from_far, mut to_far) = TcpStream::connect(("127.0.0.1", port)).await.unwrap().into_split();
            let ((mut from_near, mut to_near), seen, mut bytes) = (near.into_split(), seen.clone(), vec![0; 1 << 16]);
            tokio::spawn(async move { tokio::io::copy(&mut from_far, &mut to_near).await });
            tokio::spawn(async move {
                while let Ok(length @ 1..) = from_near.read(&mut bytes).await {
                    let sizes = bytes[..length].windows(15).filter_map(|frame| frame.strip_prefix(NEW_WINDOW));
                    seen.lock().unwrap().extend(sizes.map(|size| u32::from_be_bytes(size.try_into().unwrap())));
                    _ = to_far.write_all(&bytes[..length]).await;
                }
            });
        }
    });
    (url, windows)
}

#[tokio::test]
async fn a_distant_list_gets_a_wide_window_and_a_watch_beside_it_outlives_the_narrowing() {
    let etcd = Etcd::start().await;
    let (direct, relay) = (Connection::open(&etcd.url()).await, Relay::to(etcd.port).await);
    for n in 0..30 {
        direct.call("KV/Put", &put(format!("list/{n}"), vec![1; 1_000_000])).await.ok();
    }
    relay.delay(Duration::from_millis(10));
    let (url, windows) = tap(relay.port).await;
    let levee = serve(&url).start().await;
    let connection = Connection::open(&levee.url()).await;
    let mut watch = connection.watch("watched").await;
    let mut event = async || {
        let revision = direct.call("KV/Put", &put("watched", vec![1; 200_000])).await.ok().revision();
        assert_eq!(watch.next().await.unwrap().get(11).get(2).get_int(3), revision);
    };

    assert_eq!(connection.call("KV/Range", &prefix("list/")).await.ok().get_all(2).len(), 30);
    // 250 MB/s for 20 ms. A slow machine only makes the round trip longer.
    assert!(windows.lock().unwrap().last() >= Some(&5_000_000), "{windows:?}");
    // This uses more than the narrow window, and too little of the wide one for it to be renewed.
    event().await;
    wait_until("the window to narrow", async || windows.lock().unwrap().last() == Some(&(128 << 10))).await;
    event().await;
}
