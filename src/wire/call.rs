//! What a KV request asks for, as slices of the request.

use bytes::Bytes;

use super::method::{MAX_DEPTH, MAX_PARTS, Method, Operation};
use super::proto::compare::{self, Operand, Target};
use super::proto::request_op::Request;
use super::proto::{Compare, DeleteRangeRequest, PutRequest, RangeRequest, RequestOp, TxnRequest};
use super::reply::Answer;
use super::{decode, grpc};
use crate::wire::protobuf::{self, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error("the request is not valid protobuf")]
    Malformed,
    #[error("the Txn is nested too deeply or has too many operations")]
    TooComplex,
}

impl From<protobuf::Error> for Error {
    fn from(_: protobuf::Error) -> Self {
        Self::Malformed
    }
}

/// Where an operation stands in a Txn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TxnPosition {
    /// An index into `Call::nested`, or `None` for the outermost Txn.
    txn: Option<usize>,
    on_success: bool,
    index: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct WriteOp {
    pub(crate) key: Bytes,
    pub(crate) range_end: Bytes,
    pub(crate) operation: Operation,
    /// `None` for a delete, and for a put that keeps the old value.
    pub(crate) value: Option<Bytes>,
    /// The revision that the key must have for this to run; 0 means absent.
    pub(crate) expected_revision: Option<i64>,
    /// A put that attaches its key to a lease.
    pub(crate) leased: bool,
    pub(crate) position: Option<TxnPosition>,
}

impl WriteOp {
    /// Whether a Txn runs both or neither.
    pub(crate) fn runs_with(&self, other: &Self) -> bool {
        let branch = |op: &Self| op.position.map(|position| (position.txn, position.on_success));
        branch(self) == branch(other)
    }

    pub(crate) fn value_bytes(&self) -> usize {
        self.value.as_ref().map_or(0, Bytes::len)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ReadOp {
    pub(crate) key: Bytes,
    pub(crate) range_end: Bytes,
    pub(crate) position: Option<TxnPosition>,
}

/// What became of one operation, by etcd's reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OpResult<'a> {
    Ran(&'a Answer),
    /// A compare failed.
    Lost,
    /// It was the fallback for a compare that held.
    NotNeeded,
    /// The reply does not fit the request.
    Unanswered,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Call {
    pub(crate) writes: Vec<WriteOp>,
    pub(crate) reads: Vec<ReadOp>,
    /// The apiserver's update: one `MOD == revision > 0` compare, one put with no lease, and on
    /// failure one linearizable get, all of the same key.
    pub(crate) is_plain_swap: bool,
    nested: Vec<TxnPosition>,
    message: Bytes,
}

/// The compares that lead to a branch, innermost first.
struct Conditions<'a> {
    compares: &'a [Compare],
    held: bool,
    outer: Option<&'a Conditions<'a>>,
}

impl Call {
    pub(crate) fn parse(method: Method, message: Bytes) -> Result<Self, Error> {
        let mut call = Self { message: message.clone(), ..Self::default() };
        match method {
            Method::Range | Method::RangeStream => call.add_read(decode::range(&message)?, None),
            Method::Put => call.add_put(decode::put(&message)?, None, None),
            Method::DeleteRange => call.add_delete(decode::delete(&message)?, None, None),
            Method::Txn => call.add_txn(message, None, None, 0, &mut 0)?,
        }
        Ok(call)
    }

    pub(crate) fn message_bytes(&self) -> usize {
        self.message.len()
    }

    pub(crate) fn op_result<'a>(&self, position: Option<TxnPosition>, reply: &'a Answer) -> OpResult<'a> {
        let Some(position) = position else { return OpResult::Ran(reply) };
        match self.op_result(position.txn.and_then(|txn| self.nested.get(txn).copied()), reply) {
            OpResult::Ran(txn) if txn.succeeded == position.on_success => {
                txn.answers.get(position.index).map_or(OpResult::Unanswered, OpResult::Ran)
            }
            OpResult::Ran(_) if position.on_success => OpResult::Lost,
            OpResult::Ran(_) => OpResult::NotNeeded,
            outer => outer,
        }
    }

