//! One client connection's own connection to etcd.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::Poll;

use bytes::Bytes;
use h2::client::SendRequest;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::connection::{CONNECTION_WINDOW, MAX_HEADER_BYTES, SEND_BUFFER_BYTES};
use crate::etcd::members::{Members, Protocol};
use crate::net::{Cork, Lender};

/// What etcd may send on a stream before the client has taken any: the cost of a stalled reader.
const REPLY_WINDOW: u32 = 512 << 10;

pub(super) struct Upstream {
    pub(super) sender: SendRequest<Bytes>,
    pub(super) socket: Lender,
    /// Dropping this closes the connection.
    pub(super) task: JoinSet<()>,
}

/// `going_away` is cancelled once the connection takes no new calls, because of a GOAWAY or its end.
pub(super) async fn connect(members: &Members, going_away: CancellationToken) -> io::Result<Upstream> {
    let (member, stream) = members.dial(Protocol::Http2).await?;
    let cork = Cork::to_server(stream);
    let (sender, mut connection) = h2::client::Builder::new()
        .initial_window_size(REPLY_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MAX_HEADER_BYTES)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        // Clients may cancel any number of calls, and etcd's replies to those are still under way.
        .max_local_error_reset_streams(None)
        .enable_push(false)
        .handshake(cork.clone())
        .await
        .map_err(io::Error::other)?;

    let socket = cork.lender();
    let (frozen, mut probe, mut task) = (member.frozen(), sender.clone(), JoinSet::new());
    task.spawn(async move {
        let drive = poll_fn(|cx| {
            let state = Pin::new(&mut connection).poll(cx).map_err(io::Error::other);
            if let Poll::Ready(Err(_)) = probe.poll_ready(cx) {
                going_away.cancel();
            }
            if state.is_pending() {
                _ = cork.poll_release(cx)?;
            }
            state
        });
        if let Some(Err(error)) = frozen.run_until_cancelled(drive).await {
            tracing::debug!("a connection to etcd at {} ended: {error}", member.endpoint);
        }
        going_away.cancel();
        member.suspect();
    });
    Ok(Upstream { sender, socket, task })
}
