//! `levee audit`, on the kept sample of the format and on what a running levee writes.

use std::io::Write;
use std::process::Command;

use flate2::write::GzEncoder;
use lab::{Etcd, Levee, Process};
use serde_json::Value;

use crate::LEVEE;
use crate::commands::assert_ends_quietly_on_a_closed_pipe;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/audit/format-1.jsonl");

async fn audit(arguments: &[&str]) -> lab::Output {
    lab::run(LEVEE, [&["audit"], arguments].concat()).await
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn the_sample_is_summarised_and_listed() {
    insta::assert_snapshot!("summary", audit(&[SAMPLE]).await.success());
    insta::assert_snapshot!("summary_json", audit(&[SAMPLE, "--json", "--limit", "1"]).await.success());
    insta::assert_snapshot!("records", audit(&[SAMPLE, "--records"]).await.success());
    assert_ends_quietly_on_a_closed_pipe(&["audit", SAMPLE, "--records"]);
}

#[tokio::test]
async fn rules_are_totalled_and_older_records_are_owned_up_to() {
    let newer = r#"{"v":1,"type":"write","key":"k","outcome":"refused","rule":"a","limits":[{"rule":"a","mode":"enforce","decision":"refused"},{"rule":"b","mode":"observe","decision":"delayed","delayed_ms":5}]}
{"v":1,"type":"summary","key":"k","outcome":"refused","count":7,"limited":7,"limits":[{"rule":"a","mode":"enforce","delayed":0,"refused":7}]}
"#;
    let dir = lab::scratch();
    let path = dir.path().join("audit.log").display().to_string();
    std::fs::write(&path, newer).unwrap();
    let summary = audit(&[SAMPLE, &path]).await.success();
    let expected = "      0        8  enforce  a\n      1        0  observe  b\nThis leaves out 121 limited writes";
    assert!(summary.contains(expected), "{summary}");
    let records = audit(&[&path, "--records"]).await.success();
    assert!(records.contains("rule a refused; rule b, 5 ms (observed only)"), "{records}");
}

#[tokio::test]
async fn a_finding_that_closes_does_not_hide_one_in_another_namespace() {
    let log = r#"{"v":1,"type":"finding","state":"open","kind":"create_flood","resource":"pods","namespace":"a","summary":"In a."}
{"v":1,"type":"finding","state":"closed","kind":"create_flood","resource":"pods","namespace":"b","summary":"In b."}
"#;
    let dir = lab::scratch();
    let path = dir.path().join("audit.log").display().to_string();
    std::fs::write(&path, log).unwrap();
    let summary: Value = serde_json::from_str(&audit(&[&path, "--json"]).await.success()).unwrap();
    let states: Vec<_> = summary["findings"].as_array().unwrap().iter().map(|finding| &finding["state"]).collect();
    assert_eq!(states, ["closed", "open"]);
}

#[tokio::test]
async fn an_oauth_token_in_an_older_log_is_not_shown() {
    let log = r#"{"v":1,"type":"write","key":"KEY","range_end":"KEYz","resource":"oauthaccesstokens","outcome":"committed","rule":"RULE"}
{"v":1,"type":"summary","key":"KEY","resource":"oauthaccesstokens","outcome":"committed","count":9}
{"v":1,"type":"finding","kind":"hot_key","key":"KEY","summary":"TOKEN is hot.","advice":"levee explain 'KEY'.\nname = \"RULE\"\nkey = \"KEY\""}
{"v":1,"type":"config","event":"loaded","rules":["RULE"]}
"#;
    let log = log.replace("KEY", "/openshift.io/oauth/accesstokens/TOKEN").replace("TOKEN", "sha256~Hunter2_Hunter2");
    let dir = lab::scratch();
    let path = dir.path().join("audit.log");
    std::fs::write(&path, log.replace("RULE", "slow-oauth-accesstokens-sha256-Hunter2-Hunter2-1a2b")).unwrap();
    for flags in [&[][..], &["--json"], &["--records"], &["--records", "--json"]] {
        let output = audit(&[&[path.to_str().unwrap()], flags].concat()).await;
        assert_eq!(output.stderr, "");
        let shown = output.success();
        assert!(shown.contains("/oauth/accesstokens/<redacted>") && !shown.contains("Hunter2"), "{shown}");
    }
}

#[tokio::test]
async fn filters_pick_the_right_lines() {
    let sample = std::fs::read_to_string(SAMPLE).unwrap();
    let lines: Vec<_> = sample.lines().collect();
    for (filter, expected) in [
        (&["--since", "2026-03-01T03:00:02Z", "--until", "2026-03-01 03:00:10"][..], &[3, 4, 5][..]),
        (&["--key", "cm/default/loop"], &[3, 4, 5, 6]),
        (&["--key", "/registry/ranges/"], &[2, 9]),
        (&["--resource", "events,ranges"], &[2, 8, 9]),
        (&["--outcome", "conflict,refused"], &[4, 5]),
        (&["--resource", "configmaps", "--outcome", "committed"], &[3]),
        (&["--type", "config"], &[1, 10]),
        (&["--address", "10.104.189.232"], &[2]),
        (&["--since", "1m"], &[]),
    ] {
        let printed = audit(&[&[SAMPLE, "--records", "--json"], filter].concat()).await.success();
        assert_eq!(
            printed,
            expected.iter().map(|number| format!("{}\n", lines[number - 1])).collect::<String>(),
            "{filter:?}"
        );
    }
    for wrong in [&["--since", "yesterday"][..], &["--outcome", "lost"], &["--since", "1m", "--until", "2m"]] {
        let output = audit(&[&[SAMPLE], wrong].concat()).await;
        assert!(output.code == Some(2) && output.stderr.contains(wrong[0]), "{output:?}");
    }
}

#[tokio::test]
async fn damaged_files_are_named_and_the_rest_is_read_in_order() {
    let sample = std::fs::read_to_string(SAMPLE).unwrap();
    let lines: Vec<_> = sample.split_inclusive('\n').collect();
    let dir = lab::scratch();
    let file = |name: &str, bytes: &[u8]| {
        std::fs::write(dir.path().join(name), bytes).unwrap();
        dir.path().join(name).display().to_string()
    };
    let newest = file("audit.log", format!("{}{:.30}\n{}", lines[6], lines[7], lines[7..].concat()).as_bytes());
    let older = file("audit.log.1", lines[3..6].concat().as_bytes());
    let oldest = file("audit.log.2.gz", &[gzip(lines[0]), gzip(&lines[1..3].concat())].concat());
    let output = audit(&[&newest, &older, &oldest, "--records", "--json"]).await;
    assert_eq!(output.stderr, format!("levee: {newest}:2: skipped: a torn line\n"));
    assert_eq!(output.success(), sample);

    let later = file("later.log", sample.replace(r#""type":"gap""#, r#""type":"lapse""#).as_bytes());
    assert!(audit(&[&later]).await.success().contains("1 record of a type that this levee does not know"));

    let cut = file("cut.gz", &gzip(&sample)[..200]);
    let foreign = file("apiserver.log", b"{\"kind\":\"Event\",\"apiVersion\":\"audit.k8s.io/v1\"}\n");
    for (path, cause) in
        [(&cut, "cannot read further"), (&foreign, "not a levee audit record"), (&format!("{cut}x"), "No such file")]
    {
        let output = audit(&[path]).await;
        assert!(output.code == Some(1) && output.stderr.contains(cause), "{output:?}");
    }
}

#[tokio::test]
async fn what_levee_wrote_and_rotated_adds_up_to_what_was_written() {
    let etcd = Etcd::start().await;
    let rotation = "[audit]\nmax_size = '4KiB'\nmax_backups = 50";
    let levee = Levee::serve(LEVEE, &etcd.url()).config(rotation).audit_all().start().await;
    let mut client = levee.client().await;
    for number in 0..300 {
        client.put(format!("/registry/secrets/default/s{}", number % 3), "0123456789", None).await.unwrap();
    }
    levee.stop().await;
    assert!(levee.dir().join("audit.jsonl.10").exists());

    let script = r#""$0" audit --json --key secret/default/s1 "$1"*"#;
    let summary = lab::run("sh", ["-c", script, LEVEE, levee.audit_path().to_str().unwrap()]).await.success();
    let summary: Value = serde_json::from_str(&summary).unwrap();
    assert_eq!([&summary["committed"], &summary["bytes"], &summary["bad_lines"]], [100, 1000, 0]);
}

#[tokio::test]
async fn more_keys_on_stdin_take_no_more_memory() {
    let dir = lab::scratch();
    let (pipe, log) = (dir.path().join("pipe"), dir.path().join("log"));
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", r#"exec "$0" audit --json <"$1""#, LEVEE]).arg(&pipe);
    let reader = Process::spawn(&mut command, &log);
    let mut input = std::io::BufWriter::new(std::fs::File::create(&pipe).unwrap());
    let mut peak_after = |keys: std::ops::Range<u32>| {
        for key in keys {
            let record =
                r#"{"v":1,"type":"write","time":"2026-03-01T03:00:00Z","resource":"pods","outcome":"committed""#;
            writeln!(input, r#"{record},"key":"/registry/pods/default/{key}"}}"#).unwrap();
        }
        reader.peak_rss_mib()
    };
    let (few, many) = (peak_after(0..30_000), peak_after(30_000..200_000));
    drop(input);
    assert!(reader.exited().await.success() && reader.log().contains("\"writes\": 200000,"), "{}", reader.log());
    assert!(many < few + 8.0, "{few} MiB, then {many} MiB");
}
