//! gRPC's message framing, compression and headers.

use std::io::{self, Read};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName};
use tonic::Code;

/// A flag byte and a big-endian length come before each message.
pub(crate) const PREFIX_BYTES: usize = 5;

static STATUS: HeaderName = HeaderName::from_static("grpc-status");
static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Prefix {
    pub(crate) compressed: bool,
    pub(crate) length: usize,
}

impl Prefix {
    pub(crate) fn read(bytes: &[u8]) -> Option<Self> {
        let [flag, length @ ..] = *bytes.first_chunk::<PREFIX_BYTES>()?;
        Some(Self { compressed: flag != 0, length: u32::from_be_bytes(length) as usize })
    }
}

/// `message` with its prefix, uncompressed.
pub(crate) fn frame(message: &[u8]) -> Bytes {
    [&[0], (message.len() as u32).to_be_bytes().as_slice(), message].concat().into()
}

/// Follows message boundaries through a stream, however it is cut into chunks.
#[derive(Default)]
pub(crate) struct Framing {
    prefix: [u8; PREFIX_BYTES],
    prefix_seen: usize,
    /// Bytes still to come of the current message.
    pub(super) left: usize,
}

impl Framing {
    pub(crate) fn at_boundary(&self) -> bool {
        self.prefix_seen == 0
    }

    /// Whether the current message, or the one that just ended, is compressed.
    pub(crate) fn compressed(&self) -> bool {
        self.prefix[0] != 0
    }

    /// Consumes `chunk` up to the end of the current message, and returns the part of the message itself.
    pub(crate) fn advance<'a>(&mut self, chunk: &mut &'a [u8]) -> &'a [u8] {
        while let Some(slot) = self.prefix.get_mut(self.prefix_seen) {
            let Some(byte) = chunk.split_off_first() else { return &[] };
            *slot = *byte;
            self.prefix_seen += 1;
            self.left = Prefix::read(&self.prefix).map_or(0, |prefix| prefix.length);
        }
        let piece = chunk.split_off(..self.left.min(chunk.len())).unwrap_or_default();
        self.left -= piece.len();
        if self.left == 0 {
            self.prefix_seen = 0;
        }
        piece
    }
}

/// Inflates at most `limit` bytes into `out`, and says how many that was.
pub(crate) fn gunzip(compressed: &[u8], limit: usize, out: &mut impl io::Write) -> io::Result<usize> {
    io::copy(&mut flate2::bufread::MultiGzDecoder::new(compressed).take(limit as u64), out).map(|bytes| bytes as usize)
}

pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(http::header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

pub(crate) fn is_gzip(headers: &HeaderMap) -> bool {
    headers.get("grpc-encoding").is_some_and(|encoding| encoding == "gzip")
}

/// What a status from etcd says about a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StatusClass {
    Ok,
    Rejected,
    /// After a timeout, a lost leader or an internal error, the write may still commit.
    Indeterminate,
}

pub(crate) fn status_class(headers: &HeaderMap) -> Option<StatusClass> {
    use Code::*;
    // etcd stores the writes that take it past its quota, and gives them this error all the same.
    let is_full = || headers.get("grpc-message").is_some_and(|text| text.as_bytes().ends_with(b"space exceeded"));
    Some(match Code::from_bytes(headers.get(&STATUS)?.as_bytes()) {
        Ok => StatusClass::Ok,
        Cancelled | Unknown | DeadlineExceeded | Aborted | Internal | Unavailable => StatusClass::Indeterminate,
        _ if is_full() => StatusClass::Indeterminate,
        _ => StatusClass::Rejected,
    })
}

pub(crate) fn error(headers: &HeaderMap) -> Option<http::HeaderValue> {
    headers.get("grpc-message").filter(|text| !text.is_empty()).cloned()
}

/// How long the caller said that it would wait.
pub(crate) fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get(&TIMEOUT)?.as_bytes().split_last()?;
    let amount: u32 = str::from_utf8(digits).ok().filter(|digits| digits.len() <= 8)?.parse().ok()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(amount)
}

/// No two calls have the same timeout, so in HPACK's table it would only push out the headers that do repeat.
pub(crate) fn leave_timeout_unindexed(headers: &mut HeaderMap) {
    if let Some(timeout) = headers.get_mut(&TIMEOUT) {
        timeout.set_sensitive(true);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn timeouts_are_read_in_every_unit() {
        let read =
            |text: &str| timeout(&HeaderMap::from_iter([("grpc-timeout".parse().unwrap(), text.parse().unwrap())]));
        assert_eq!(read("2H"), Some(Duration::from_secs(7200)));
        assert_eq!(read("3M"), Some(Duration::from_secs(180)));
        assert_eq!(read("250m"), Some(Duration::from_millis(250)));
        assert_eq!(read("33999876u"), Some(Duration::from_micros(33_999_876)));
        for bad in ["", "S", "-1S", "1s", "123456789S"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn messages_are_found_however_the_stream_is_cut(messages in vec(vec(any::<u8>(), 0..20), 0..6), size in 1..30usize) {
            let stream: Vec<u8> = messages.iter().flat_map(|message| frame(message)).collect();
            let (mut framing, mut found, mut current) = (Framing::default(), Vec::new(), Vec::new());
            for mut chunk in stream.chunks(size) {
                while !chunk.is_empty() {
                    current.extend_from_slice(framing.advance(&mut chunk));
                    if framing.at_boundary() {
                        found.push(std::mem::take(&mut current));
                    }
                }
            }
            prop_assert_eq!(found, messages);
        }
    }
}
