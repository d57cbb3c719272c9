//! Recent requests by subject and caller, in bounded memory.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::event::Event;
use super::{Caller, Query};
use crate::kube::key::{Resource, printable};

/// Counts are kept for this period and the one before it.
const PERIOD_SECONDS: i64 = 40;
const MAX_SUBJECTS: usize = 3500;
const MAX_CALLERS_OF_A_SUBJECT: usize = 8;
const MAX_IDENTITIES: usize = 1024;
const MAX_TEXT: usize = 200;

/// A user and a user agent.
type Identity = Arc<(String, String)>;

#[derive(Default)]
pub(super) struct Tally {
    /// Subjects are kept as hashes, so that long names cost nothing.
    hasher: foldhash::quality::RandomState,
    periods: [Period; 2],
}

#[derive(Default)]
struct Period {
    number: i64,
    subjects: HashMap<u64, Vec<(Identity, u32)>>,
    identities: HashSet<Identity>,
}

impl Tally {
    pub(super) fn add(&mut self, event: &Event<'_>, now: Timestamp) {
        let number = period_of(event.stage_timestamp.min(now));
        if event.actions().is_empty() || number < period_of(now) - 1 {
            return;
        }
        let period = &mut self.periods[usize::from(number % 2 == 0)];
        if period.number != number {
            *period = Period { number, ..Period::default() };
        }
        let identity = period.identity(&event.user(), &event.user_agent);
        let object = &event.object_ref;
        let [group, namespace, name] = [&object.api_group, &object.namespace, &object.name]
            .map(|part| Some(&**part).filter(|part| !part.is_empty()));
        // The log puts a Namespace inside itself, and its key in etcd does not.
        let namespace = namespace.filter(|_| group.is_some() || object.resource != "namespaces");
        // Keys in etcd hold the group of a custom resource but not of a built-in one, and `*.k8s.io` may be either.
        let groups: &[_] = match group {
            Some(name) if name.ends_with(".k8s.io") => &[group, None],
            Some(name) if name.contains('.') => &[group],
            _ => &[None],
        };
        let mut scopes = vec![(None, None), (namespace, None), (namespace, name)];
        scopes.dedup();
        for &action in event.actions() {
            for (&group, &(namespace, name)) in
                groups.iter().flat_map(|group| scopes.iter().map(move |scope| (group, scope)))
            {
                let resource = Resource { plural: &object.resource, group };
                period.count(self.hasher.hash_one(Query { action, resource, namespace, name }), &identity);
            }
        }
    }

    pub(super) fn who(&self, query: Query<'_>, now: Timestamp) -> Vec<Caller> {
        let subject = self.hasher.hash_one(query);
        let recent = self.periods.iter().filter(|period| (0..=1).contains(&(period_of(now) - period.number)));
        let mut totals: HashMap<&Identity, u32> = HashMap::default();
        for (identity, requests) in recent.filter_map(|period| period.subjects.get(&subject)).flatten() {
            *totals.entry(identity).or_default() += requests;
        }
        let most = totals.values().copied().max().unwrap_or(0);
        let mut callers: Vec<_> = (totals.into_iter().filter(|(_, requests)| *requests >= most.div_ceil(20)))
            .map(|(identity, requests)| Caller { user: identity.0.clone(), user_agent: identity.1.clone(), requests })
            .collect();
        callers.sort_by(|a, b| (b.requests, &a.user, &a.user_agent).cmp(&(a.requests, &b.user, &b.user_agent)));
        callers
    }
}

impl Period {
    fn identity(&mut self, user: &str, user_agent: &str) -> Identity {
        let safe = |text: &str| printable(&text.as_bytes()[..text.floor_char_boundary(MAX_TEXT)]).into_owned();
        // The rest of a Kubernetes user agent is the platform and a commit.
        let identity = (safe(user), safe(user_agent.split(" (").next().unwrap_or_default()));
        if let Some(known) = self.identities.get(&identity) {
            return known.clone();
        }
        while self.identities.len() >= MAX_IDENTITIES {
            self.forget_the_quiet();
        }
        let identity = Arc::new(identity);
        self.identities.insert(identity.clone());
        identity
    }

    fn count(&mut self, subject: u64, identity: &Identity) {
        while self.subjects.len() >= MAX_SUBJECTS && !self.subjects.contains_key(&subject) {
            self.forget_the_quiet();
        }
        let callers = self.subjects.entry(subject).or_default();
        if let Some((_, requests)) = callers.iter_mut().find(|(known, _)| Arc::ptr_eq(known, identity)) {
            *requests += 1;
        } else if callers.len() < MAX_CALLERS_OF_A_SUBJECT {
            callers.push((identity.clone(), 1));
        } else {
            discount(callers);
        }
    }

    fn forget_the_quiet(&mut self) {
        self.subjects.retain(|_, callers| {
            discount(callers);
            !callers.is_empty()
        });
        self.identities.retain(|identity| Arc::strong_count(identity) > 1);
    }
}

/// Misra and Gries: taking one from every count makes room and never loses a frequent caller.
fn discount(callers: &mut Vec<(Identity, u32)>) {
    callers.retain_mut(|(_, requests)| {
        *requests -= 1;
        *requests > 0
    });
}

