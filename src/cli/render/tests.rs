//! Snapshots of what `findings`, `ranges` and `explain` print. `INSTA_UPDATE=always` renews them.

use super::Document;
use crate::admin::api::fixture::{self, get, get_from};
use crate::cli::{explain, findings, ranges};
use crate::model::{ReplayProgress, Source, Unavailable};

pub(crate) fn printed(build: impl FnOnce(&mut Document)) -> String {
    let mut page = Document::new(100);
    build(&mut page);
    page.lines.iter().map(|line| format!("{line}\n")).collect()
}

#[test]
fn findings_say_what_who_and_what_to_do() {
    insta::assert_snapshot!(printed(|page| findings::write(page, &get("findings"), false)));
}

#[test]
fn a_quiet_watch_says_what_it_cannot_see() {
    let mut snapshot = fixture::empty(Source::Watch);
    let blind = |kind: &str| Unavailable { kind: kind.into(), reason: "a watch sees no reads".into() };
    snapshot.status.unavailable = vec![blind("miss_storm"), blind("list_storm")];
    snapshot.status.replay =
        Some(ReplayProgress { first_revision: 1, last_revision: 9000, revision: 1200, done: false });
    insta::assert_snapshot!(printed(|page| findings::write(page, &get_from(&snapshot, "findings"), false)));
}

#[test]
fn ranges_show_use_changes_and_findings() {
    insta::assert_snapshot!(printed(|page| ranges::write(page, &get("ranges"), Some(&get("findings")), 5)));
}

#[test]
fn each_sort_of_key_is_explained() {
    let keys = ["cluster/default/prod", "ranges/serviceips", "node/10.0.0.11", "cm/shop/it's $(here)", "cm/prod"];
    let pages = keys.map(|key| printed(|page| explain::write(page, &get(&format!("key?key={key}")), 5)));
    insta::assert_snapshot!(pages.join("\n========\n\n"));
}

/// The analysis escapes such text, but the commands do not rely on what answers them.
#[test]
fn escape_sequences_in_a_reply_stay_text() {
    let reply = get::<serde_json::Value>("key?key=cluster/default/prod").to_string();
    let hostile = r"\u001b[2J\u009b\u202e\r";
    let reply = ["prod", "/skip", "labeller"].iter().fold(reply, |reply, word| reply.replace(word, hostile));
    let text = printed(|page| explain::write(page, &serde_json::from_str(&reply).unwrap(), 5));
    assert!(text.contains(r"\x1b[2J\xc2\x9b\xe2\x80\xae\x0d"), "{text}");
    assert!(!text.replace('\n', "").contains(super::text::is_unsafe), "{text:?}");
}
