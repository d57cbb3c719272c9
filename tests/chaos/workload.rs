//! What each apiserver is asked to do: write twelve resources once a second, and watch them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lab::User;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::history::{Commit, Segment};

/// The apiserver has an etcd client, and so a connection to levee, for each. It does not cache Events.
pub const RESOURCES: [&str; 12] = [
    "/api/v1/namespaces/default/configmaps",
    "/api/v1/namespaces/default/secrets",
    "/api/v1/namespaces/default/serviceaccounts",
    "/api/v1/namespaces/default/endpoints",
    "/api/v1/namespaces/default/events",
    "/api/v1/nodes",
    "/apis/coordination.k8s.io/v1/namespaces/default/leases",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles",
    "/apis/rbac.authorization.k8s.io/v1/clusterroles",
    "/apis/policy/v1/namespaces/default/poddisruptionbudgets",
    "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies",
    "/apis/apps/v1/namespaces/default/controllerrevisions",
];

/// One create of each resource.
#[derive(Clone)]
pub struct Round {
    pub started: Instant,
    pub failed: usize,
}

#[derive(Default)]
pub struct Record {
    pub rounds: Vec<Round>,
    /// The name of the object, for each write that was sent.
    pub sent: Vec<String>,
    pub acknowledged: Vec<Commit>,
    /// Names that were new, and yet were said to exist: the create reached etcd twice.
    pub created_twice: Vec<String>,
    /// For each resource. A new segment begins when the apiserver makes its client list again.
    pub watches: [Vec<Segment>; RESOURCES.len()],
}

pub struct Side {
    pub name: &'static str,
    pub record: Mutex<Record>,
    user: User,
    next_round: AtomicUsize,
}

/// Names start with this, so that a key in etcd gives its resource.
pub fn name_prefix(resource: usize) -> String {
    format!("chaos-{resource}-")
}

impl Side {
    pub fn start(name: &'static str, user: User, writers: &mut JoinSet<()>, watchers: &mut JoinSet<()>) -> Arc<Self> {
        let side = Arc::new(Self { name, record: Mutex::default(), user, next_round: AtomicUsize::new(0) });
        (0..RESOURCES.len()).for_each(|resource| _ = watchers.spawn(side.clone().watch(resource)));
        writers.spawn(side.clone().write());
        side
    }

    /// Rounds do not wait for one another, so both sides make the same number of attempts whatever happens.
    async fn write(self: Arc<Self>) {
        let mut rounds = JoinSet::new();
        loop {
            let side = self.clone();
            rounds.spawn(async move {
                let round = side.round().await;
                side.record.lock().unwrap().rounds.push(round);
            });
            tokio::time::sleep(Duration::from_secs(1)).await;
            std::iter::from_fn(|| rounds.try_join_next()).for_each(Result::unwrap);
        }
    }

    pub async fn round(&self) -> Round {
        let (started, number) = (Instant::now(), self.next_round.fetch_add(1, Ordering::Relaxed));
        let created = join_all((0..RESOURCES.len()).map(async |resource| {
            let (path, name) = (RESOURCES[resource], format!("{}{}-{number}", name_prefix(resource), self.name));
            let created = self.send(&name, self.user.post(&format!("{path}?timeout=3s"), &object(path, &name))).await;
            if created && (number + resource) % 4 == 0 {
                let label = json!({"metadata": {"labels": {"patched": "yes"}}});
                self.send(&name, self.user.patch(&format!("{path}/{name}?timeout=3s"), &label)).await;
            }
            created
        }))
        .await;
        Round { started, failed: created.iter().filter(|created| !**created).count() }
    }

    async fn send(&self, name: &str, request: impl Future<Output = lab::Reply>) -> bool {
        self.record.lock().unwrap().sent.push(name.into());
        let reply = request.await;
        assert!(!matches!(reply.status, 400 | 422), "{}", reply.text);
        let mut record = self.record.lock().unwrap();
        record.acknowledged.extend(reply.is_ok().then(|| commit(&reply.json())));
        record.created_twice.extend((reply.json()["reason"] == "AlreadyExists").then(|| name.into()));
        reply.is_ok()
    }

    /// As an informer does: it resumes from its last event, and lists again only when told that it must.
    async fn watch(self: Arc<Self>, resource: usize) {
        let (path, mut position) = (RESOURCES[resource], None);
        loop {
            if position.is_none() {
                let list = self.user.get(&format!("{path}?limit=1&timeout=3s")).await;
                position = list.is_ok().then(|| commit(&list.json()).revision);
                let segment = position.map(|after| Segment { after, events: Vec::new() });
                self.record.lock().unwrap().watches[resource].extend(segment);
            }
            if let Some(from) = position
                && let Ok(mut watch) = self.user.try_watch(path, &from.to_string()).await
            {
                while let Some(event) = watch.next().await {
                    if event["type"] == "ERROR" {
                        position = position.filter(|_| event["object"]["code"] != 410);
                        break;
                    }
                    let event = commit(&event["object"]);
                    position = Some(event.revision);
                    if event.name.starts_with(&name_prefix(resource)) {
                        self.record.lock().unwrap().watches[resource].last_mut().unwrap().events.push(event);
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    }

    /// The finished rounds that began at `since` or later, in order.
    pub fn rounds_since(&self, since: Instant) -> Vec<Round> {
        let record = self.record.lock().unwrap();
        let mut rounds: Vec<_> = record.rounds.iter().filter(|round| round.started >= since).cloned().collect();
        rounds.sort_by_key(|round| round.started);
        rounds
    }

    /// How long after `since` three rounds in a row began in which every create succeeded.
    pub fn recovery(&self, since: Instant) -> Option<Duration> {
        let rounds = self.rounds_since(since);
        let unbroken = |three: &[Round]| three[2].started - three[0].started < Duration::from_secs(3);
        let good = rounds.windows(3).find(|three| unbroken(three) && three.iter().all(|round| round.failed == 0));
        good.map(|three| three[0].started - since)
    }

    pub fn last_acknowledged(&self) -> u64 {
        self.record.lock().unwrap().acknowledged.iter().map(|commit| commit.revision).max().unwrap_or(0)
    }

    pub fn has_watched_past(&self, revision: u64) -> bool {
        let reached = |segment: &Segment| segment.events.last().is_some_and(|event| event.revision > revision);
        self.record.lock().unwrap().watches.iter().all(|segments| segments.last().is_some_and(reached))
    }

    pub fn lists(&self) -> usize {
        self.record.lock().unwrap().watches.iter().map(Vec::len).sum()
    }
}

fn object(path: &str, name: &str) -> Value {
    let mut object = match path.rsplit('/').next() {
        // Large enough to need levee's budget for requests.
        Some("configmaps") => json!({"data": {"filler": "x".repeat(20_000)}}),
        Some("events") => json!({"involvedObject": {"namespace": "default"}}),
        Some("networkpolicies") => json!({"spec": {"podSelector": {}}}),
        Some("controllerrevisions") => json!({"data": {}}),
        _ => json!({}),
    };
    object["metadata"] = json!({"name": name});
    object
}

fn commit(object: &Value) -> Commit {
    let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default();
    Commit { name: field("name").into(), revision: field("resourceVersion").parse().expect("a resourceVersion") }
}
