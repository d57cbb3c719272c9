//! The comparison itself, within limits on depth, work and the number of paths.

use std::hash::{BuildHasher, Hash};
use std::sync::LazyLock;

use super::change::{ChangeKind, Diff, Digits, FieldChange, Fingerprint};
use super::error::Unreadable;
use super::list::Leftovers;
use super::meta::Managers;
use super::node::{FieldNode, NodeMap, Opened, Root};
use super::path::{self, PathStep};
use super::timestamp::is_timestamp;

pub(super) const MAX_CHANGES: usize = 32;
const MAX_DEPTH: usize = 24;
/// Bytes that one diff may open, counting each level again. Past a limit, a change is reported where the walk stands.
const MAX_WORK: usize = 24 << 20;
/// What a member or an item costs beyond its bytes.
const WORK_PER_CHILD: usize = 512;

pub(crate) fn diff(old: &[u8], new: &[u8]) -> Result<Diff, Unreadable> {
    compare_values(old, new, true)
}

/// Cheaper, as it leaves managedFields unread.
pub(crate) fn diff_without_writer(old: &[u8], new: &[u8]) -> Result<Diff, Unreadable> {
    compare_values(old, new, false)
}

fn compare_values(old: &[u8], new: &[u8], finds_writer: bool) -> Result<Diff, Unreadable> {
    let (old, new) = (Root::read(old)?, Root::read(new)?);
    if old.protobuf_type != new.protobuf_type {
        return Err(Unreadable::Mismatched);
    }
    let mut walk = Walk { work_left: MAX_WORK, ..Walk::default() };
    let secret = new.protobuf_type.is_some_and(|(_, kind)| is_secret(kind));
    walk.members(&old.members, &new.members, if secret { Within::Secret } else { Within::Object })?;
    let writer = || Managers::of(&new.members).writer(&Managers::of(&old.members), &walk.written);
    let (writer, writer_stamped) = finds_writer.then(writer).flatten().unzip();
    Ok(Diff {
        omitted: walk.total - walk.changes.len(),
        only_timestamps: walk.total > 0 && walk.timestamps == walk.total,
        only_order: walk.reorders > 0 && walk.reorders + walk.timestamps == walk.total,
        changes: if walk.total == 0 { walk.bookkeeping } else { walk.changes },
        writer,
        writer_stamped: writer_stamped.flatten(),
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    Object,
    /// An object that only one side has.
    Lone,
    Secret,
    SecretData,
}

#[derive(Default)]
struct Walk<'a> {
    steps: Vec<PathStep<'a>>,
    work_left: usize,
    changes: Vec<FieldChange>,
    bookkeeping: Vec<FieldChange>,
    /// The paths in `changes` that the writer now owns.
    written: Vec<Vec<PathStep<'a>>>,
    total: usize,
    timestamps: usize,
    reorders: usize,
}

impl<'a> Walk<'a> {
    fn members(&mut self, old: &NodeMap<'a>, new: &NodeMap<'a>, within: Within) -> Result<(), Unreadable> {
        self.spend((old.all().len() + new.all().len()) * WORK_PER_CHILD);
        // Custom resources embed whole Secrets, and some are Secrets in all but name.
        let of_secret =
            |members: &NodeMap| members.get("kind").and_then(FieldNode::text).is_some_and(|kind| is_secret(&kind));
        let within =
            if within != Within::SecretData && (of_secret(old) || of_secret(new)) { Within::Secret } else { within };
        let kept = new.all().iter().map(|(name, node)| (name, old.get(name), Some(node)));
        let removed = old.all().iter().filter(|(name, _)| new.get(name).is_none());
        let all = kept.chain(removed.map(|(name, node)| (name, Some(node), None)));
        let mut differing: Vec<_> = all.filter(|(_, old, new)| old != new).collect();
        differing.sort_by_key(|(name, _, new)| (new.is_none(), *name));
        for (name, old, new) in differing {
            if within == Within::Lone && old.or(new).is_some_and(FieldNode::is_unset) {
                continue;
            }
            let hidden = within == Within::SecretData;
            self.steps.push(if hidden { PathStep::SecretKey(name.clone()) } else { PathStep::Member(name.clone()) });
            if hidden || name == "managedFields" || path::is_bookkeeping(&self.steps) {
                self.report(old, new, kind_of(old, new));
            } else {
                let holds_data = matches!(&**name, "data" | "stringData" | "encryptedData");
                let inner = match within {
                    Within::Secret if holds_data => Within::SecretData,
                    Within::Secret if name == "spec" || name == "template" => Within::Secret,
                    _ => Within::Object,
                };
                self.compare(old, new, inner)?;
            }
            self.steps.pop();
        }
        Ok(())
    }

    fn compare(
        &mut self,
        old: Option<&FieldNode<'a>>,
        new: Option<&FieldNode<'a>>,
        within: Within,
    ) -> Result<(), Unreadable> {
        let size = old.map_or(0, FieldNode::size) + new.map_or(0, FieldNode::size);
        if self.steps.len() >= MAX_DEPTH || !self.spend(size) {
            self.report(old, new, kind_of(old, new));
            return Ok(());
        }
        let reported = self.total;
        let is_map = matches!(old.or(new), Some(FieldNode::Map(..)));
        let lone = if within == Within::Object && !is_map { Within::Lone } else { within };
        // A side that is absent counts as empty, so that a first label is named like any other.
        match (old.map(open).transpose()?, new.map(open).transpose()?) {
            (Some(Opened::Object(old)), Some(Opened::Object(new))) => return self.members(&old, &new, within),
            (Some(Opened::Object(old)), None) => self.members(&old, &NodeMap::default(), lone)?,
            (None, Some(Opened::Object(new))) => self.members(&NodeMap::default(), &new, lone)?,
            _ if within == Within::SecretData => {}
            (Some(Opened::List(before)), Some(Opened::List(after))) => return self.items((old, new), &before, &after),
            (Some(Opened::List(before)), None) => self.items((old, new), &before, &[])?,
            (None, Some(Opened::List(after))) => self.items((old, new), &[], &after)?,
            _ => {}
        }
        if self.total == reported {
            self.report(old, new, kind_of(old, new));
        }
        Ok(())
    }

    fn items(
        &mut self,
        (old, new): (Option<&FieldNode<'a>>, Option<&FieldNode<'a>>),
        before: &[FieldNode<'a>],
        after: &[FieldNode<'a>],
    ) -> Result<(), Unreadable> {
        if !self.spend((before.len() + after.len()) * WORK_PER_CHILD) {
            self.report(old, new, kind_of(old, new));
            return Ok(());
        }
        let mut leftovers = Leftovers::of(before, after);
        let Some(pairs) = leftovers.pair_by_key().or_else(|| leftovers.pair_by_position()) else {
            let kind = kind_of(leftovers.old.first(), leftovers.new.first());
            self.report(old, new, kind);
            return Ok(());
        };
        if leftovers.reordered() {
            self.report(old, new, ChangeKind::Reordered);
        }
        for pair in pairs {
            self.steps.push(pair.step);
            match (pair.old.as_ref(), pair.new.as_ref()) {
                (old @ Some(_), new @ Some(_)) => self.compare(old, new, Within::Object)?,
                (old, new) => self.report(old, new, kind_of(old, new)),
            }
            self.steps.pop();
        }
        Ok(())
    }

    fn spend(&mut self, work: usize) -> bool {
        self.work_left = self.work_left.saturating_sub(work);
        self.work_left > 0
    }

    fn report(&mut self, old: Option<&FieldNode<'a>>, new: Option<&FieldNode<'a>>, kind: ChangeKind) {
        let bookkeeping = path::is_bookkeeping(&self.steps);
        // Even whether a Secret's value looks like a time is nobody's business.
        let timestamp = !matches!(self.steps.last(), Some(PathStep::SecretKey(_)))
            && old.into_iter().chain(new).all(|node| is_timestamp(&self.steps, node));
        if !bookkeeping {
            self.total += 1;
            self.timestamps += usize::from(timestamp);
            self.reorders += usize::from(kind == ChangeKind::Reordered);
            if self.changes.len() == MAX_CHANGES {
                return;
            }
            if kind != ChangeKind::Removed {
                self.written.push(self.steps.clone());
            }
        }
        let (path, place) = (path::render(&self.steps), fingerprint(&self.steps));
        let change = FieldChange {
            path,
            place,
            kind,
            timestamp,
            bookkeeping,
            digits: digits(old, new),
            old: fingerprint(old),
            new: fingerprint(new),
        };
        if bookkeeping { &mut self.bookkeeping } else { &mut self.changes }.push(change);
    }
}

fn open<'a>(node: &FieldNode<'a>) -> Result<Opened<'a>, Unreadable> {
    node.open().or_else(|error| if error == Unreadable::TooWide { Ok(Opened::Leaf) } else { Err(error) })
}

fn is_secret(kind: &str) -> bool {
    kind.ends_with("Secret")
}

fn kind_of<T>(old: Option<T>, new: Option<T>) -> ChangeKind {
    match (old, new) {
        (None, _) => ChangeKind::Added,
        (_, None) => ChangeKind::Removed,
        _ => ChangeKind::Changed,
    }
}

/// Kubernetes leaves out a count of zero.
fn digits(old: Option<&FieldNode<'_>>, new: Option<&FieldNode<'_>>) -> Digits {
    let parts = |node: Option<&FieldNode<'_>>| {
        let text = node.map_or(Some("0".into()), FieldNode::scalar)?;
        let mut runs = text.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty());
        let number = runs.next()?.parse::<u64>().ok().filter(|_| runs.next().is_none());
        Some((text.replace(|c: char| c.is_ascii_digit(), ""), number))
    };
    match parts(old).zip(parts(new)).filter(|(old, new)| old.0 == new.0) {
        Some(((_, Some(old)), (_, Some(new)))) if old.abs_diff(new) == 1 => Digits::Step,
        Some(_) => Digits::Only,
        None => Digits::NotOnly,
    }
}

fn fingerprint(of: impl Hash) -> Fingerprint {
    static KEY: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
    Fingerprint(KEY.hash_one(of))
}
