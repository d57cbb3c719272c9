//! A rule's `owner` and `fields`, which narrow it to the writes of one culprit.

use super::key_pattern::glob;
use super::names::{ResourceName, is_form_of};

/// Whether `typed`, which is `KIND/NAME` or a name alone, names an `owner` that is given as `Kind/name`.
pub(crate) fn names_owner(typed: &str, owner: &str) -> bool {
    let (typed_kind, typed_name) = typed.trim().split_once('/').unwrap_or(("*", typed.trim()));
    let Some((kind, name)) = owner.split_once('/') else { return false };
    let is_its_resource = |typed: ResourceName| is_form_of(&kind.to_ascii_lowercase(), typed.stored().plural);
    glob(typed_name, name.as_bytes())
        && (typed_kind == "*"
            || typed_kind.eq_ignore_ascii_case(kind)
            || ResourceName::parse(typed_kind).is_some_and(is_its_resource))
}

/// Whether a change at the path `changed` is a change of the field `typed`: at it, within it or around it.
pub(crate) fn names_field(typed: &str, changed: &str) -> bool {
    let typed = typed.trim().trim_start_matches(['$', '.']);
    // People write `labels.my-app` for `labels["my-app"]`.
    let dotted = |path: &str| path.replace("[\"", ".").replace("\"]", "");
    let is_within =
        |outer: &str, inner: &str| [".*", "[*"].iter().any(|rest| glob(&format!("{outer}{rest}"), inner.as_bytes()));
    glob(&dotted(typed), dotted(changed).as_bytes()) || is_within(typed, changed) || is_within(changed, typed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_is_named_as_kubectl_would() {
        for typed in ["ReplicaSet/web-1", "replicaset/web-1", "rs/web-*", "replicasets.apps/web-1", "web-1"] {
            assert!(names_owner(typed, "ReplicaSet/web-1"), "{typed}");
        }
        assert!(!["Job/web-1", "ReplicaSet/web", "web-10"].iter().any(|typed| names_owner(typed, "ReplicaSet/web-1")));
    }

    #[test]
    fn a_field_covers_what_is_within_it_and_no_neighbour() {
        for (typed, changed, expected) in [
            (".spec.replicas", "spec.replicas", true),
            ("spec", "spec.replicas", true),
            ("spec.replicas", "spec", true),
            ("metadata.labels.my-app", r#"metadata.labels["my-app"]"#, true),
            ("status.conditions[*].status", "status.conditions[type=Ready].status", true),
            ("spec.replica", "spec.replicas", false),
            ("spec.replicas", "status.replicas", false),
            ("metadata.labels.app", r#"metadata.labels["app.kubernetes.io/name"]"#, false),
        ] {
            assert_eq!(names_field(typed, changed), expected, "{typed} {changed}");
        }
    }
}
