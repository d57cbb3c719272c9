//! etcd's own history, which is the judge of what each side was told.

use std::collections::{HashMap, HashSet};

use lab::grpc::Connection;
use lab::{Etcd, proto};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Commit {
    pub name: String,
    pub revision: u64,
}

/// What a watch delivered after a list at the revision `after`.
pub struct Segment {
    pub after: u64,
    pub events: Vec<Commit>,
}

pub struct History(Vec<Commit>);

impl History {
    pub async fn read(etcd: &Etcd) -> Self {
        let (connection, end) = (Connection::open(&etcd.url()).await, proto::put("/registry/end", ""));
        lab::wait_until("a last write", async || connection.call("KV/Put", &end).await.is_ok()).await;
        let (mut watch, mut commits) = (connection.stream("Watch/Watch", &[]).await, Vec::new());
        watch.send(&proto::watch("/registry/", 1));
        loop {
            for event in watch.next().await.expect("etcd's history").get_all(11) {
                let (key, revision) = (event.get(2).get(1).text(), event.get(2).get_int(3));
                if key == "/registry/end" {
                    return Self(commits);
                }
                commits.push(Commit { name: key.rsplit('/').next().unwrap().into(), revision });
            }
        }
    }

    pub fn check_writes(&self, sent: &[String], acknowledged: &[Commit]) -> Result<(), String> {
        let stored: HashSet<_> = self.0.iter().collect();
        if let Some(lost) = acknowledged.iter().find(|commit| !stored.contains(commit)) {
            return Err(format!("an acknowledged write is lost: {lost:?}"));
        }
        let mut left = HashMap::new();
        sent.iter().for_each(|name| *left.entry(name).or_insert(0) += 1);
        for commit in &self.0 {
            match left.get_mut(&commit.name) {
                Some(0) => return Err(format!("a write is repeated: {commit:?}")),
                Some(left) => *left -= 1,
                None => {}
            }
        }
        Ok(())
    }

    /// The events must be etcd's commits to names with this prefix, from the list on, each once and in order.
    pub fn check_watch(&self, prefix: &str, segment: &Segment) -> Result<(), String> {
        let mut due = self.0.iter().filter(|commit| commit.revision > segment.after && commit.name.starts_with(prefix));
        segment.events.iter().try_for_each(|event| match due.next() {
            Some(due) if due == event => Ok(()),
            due => Err(format!("a watch got {event:?} where {due:?} was due")),
        })
    }
}

#[test]
fn the_checks_catch_what_is_lost_or_repeated() {
    let commits = |revisions: &[u64]| -> Vec<_> {
        revisions.iter().map(|&revision| Commit { name: "a".into(), revision }).collect()
    };
    let (history, sent) = (History(commits(&[2, 3, 4])), vec!["a".to_owned(); 3]);
    assert_eq!(history.check_writes(&sent, &commits(&[2, 4])), Ok(()));
    assert!(history.check_writes(&sent, &commits(&[2, 5])).unwrap_err().contains("lost"));
    assert!(history.check_writes(&sent[1..], &[]).unwrap_err().contains("repeated"));
    let watch = |revisions| history.check_watch("a", &Segment { after: 1, events: commits(revisions) }).is_ok();
    assert_eq!(
        [&[2, 3, 4][..], &[3, 4], &[2, 4], &[2, 2, 3], &[2, 4, 3]].map(watch),
        [true, false, false, false, false]
    );
}
