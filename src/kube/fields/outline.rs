//! Which fields make a value as large as it is.

use std::cmp::Reverse;

use super::error::Unreadable;
use super::node::Root;
use super::path::{self, PathStep};

const MAX_FIELDS: usize = 32;

/// The paths and sizes in bytes of the fields that are set, largest first. Only metadata, spec and status are opened,
/// and by one level, so the keys of `data` never show.
pub(crate) fn outline(value: &[u8]) -> Result<Vec<(String, usize)>, Unreadable> {
    let mut fields = Vec::new();
    for (name, node) in Root::read(value)?.members.into_sorted() {
        let members = if matches!(&*name, "metadata" | "spec" | "status") {
            node.members().into_sorted()
        } else {
            Default::default()
        };
        let step = PathStep::Member(name);
        if members.is_empty() {
            fields.push((vec![step], node));
        } else {
            fields.extend(members.into_iter().map(|(name, node)| (vec![step.clone(), PathStep::Member(name)], node)));
        }
    }
    fields.retain(|(_, node)| !node.is_unset());
    fields.sort_by_cached_key(|(_, node)| Reverse(node.size()));
    Ok(fields.iter().take(MAX_FIELDS).map(|(steps, node)| (path::render(steps), node.size())).collect())
}
