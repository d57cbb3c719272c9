//! Peeks at a KV reply as it streams past, keeping a few numbers and none of its bytes.

use std::io::{self, Write};

use flate2::write::MultiGzDecoder;

use super::grpc::Framing;
use super::method::{MAX_DEPTH, MAX_PARTS, Method};

/// What a reply says of a call, or of one operation in a Txn.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Answer {
    /// The store's revision. Set only in the outermost answer.
    pub(crate) revision: i64,
    pub(crate) succeeded: bool,
    /// A range found a key, or a delete removed one.
    pub(crate) found: bool,
    /// The keys that a delete removed.
    pub(crate) deleted: u64,
    /// The revision of the first key that a range returned.
    pub(crate) mod_revision: i64,
    pub(crate) bytes: u64,
    /// One for each operation of the branch that a Txn took.
    pub(crate) answers: Vec<Answer>,
}

/// Follows any reply's message boundaries, and reads the first message of a KV reply.
pub(crate) struct ReplyReader {
    framing: Framing,
    state: Decoding,
    bytes: u64,
}

enum Decoding {
    Plain(Scanner),
    Gzip(Box<MultiGzDecoder<Scanner>>),
    Done(Option<Answer>),
}

impl ReplyReader {
    pub(crate) fn new(method: Option<Method>) -> Self {
        let kind = match method {
            Some(Method::Txn) => Some(MessageType::Txn),
            Some(Method::Put) => Some(MessageType::Put),
            Some(Method::DeleteRange) => Some(MessageType::Delete),
            Some(Method::Range) => Some(MessageType::Range),
            Some(Method::RangeStream) | None => None,
        };
        let state = kind.map_or(Decoding::Done(None), |kind| Decoding::Plain(Scanner::new(kind)));
        Self { framing: Framing::default(), state, bytes: 0 }
    }

    pub(crate) fn at_boundary(&self) -> bool {
        self.framing.at_boundary()
    }

    /// The bytes of all messages so far.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// What is still to come of the current message.
    pub(crate) fn bytes_to_come(&self) -> u64 {
        self.framing.left as u64
    }

    /// Reads `chunk`, or with `stop_at_boundary` only what completes the current message. Says how much it read.
    pub(crate) fn feed(&mut self, chunk: &[u8], stop_at_boundary: bool) -> usize {
        let mut rest = chunk;
        while !(rest.is_empty() || stop_at_boundary && self.at_boundary()) {
            let piece = self.framing.advance(&mut rest);
            self.bytes += piece.len() as u64;
            self.scan(piece);
        }
        chunk.len() - rest.len()
    }

    /// The answer, if its message came whole, and the bytes of all messages.
    pub(crate) fn finish(self) -> (Option<Answer>, u64) {
        (if let Decoding::Done(answer) = self.state { answer } else { None }, self.bytes)
    }

