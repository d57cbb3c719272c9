//! Finds which items of two lists are the same item.

use foldhash::{HashMap, HashMapExt, HashSet};

use super::node::{FieldNode, NodeMap};
use super::path::{PathStep, name_is_credential};

/// Fields that identify an item, likeliest first.
const KEYS: [&str; 11] =
    ["name", "type", "key", "uid", "id", "mountPath", "devicePath", "containerPort", "port", "ip", "topologyKey"];

/// With more changed items than this, matching them would cost megabytes.
const MAX_PAIRS: usize = 1024;
/// Beside one of these, `key` is a label's name. Elsewhere it might be a credential.
const SELECTOR_FIELDS: [&str; 2] = ["operator", "effect"];

/// Two lists without the items that they share.
pub(super) struct Leftovers<'a> {
    pub(super) old: Vec<(usize, FieldNode<'a>)>,
    pub(super) new: Vec<(usize, FieldNode<'a>)>,
    /// For each item of the new list, where the same one is in the old.
    pub(super) origins: Vec<Option<usize>>,
}

pub(super) struct Pair<'a> {
    pub(super) step: PathStep<'a>,
    pub(super) old: Option<FieldNode<'a>>,
    pub(super) new: Option<FieldNode<'a>>,
}

impl<'a> Leftovers<'a> {
    pub(super) fn of(old: &[FieldNode<'a>], new: &[FieldNode<'a>]) -> Self {
        let mut origins: Vec<_> = (0..new.len()).map(|at| (old.get(at) == new.get(at)).then_some(at)).collect();
        // Items that moved, with the first of several equal ones on top.
        let mut moved: HashMap<&FieldNode, Vec<usize>> = HashMap::new();
        for (at, item) in old.iter().enumerate().rev().filter(|(at, item)| new.get(*at) != Some(item)) {
            moved.entry(item).or_default().push(at);
        }
        let mut added = Vec::new();
        for (at, (item, origin)) in new.iter().zip(&mut origins).enumerate().filter(|(_, (_, origin))| origin.is_none())
        {
            *origin = moved.get_mut(item).and_then(Vec::pop);
            if origin.is_none() {
                added.push((at, item.clone()));
            }
        }
        let mut gone: Vec<_> =
            moved.into_iter().flat_map(|(item, places)| places.into_iter().map(|at| (at, item.clone()))).collect();
        gone.sort_by_key(|(at, _)| *at);
        Self { old: gone, new: added, origins }
    }

    /// Pairs the leftovers by a field that tells them apart, if they have one, and completes `origins`.
    pub(super) fn pair_by_key(&mut self) -> Option<Vec<Pair<'a>>> {
        if self.old.len().max(self.new.len()) > MAX_PAIRS {
            return None;
        }
        let open = |items: &[(usize, FieldNode<'a>)]| -> Option<Vec<NodeMap<'a>>> {
            items.iter().map(|(_, item)| key_fields(item)).collect()
        };
        let (old, new) = (open(&self.old)?, open(&self.new)?);
        let (field, old_keys, new_keys) =
            KEYS.into_iter().find_map(|field| Some((field, distinct(&old, field)?, distinct(&new, field)?)))?;
        let names_a_label = |item: &NodeMap| SELECTOR_FIELDS.iter().any(|field| item.get(field).is_some());
        let shown = matches!(field, "name" | "type") || (field == "key" && old.iter().chain(&new).all(names_a_label));
        let refers_to_token =
            |item: &NodeMap| item.get("kind").and_then(FieldNode::text).is_some_and(|kind| name_is_credential(&kind));
        let shown = shown && !old.iter().chain(&new).any(refers_to_token);
        let step = |value: &FieldNode<'a>| PathStep::Item { field, value: value.clone(), shown };

        let mut unpaired: HashMap<_, _> = old_keys.iter().copied().zip(&self.old).collect();
        let mut pairs = Vec::new();
        for (key, (at, item)) in new_keys.into_iter().zip(&self.new) {
            let before = unpaired.remove(key);
            *self.origins.get_mut(*at)? = before.map(|(at, _)| *at);
            pairs.push(Pair { step: step(key), old: before.map(|(_, item)| item.clone()), new: Some(item.clone()) });
        }
        let removed = old_keys.iter().filter_map(|key| unpaired.get_key_value(key));
        pairs.extend(removed.map(|(key, (_, item))| Pair { step: step(key), old: Some(item.clone()), new: None }));
        Some(pairs)
    }

    /// Pairs leftover objects that took each other's place.
    pub(super) fn pair_by_position(&self) -> Option<Vec<Pair<'a>>> {
        let pair = |((old_at, old), (at, new)): (&(usize, FieldNode<'a>), &(usize, FieldNode<'a>))| {
            let same_place = old_at == at && !new.members().all().is_empty();
            same_place.then(|| Pair { step: PathStep::Index(*at), old: Some(old.clone()), new: Some(new.clone()) })
        };
        (self.old.len() == self.new.len()).then(|| self.old.iter().zip(&self.new).map(pair).collect())?
    }

    pub(super) fn reordered(&self) -> bool {
        !self.origins.iter().flatten().is_sorted()
    }
}

fn key_fields<'a>(item: &FieldNode<'a>) -> Option<NodeMap<'a>> {
    let mut members = item.members().into_sorted();
    members.retain(|(name, _)| KEYS.contains(&&**name) || SELECTOR_FIELDS.contains(&&**name) || name == "kind");
    (!members.is_empty()).then(|| NodeMap::distinct(members))
}

/// The value of `field` in each item, if each has one of its own.
fn distinct<'m, 'a>(items: &'m [NodeMap<'a>], field: &str) -> Option<Vec<&'m FieldNode<'a>>> {
    let mut seen = HashSet::default();
    items.iter().map(|item| item.get(field).filter(|key| !key.is_unset() && seen.insert(*key))).collect()
}
