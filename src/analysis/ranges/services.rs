//! Which Service holds each address and node port, and which held it lately.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::capped::push_capped;
use crate::kube::bitmap::Item;

/// Five times what Kubernetes is tested with. Past this, owners are unknown.
pub(crate) const MAX_SERVICES: usize = 50_000;
const MAX_CLAIMS: usize = 100_000;
const MAX_REMEMBERED: usize = 4096;

/// What a Service holds; absent if it is encrypted or unreadable.
pub(crate) type Holdings = Option<Box<[Item]>>;

struct Tenure {
    since: i64,
    owner: Arc<str>,
}

#[derive(Default)]
pub(crate) struct Services {
    /// They are known up to this revision; zero until they have been listed.
    pub(crate) through: i64,
    /// They have been listed, and the stream of commits keeps them current.
    pub(crate) followed: bool,
    all: HashMap<Arc<str>, Holdings>,
    unreadable: usize,
    overflowed: bool,
    claims: HashMap<Item, Tenure>,
    /// By item and the revision at which the claim ended.
    ended: BTreeMap<(Item, i64), Tenure>,
    ended_in_order: VecDeque<(Item, i64)>,
    /// Revisions that wrote a Service which could not be read.
    opaque_writes: VecDeque<i64>,

    version: u64,
}

impl Services {
    /// Every cluster has a Service; where there never was one, they are stored in another etcd.
    pub(crate) fn known(&self) -> bool {
        self.followed && self.version > 0 && self.unreadable == 0 && !self.overflowed
    }

    /// Changes whenever a Service's holdings do.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn replace(&mut self, listed: Vec<(Arc<str>, i64, Holdings)>, revision: i64) {
        let names: HashSet<&str> = listed.iter().map(|(name, ..)| &**name).collect();
        let gone: Vec<_> = self.all.keys().filter(|name| !names.contains(&***name)).cloned().collect();
        gone.iter().for_each(|name| self.remove(name, revision));
        self.overflowed = false;
        for (name, created, holdings) in listed {
            self.set(name, holdings, created, revision);
        }
        self.through = revision;
    }

    pub(crate) fn put(&mut self, name: Arc<str>, holdings: Holdings, revision: i64) {
        let readable = holdings.is_some();
        self.set(name, holdings, revision, revision);
        if !readable || self.overflowed {
            push_capped(&mut self.opaque_writes, revision, MAX_REMEMBERED);
        }
    }

    pub(crate) fn remove(&mut self, name: &str, revision: i64) {
        let Some(holdings) = self.all.remove(name) else { return };
        self.version += 1;
        self.unreadable -= usize::from(holdings.is_none());
        holdings.iter().flatten().for_each(|item| self.end(*item, name, revision));
    }

    pub(crate) fn holds(&self, item: Item) -> bool {
        self.claims.contains_key(&item)
    }

    /// Each item that is held, since which revision and by whom.
    pub(crate) fn claims(&self) -> impl Iterator<Item = (Item, i64, &str)> {
        self.claims.iter().map(|(item, claim)| (*item, claim.since, &*claim.owner))
    }

    /// The last Service to hold `item` between two revisions.
    pub(crate) fn owner(&self, item: Item, (from, to): (i64, i64)) -> Option<Arc<str>> {
        let ended = self.ended.range((item, from)..=(item, i64::MAX)).rev().map(|(_, claim)| claim);
        self.claims.get(&item).into_iter().chain(ended).find(|claim| claim.since <= to).map(|claim| claim.owner.clone())
    }

    pub(crate) fn may_have_held(&self, item: Item, (from, to): (i64, i64)) -> bool {
        let between = |revision: &i64| (from..=to).contains(revision);
        // While levee does not know the Services up to then, any of them may have.
        !self.followed
            || self.owner(item, (from, to)).is_some()
            || self.opaque_writes.iter().any(between)
            || to > self.through
    }

    fn set(&mut self, name: Arc<str>, holdings: Holdings, since: i64, revision: i64) {
        let before = self.all.get(&name);
        if before == Some(&holdings) {
            return;
        }
        let claims = self.claims.len() + holdings.as_ref().map_or(0, |items| items.len());
        if (before.is_none() && self.all.len() >= MAX_SERVICES) || claims > MAX_CLAIMS {
            self.overflowed = true;
            return;
        }
        self.version += 1;
        self.unreadable += usize::from(holdings.is_none());
        let items = holdings.clone().unwrap_or_default();
        if let Some(before) = self.all.insert(name.clone(), holdings) {
            self.unreadable -= usize::from(before.is_none());
            let dropped = before.iter().flatten().filter(|item| items.binary_search(item).is_err());
            dropped.for_each(|item| self.end(*item, &name, revision));
        }
        for item in items {
            if self.claims.get(&item).is_none_or(|claim| claim.owner != name) {
                self.claims.insert(item, Tenure { since, owner: name.clone() });
            }
        }
    }

    fn end(&mut self, item: Item, owner: &str, revision: i64) {
        if self.claims.get(&item).is_none_or(|claim| &*claim.owner != owner) {
            return;
        }
        self.ended.extend(self.claims.remove(&item).map(|claim| ((item, revision), claim)));
        if let Some(oldest) = push_capped(&mut self.ended_in_order, (item, revision), MAX_REMEMBERED) {
            self.ended.remove(&oldest);
        }
    }
}
