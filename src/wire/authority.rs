//! Rewrites a malformed `:authority` header on its way from a client.
//!
//! Older clientv3 versions put a whole URL, a socket's path or `#initially=[...]` there. etcd ignores the header, but
//! h2 resets a stream for a malformed one before levee sees it. So such a value is overwritten in place.

use http::uri::Authority;

use super::frames::{FRAME_HEADER_BYTES, FrameHeader, HEADERS};

const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;
/// HTTP/2's default limit, and so the most that is ever held back.
const MAX_FRAME_BYTES: usize = 16 << 10;
/// In HPACK's static table.
const AUTHORITY_INDEX: usize = 1;
const HUFFMAN: u8 = 0x80;

/// HPACK's Huffman code is canonical, so this defines it: the symbols with codes of 1 to 13 bits (RFC 7541, B).
const SYMBOLS_BY_LENGTH: [&[u8]; 13] = [
    b"",
    b"",
    b"",
    b"",
    b"012aceiost",
    b" %-./3456789=A_bdfghlmnpru",
    b":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz",
    b"&*,;XZ",
    b"",
    b"!\"()?",
    b"'+|",
    b"#>",
    b"\0$@[]~",
];

/// Follows the frames that a client sends.
pub(crate) struct AuthorityRewriter {
    /// Bytes before the next frame.
    skip: usize,
}

impl AuthorityRewriter {
    pub(crate) fn new(bytes_before_first_frame: usize) -> Self {
        Self { skip: bytes_before_first_frame }
    }

    /// Returns how many of `bytes` are done. The rest are an incomplete frame: pass them again with what follows.
    pub(crate) fn rewrite(&mut self, bytes: &mut [u8]) -> usize {
        let mut at = self.skip;
        while let Some((header, rest)) = bytes.get_mut(at..).and_then(<[u8]>::split_first_chunk_mut) {
            let FrameHeader { length, kind, flags } = FrameHeader::read(*header);
            if kind == HEADERS && length <= MAX_FRAME_BYTES {
                let Some(payload) = rest.get_mut(..length) else { break };
                rewrite_headers(payload, flags);
            }
            at += FRAME_HEADER_BYTES + length;
        }
        self.skip = at.saturating_sub(bytes.len());
        at.min(bytes.len())
    }
}

/// Walks the fields as far as the authority. Whatever does not parse is left for h2 to judge.
fn rewrite_headers(payload: &mut [u8], flags: u8) -> Option<()> {
    let padding = if flags & PADDED == 0 { 0 } else { usize::from(*payload.first()?) };
    let start = usize::from(flags & PADDED != 0) + if flags & PRIORITY == 0 { 0 } else { 5 };
    let end = payload.len().checked_sub(padding)?;
    let (block, mut at) = (payload.get_mut(start..end)?, 0);
    loop {
        let (index_bits, has_value) = match block.get(at)? {
            0x80.. => (7, false),
            0x40.. => (6, true),
            0x20.. => (5, false),
            _ => (4, true),
        };
        let name = integer(block, &mut at, index_bits)?;
        if !has_value {
            continue;
        }
        if name == 0 {
            let name_length = integer(block, &mut at, 7)?;
            at += name_length;
        }
        let first = at;
        let length = integer(block, &mut at, 7)?;
        if name == AUTHORITY_INDEX {
            let (head, value) = block.get_mut(first..at + length)?.split_at_mut(at - first);
            return rewrite_value(head.first_mut()?, value);
        }
        at += length;
    }
}

fn rewrite_value(first: &mut u8, value: &mut [u8]) -> Option<()> {
    let text = if *first & HUFFMAN == 0 { value.to_vec() } else { decode(value)? };
    // A longer entry would push others out of HPACK's table before the client expects it. A shorter one is harmless.
    if value.len() <= text.len() && Authority::try_from(text).is_err() {
        value.fill(b'x');
        *first &= !HUFFMAN;
    }
    Some(())
}

