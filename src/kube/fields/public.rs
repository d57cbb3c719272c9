//! The part of a field path that anyone may see.

use std::sync::LazyLock;

use hashbrown::HashMap;

use super::schema::TABLE;
use crate::kube::key::Resource;

/// With no schema any member may be a map's key, so only what Kubernetes' conventions name is shown.
const CONVENTIONAL: [&str; 7] =
    ["spec", "spec.replicas", "status", "status.conditions", "status.observedGeneration", "status.phase", "data"];

/// The name of each built-in field, and whether some kind has a map by that name.
static IS_MAP: LazyLock<HashMap<&str, bool>> = LazyLock::new(|| {
    let mut names = HashMap::new();
    for field in TABLE.split([' ', '\n']).filter_map(|word| word.split_once('=')?.1.split(':').next()) {
        *names.entry(field.trim_end_matches(['[', ']', '{', '}'])).or_default() |= field.ends_with('}');
    }
    names.remove("");
    names
});

/// Cuts `path` before any map key or list item. It may be left empty.
pub(crate) fn public_path<'a>(resource: &str, path: &'a str) -> &'a str {
    let is_built_in = Resource::named(resource).group.is_none() && !Resource::OTHER.is(resource);
    let has_schema = is_built_in || path.starts_with("metadata.");
    let mut public = "";
    for name in path.split('[').next().unwrap_or_default().split('.') {
        let longer = &path[..public.len() + usize::from(!public.is_empty()) + name.len()];
        let Some(is_map) = IS_MAP.get(name).filter(|_| has_schema || CONVENTIONAL.contains(&longer)) else { break };
        public = longer;
        if *is_map {
            break;
        }
    }
    public
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_ends_before_the_first_name_that_somebody_chose() {
        for (resource, path, public) in [
            ("deployments", "spec.template.metadata.annotations.name", "spec.template.metadata.annotations"),
            ("pods", "metadata.labels[\"a.io/b\"]", "metadata.labels"),
            ("pods", "spec.containers[name=payroll].image", "spec.containers"),
            ("configmaps", "data.password", "data"),
            ("nodes", "status.capacity.pods", "status.capacity"),
            ("routes", "spec.#3.host", "spec"),
            ("widgets.example.io", "metadata.labels.name", "metadata.labels"),
            ("widgets.example.io", "spec.users.host.name", "spec"),
            ("widgets.example.io", "status.conditions[type=Ready].status", "status.conditions"),
            ("widgets.example.io", "status.conditions.name", "status.conditions"),
            ("widgets.example.io", "[\"é.spec\"]", ""),
            ("other", "users.host", ""),
        ] {
            assert_eq!(super::public_path(resource, path), public);
        }
    }
}
