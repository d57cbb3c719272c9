//! `top`, `findings`, `ranges`, `explain` and `completions`, in a pipe.

use std::process::{Command, Stdio};

use serde_json::Value;

use crate::LEVEE;
use crate::storm::{FIELD, FOUGHT_OVER, HOSTILE_START, MISSING, Storm, WRITERS, is_plain_text};

const ASKING: [&[&str]; 4] = [&["top"], &["findings"], &["ranges"], &["explain", "widgets/shop/blue"]];

#[tokio::test]
async fn the_commands_name_the_key_field_and_writers_and_keep_hostile_text_as_text() {
    let storm = Storm::raging().await;
    let run = async |arguments: &[&str]| storm.levee.cli(arguments).await.success();

    for command in [&["findings"][..], &["explain", "widgets/shop/blue"], &["explain", FOUGHT_OVER]] {
        let text = run(command).await;
        for expected in ["fight", FOUGHT_OVER, FIELD, WRITERS[0], WRITERS[1], "[[limits.rule]]"] {
            assert!(text.contains(expected), "{command:?} lacks {expected}:\n{text}");
        }
    }
    let first_row = async |flags: &[&str]| run(&[&["top"], flags].concat()).await.lines().nth(1).unwrap().to_owned();
    assert!(first_row(&[]).await.contains(&format!("{FOUGHT_OVER}  fight")));
    assert!(first_row(&["--by", "limited"]).await.contains(FOUGHT_OVER));
    assert!(first_row(&["--by", "misses"]).await.contains(MISSING));
    assert!(first_row(&["--group", "namespace"]).await.ends_with("  shop"));
    assert!(first_row(&["--group", "resource"]).await.ends_with("  widgets.example.io"));
    assert!(first_row(&["--resource", "cm"]).await.contains(HOSTILE_START));
    let ranges = run(&["ranges"]).await;
    assert!(ranges.contains("of 2,768 ports") && ranges.contains("took  "), "{ranges}");

    for (command, field) in ASKING.into_iter().zip(["keys", "findings", "ranges", "changes"]) {
        let json = run(&[command, &["--json"]].concat()).await;
        assert!(serde_json::from_str::<Value>(&json).unwrap()[field][0].is_object(), "{json}");
        assert!(is_plain_text(&json) && is_plain_text(&run(command).await), "{command:?}");
        assert_ends_quietly_on_a_closed_pipe(&[command, &["--admin", &storm.levee.admin]].concat());
    }

    // The key as it is shown leads back to the key.
    let reply = storm.levee.api("/api/v1/keys?resource=configmaps").await;
    let shown = reply["keys"][0]["key"].as_str().unwrap();
    let text = run(&["explain", shown]).await;
    for label in ["changes   ", "writers   "] {
        assert!(text.lines().any(|line| line.contains(label) && line.contains(HOSTILE_START)), "{text}");
    }
    assert!(is_plain_text(&text), "{text:?}");

    // The suggested command and rule work as they stand.
    let suggested = text.lines().find(|line| line.contains("levee audit")).unwrap();
    let script = format!("levee() {{ \"$0\" \"$@\"; }}; {}", suggested.replace("AUDIT_LOG", "\"$1\""));
    let log = storm.levee.audit_path();
    lab::wait_until("the suggested command to find the key", async || {
        let records = lab::run("bash", ["-c", &script, LEVEE, log.to_str().unwrap()]).await.success();
        assert!(is_plain_text(&records));
        records.contains(shown)
    })
    .await;
    let explained: Value = serde_json::from_str(&run(&["explain", shown, "--json"]).await).unwrap();
    storm.levee.write_config(explained["findings"][0]["rule"].as_str().unwrap());
    lab::wait_until("the suggested rule to match the key", async || {
        storm.levee.api("/api/v1/limits").await["rules"][0]["effect"]["last_key"] == shown
    })
    .await;

    let metrics = storm.levee.metrics().await;
    assert!(is_plain_text(&metrics.text));
    assert_eq!(metrics.get("levee_finding", &[("kind", "fight"), ("key", shown)]), Some(1.0));
}

#[tokio::test]
async fn with_no_levee_the_commands_say_what_to_try() {
    let nobody = format!("127.0.0.1:{}", lab::free_port());
    for command in ASKING {
        let output = lab::run(LEVEE, [command, &["--admin", &nobody]].concat()).await;
        assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""));
        insta::allow_duplicates! {
            insta::assert_snapshot!("no_levee", output.stderr.replace(&nobody, "ADDRESS"));
        }
    }
}

#[tokio::test]
async fn help_has_examples_and_bash_completes_commands_and_values() {
    for command in ["top", "findings", "ranges", "explain", "audit", "doctor", "completions"] {
        let help = lab::run(LEVEE, [command, "--help"]).await.success();
        assert!(help.split_once("Examples:").unwrap().1.contains(&format!("levee {command}")), "{help}");
    }
    let script = r#"source <("$0" completions bash); COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _levee levee "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    for (typed, completed) in [(&["levee", "fin"][..], "findings\n"), (&["levee", "top", "--by", "con"], "conflicts\n")]
    {
        assert_eq!(lab::run("bash", [&["-c", script, LEVEE], typed].concat()).await.success(), completed);
    }
    assert_ends_quietly_on_a_closed_pipe(&["completions", "zsh"]);
}

pub fn assert_ends_quietly_on_a_closed_pipe(arguments: &[&str]) {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Command::new(LEVEE).args(arguments).stdin(Stdio::null()).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr)), (Some(0), "".into()), "{arguments:?}");
}