fn integer(block: &[u8], at: &mut usize, prefix_bits: u32) -> Option<usize> {
    let mut next = || block.get(*at).map(|byte| usize::from(*byte)).inspect(|_| *at += 1);
    let full = (1 << prefix_bits) - 1;
    let mut value = next()? & full;
    if value < full {
        return Some(value);
    }
    for shift in [0, 7, 14] {
        let byte = next()?;
        value += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// `None` if there is a rarer symbol than the table has.
fn decode(coded: &[u8]) -> Option<Vec<u8>> {
    let (mut text, mut length, mut offset) = (Vec::new(), 0, 0);
    for bit in coded.iter().flat_map(|byte| (0..8).rev().map(move |shift| usize::from(byte >> shift & 1))) {
        let symbols = SYMBOLS_BY_LENGTH.get(length)?;
        offset = offset * 2 + bit;
        (length, offset) = match symbols.get(offset) {
            Some(symbol) => {
                text.push(*symbol);
                (0, 0)
            }
            None => (length + 1, offset - symbols.len()),
        };
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// `www.example.com`, from RFC 7541, C.4.1.
    const EXAMPLE: &[u8] = b"\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
    /// `https://www.example.com`, from C.6.1.
    const URL: &[u8] = b"\x9d\x29\xad\x17\x18\x63\xc7\x8f\x0b\x97\xc8\xe9\xae\x82\xae\x43\xd3";

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, 4, 0, 0, 0, 1], payload].concat()
    }

    /// An indexed field, a path, a field with a new name, the authority, and one more.
    fn block(huffman: u8, authority: &[u8]) -> Vec<u8> {
        [b"\x83\x44\x02/a\x00\x01k\x01/\x41", &[huffman | authority.len() as u8][..], authority, b"\x86"].concat()
    }

    fn rewritten(stream: &[u8], chunk_size: usize) -> Vec<u8> {
        let (mut rewriter, mut bytes, mut done) = (AuthorityRewriter::new(0), Vec::new(), 0);
        for chunk in stream.chunks(chunk_size) {
            bytes.extend(chunk);
            done += rewriter.rewrite(&mut bytes[done..]);
        }
        bytes.truncate(done);
        bytes
    }

    #[test]
    fn huffman_text_is_read_as_the_rfc_has_it() {
        assert_eq!(decode(EXAMPLE).unwrap(), b"www.example.com");
        assert_eq!(decode(URL).unwrap(), b"https://www.example.com");
        assert_eq!(decode(b"\xff\xdf\xff").unwrap(), b"[");
    }

    #[test]
    fn only_a_malformed_authority_changes_however_the_stream_is_cut() {
        let stream = |blocks: [Vec<u8>; 3]| {
            let untouched = [frame(0, &block(HUFFMAN, URL)), frame(HEADERS, &block(HUFFMAN, EXAMPLE))];
            [untouched.concat(), blocks.map(|block| frame(HEADERS, &block)).concat()].concat()
        };
        let sent = stream([block(HUFFMAN, URL), block(0, b"#initially=[a:1]"), block(0, b"[::1]:2379")]);
        let expected = stream([block(0, &[b'x'; 17]), block(0, &[b'x'; 16]), block(0, b"[::1]:2379")]);
        (1..=sent.len()).for_each(|chunk_size| assert_eq!(rewritten(&sent, chunk_size), expected));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn frames_keep_their_length(frames in vec((0..3_u8, vec(any::<u8>(), 0..40)), 0..6), chunk_size in 1..60_usize) {
            let stream: Vec<_> = frames.iter().flat_map(|(kind, payload)| frame(*kind, payload)).collect();
            prop_assert_eq!(rewritten(&stream, chunk_size).len(), stream.len());
            prop_assert_eq!(rewritten(&stream, chunk_size), rewritten(&stream, 1000));
        }
    }
}
