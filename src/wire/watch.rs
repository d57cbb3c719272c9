//! Reads a Watch call as it streams past. It holds one event at a time, however many a message has.

use bytes::Bytes;
use prost::Message;

use super::grpc::Framing;
use super::proto::WatchRequest;
pub(crate) use super::proto::{WatchCreateRequest, WatchEvent};

/// Far more than two keys take.
const MAX_REQUEST_BYTES: usize = 16 << 10;
const HEADER: u64 = 1;
const MAX_HEADER_BYTES: usize = 256;
const EVENTS: u64 = 11;

/// The call is compressed, or is not what etcd and its clients send. The rest of it cannot be read.
pub(crate) struct UnreadableWatch;

#[derive(Default)]
pub(crate) struct WatchRequestReader {
    framing: Framing,
    message: Vec<u8>,
}

impl WatchRequestReader {
    /// The requests to create a watcher that `chunk` completes.
    pub(crate) fn feed(&mut self, mut chunk: &[u8]) -> Result<Vec<WatchCreateRequest>, UnreadableWatch> {
        let mut creates = Vec::new();
        while !chunk.is_empty() {
            let piece = self.framing.advance(&mut chunk);
            if self.framing.compressed() || self.message.len() + piece.len() > MAX_REQUEST_BYTES {
                return Err(UnreadableWatch);
            }
            self.message.extend_from_slice(piece);
            if self.framing.at_boundary() {
                let request = WatchRequest::decode(Bytes::from(std::mem::take(&mut self.message)));
                creates.extend(request.map_err(|_| UnreadableWatch)?.create);
            }
        }
        Ok(creates)
    }
}

/// The fields of a response that come before its events.
#[derive(Clone, Copy, Default)]
pub(crate) struct WatchHead {
    pub(crate) revision: i64,
    pub(crate) watch_id: i64,
    pub(crate) created: bool,
    pub(crate) canceled: bool,
}

pub(crate) trait WatchListener {
    /// An event of this size begins. False skips it.
    fn wants_event(&mut self, head: WatchHead, bytes: usize) -> bool;
    fn event(&mut self, head: WatchHead, event: WatchEvent);
    fn response_ended(&mut self, head: WatchHead, bytes: usize);
}

#[derive(Default)]
pub(crate) struct WatchResponseReader {
    framing: Framing,
    head: WatchHead,
    response_bytes: usize,
    /// A field's tag and then its value or length, as far as they have come.
    start: Vec<u8>,
    /// The field whose contents are arriving, how much is still to come, and what has come if it is wanted.
    contents: Option<(u64, usize, Option<Vec<u8>>)>,
}

impl WatchResponseReader {
    pub(crate) fn feed(&mut self, mut chunk: &[u8], listener: &mut impl WatchListener) -> Result<(), UnreadableWatch> {
        while !chunk.is_empty() {
            let mut piece = self.framing.advance(&mut chunk);
            self.response_bytes += piece.len();
            while !piece.is_empty() {
                self.advance(&mut piece, listener).filter(|()| !self.framing.compressed()).ok_or(UnreadableWatch)?;
            }
            if self.framing.at_boundary() {
                listener.response_ended(std::mem::take(&mut self.head), std::mem::take(&mut self.response_bytes));
            }
        }
        Ok(())
    }

    fn advance(&mut self, piece: &mut &[u8], listener: &mut impl WatchListener) -> Option<()> {
        let Some((_, left, kept)) = &mut self.contents else {
            self.start.push(*piece.split_off_first()?);
            let whole = self.start.iter().filter(|byte| **byte < 0x80).count() == 2;
            return if whole { self.begin_field(listener) } else { (self.start.len() < 20).then_some(()) };
        };
        let part = piece.split_off(..piece.len().min(*left))?;
        *left -= part.len();
        kept.iter_mut().for_each(|kept| kept.extend_from_slice(part));
        match self.contents.take_if(|(_, left, _)| *left == 0) {
            Some((EVENTS, _, Some(event))) => listener.event(self.head, WatchEvent::decode(Bytes::from(event)).ok()?),
            Some((HEADER, _, Some(header))) => {
                self.head.revision = super::proto::ResponseHeader::decode(&*header).ok()?.revision
            }
            _ => {}
        }
        Some(())
    }

    fn begin_field(&mut self, listener: &mut impl WatchListener) -> Option<()> {
        let mut start = self.start.as_slice();
        let [tag, value] = [(); 2].map(|()| prost::encoding::decode_varint(&mut start).ok());
        let (field, wire_type, value) = (tag? >> 3, tag? & 7, value?);
        self.start.clear();
        match (field, wire_type) {
            (2, 0) => self.head.watch_id = value as i64,
            (3, 0) => self.head.created = value != 0,
            (4, 0) => self.head.canceled = value != 0,
            (_, 0) => {}
            (_, 2) if value == 0 => {}
            (_, 2) => {
                let bytes = usize::try_from(value).ok()?;
                let wanted = if field == EVENTS {
                    listener.wants_event(self.head, bytes)
                } else {
                    field == HEADER && bytes <= MAX_HEADER_BYTES
                };
                self.contents = Some((field, bytes, wanted.then(|| Vec::with_capacity(bytes))));
            }
            _ => return None,
        }
        Some(())
    }
}
