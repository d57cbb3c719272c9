//! `levee usage --snapshot` beside `sha256sum`, on a snapshot that a real etcd has saved.

use std::process::Command;
use std::time::{Duration, Instant};

use etcd_client::{Txn, TxnOp};
use lab::proto::Message;
use lab::{Etcd, Process};

use crate::{heading, median, rounds, row};

/// With its key, each row then takes half of a 4 KiB page, so a million make 2 GiB.
const DATA_BYTES: usize = 1750;
const BATCH: usize = 500;

pub async fn measure() {
    let keys = crate::number("LEVEE_BENCH_KEYS", 1_000_000);
    let etcd = Etcd::builder()
        .flags(["--quota-backend-bytes=8000000000", "--max-txn-ops=1000", "--snapshot-count=100"])
        .start()
        .await;
    let mut client = etcd.client().await;
    // One key in twenty gets a second revision.
    let numbers: Vec<_> = (0..keys).chain(0..keys / 20).collect();
    for batch in numbers.chunks(BATCH) {
        client.txn(Txn::new().and_then(batch.iter().map(|number| put(*number)).collect::<Vec<_>>())).await.unwrap();
    }
    let dir = lab::scratch();
    let file = dir.path().join("snapshot");
    etcd.etcdctl(["snapshot", "save", "--command-timeout=20m", file.to_str().unwrap()]).await.success();
    etcd.kill();

    let mut runs = Vec::new();
    for _ in 0..rounds() {
        let (sum, _) = run(Command::new("sha256sum").arg(&file));
        let (usage, peak) = run(Command::new(crate::binary()).args(["usage", "--snapshot"]).arg(&file));
        runs.push([sum, usage, usage / sum, peak]);
    }
    let [sum, usage, ratio, peak] = [0, 1, 2, 3].map(|column| median(runs.iter().map(|run| run[column])));
    let size = format!("{:.2} GiB, {keys} keys", file.metadata().unwrap().len() as f64 / f64::from(1 << 30));
    heading(&["Snapshot", "`sha256sum`", "`levee usage`", "Ratio", "Peak memory"]);
    row(&[size, format!("{sum:.1} s"), format!("{usage:.1} s"), format!("{ratio:.2}"), format!("{peak:.0} MiB")]);
}

/// Three in four are protobuf, and the rest JSON. Every twenty have one owner.
fn put(number: usize) -> TxnOp {
    let (owner, data) = (format!("owner-{}", number / 20), "x".repeat(DATA_BYTES));
    let name = format!("team-{}/object-{number}", number / 2000);
    if number.is_multiple_of(4) {
        let metadata = format!(r#"{{"ownerReferences":[{{"kind":"Job","name":"{owner}"}}]}}"#);
        let value = format!(r#"{{"kind":"Report","metadata":{metadata},"spec":"{data}"}}"#);
        return TxnOp::put(format!("/registry/example.io/reports/{name}"), value, None);
    }
    let metadata = Message::new().bytes(1, &name).bytes(13, Message::new().bytes(1, "Job").bytes(3, owner));
    let object = Message::new().bytes(1, metadata).bytes(2, Message::new().bytes(1, "data").bytes(2, data));
    let value =
        Message::new().raw(b"k8s\0").bytes(1, Message::new().bytes(1, "v1").bytes(2, "ConfigMap")).bytes(2, object);
    TxnOp::put(format!("/registry/configmaps/{name}"), value.0, None)
}

/// Its seconds, and its peak of resident memory in MiB.
fn run(command: &mut Command) -> (f64, f64) {
    let (dir, began, mut peak) = (lab::scratch(), Instant::now(), 0.0);
    let process = Process::spawn(command, &dir.path().join("log"));
    loop {
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap_or_default();
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
        peak = kibibytes.unwrap_or(peak);
        if let Some(status) = process.status() {
            assert!(status.success(), "{}", process.log());
            return (began.elapsed().as_secs_f64(), peak / 1024.0);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
