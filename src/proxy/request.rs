//! Takes in a request's first message, within a byte budget that all connections share.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::exchange::Exchange;
use super::windows::REQUEST_WINDOW;
use crate::net::buffer_pool;
use crate::wire::grpc::{self, PREFIX_BYTES, Prefix};

/// The budget, and so the largest message that is inspected. etcd takes 1.5 MiB by default and advises 10 at most.
const BUDGET_BYTES: usize = 16 << 20;
/// What held writes leave free. A request that asked for more would wait for them, with all others behind it.
const MAX_RESERVATION_BYTES: usize = BUDGET_BYTES / 2;
/// Of one connection's messages that are still arriving, so that a frozen client cannot sit on the whole budget.
const UPLOADS_BYTES: usize = 3 << 20;
/// A message this small fits in its stream's window anyway, so probes and leases never wait for the budget.
const FREE_BYTES: usize = 16 << 10;
/// Each update of a stream's window costs a system call on both sides, so it waits until this much is used.
const WINDOW_STEP: usize = REQUEST_WINDOW as usize / 4 * 3;
/// A client that stops in the middle of a message must not keep its share from others who are waiting.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct RequestBudget {
    received: Arc<Semaphore>,
    /// Separate, because calls that hold one reservation while they wait for a second from the same budget can deadlock.
    inflated: Arc<Semaphore>,
    /// One connection's own.
    uploads: Arc<Semaphore>,
}

impl Default for RequestBudget {
    fn default() -> Self {
        let [received, inflated, uploads] = [BUDGET_BYTES, BUDGET_BYTES, 0].map(|bytes| Semaphore::new(bytes).into());
        Self { received, inflated, uploads }
    }
}

impl RequestBudget {
    pub(super) fn for_connection(&self) -> Self {
        Self { uploads: Semaphore::new(UPLOADS_BYTES).into(), ..self.clone() }
    }
}

pub(super) enum Error {
    ClientLeft,
    Stalled,
    Oversized,
    Malformed,
}

/// The message, inflated if need be. Whatever the result, what was read is in `exchange.buffered`.
pub(super) async fn read(exchange: &mut Exchange, budget: &RequestBudget) -> Result<Bytes, Error> {
    let Prefix { compressed, length } = loop {
        if let Some(prefix) = Prefix::read(&exchange.buffered) {
            break prefix;
        }
        let chunk = next_chunk(&mut exchange.upload).await?;
        _ = exchange.upload.flow_control().release_capacity(chunk.len());
        exchange.buffered =
            if exchange.buffered.is_empty() { chunk } else { [&*exchange.buffered, &chunk].concat().into() };
    };
    let uploading = wait_for(&budget.uploads, length, UPLOADS_BYTES, exchange).await?;
    exchange.reservation[0] = wait_for(&budget.received, length, MAX_RESERVATION_BYTES, exchange).await?;

    // Always a copy: a chunk would pin h2's whole read buffer for as long as the analysis keeps the value.
    let total = PREFIX_BYTES + length;
    let mut whole = buffer_pool::for_request(total);
    whole.extend_from_slice(&exchange.buffered);
    let (mut filled, mut released) = (Ok(()), whole.len());
    while whole.len() < total && filled.is_ok() {
        let before = whole.len();
        // The semaphore gives what it has to the first in line, so it is empty while anyone waits.
        let in_the_way = || length > FREE_BYTES && budget.received.available_permits() == 0;
        filled = match timeout(UPLOAD_TIMEOUT, fill(&mut whole, total, &mut released, &mut exchange.upload)).await {
            Err(_) if whole.len() == before && in_the_way() => Err(Error::Stalled),
            result => result.unwrap_or(Ok(())),
        };
    }
    if released < whole.len() {
        _ = exchange.upload.flow_control().release_capacity(whole.len() - released);
    }
    drop(uploading);
    exchange.buffered = buffer_pool::freeze(whole);
    filled?;
    let message = exchange.buffered.slice(PREFIX_BYTES..total);
    if !compressed {
        return Ok(message);
    }
    if !grpc::is_gzip(&exchange.head.headers) {
        return Err(Error::Malformed);
    }
    let length = grpc::gunzip(&message, BUDGET_BYTES + 1, &mut std::io::sink()).map_err(|_| Error::Malformed)?;
    exchange.reservation[1] = wait_for(&budget.inflated, length, MAX_RESERVATION_BYTES, exchange).await?;
    let mut inflated = Vec::with_capacity(length);
    grpc::gunzip(&message, length, &mut inflated).map_err(|_| Error::Malformed)?;
    Ok(inflated.into())
}

async fn wait_for(
    budget: &Arc<Semaphore>,
    bytes: usize,
    at_most: usize,
    exchange: &mut Exchange,
) -> Result<Option<OwnedSemaphorePermit>, Error> {
    if bytes > BUDGET_BYTES {
        return Err(Error::Oversized);
    }
    if bytes <= FREE_BYTES {
        return Ok(None);
    }
    tokio::select! {
        biased;
        permit = budget.clone().acquire_many_owned(bytes.min(at_most) as u32) => Ok(permit.ok()),
        () = exchange.client.left() => Err(Error::ClientLeft),
    }
}

/// `released` is how much of `whole` has been given back to the stream's window.
async fn fill(whole: &mut Vec<u8>, total: usize, released: &mut usize, upload: &mut RecvStream) -> Result<(), Error> {
    while whole.len() < total {
        let used = whole.len() - *released;
        let step = if used < WINDOW_STEP { 0 } else { used };
        // Even zero matters: only here does h2 announce what it has freed by itself, such as padding.
        _ = upload.flow_control().release_capacity(step);
        *released += step;
        whole.extend_from_slice(&next_chunk(upload).await?);
    }
    Ok(())
}

async fn next_chunk(upload: &mut RecvStream) -> Result<Bytes, Error> {
    upload.data().await.ok_or(Error::Malformed)?.map_err(|_| Error::ClientLeft)
}
