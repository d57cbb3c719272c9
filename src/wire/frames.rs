//! HTTP/2's frame headers, and the boundaries of frames in the bytes that levee sends.

pub(crate) const FRAME_HEADER_BYTES: usize = 9;
pub(crate) const PREFACE_BYTES: usize = 24;
pub(crate) const HEADERS: u8 = 1;
const PUSH_PROMISE: u8 = 5;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 0x04;

pub(super) struct FrameHeader {
    /// The payload's length.
    pub(super) length: usize,
    pub(super) kind: u8,
    pub(super) flags: u8,
}

impl FrameHeader {
    pub(super) fn read([high, middle, low, kind, flags, ..]: [u8; FRAME_HEADER_BYTES]) -> Self {
        Self { length: u32::from_be_bytes([0, high, middle, low]) as usize, kind, flags }
    }
}

pub(crate) struct FrameTracker {
    header: [u8; FRAME_HEADER_BYTES],
    header_seen: usize,
    /// Bytes before the next frame's header.
    skip: usize,
    in_header_block: bool,
}

impl FrameTracker {
    pub(crate) fn new(bytes_before_first_frame: usize) -> Self {
        Self { header: [0; _], header_seen: 0, skip: bytes_before_first_frame, in_header_block: false }
    }

    /// Whether a control frame could be inserted here: between frames, and not inside a header block.
    pub(crate) fn at_boundary(&self) -> bool {
        self.skip == 0 && self.header_seen == 0 && !self.in_header_block
    }

    pub(crate) fn pass(&mut self, mut bytes: &[u8]) {
        loop {
            self.skip -= bytes.split_off(..self.skip.min(bytes.len())).map_or(0, <[u8]>::len);
            for slot in self.header.iter_mut().skip(self.header_seen) {
                let Some(byte) = bytes.split_off_first() else { return };
                *slot = *byte;
                self.header_seen += 1;
            }
            let FrameHeader { length, kind, flags } = FrameHeader::read(self.header);
            (self.header_seen, self.skip) = (0, length);
            self.in_header_block = matches!(kind, HEADERS | PUSH_PROMISE | CONTINUATION) && flags & END_HEADERS == 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn gaps_are_after_whole_frames_and_whole_header_blocks_however_the_stream_is_cut(
            frames in vec((select(&[(0, 0, true), (1, 0, false), (1, 4, true), (9, 1, false), (9, 4, true)]), 0..300_u32), 0..6),
            chunk_size in 1..30_usize,
        ) {
            let (mut stream, mut gaps) = (vec![0; PREFACE_BYTES], vec![PREFACE_BYTES]);
            for ((kind, flags, gap), length) in frames {
                stream.extend([&length.to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1], &vec![0; length as usize]].concat());
                gaps.extend(gap.then_some(stream.len()));
            }
            let (mut follower, mut at) = (FrameTracker::new(PREFACE_BYTES), 0);
            for chunk in stream.chunks(chunk_size) {
                follower.pass(chunk);
                at += chunk.len();
                prop_assert_eq!(follower.at_boundary(), gaps.contains(&at));
            }
        }
    }
}
