//! Takes in a request's first message, within a byte budget that all connections share.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::exchange::Exchange;
use super::stalls::Stalls;
use super::windows::REQUEST_WINDOW;
use crate::net::buffer_pool;
use crate::wire::grpc::{self, PREFIX_BYTES, Prefix};

/// The budget, and so the largest message that is inspected. etcd takes 1.5 MiB by default and advises 10 at most.
const BUDGET_BYTES: usize = 16 << 20;
/// What held writes leave free. A request that asked for more would wait for them, with all others behind it.
const MAX_RESERVATION_BYTES: usize = BUDGET_BYTES / 2;
/// A message this small is in memory already, in its stream's window, so waiting for the budget would save nothing.
const FREE_BYTES: usize = REQUEST_WINDOW as usize - PREFIX_BYTES;
/// The same for an inflated message, which may be a thousand times what was received.
const FREE_INFLATED_BYTES: usize = 16 << 10;
/// Each update of a stream's window costs a system call on both sides, so it waits until this much is used.
const WINDOW_STEP: usize = REQUEST_WINDOW as usize / 4 * 3;
/// After this long without a byte, a request gives its reservation to the next in line and counts as stalled.
const MAX_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct RequestBudget {
    received: Arc<Semaphore>,
    /// Separate, because calls that hold one reservation while they wait for a second from the same budget can deadlock.
    inflated: Arc<Semaphore>,
    stalls: Arc<Stalls>,
}

impl RequestBudget {
    pub(super) fn new(stalls: Arc<Stalls>) -> Self {
        Self { received: Semaphore::new(BUDGET_BYTES).into(), inflated: Semaphore::new(BUDGET_BYTES).into(), stalls }
    }
}

pub(super) enum Error {
    ClientLeft,
    Evicted,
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
    if length > BUDGET_BYTES {
        return Err(Error::Oversized);
    }
    let (total, mut whole) = (PREFIX_BYTES + length, Vec::new());
    let filled = fill(&mut whole, total, exchange, budget).await;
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
    if length > BUDGET_BYTES {
        return Err(Error::Oversized);
    } else if length > FREE_INFLATED_BYTES {
        exchange.reservation.inflated = reserve(&budget.inflated, length, exchange).await?;
    }
    let mut inflated = Vec::with_capacity(length);
    grpc::gunzip(&message, length, &mut inflated).map_err(|_| Error::Malformed)?;
    Ok(inflated.into())
}

/// Reads `total` bytes into `whole`. It is always a copy, because a chunk would keep h2's whole read buffer alive for as
/// long as the analysis keeps the value.
async fn fill(whole: &mut Vec<u8>, total: usize, exchange: &mut Exchange, budget: &RequestBudget) -> Result<(), Error> {
    let mut needs_budget = total > PREFIX_BYTES + FREE_BYTES;
    // The first chunk and one window are all that can arrive without the budget.
    whole.reserve_exact(total.min(exchange.buffered.len() + REQUEST_WINDOW as usize));
    whole.extend_from_slice(&std::mem::take(&mut exchange.buffered));
    let (mut released, mut result) = (whole.len(), Ok(()));
    while whole.len() < total && result.is_ok() {
        let used = whole.len() - released;
        let step = if used < WINDOW_STEP { 0 } else { used };
        // Only a client that has used its window joins the line, so one that froze sooner is in nobody's way.
        if needs_budget && step > 0 {
            needs_budget = false;
            exchange.reservation.received = reserve(&budget.received, total, exchange).await?;
            let start = std::mem::replace(whole, buffer_pool::for_request(total));
            whole.extend_from_slice(&start);
        }
        // Even zero matters: only here does h2 announce what it has freed by itself, such as padding.
        _ = exchange.upload.flow_control().release_capacity(step);
        released += step;
        let chunk = next_chunk_or_stall(exchange, whole.capacity(), budget).await;
        result = chunk.map(|chunk| whole.extend_from_slice(&chunk));
    }
    if released < whole.len() {
        _ = exchange.upload.flow_control().release_capacity(whole.len() - released);
    }
    result
}

/// `held` is the memory that the request takes.
async fn next_chunk_or_stall(exchange: &mut Exchange, held: usize, budget: &RequestBudget) -> Result<Bytes, Error> {
    let Exchange { upload, reservation, .. } = exchange;
    if let Ok(chunk) = timeout(MAX_PAUSE, next_chunk(upload)).await {
        return chunk;
    }
    reservation.received = None;
    let stall = reservation.stall.insert(budget.stalls.enter());
    stall.set_bytes(held);
    tokio::select! {
        biased;
        chunk = next_chunk(upload) => chunk,
        _ = &mut stall.evicted => Err(Error::Evicted),
    }
}

async fn reserve(
    budget: &Arc<Semaphore>,
    bytes: usize,
    exchange: &mut Exchange,
) -> Result<Option<OwnedSemaphorePermit>, Error> {
    tokio::select! {
        biased;
        permit = budget.clone().acquire_many_owned(bytes.min(MAX_RESERVATION_BYTES) as u32) => Ok(permit.ok()),
        () = exchange.client.left() => Err(Error::ClientLeft),
    }
}

async fn next_chunk(upload: &mut RecvStream) -> Result<Bytes, Error> {
    upload.data().await.ok_or(Error::Malformed)?.map_err(|_| Error::ClientLeft)
}
