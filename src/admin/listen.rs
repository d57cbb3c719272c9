//! Accepts connections so that no number of stuck clients keeps a probe or a scrape out.

use std::collections::VecDeque;
use std::fs::File;
use std::time::{Duration, Instant};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::task::AbortHandle;

use crate::net::listen::{self, Acceptor};

/// Past this, the oldest connection makes way for the newest.
const MAX_CONNECTIONS: usize = 64;
/// For a connection's one request and its reply.
const DEADLINE: Duration = Duration::from_secs(30);
/// With no descriptor left, a connection of this age makes way too.
const STUCK_AFTER: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_millis(20);
const MAX_HEADER_BYTES: usize = 64 << 10;

/// Never returns.
pub(crate) async fn accept(listener: Acceptor, router: Router) {
    let mut open: VecDeque<(AbortHandle, Instant)> = VecDeque::new();
    // Given up when no other descriptor is left, so that a probe can still be answered.
    let mut spares: Vec<_> = (0..2).filter_map(|_| File::open("/").ok()).collect();
    loop {
        let accepted = listener.accept().await.and_then(listen::register);
        open.retain(|(connection, _)| !connection.is_finished());
        let is_starved = accepted.is_err() && spares.pop().is_none();
        let is_full = open.len() >= MAX_CONNECTIONS;
        if let Some((oldest, _)) =
            open.pop_front_if(|(_, since)| is_full || is_starved && since.elapsed() > STUCK_AFTER)
        {
            oldest.abort();
        }
        let Ok(stream) = accepted else {
            tokio::time::sleep(RETRY_AFTER).await;
            continue;
        };
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        open.push_back((tokio::spawn(tokio::time::timeout(DEADLINE, connection)).abort_handle(), Instant::now()));
    }
}
