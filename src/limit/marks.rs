//! What an object's own metadata says that bears on limits.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::kube::key::Resource;
use crate::kube::policy::{self, LEADER_ANNOTATION};
use crate::kube::value::{self, Envelope};
use crate::wire::protobuf::{self, Value};

/// All false for an encrypted object, which levee cannot read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Marks {
    /// It has a deletionTimestamp: this write is a step of its deletion.
    pub(super) deleting: bool,
    /// It is a leader's lock of the kind used before Leases.
    pub(super) leader_lock: bool,
}

pub(super) fn marks(resource: Resource<'_>, value: &[u8]) -> Marks {
    let may_lock = policy::may_be_a_lock(resource);
    let marks = match value::open(value) {
        Ok(Envelope::Protobuf { object, .. }) => protobuf_marks(object, may_lock),
        Ok(Envelope::Json(json)) => json_marks(json, may_lock),
        _ => None,
    };
    marks.unwrap_or_default()
}

fn protobuf_marks(object: &[u8], may_lock: bool) -> Option<Marks> {
    let (1, Value::Bytes(metadata)) = protobuf::fields(object).next()?.ok()? else { return None };
    let mut marks = Marks::default();
    for field in protobuf::fields(metadata) {
        match field.ok()? {
            (9, _) => marks.deleting = true,
            (12, Value::Bytes(annotation)) if may_lock => {
                marks.leader_lock |= protobuf::bytes_field(annotation, 1) == Ok(Some(LEADER_ANNOTATION.as_bytes()));
            }
            _ => {}
        }
    }
    Some(marks)
}

fn json_marks(json: &[u8], may_lock: bool) -> Option<Marks> {
    #[derive(Deserialize)]
    struct MarkedObject<'a> {
        #[serde(borrow)]
        metadata: MarkedMetadata<'a>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct MarkedMetadata<'a> {
        deletion_timestamp: Option<IgnoredAny>,
        #[serde(default, borrow)]
        annotations: HashMap<Cow<'a, str>, IgnoredAny>,
    }
    // Searching is far cheaper than parsing, and nearly always finds nothing.
    let mentions = |text: &str| memchr::memmem::find(json, text.as_bytes()).is_some();
    if !(mentions("deletionTimestamp") || may_lock && mentions(LEADER_ANNOTATION)) {
        return None;
    }
    let MarkedObject { metadata } = serde_json::from_slice(json).ok()?;
    let leader_lock = may_lock && metadata.annotations.contains_key(LEADER_ANNOTATION);
    Some(Marks { deleting: metadata.deletion_timestamp.is_some(), leader_lock })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::field;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn only_the_metadata_marks_an_object(deleting: bool, leader_lock: bool, noise in ".{0,20}") {
            let decoy = format!("{noise}deletionTimestamp{LEADER_ANNOTATION}");
            let annotation = if leader_lock { LEADER_ANNOTATION } else { &decoy };
            let json = serde_json::json!({
                "data": {"deletionTimestamp": decoy, LEADER_ANNOTATION: ""},
                "metadata": {"annotations": {annotation: decoy}, "deletionTimestamp": deleting.then_some("2026")},
            });
            let mut metadata = field(12, [field(1, annotation.as_bytes()), field(2, decoy.as_bytes())].concat());
            metadata.extend(if deleting { field(9, b"\x08\x01") } else { field(8, b"\x08\x01") });
            let object = [field(1, &metadata), field(9, decoy.as_bytes())].concat();
            let protobuf = [b"k8s\0".to_vec(), field(1, field(2, b"ConfigMap")), field(2, &object)].concat();
            for value in [json.to_string().into_bytes(), protobuf] {
                prop_assert_eq!(marks(Resource::named("configmaps"), &value), Marks { deleting, leader_lock });
                prop_assert_eq!(marks(Resource::named("pods"), &value), Marks { deleting, leader_lock: false });
            }
        }
    }
}