    /// This Txn without its success branch, with its gRPC prefix.
    pub(crate) fn read_only(&self) -> Bytes {
        let mut message = Vec::new();
        for field in protobuf::request_fields(&self.message) {
            if let Ok((number @ (1 | 3), Value::Bytes(part))) = field {
                prost::encoding::bytes::encode(number, &part.to_vec(), &mut message);
            }
        }
        grpc::frame(&message)
    }

    fn add_txn(
        &mut self,
        message: Bytes,
        txn: Option<usize>,
        outer: Option<&Conditions<'_>>,
        depth: usize,
        parts: &mut usize,
    ) -> Result<(), Error> {
        let fields =
            protobuf::request_fields(&message).take(MAX_PARTS + 1).try_fold(0, |count, field| field.map(|_| count + 1));
        *parts += fields.map_err(|_| Error::Malformed)?;
        if depth > MAX_DEPTH || *parts > MAX_PARTS {
            return Err(Error::TooComplex);
        }
        let (compare, success, failure) = (for_one(), for_one(), for_one());
        let mut request = TxnRequest { compare, success, failure };
        for field in protobuf::request_fields(&message) {
            match field? {
                (1, Value::Bytes(part)) => request.compare.push(decode::compare(&message.slice_ref(part))?),
                (2, Value::Bytes(part)) => request.success.push(decode::operation(&message.slice_ref(part))?),
                (3, Value::Bytes(part)) => request.failure.push(decode::operation(&message.slice_ref(part))?),
                (1..=3, _) => return Err(Error::Malformed),
                _ => {}
            }
        }
        // Exactly three fields, because a fourth that levee does not know could change the meaning.
        self.is_plain_swap = *parts == 3 && depth == 0 && is_plain_swap(&request);
        for (on_success, ops) in [(true, request.success), (false, request.failure)] {
            let conditions = Conditions { compares: &request.compare, held: on_success, outer };
            for (index, op) in ops.into_iter().enumerate() {
                let position = TxnPosition { txn, on_success, index };
                match op.request {
                    Some(Request::Range(range)) => self.add_read(range, Some(position)),
                    Some(Request::Put(put)) => self.add_put(put, Some(position), Some(&conditions)),
                    Some(Request::Delete(delete)) => self.add_delete(delete, Some(position), Some(&conditions)),
                    Some(Request::Txn(inner)) => {
                        self.nested.push(position);
                        self.add_txn(inner, Some(self.nested.len() - 1), Some(&conditions), depth + 1, parts)?;
                    }
                    None => {}
                }
            }
        }
        Ok(())
    }

    fn add_read(&mut self, RangeRequest { key, range_end, .. }: RangeRequest, position: Option<TxnPosition>) {
        push(&mut self.reads, ReadOp { key, range_end, position });
    }

    fn add_put(&mut self, put: PutRequest, position: Option<TxnPosition>, conditions: Option<&Conditions<'_>>) {
        let (operation, expected_revision) = match expectation(conditions, &put.key) {
            None => (Operation::Put, None),
            Some(Some(0)) => (Operation::Create, Some(0)),
            Some(revision) => (Operation::Update, revision),
        };
        let (value, leased) = ((!put.ignore_value).then_some(put.value), put.lease != 0 || put.ignore_lease);
        push(
            &mut self.writes,
            WriteOp { key: put.key, range_end: Bytes::new(), operation, value, expected_revision, leased, position },
        );
    }

    fn add_delete(
        &mut self,
        delete: DeleteRangeRequest,
        position: Option<TxnPosition>,
        conditions: Option<&Conditions<'_>>,
    ) {
        let DeleteRangeRequest { key, range_end } = delete;
        let expected_revision = expectation(conditions, &key).flatten();
        push(
            &mut self.writes,
            WriteOp {
                key,
                range_end,
                operation: Operation::Delete,
                value: None,
                expected_revision,
                leased: false,
                position,
            },
        );
    }
}