    fn scan(&mut self, piece: &[u8]) {
        if let Decoding::Plain(scanner) = &mut self.state
            && self.framing.compressed()
        {
            self.state = Decoding::Gzip(Box::new(MultiGzDecoder::new(Scanner::new(scanner.outermost))));
        }
        let scanned = match &mut self.state {
            Decoding::Plain(scanner) => scanner.write_all(piece),
            Decoding::Gzip(decoder) => decoder.write_all(piece),
            Decoding::Done(_) => return,
        };
        if scanned.is_err() {
            self.state = Decoding::Done(None);
        } else if self.at_boundary() {
            self.state = Decoding::Done(match std::mem::replace(&mut self.state, Decoding::Done(None)) {
                Decoding::Plain(scanner) => scanner.finish(),
                Decoding::Gzip(decoder) => decoder.finish().ok().and_then(Scanner::finish),
                Decoding::Done(answer) => answer,
            });
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum MessageType {
    Txn,
    Put,
    Delete,
    Range,
    /// One operation's reply inside a Txn's.
    Op,
    Header,
    KeyValue,
}

#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Tag,
    Varint(u64),
    Length(u64),
    Skip(u64),
}

/// A protobuf reader that can stop after any byte.
struct Scanner {
    outermost: MessageType,
    /// The messages that it is inside, with the offset at which each ends.
    open: Vec<(MessageType, u64)>,
    /// The answer being filled, and those of the Txns around it.
    answer: Answer,
    outer: Vec<Answer>,
    operations: usize,
    offset: u64,
    expect: Expect,
    varint: u64,
    shift: u32,
}

impl Scanner {
    fn new(outermost: MessageType) -> Self {
        let (open, answer, outer) = Default::default();
        Self { outermost, open, answer, outer, operations: 0, offset: 0, expect: Expect::Tag, varint: 0, shift: 0 }
    }

    fn finish(self) -> Option<Answer> {
        let whole = self.open.is_empty() && self.expect == Expect::Tag && self.shift == 0;
        whole.then_some(Answer { bytes: self.offset, ..self.answer })
    }

    fn scan(&mut self, mut rest: &[u8]) -> Option<()> {
        while let Some((&byte, tail)) = rest.split_first() {
            if let Expect::Skip(left) = self.expect {
                let skipped = left.min(rest.len() as u64);
                rest = rest.get(skipped as usize..)?;
                self.offset += skipped;
                self.expect = skip(left - skipped);
            } else {
                rest = tail;
                self.offset += 1;
                self.varint |= u64::from(byte & 0x7f).checked_shl(self.shift)?;
                if byte >= 0x80 {
                    self.shift += 7;
                    continue;
                }
                self.shift = 0;
                let varint = std::mem::take(&mut self.varint);
                self.expect = self.step(varint)?;
            }
            if self.expect == Expect::Tag {
                self.close_ended()?;
            }
        }
        Some(())
    }

    fn step(&mut self, varint: u64) -> Option<Expect> {
        let inside = self.open.last().map_or(self.outermost, |(kind, _)| *kind);
        match self.expect {
            Expect::Varint(field) => {
                match (inside, field) {
                    (MessageType::Header, 3) => self.answer.revision = varint as i64,
                    (MessageType::Txn, 2) => self.answer.succeeded = varint != 0,
                    (MessageType::Delete, 2) => (self.answer.found, self.answer.deleted) = (varint != 0, varint),
                    (MessageType::Range, 4) => self.answer.found |= varint != 0,
                    (MessageType::KeyValue, 3) => self.answer.mod_revision = varint as i64,
                    _ => {}
                }
                Some(Expect::Tag)
            }
            Expect::Length(field) => self.enter(inside, field, varint),
            Expect::Tag | Expect::Skip(_) => match varint & 7 {
                0 => Some(Expect::Varint(varint >> 3)),
                1 => Some(Expect::Skip(8)),
                2 => Some(Expect::Length(varint >> 3)),
                5 => Some(Expect::Skip(4)),
                _ => None,
            },
        }
    }

    fn enter(&mut self, inside: MessageType, field: u64, length: u64) -> Option<Expect> {
        let kind = match (inside, field) {
            (_, 1) if self.open.is_empty() => MessageType::Header,
            (MessageType::Txn, 3) => MessageType::Op,
            (MessageType::Op, 1) => MessageType::Range,
            (MessageType::Op, 3) => MessageType::Delete,
            (MessageType::Op, 4) => MessageType::Txn,
            (MessageType::Range, 2) if !self.answer.found => MessageType::KeyValue,
            _ => return Some(skip(length)),
        };
        self.answer.found |= kind == MessageType::KeyValue;
        if kind == MessageType::Op {
            self.operations += 1;
            if self.operations > MAX_PARTS || self.outer.len() > MAX_DEPTH {
                return None;
            }
            self.outer.push(std::mem::replace(&mut self.answer, Answer { bytes: length, ..Answer::default() }));
        }
        self.open.push((kind, self.offset.checked_add(length)?));
        Some(Expect::Tag)
    }

    fn close_ended(&mut self) -> Option<()> {
        while let Some((kind, end)) = self.open.pop_if(|(_, end)| *end <= self.offset) {
            if end != self.offset {
                return None;
            }
            if kind == MessageType::Op {
                let ended = std::mem::replace(&mut self.answer, self.outer.pop()?);
                self.answer.answers.push(ended);
            }
        }
        Some(())
    }
}

fn skip(bytes: u64) -> Expect {
    if bytes == 0 { Expect::Tag } else { Expect::Skip(bytes) }
}

impl Write for Scanner {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.scan(bytes).map(|()| bytes.len()).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::wire::grpc;

    fn message(number: u32, parts: &[Vec<u8>]) -> Vec<u8> {
        crate::testing::field(number, parts.concat())
    }

    fn integer(number: u32, value: i64) -> Vec<u8> {
        let mut out = Vec::new();
        prost::encoding::int64::encode(number, &value, &mut out);
        out
    }

    fn read(stream: &[u8], chunk_size: usize) -> Option<Answer> {
        let mut reader = ReplyReader::new(Some(Method::Txn));
        stream.chunks(chunk_size).for_each(|chunk| assert_eq!(reader.feed(chunk, false), chunk.len()));
        reader.finish().0
    }

    #[test]
    fn it_can_stop_where_a_message_ends() {
        let stream = [grpc::frame(b"first"), grpc::frame(b"second")].concat();
        let mut reader = ReplyReader::new(None);
        reader.feed(&stream[..3], false);
        assert_eq!(reader.feed(&stream[3..], true), 7);
        assert!(reader.at_boundary());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_nested_reply_reads_the_same_in_any_chunks_and_compressed(revision in 1..i64::MAX, value: Vec<u8>, size in 1..200usize, gzip: bool) {
            let kv = |revision| message(2, &[integer(3, revision), message(5, std::slice::from_ref(&value))]);
            let range = message(3, &[message(1, &[message(1, &[integer(3, 1)]), kv(41), kv(42)])]);
            let nothing_deleted = message(3, &[message(3, &[])]);
            let inner = message(3, &[message(4, &[nothing_deleted, range])]);
            let reply = [message(1, &[integer(3, revision)]), integer(2, 1), message(3, &[message(2, &[])]), inner].concat();
            let mut stream = grpc::frame(&reply).to_vec();
            if gzip {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(&reply).unwrap();
                stream = grpc::frame(&encoder.finish().unwrap()).to_vec();
                stream[0] = 1;
            }

            let answer = read(&stream, size).unwrap();
            prop_assert_eq!((answer.revision, answer.succeeded, answer.answers.len()), (revision, true, 2));
            let inner = &answer.answers[1];
            prop_assert!(!inner.succeeded && !inner.answers[0].found && inner.answers[1].found);
            prop_assert_eq!(inner.answers[1].mod_revision, 41);
            prop_assert_eq!(read(&stream[..stream.len() - 1], size), None);
        }

        #[test]
        fn noise_reads_the_same_in_any_chunks(noise in prop::collection::vec(0..40u8, 0..30), size in 1..9usize) {
            let stream = grpc::frame(&noise);
            prop_assert_eq!(read(&stream, size), read(&stream, usize::MAX));
        }
    }
}
