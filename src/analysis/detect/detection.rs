//! What a detector reports besides its evidence, and what the tracker gets.

use super::flow::Flow;
use super::open::Cause;
use super::remedy::Remedy;
use super::words::{clause, list, object, objects, texts};
use crate::analysis::ranges::Pool;
use crate::analysis::table::Id;
use crate::analysis::traffic::{Key, Names};
use crate::model::{Finding, NamedRange, Severity};

/// With the kind, `resource`, `namespace` and `key` are the finding's identity.
#[derive(Debug, Default)]
pub(crate) struct Detection {
    pub(crate) resource: String,
    pub(crate) namespace: Option<String>,
    pub(crate) key: Option<String>,
    /// The key's row in the traffic table.
    pub(crate) row: Option<Id>,
    /// The key as a sentence names it.
    pub(crate) object: String,
    /// Where most of a resource's traffic is. A silence for that namespace applies, unless the quota is at stake.
    pub(crate) main_namespace: Option<String>,
    pub(crate) cause: Cause,
    /// When a kind has too many findings, the heaviest are kept.
    pub(crate) weight: f64,
    /// Absent if the trouble is a state and not traffic.
    pub(crate) flow: Option<Flow>,
    /// Absent if it follows from the cost. With no cost either, it is a warning.
    pub(crate) severity: Option<Severity>,
    /// The object that owns these objects or that they follow, as `Kind/name`; the kind may be empty.
    pub(crate) owner: Option<String>,
    /// The rows of a finding about several keys.
    pub(crate) members: Vec<Id>,
    pub(crate) fields: Vec<String>,
    pub(crate) writers: Vec<String>,
    pub(crate) ranges: Vec<NamedRange>,
    pub(crate) remedy: Remedy,
}

/// A finding that is true now, in words and as it was detected.
#[derive(Debug)]
pub(crate) struct Candidate {
    /// Its kind's place in the table of kinds.
    pub(crate) rank: usize,
    pub(crate) finding: Finding,
    pub(crate) detection: Detection,
}

impl Detection {
    pub(super) fn of_group(names: &Names) -> Self {
        let object = objects(&names.resource).to_owned() + &clause(" in namespace ", &names.namespace);
        Self { resource: names.resource.clone(), namespace: names.namespace.clone(), object, ..Self::default() }
    }

    pub(super) fn of_key(key: &Key) -> Self {
        let service = key.names.name.as_ref().filter(|_| key.names.resource == "endpoints");
        let owner = key.changes.meta().and_then(|meta| meta.owner).or(service.map(|name| format!("Service/{name}")));
        let (shown, row) = (Some(key.shown.clone()), Some(key.id));
        Self { key: shown, row, object: object(key), owner, ..Self::of_group(&key.names) }
    }

    /// Ends in a checksum of the identity. A quota keeps its finding whichever resource is filling it.
    pub(super) fn id(&self, kind: &str) -> String {
        let mut sum = flate2::Crc::new();
        if self.cause != Cause::Quota {
            let parts = [Some(&self.resource), self.namespace.as_ref(), self.key.as_ref()];
            sum.update(parts.map(|part| part.map_or("", String::as_str)).join("\n").as_bytes());
        }
        format!("{kind}-{:08x}", sum.sum())
    }

    /// Filed under the key of the first range. `others` are ranges that the cluster does not use.
    pub(super) fn of_ranges(pools: &[&Pool], others: impl IntoIterator<Item = NamedRange>) -> Self {
        let named: Vec<_> = pools.iter().map(|pool| NamedRange::new(&pool.name, pool.range)).collect();
        Self {
            resource: "ranges".into(),
            key: pools.first().map(|pool| pool.key.clone()),
            object: list(&texts(named.iter().map(|it| format!("{} ({})", it.name, it.range))), named.len()),
            ranges: named.into_iter().chain(others).collect(),
            ..Self::default()
        }
    }
}
