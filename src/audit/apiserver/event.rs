//! The few fields of an `audit.k8s.io` event that say who asked for what.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Deserialize;

use super::request::{Action, Caller, ObjectHash};
use crate::kube::key::{Resource, printable};

/// Subresources that answer a create without storing anything.
const NOT_STORED: [&str; 5] = ["token", "exec", "attach", "portforward", "proxy"];
/// The groups under `k8s.io` that kube-apiserver stores without the group in the key. Others belong to custom
/// resources, or to another server, as `metrics.k8s.io` does.
const BUILT_IN: &str = "admissionregistration certificates coordination discovery events flowcontrol.apiserver \
    internal.apiserver lifecycle networking node rbac.authorization resource scheduling settings storage storagemigration";
const MAX_TEXT: usize = 200;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AuditEvent<'a> {
    stage: Cow<'a, str>,
    verb: Cow<'a, str>,
    pub(super) request_received_timestamp: Option<Timestamp>,
    pub(super) stage_timestamp: Timestamp,
    #[serde(borrow, default, rename = "auditID")]
    audit_id: Cow<'a, str>,
    #[serde(borrow, default, rename = "requestURI")]
    request_uri: Cow<'a, str>,
    #[serde(borrow, default)]
    user: UserInfo<'a>,
    #[serde(borrow)]
    impersonated_user: Option<UserInfo<'a>>,
    #[serde(borrow, default)]
    user_agent: Cow<'a, str>,
    #[serde(borrow, default)]
    object_ref: ObjectRef<'a>,
    #[serde(default)]
    response_status: ResponseStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UserInfo<'a> {
    #[serde(borrow)]
    username: Cow<'a, str>,
    extra: UserExtra,
}

#[derive(Default, Deserialize)]
struct UserExtra {
    #[serde(default, rename = "authentication.kubernetes.io/pod-name")]
    pod: Vec<String>,
}

/// What is absent is empty.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObjectRef<'a> {
    #[serde(borrow)]
    resource: Cow<'a, str>,
    #[serde(borrow)]
    api_group: Cow<'a, str>,
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
    subresource: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
struct ResponseStatus {
    #[serde(default)]
    code: u16,
}

impl AuditEvent<'_> {
    /// What the request may have done in etcd.
    pub(super) fn actions(&self) -> &'static [Action] {
        let ObjectRef { resource, subresource, .. } = &self.object_ref;
        let stores_nothing = NOT_STORED.contains(&&**subresource) || self.request_uri.contains("dryRun=All");
        if self.stage != "ResponseComplete" || resource.is_empty() || stores_nothing {
            return &[];
        }
        match (&*self.verb, self.response_status.code) {
            ("create", 200..300) if subresource.is_empty() => &[Action::Create],
            // Server-side apply creates with a patch.
            ("update" | "patch", 201) => &[Action::Create],
            // A delete may only set deletionTimestamp, and the update that removes the last finalizer deletes.
            ("create" | "update" | "patch" | "delete" | "deletecollection", 200..300) => {
                &[Action::Write, Action::Delete]
            }
            ("create", 400..) if subresource.is_empty() => &[Action::RefusedCreate],
            ("get" | "list", _) if self.is_answered_from_cache() => &[],
            ("get", 404) => &[Action::Miss],
            ("list", 200..300) => &[Action::List],
            _ => &[],
        }
    }

    /// Whether every version of the apiserver answers this read from its cache. Events have no cache.
    fn is_answered_from_cache(&self) -> bool {
        let query = self.request_uri.split_once('?').map_or("", |(_, query)| query);
        let parameter = |name| query.split('&').find_map(|pair| pair.strip_prefix(name)).unwrap_or("");
        let cached = match parameter("resourceVersion=") {
            "" => false,
            "0" => parameter("continue=").is_empty(),
            _ => self.verb == "get",
        };
        cached && self.object_ref.resource != "events"
    }

    /// The object, named as its key in etcd names it.
    pub(super) fn object(&self) -> ObjectHash {
        let ObjectRef { resource, api_group, namespace, name, .. } = &self.object_ref;
        let built_in = |group: &str| match group.strip_suffix(".k8s.io") {
            Some(short) => BUILT_IN.split(' ').any(|known| known == short),
            None => !group.contains('.'),
        };
        let resource = Resource { plural: resource, group: Some(&**api_group).filter(|group| !built_in(group)) };
        let [namespace, name] = [namespace, name].map(|part| Some(&**part).filter(|part| !part.is_empty()));
        if self.actions() == [Action::RefusedCreate] {
            return ObjectHash::new(resource, None, None);
        }
        // The log puts a Namespace inside itself, and its key in etcd does not.
        ObjectHash::new(resource, namespace.filter(|_| !resource.is("namespaces")), name)
    }

    pub(super) fn caller(&self) -> Caller {
        let acting_as = self.impersonated_user.as_ref().map(|other| format!(" as {}", other.username));
        Caller {
            user: safe(&format!("{}{}", self.user.username, acting_as.unwrap_or_default())),
            // The rest of a Kubernetes user agent is the platform and a commit.
            user_agent: safe(self.user_agent.split(" (").next().unwrap_or_default()),
            pod: self.user.extra.pod.first().map(|pod| safe(pod)),
        }
    }

    /// Cut and escaped, because a client may choose it.
    pub(super) fn audit_id(&self) -> Box<str> {
        safe(&self.audit_id[..self.audit_id.floor_char_boundary(64)]).into()
    }

    /// The 34 of 1.34, from a request that the apiserver made to itself.
    pub(super) fn apiserver_minor(&self) -> Option<u32> {
        let version = self.user_agent.split_once("/v1.")?.1;
        version.split('.').next()?.parse().ok().filter(|_| self.user.username == "system:apiserver")
    }
}

fn safe(text: &str) -> String {
    printable(&text.as_bytes()[..text.floor_char_boundary(MAX_TEXT)]).into_owned()
}
