//! `levee audit` and `levee report` on logs that the tests write.

use std::path::PathBuf;

use super::*;

/// Each record has its second in `time`.
fn log(dir: &Path, instance: &str, records: impl IntoIterator<Item = Value>) -> PathBuf {
    let line = |mut record: Value| {
        let time = jiff::Timestamp::from_second(1_772_334_000 + record["time"].as_i64().unwrap()).unwrap();
        (record["v"], record["time"], record["instance"]) = (json!(1), json!(time), json!(instance));
        format!("{record}\n")
    };
    std::fs::write(dir.join(instance), records.into_iter().map(line).collect::<String>()).unwrap();
    dir.join(instance)
}

fn commit(time: i64, revision: i64, source: &str) -> Value {
    json!({"type": "write", "time": time, "key": format!("/registry/pods/n{}/p", revision % 2), "resource": "pods",
        "operation": "update", "outcome": "committed", "source": source, "revision": revision})
}

fn with(mut record: Value, field: &str, value: Value) -> Value {
    record[field] = value;
    record
}

#[tokio::test]
async fn logs_merge_by_revision_and_only_what_every_sidecar_disowns_is_direct() {
    let dir = lab::scratch();
    let a = [
        commit(2, 3, "proxy"),
        commit(1, 2, "watch"),
        commit(20, 4, "watch"),
        with(commit(40, 5, "watch"), "leased", json!(true)),
        commit(60, 6, "watch"),
        json!({"type": "carried", "time": 61, "revision": 6}),
        commit(80, 7, "watch"),
        json!({"type": "start", "time": 100, "resumes": false}),
    ];
    let b = [
        with(commit(3, 2, "proxy"), "user", json!("ann")),
        commit(3, 3, "watch"),
        commit(21, 4, "watch"),
        commit(40, 5, "watch"),
        commit(60, 6, "watch"),
    ];
    let logs = [log(dir.path(), "b", b), log(dir.path(), "a", a)];
    let all = listed(&logs, "--type write").await;
    assert_eq!(column(&all, "revision"), json!([2, 3, 4, 5, 6, 7]));
    assert_eq!(column(&all[..2], "instance"), json!(["b", "a"]));
    for (filter, revisions) in [
        ("--direct", json!([4])),
        ("--writer ann", json!([2])),
        ("--namespace n1 --operation update", json!([3, 5, 7])),
        ("--operation create", json!([])),
    ] {
        assert_eq!(column(&listed(&logs, filter).await, "revision"), revisions, "{filter}");
    }
    let summary = summary(&logs, "--every 1m").await;
    assert_eq!(column(summary["over_time"].as_array().unwrap(), "writes"), json!([4, 2]));
    assert_eq!([&summary["committed"], &summary["direct"], &summary["gaps"]], [6, 1, 1]);
    assert!(read(&logs, "report").await.contains("- 1 commit: no levee here is known to have carried"));
}

#[tokio::test]
async fn a_report_tells_a_trouble_once_and_keeps_text_as_text() {
    let dir = lab::scratch();
    let finding = |time, state, count| {
        let totals = json!({"start": "2026-03-01T03:00:00Z", "end": "2026-03-01T03:01:00Z", "count": count,
            "bytes": 2048, "peak_per_second": 25.0, "peak_bytes_per_second": 100.0});
        json!({"type": "finding", "time": time, "state": state, "kind": "fight", "resource": "pods", "key": "/k",
            "since": "2026-03-01T03:00:10Z", "fields": ["spec.a"], "writers": ["x`<img src=x>\n# @all"], "totals": totals})
    };
    let brake = json!({"type": "brake", "time": 35, "event": "applied", "name": "b", "target": "pods/p", "by": "ann"});
    let logs = [("a", 1500), ("b", 1400)].map(|(name, count)| {
        log(dir.path(), name, [finding(10, "open", 9), brake.clone(), finding(90, "closed", count)])
    });
    let report = read(&logs, "report --since 2026-03-01T03:00:30Z --until 2026-03-01T03:00:40Z").await;
    let expected = "- Time: from 2026-03-01T03:00:00Z to 2026-03-01T03:01:00Z\n- Fields: `spec.a`\n\
        - Writers: `` x`<img src=x>\\x0a# @all ``\n- Peak: 25.0 writes and 100 B a second\n\
        - Total cost: 1,500 writes and 2.0 KiB\n";
    assert!(report.contains(expected) && report.matches("### ").count() == 1, "{report}");
    assert!(report.contains("- 2026-03-01T03:00:35Z on `a`: `brake applied: b; pods/p; by ann`"), "{report}");
    assert_eq!(read(&logs, "report").await.matches("`finding ").count(), 2);
    assert!(!read(&logs, "report --since 2026-03-01T04:00:00Z").await.contains("fight"));
}
