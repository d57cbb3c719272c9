//! The routes that list things.

use super::query::Query;
use crate::kube::names::names_resource;
use crate::model::{
    ApiError, By, FindingList, GroupStats, KeyList, KeyRow, KeyStats, NamespaceList, Overview, RangeList, Rates,
    ResourceList, Snapshot, SpaceReply, WriterList, groups_by,
};

pub(super) fn overview(snapshot: &Snapshot) -> Overview {
    let version = env!("CARGO_PKG_VERSION").into();
    Overview { status: snapshot.status.clone(), version, total: snapshot.total.clone() }
}

pub(super) fn findings(snapshot: &Snapshot) -> FindingList {
    FindingList {
        findings: snapshot.findings.clone(),
        recent: snapshot.recent.clone(),
        silenced: snapshot.silenced.clone(),
        status: snapshot.status.clone(),
    }
}

pub(super) fn space(snapshot: &Snapshot) -> SpaceReply {
    SpaceReply { space: snapshot.space.clone(), status: snapshot.status.clone() }
}

pub(super) fn ranges(snapshot: &Snapshot) -> RangeList {
    RangeList { ranges: snapshot.ranges.clone(), status: snapshot.status.clone() }
}

pub(super) fn keys(snapshot: &Snapshot, query: &Query) -> Result<KeyList, ApiError> {
    let mut keys = snapshot.keys_by(query.by()?);
    keys.retain(|key| query.get("resource").is_none_or(|wanted| names_resource(wanted, &key.resource)));
    keys.retain(|key| query.get("namespace").is_none_or(|wanted| key.namespace.as_deref() == Some(wanted)));
    keys.truncate(query.limit()?);
    let share = share(snapshot, query.by()?, keys.iter().map(|key| &key.rates));
    Ok(rows(snapshot, keys, share))
}

/// The keys written most over their whole history, so that a storm that has ended still shows.
pub(super) fn heat(snapshot: &Snapshot, query: &Query) -> Result<KeyList, ApiError> {
    let area = |key: &KeyStats| key.history.iter().sum::<f32>();
    let mut keys: Vec<_> = snapshot.keys.iter().filter(|key| area(key) > 0.0).collect();
    keys.sort_by(|a, b| area(b).total_cmp(&area(a)).then_with(|| a.key.cmp(&b.key)));
    keys.truncate(query.limit()?);
    let (listed, all) = (keys.iter().map(|key| area(key)).sum::<f32>(), snapshot.total.history.iter().sum::<f32>());
    Ok(rows(snapshot, keys, fraction(listed.into(), all.into())))
}

pub(super) fn namespaces(snapshot: &Snapshot, query: &Query) -> Result<NamespaceList, ApiError> {
    let (namespaces, share) = groups(snapshot, &snapshot.namespaces, query)?;
    Ok(NamespaceList { namespaces, share, status: snapshot.status.clone() })
}

pub(super) fn resources(snapshot: &Snapshot, query: &Query) -> Result<ResourceList, ApiError> {
    let (resources, share) = groups(snapshot, &snapshot.resources, query)?;
    Ok(ResourceList { resources, share, status: snapshot.status.clone() })
}

pub(super) fn writers(snapshot: &Snapshot, query: &Query) -> Result<WriterList, ApiError> {
    if !matches!(query.by()?, By::Writes | By::Bytes | By::Size) {
        return Err(ApiError::new("by", "must be writes, bytes or size, since only commits have a writer"));
    }
    let (writers, share) = groups(snapshot, &snapshot.writers, query)?;
    Ok(WriterList { writers, share, status: snapshot.status.clone() })
}

fn groups(
    snapshot: &Snapshot,
    groups: &[GroupStats],
    query: &Query,
) -> Result<(Vec<GroupStats>, Option<f64>), ApiError> {
    let rows: Vec<_> = groups_by(groups, query.by()?).into_iter().take(query.limit()?).cloned().collect();
    let share = share(snapshot, query.by()?, rows.iter().map(|row| &row.rates));
    Ok((rows, share))
}

fn share<'a>(snapshot: &Snapshot, by: By, rows: impl Iterator<Item = &'a Rates>) -> Option<f64> {
    // Sizes do not add up, but the bytes written do.
    let amount = |rates: &Rates| if by == By::Size { By::Bytes } else { by }.measure(rates, 0);
    fraction(rows.map(amount).sum(), amount(&snapshot.total.rates))
}

/// A followed key counts other apiservers' writes too, and so can pass the total.
fn fraction(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| (part.abs() / whole).min(1.0))
}

fn rows(snapshot: &Snapshot, keys: Vec<&KeyStats>, share: Option<f64>) -> KeyList {
    let row = |key: &KeyStats| KeyRow {
        key: key.key.clone(),
        resource: key.resource.clone(),
        namespace: key.namespace.clone(),
        name: key.name.clone(),
        rates: key.rates,
        value_bytes: key.value_bytes,
        writes: key.writes,
        findings: snapshot
            .findings
            .iter()
            .filter(|f| f.key.as_ref() == Some(&key.key))
            .map(|f| f.kind.clone())
            .collect(),
        history: key.history.clone(),
    };
    KeyList { keys: keys.into_iter().map(row).collect(), share, status: snapshot.status.clone() }
}