/// Nearly every list in a request has one item, where a `Vec` would start with room for four.
fn for_one<T>() -> Vec<T> {
    Vec::with_capacity(1)
}

fn push<T>(list: &mut Vec<T>, item: T) {
    if list.is_empty() {
        *list = for_one();
    }
    list.push(item);
}

/// `None` if no compare names `key`, `Some(None)` if one does but requires no exact revision, or that revision.
fn expectation(conditions: Option<&Conditions<'_>>, key: &[u8]) -> Option<Option<i64>> {
    let mut found = None;
    for level in std::iter::successors(conditions, |level| level.outer) {
        for compare in level.compares.iter().filter(|compare| compare.key == key) {
            found = Some(found.flatten().or(demanded_revision(compare).filter(|_| level.held)));
        }
    }
    found
}

fn demanded_revision(compare: &Compare) -> Option<i64> {
    if compare.result != compare::Result::Equal as i32 || !compare.range_end.is_empty() {
        return None;
    }
    // etcd reads an operand that does not belong to the target as zero.
    match (Target::try_from(compare.target).ok()?, &compare.operand) {
        (Target::Mod, Some(Operand::ModRevision(revision))) => Some(*revision),
        (Target::Version, Some(Operand::Version(n))) | (Target::Create, Some(Operand::CreateRevision(n)))
            if *n != 0 =>
        {
            None
        }
        _ => Some(0),
    }
}

fn is_plain_swap(txn: &TxnRequest) -> bool {
    let (
        [compare],
        [RequestOp { request: Some(Request::Put(put)) }],
        [RequestOp { request: Some(Request::Range(get)) }],
    ) = (txn.compare.as_slice(), txn.success.as_slice(), txn.failure.as_slice())
    else {
        return false;
    };
    demanded_revision(compare).is_some_and(|revision| revision > 0)
        && (put.key == compare.key && put.lease == 0 && !put.ignore_lease && !put.ignore_value)
        && (get.key == compare.key && get.range_end.is_empty() && get.revision == 0 && !get.serializable)
}

/// Requests for the unit tests of this and other modules.
#[cfg(test)]
pub(crate) mod examples {
    use prost::Message;

    use super::*;

    pub(crate) fn compare(key: &str, revision: i64) -> Compare {
        let operand = Some(Operand::ModRevision(revision));
        Compare { target: Target::Mod as i32, key: key.to_owned().into(), operand, ..Default::default() }
    }

    pub(crate) fn put(key: &str, value: &[u8]) -> Request {
        Request::Put(PutRequest { key: key.to_owned().into(), value: value.to_vec().into(), ..Default::default() })
    }

    pub(crate) fn get(key: &str) -> Request {
        Request::Range(RangeRequest { key: key.to_owned().into(), ..Default::default() })
    }

    pub(crate) fn delete(key: &str) -> Request {
        Request::Delete(DeleteRangeRequest { key: key.to_owned().into(), ..Default::default() })
    }

    pub(crate) fn txn(compare: Vec<Compare>, success: Vec<Request>, failure: Vec<Request>) -> Bytes {
        let ops = |requests: Vec<Request>| requests.into_iter().map(|r| RequestOp { request: Some(r) }).collect();
        TxnRequest { compare, success: ops(success), failure: ops(failure) }.encode_to_vec().into()
    }

    pub(crate) fn always(ops: Vec<Request>) -> Call {
        Call::parse(Method::Txn, txn(vec![], ops, vec![])).unwrap()
    }

    pub(crate) fn swap(key: &str, value: &[u8], revision: i64) -> Call {
        Call::parse(Method::Txn, txn(vec![compare(key, revision)], vec![put(key, value)], vec![get(key)])).unwrap()
    }
}

#[cfg(test)]
mod tests;
