//! One client connection's own connection to etcd.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::task::Poll;

use bytes::Bytes;
use h2::client::SendRequest;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::link_monitor::LinkMonitor;
use super::stalls::Stalls;
use super::windows::{CONNECTION_WINDOW, MAX_HEADER_BYTES, REPLY_WINDOW, SEND_BUFFER_BYTES};
use crate::etcd::members::Member;
use crate::net::{CoalescingWriter, Stream, WriterHandle};
use crate::wire::frames::PREFACE_BYTES;

pub(super) struct Upstream {
    pub(super) sender: SendRequest<Bytes>,
    pub(super) socket: WriterHandle,
    /// A stream raises this to ask for a larger reply window.
    pub(super) wanted_window: Arc<AtomicU32>,
    /// Cancelled when etcd is lost in the middle of a message, which only closing the client's connection can report.
    pub(super) broken: CancellationToken,
}

/// `going_away` is cancelled once the connection takes no new calls. Dropping the task closes the connection.
pub(super) async fn connect(
    (member, stream): (Arc<Member>, Stream),
    stalls: Arc<Stalls>,
    going_away: CancellationToken,
) -> io::Result<(Upstream, JoinSet<()>)> {
    let writer = CoalescingWriter::new(stream, PREFACE_BYTES);
    let (sender, mut connection) = h2::client::Builder::new()
        .initial_window_size(REPLY_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MAX_HEADER_BYTES)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        // Clients may cancel any number of calls, and etcd's replies to those are still under way.
        .max_local_error_reset_streams(None)
        .enable_push(false)
        .handshake(writer.clone())
        .await
        .map_err(io::Error::other)?;

    let (socket, wanted_window) = (writer.handle(), Arc::<AtomicU32>::default());
    let mut monitor = LinkMonitor::new(wanted_window.clone(), stalls);
    let (closing, mut probe, mut task) = (member.closing(), sender.clone(), JoinSet::new());
    let avoided = member.avoided();
    task.spawn(async move {
        let mut avoided = std::pin::pin!(avoided.cancelled());
        let drive = poll_fn(|cx| {
            let state = Pin::new(&mut connection).poll(cx).map_err(io::Error::other);
            if matches!(probe.poll_ready(cx), Poll::Ready(Err(_))) || avoided.as_mut().poll(cx).is_ready() {
                going_away.cancel();
            }
            if state.is_pending() {
                _ = writer.poll_send(cx)?;
                monitor.poll(cx, &mut connection, &writer).inspect_err(|error| {
                    tracing::warn!("closed a connection to etcd at {}: {error}", member.endpoint);
                })?;
            }
            state
        });
        if let Some(Err(error)) = closing.run_until_cancelled(drive).await {
            tracing::debug!("a connection to etcd at {} ended: {error}", member.endpoint);
        }
        going_away.cancel();
        member.suspect();
    });
    Ok((Upstream { sender, socket, wanted_window, broken: CancellationToken::new() }, task))
}
