//! Stored values as an apiserver writes them, so that levee's analysis has real work to do.

use base64::Engine;
use lab::proto::Message;

fn stored(api_version: &str, kind: &str, object: Message) -> Vec<u8> {
    Message::new().raw(b"k8s\0").bytes(1, entry(api_version, kind)).bytes(2, object).0
}

fn entry(name: &str, value: impl AsRef<[u8]>) -> Message {
    Message::new().bytes(1, name).bytes(2, value)
}

fn manager(name: &str, fields: &str) -> Message {
    let time = Message::new().int(1, 1_800_000_000);
    entry(name, "Update").bytes(3, "v1").bytes(4, time).bytes(6, "FieldsV1").bytes(7, Message::new().bytes(1, fields))
}

/// A Deployment's Pod of 2 KB, whose status has another message for each `turn`.
pub fn pod(turn: u64) -> Vec<u8> {
    let owner = Message::new().bytes(1, "ReplicaSet").bytes(3, "web-5d9f").bytes(5, "apps/v1").int(6, 1);
    let metadata = entry("web-5d9f-x2x7q", "web-5d9f-").bytes(3, "bench").bytes(5, "0".repeat(36));
    let metadata =
        metadata.bytes(11, entry("app", "web")).bytes(11, entry("pod-template-hash", "5d9f")).bytes(13, owner);
    let owned = r#"{"f:metadata":{"f:labels":{"f:app":{}}},"f:spec":{"f:containers":{"k:{\"name\":\"web\"}":{}}}}"#;
    let metadata = metadata.bytes(17, manager("kube-controller-manager", owned));
    let metadata =
        metadata.bytes(17, manager("kubelet", r#"{"f:status":{"f:conditions":{},"f:message":{},"f:phase":{}}}"#));
    let variable = |container: Message, n| container.bytes(7, entry(&format!("SETTING_{n}"), "x".repeat(40)));
    let spec = Message::new().bytes(2, (0..22).fold(entry("web", "web:1"), variable)).bytes(10, "node");
    let condition =
        |status: Message, kind| status.bytes(2, entry(kind, "True").bytes(4, Message::new().int(1, 1_800_000_000)));
    let status = ["Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .into_iter()
        .fold(Message::new().bytes(1, "Running"), condition);
    let status = status.bytes(3, format!("{turn:016x}")).bytes(5, "192.0.2.1").bytes(6, "192.0.2.2");
    stored("v1", "Pod", Message::new().bytes(1, metadata).bytes(2, spec).bytes(3, status))
}

/// A node's Lease, renewed at `second`.
pub fn lease(second: u64) -> Vec<u8> {
    let metadata = Message::new().bytes(1, "node").bytes(3, "kube-node-lease");
    let metadata = metadata.bytes(17, manager("kubelet", r#"{"f:spec":{"f:holderIdentity":{},"f:renewTime":{}}}"#));
    let spec = Message::new().bytes(1, "node").int(2, 40).bytes(4, Message::new().int(1, second));
    stored("coordination.k8s.io/v1", "Lease", Message::new().bytes(1, metadata).bytes(2, spec))
}

/// A ConfigMap of about `bytes`, in which one annotation differs for each `turn`.
pub fn configmap(bytes: usize, turn: u64) -> Vec<u8> {
    let manager = Message::new().bytes(1, "bench").bytes(2, "Update").bytes(4, Message::new().int(1, 1_800_000_000));
    let annotation = entry("turn", format!("{turn:016x}"));
    let metadata = Message::new().bytes(1, "object").bytes(3, "bench").bytes(12, annotation).bytes(17, manager);
    stored("v1", "ConfigMap", Message::new().bytes(1, metadata).bytes(2, entry("data", vec![b'x'; bytes - 110])))
}

/// The 512 KiB bitmap of a /10, with `taken` scattered addresses. As JSON it is 700 KB.
pub fn bitmap(taken: u64, json: bool) -> Vec<u8> {
    let (range, mut data) = ("10.192.0.0/10", vec![0; 512 << 10]);
    data[0] = 0x20;
    for offset in (1..=taken as usize).map(|n| n * 1_299_709 % 4_000_000) {
        data[(512 << 10) - 1 - offset / 8] |= 1 << (offset % 8);
    }
    if !json {
        return stored("v1", "RangeAllocation", Message::new().bytes(1, "").bytes(2, range).bytes(3, data));
    }
    let data = base64::engine::general_purpose::STANDARD.encode(data);
    format!(r#"{{"kind":"RangeAllocation","apiVersion":"v1","metadata":{{}},"range":"{range}","data":"{data}"}}"#)
        .into()
}
