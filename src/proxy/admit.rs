//! Lets a write pass, holds it or refuses it, as the rules say.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tonic::Status;
use tower::ServiceExt;

use super::exchange::{Delivery, Ended, Exchange, Next};
use crate::kube::bitmap;
use crate::limit::{Admission, LimitRequest};
use crate::model::{Mode, Outcome};
use crate::wire::call::WriteOp;
use crate::wire::grpc;

/// The part of a caller's time that is kept for the answer to reach it.
const DEADLINE_MARGIN: Duration = Duration::from_millis(100);

pub(super) async fn admit(mut exchange: Box<Exchange>, next: impl Next) -> Result<Ended, Infallible> {
    let Some(call) = exchange.writing_call().filter(|_| exchange.link.proxy.parts.gate.has_rules()) else {
        return next.oneshot(exchange).await;
    };
    let link = exchange.link.clone();
    let parts = &link.proxy.parts;
    let quota_share = {
        let cluster = parts.cluster.borrow();
        cluster.quota_bytes.map(|quota| cluster.db_bytes as f64 / quota as f64)
    };
    let patience = || {
        let timeout = grpc::timeout(&exchange.head.headers);
        let usable = timeout.map_or(Duration::MAX, |timeout| timeout - DEADLINE_MARGIN.min(timeout / 2));
        usable.saturating_sub(exchange.started.elapsed())
    };
    let only_allocates = |write: &WriteOp| link.last_bitmap.only_allocates(write);
    let arrival =
        parts.gate.arrive(&LimitRequest { call: &call, quota_share, only_allocates: &only_allocates }, patience);

    let (mut ticket, mut limited) = (None, Vec::new());
    if let Some(arrival) = arrival {
        let admission;
        (admission, limited) = parts.gate.admit(arrival, exchange.client.left()).await;
        match admission {
            Admission::Pass(paid) => ticket = Some(paid),
            Admission::ClientLeft => return Ok(Ended { limited, ..Ended::undelivered(Delivery::Unsent) }),
            Admission::Refuse(why) => {
                exchange.client.answer(Status::resource_exhausted(why));
                return Ok(Ended { limited, ..Ended::undelivered(Delivery::Refused) });
            }
        }
    }

    let ended = next.oneshot(exchange).await?;
    let commit = call.writes.iter().find(|write| ended.outcome(&call, write) == Some(Outcome::Committed));
    let commit = commit.zip(ended.answer.as_ref().map(|answer| answer.revision));
    if let Some((write, revision)) = commit {
        link.last_bitmap.committed(write, revision);
    }
    if let Some(ticket) = ticket {
        let sent = ended.delivery == Delivery::Sent;
        let outcomes: Vec<_> = call.writes.iter().map(|write| ended.outcome(&call, write).filter(|_| sent)).collect();
        let commit = commit.map(|(write, revision)| (write.key.as_ref(), revision));
        parts.gate.settle(ticket, &outcomes, sent && ended.shielded != Some(Mode::Enforce), commit);
    }
    Ok(Ended { limited, ..ended })
}

/// The bitmap that this connection last committed, kept only once a rule has asked. Each allocator has
/// a connection of its own whose first write is its start-up repair, so that is never taken for an allocation.
#[derive(Default)]
pub(super) struct LastBitmap(Mutex<Option<Kept>>);

struct Kept {
    key: Vec<u8>,
    committed: Option<(i64, Bytes)>,
}

impl LastBitmap {
    fn only_allocates(&self, write: &WriteOp) -> bool {
        let mut kept = self.0.lock();
        let kept = match kept.take().filter(|kept| kept.key == write.key) {
            Some(same) => kept.insert(same),
            None => kept.insert(Kept { key: write.key.to_vec(), committed: None }),
        };
        let (Some((revision, old)), Some(new)) = (&kept.committed, &write.value) else { return false };
        write.expected_revision.is_none_or(|expected| expected == *revision) && bitmap::takes_one(old, new)
    }

    fn committed(&self, write: &WriteOp, revision: i64) {
        if let Some(kept) = self.0.lock().as_mut().filter(|kept| kept.key == write.key) {
            kept.committed = write.value.clone().map(|value| (revision, value));
        }
    }
}
