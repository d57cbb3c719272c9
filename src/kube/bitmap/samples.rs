//! Stored values for unit tests, laid out as kube-apiserver lays them out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;

use crate::testing::field;

pub(crate) fn data(offsets: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut data = Vec::new();
    for offset in offsets {
        let index = offset as usize / 8;
        data.resize(data.len().max(index + 1), 0);
        data[index] |= 1 << (offset % 8);
    }
    data.reverse();
    data
}

pub(crate) fn envelope(kind: &str, object: &[Vec<u8>]) -> Bytes {
    let type_meta = [field(1, "v1"), field(2, kind)].concat();
    [b"k8s\0".to_vec(), field(1, type_meta), field(2, object.concat()), field(3, ""), field(4, "")].concat().into()
}

pub(crate) fn protobuf(range: &str, offsets: impl IntoIterator<Item = u64>) -> Bytes {
    envelope(super::KIND, &[field(1, ""), field(2, range), field(3, data(offsets))])
}

pub(crate) fn json(range: &str, offsets: impl IntoIterator<Item = u64>) -> Bytes {
    let head = r#"{"kind":"RangeAllocation","apiVersion":"v1","metadata":{"creationTimestamp":null}"#;
    format!("{head},\"range\":\"{range}\",\"data\":\"{}\"}}\n", STANDARD.encode(data(offsets))).into()
}
