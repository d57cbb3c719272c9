//! The few fields of an `audit.k8s.io` event that say who asked for what.

use std::borrow::Cow;

use serde::Deserialize;

use super::Action;

/// Subresources that answer a create without storing anything.
const NOT_STORED: [&str; 5] = ["token", "exec", "attach", "portforward", "proxy"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Event<'a> {
    stage: Cow<'a, str>,
    verb: Cow<'a, str>,
    pub(super) stage_timestamp: jiff::Timestamp,
    #[serde(borrow, default, rename = "requestURI")]
    request_uri: Cow<'a, str>,
    #[serde(borrow, default)]
    user: User<'a>,
    #[serde(borrow)]
    impersonated_user: Option<User<'a>>,
    #[serde(borrow, default)]
    pub(super) user_agent: Cow<'a, str>,
    #[serde(borrow, default)]
    pub(super) object_ref: Object<'a>,
    #[serde(default)]
    response_status: Status,
}

#[derive(Default, Deserialize)]
struct User<'a> {
    #[serde(borrow, default)]
    username: Cow<'a, str>,
}

/// What is absent is empty.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Object<'a> {
    #[serde(borrow)]
    pub(super) resource: Cow<'a, str>,
    #[serde(borrow)]
    pub(super) api_group: Cow<'a, str>,
    #[serde(borrow)]
    pub(super) namespace: Cow<'a, str>,
    #[serde(borrow)]
    pub(super) name: Cow<'a, str>,
    subresource: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
struct Status {
    #[serde(default)]
    code: u16,
}

impl Event<'_> {
    pub(super) fn actions(&self) -> &'static [Action] {
        let Object { resource, subresource, .. } = &self.object_ref;
        let stores_nothing = NOT_STORED.contains(&&**subresource) || self.request_uri.contains("dryRun=All");
        if self.stage != "ResponseComplete" || resource.is_empty() || stores_nothing {
            return &[];
        }
        match (&*self.verb, self.response_status.code) {
            ("create", 200..300) if subresource.is_empty() => &[Action::Write, Action::Create],
            // Server-side apply creates with a patch.
            ("update" | "patch", 201) => &[Action::Write, Action::Create],
            ("create" | "update" | "patch" | "delete" | "deletecollection", 200..300) => &[Action::Write],
            ("update" | "patch", 409) => &[Action::Write],
            ("create", 400..) if subresource.is_empty() => &[Action::RefusedCreate],
            ("get" | "list", _) if self.is_answered_from_cache() => &[],
            ("get", 404) => &[Action::Miss],
            ("list", 200..300) => &[Action::List],
            _ => &[],
        }
    }

    /// Such a read never reaches etcd. Events have no cache.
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

    pub(super) fn user(&self) -> Cow<'_, str> {
        match &self.impersonated_user {
            Some(other) => format!("{} as {}", self.user.username, other.username).into(),
            None => Cow::Borrowed(&self.user.username),
        }
    }
}