fn period_of(time: Timestamp) -> i64 {
    time.as_second().div_euclid(PERIOD_SECONDS)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::audit::apiserver::Action;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + second).unwrap()
    }

    fn add(tally: &mut Tally, user: &str, (verb, code): (&str, u16), object: Value, more: Value) {
        let mut event = json!({
            "stage": "ResponseComplete", "verb": verb, "stageTimestamp": at(0), "user": {"username": user},
            "userAgent": "tool/v1 (linux/amd64) kubernetes/abc", "objectRef": object, "responseStatus": {"code": code},
        });
        event.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        tally.add(&serde_json::from_str(&event.to_string()).unwrap(), at(1));
    }

    fn users(
        tally: &Tally,
        action: Action,
        resource: &str,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> Vec<String> {
        let query = Query { action, resource: Resource::named(resource), namespace, name };
        tally.who(query, at(1)).into_iter().map(|caller| caller.user).collect()
    }

    #[test]
    fn callers_are_found_by_the_names_that_etcd_keys_have() {
        let mut tally = Tally::default();
        let object = |resource, group| json!({"resource": resource, "apiGroup": group, "namespace": "ns", "name": "x"});
        add(&mut tally, "a", ("patch", 200), object("deployments", "apps"), Value::Null);
        add(&mut tally, "b", ("update", 409), object("leases", "coordination.k8s.io"), Value::Null);
        add(
            &mut tally,
            "c",
            ("create", 201),
            object("widgets", "example.io"),
            json!({"impersonatedUser": {"username": "z"}}),
        );
        add(&mut tally, "d", ("create", 403), object("services", ""), Value::Null);
        add(&mut tally, "e", ("get", 404), json!({"resource": "nodes", "name": "n"}), Value::Null);
        add(&mut tally, "f", ("list", 200), json!({"resource": "pods"}), Value::Null);
        assert_eq!(users(&tally, Action::Write, "deployments", Some("ns"), Some("x")), ["a"]);
        assert_eq!(users(&tally, Action::Write, "leases", Some("ns"), None), ["b"]);
        assert_eq!(users(&tally, Action::Create, "widgets.example.io", None, None), ["c as z"]);
        assert_eq!(users(&tally, Action::RefusedCreate, "services", None, None), ["d"]);
        assert_eq!(users(&tally, Action::Miss, "nodes", None, Some("n")), ["e"]);
        assert_eq!(users(&tally, Action::List, "pods", None, None), ["f"]);
        assert!(users(&tally, Action::Write, "services", None, None).is_empty());
        assert!(users(&tally, Action::Write, "deployments", Some("ns"), Some("y")).is_empty());

        let query = Query { action: Action::List, resource: Resource::named("pods"), namespace: None, name: None };
        assert_eq!(tally.who(query, at(60))[0].to_string(), "f (tool/v1)");
        assert_eq!(tally.who(query, at(80)), []);
    }

    #[test]
    fn requests_that_store_nothing_or_are_old_name_nobody() {
        let mut tally = Tally::default();
        let pod = json!({"resource": "pods"});
        add(&mut tally, "a", ("patch", 200), pod.clone(), json!({"requestURI": "/api/v1/pods/x?dryRun=All"}));
        add(&mut tally, "b", ("patch", 200), pod.clone(), json!({"stage": "RequestReceived"}));
        add(&mut tally, "c", ("patch", 200), pod.clone(), json!({"stageTimestamp": at(-300)}));
        add(&mut tally, "d", ("patch", 403), pod, Value::Null);
        add(&mut tally, "e", ("create", 201), json!({"resource": "pods", "subresource": "exec"}), Value::Null);
        assert!(users(&tally, Action::Write, "pods", None, None).is_empty());
    }

    #[test]
    fn reads_that_the_cache_answers_name_nobody() {
        for (verb, resource, query, reaches_etcd) in [
            ("list", "pods", "limit=500&resourceVersion=0", false),
            ("list", "pods", "limit=500&resourceVersion=", true),
            ("list", "pods", "resourceVersion=0&continue=abc", true),
            ("list", "pods", "resourceVersion=70&resourceVersionMatch=Exact", true),
            ("list", "events", "resourceVersion=0", true),
            ("get", "nodes", "resourceVersion=0&timeout=10s", false),
            ("get", "nodes", "resourceVersion=70", false),
            ("get", "nodes", "timeout=10s", true),
        ] {
            let (action, code) = if verb == "get" { (Action::Miss, 404) } else { (Action::List, 200) };
            let (mut tally, uri) = (Tally::default(), json!({"requestURI": format!("/api/v1/{resource}?{query}")}));
            add(&mut tally, "a", (verb, code), json!({"resource": resource}), uri);
            assert_eq!(users(&tally, action, resource, None, None) == ["a"], reaches_etcd, "{verb} {resource} {query}");
        }
    }

    #[test]
    fn the_writer_of_a_namespace_is_found() {
        let mut tally = Tally::default();
        let object = json!({"resource": "namespaces", "namespace": "x", "name": "x"});
        add(&mut tally, "a", ("patch", 200), object, Value::Null);
        assert_eq!(users(&tally, Action::Write, "namespaces", None, Some("x")), ["a"]);
    }

    #[test]
    fn a_busy_caller_is_found_in_a_crowd_that_fills_the_tables() {
        let mut tally = Tally::default();
        for n in 0..12_000 {
            let name = if n > 6000 && n % 4 == 0 { "hot".to_owned() } else { format!("n{n}") };
            add(&mut tally, &name, ("update", 200), json!({"resource": "nodes", "name": name}), Value::Null);
            assert!(
                tally.periods.iter().all(|p| p.subjects.len() <= MAX_SUBJECTS && p.identities.len() <= MAX_IDENTITIES)
            );
        }
        assert_eq!(users(&tally, Action::Write, "nodes", None, Some("hot")), ["hot"]);
        assert_eq!(users(&tally, Action::Write, "nodes", None, None), ["hot"]);
    }
}
