//! Stored values as an apiserver writes them, so that levee's analysis has real work to do.

use base64::Engine;
use lab::proto::Message;

fn stored(kind: &str, object: Message) -> Vec<u8> {
    let type_meta = Message::new().bytes(1, "v1").bytes(2, kind);
    Message::new().raw(b"k8s\0").bytes(1, type_meta).bytes(2, object).0
}

/// A ConfigMap of about `bytes`, in which one annotation differs for each `turn`.
pub fn configmap(bytes: usize, turn: u64) -> Vec<u8> {
    let entry = |name: &str, value: &[u8]| Message::new().bytes(1, name).bytes(2, value);
    let manager = Message::new().bytes(1, "bench").bytes(2, "Update").bytes(4, Message::new().int(1, 1_800_000_000));
    let annotation = entry("turn", format!("{turn:016x}").as_bytes());
    let metadata = Message::new().bytes(1, "object").bytes(3, "bench").bytes(12, annotation).bytes(17, manager);
    stored("ConfigMap", Message::new().bytes(1, metadata).bytes(2, entry("data", &vec![b'x'; bytes - 110])))
}

/// The 512 KiB bitmap of a /10, with `taken` scattered addresses. As JSON it is 700 KB.
pub fn bitmap(taken: u64, json: bool) -> Vec<u8> {
    let (range, mut data) = ("10.192.0.0/10", vec![0; 512 << 10]);
    data[0] = 0x20;
    for offset in (1..=taken as usize).map(|n| n * 1_299_709 % 4_000_000) {
        data[(512 << 10) - 1 - offset / 8] |= 1 << (offset % 8);
    }
    if !json {
        return stored("RangeAllocation", Message::new().bytes(1, "").bytes(2, range).bytes(3, data));
    }
    let data = base64::engine::general_purpose::STANDARD.encode(data);
    format!(r#"{{"kind":"RangeAllocation","apiVersion":"v1","metadata":{{}},"range":"{range}","data":"{data}"}}"#)
        .into()
}
