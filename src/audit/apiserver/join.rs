//! Finds the request behind a call to etcd: one for the same object that was being served at that moment.
//!
//! A request that changes nothing, or that the cache answers, can be under way at that moment too. Its sender is a
//! bystander, and is recognised over time because most of its requests coincide with no call to etcd.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::event::AuditEvent;
use super::request::{Action, Author, Caller, EtcdCall, ObjectHash};

const KEPT_SECONDS: i64 = 30;
/// Enough for the calls that still wait to be joined.
const KEPT_SECONDS_WHEN_FULL: i64 = 4;
const MAX_REQUESTS: usize = 12_000;
const MAX_OF_AN_OBJECT: usize = 2048;
/// A watch can bring a commit this long after its request was answered.
const WATCH_LAG: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct RequestIndex {
    objects: HashMap<ObjectHash, ObjectRequests>,
    callers: HashSet<Arc<Caller>>,
    count: usize,
    /// The second of the last pruning.
    pruned: i64,
    /// When requests had to be dropped. A call in that time may be theirs, so it names nobody.
    dropped: Option<(Timestamp, Timestamp)>,
    pub(super) apiserver_minor: Option<u32>,
}

#[derive(Default)]
struct ObjectRequests {
    requests: VecDeque<LoggedRequest>,
    /// A call had no request at all, so some client is not in the log.
    unexplained: bool,
}

struct LoggedRequest {
    caller: Arc<Caller>,
    audit_id: Box<str>,
    actions: &'static [Action],
    from: Timestamp,
    to: Timestamp,
    /// It was under way during a call to etcd.
    met: bool,
}

impl RequestIndex {
    pub(super) fn add(&mut self, event: &AuditEvent<'_>, now: Timestamp) {
        self.apiserver_minor = event.apiserver_minor().or(self.apiserver_minor);
        let (actions, to) = (event.actions(), event.stage_timestamp);
        if actions.is_empty() || (to.as_second() - now.as_second()).abs() > KEPT_SECONDS {
            return;
        }
        if std::mem::replace(&mut self.pruned, now.as_second()) != now.as_second() {
            self.prune(now);
        }
        let from = event.request_received_timestamp.unwrap_or(to);
        if self.count >= MAX_REQUESTS {
            let recent = self.dropped.filter(|(_, last)| to.as_second() - last.as_second() <= KEPT_SECONDS_WHEN_FULL);
            self.dropped = Some((recent.map_or(from, |(first, _)| first.min(from)), to));
            return;
        }
        let caller = event.caller();
        let caller = self.callers.get(&caller).cloned().unwrap_or_else(|| Arc::new(caller));
        self.callers.insert(caller.clone());
        let requests = &mut self.objects.entry(event.object()).or_default().requests;
        // Most objects have one request, and the default would make room for four.
        requests.reserve_exact(usize::from(requests.is_empty()));
        requests.push_back(LoggedRequest { caller, audit_id: event.audit_id(), actions, from, to, met: false });
        if requests.len() > MAX_OF_AN_OBJECT {
            requests.pop_front();
        } else {
            self.count += 1;
        }
    }

    fn prune(&mut self, now: Timestamp) {
        let kept = if self.count > MAX_REQUESTS / 2 { KEPT_SECONDS_WHEN_FULL } else { KEPT_SECONDS };
        self.objects.retain(|_, object| {
            object.requests.retain(|request| now.as_second() - request.to.as_second() <= kept);
            object.requests.shrink_to(object.requests.len() * 2);
            !object.requests.is_empty()
        });
        self.callers.retain(|caller| Arc::strong_count(caller) > 1);
        self.count = self.objects.values().map(|object| object.requests.len()).sum();
    }

    /// Calls must come in order of time, once their requests have had time to reach the log.
    pub(super) fn author(&mut self, call: &EtcdCall<'_>) -> Option<Author> {
        if self.dropped.is_some_and(|(first, last)| (first..=last).contains(&call.time)) {
            return None;
        }
        let during = |request: &LoggedRequest| (request.from..=request.to).contains(&call.time);
        let just_before = |request: &LoggedRequest| {
            let lag = Duration::try_from(call.time.duration_since(request.to));
            call.action.is_write() && !request.met && lag.is_ok_and(|lag| lag <= WATCH_LAG)
        };
        let has_any = |id: &ObjectHash| {
            let mut requests = self.objects.get(id).into_iter().flat_map(|object| &object.requests);
            requests.any(|request| request.actions.contains(&call.action) && (during(request) || just_before(request)))
        };
        let id = [call.object, call.collection].into_iter().find(has_any).unwrap_or(call.object);
        let object = self.objects.get_mut(&id)?;
        let (mut found, mut bystanders) = object.meet(call, during, usize::MAX);
        if found.is_empty() {
            (found, _) = object.meet(call, just_before, 1);
        }
        object.unexplained |= found.is_empty() && bystanders.is_empty();
        // While every write has a request, a sole candidate made this one, however many of its others changed nothing.
        if found.is_empty() && !object.unexplained && call.action.is_write() {
            found.append(&mut bystanders);
        }
        if found.len() > 1 {
            // A client's default field manager is its user agent.
            found.retain(|author| author.caller.user_agent.split('/').next() == call.manager);
        }
        found.pop().filter(|_| found.is_empty())
    }

    /// One for each of the resource's latest refused creates.
    pub(super) fn refused(&self, resource: ObjectHash, now: Timestamp) -> Vec<Arc<Caller>> {
        let requests = self.objects.get(&resource).into_iter().flat_map(|object| object.requests.iter().rev());
        let recent = requests.filter(|it| now.as_second() - it.to.as_second() <= KEPT_SECONDS);
        recent.filter(|it| it.actions == [Action::RefusedCreate]).take(64).map(|it| it.caller.clone()).collect()
    }
}

impl ObjectRequests {
    /// Marks up to `max` of each caller's requests that fit. Gives those callers: the likely authors, then the bystanders.
    fn meet(
        &mut self,
        call: &EtcdCall<'_>,
        fits: impl Fn(&LoggedRequest) -> bool,
        max: usize,
    ) -> (Vec<Author>, Vec<Author>) {
        let mut found: Vec<(Author, usize)> = Vec::new();
        for request in self.requests.iter_mut().filter(|it| it.actions.contains(&call.action) && fits(it)) {
            if let Some((known, count)) =
                found.iter_mut().find(|(known, _)| Arc::ptr_eq(&known.caller, &request.caller))
            {
                (known.audit_id, *count) = (None, *count + 1);
                request.met |= *count <= max;
            } else {
                found.push((Author { caller: request.caller.clone(), audit_id: Some(request.audit_id.clone()) }, 1));
                request.met = true;
            }
        }
        found.into_iter().map(|(author, _)| author).partition(|author| !self.is_bystander(&author.caller, call))
    }

    /// Whether many of the caller's earlier requests met no call to etcd, so that this one may meet it by chance.
    fn is_bystander(&self, caller: &Arc<Caller>, call: &EtcdCall<'_>) -> bool {
        let earlier = self.requests.iter().rev().filter(|request| {
            Arc::ptr_eq(&request.caller, caller) && request.to < call.time && request.actions.contains(&call.action)
        });
        let (all, met) = earlier.take(32).fold((0, 0), |(all, met), request| (all + 1, met + u32::from(request.met)));
        all - met >= 2 && met * 3 < all * 2
    }
}
