//! Accepts connections so that no number of stuck clients keeps a probe or a scrape out.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::task::AbortHandle;

/// Past this, the oldest connection makes way for the newest.
const MAX_CONNECTIONS: usize = 64;
/// For a connection's one request and its reply.
const DEADLINE: Duration = Duration::from_secs(30);
const MAX_HEADER_BYTES: usize = 64 << 10;

/// Never returns.
pub(crate) async fn accept<Never>(mut listener: impl Listener, router: Router) -> Never {
    let mut open: VecDeque<AbortHandle> = VecDeque::new();
    loop {
        let (stream, _) = listener.accept().await;
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        open.push_back(tokio::spawn(tokio::time::timeout(DEADLINE, connection)).abort_handle());
    }
}
