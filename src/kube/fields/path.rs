//! Where a change is, and which parts of that may be shown.

use std::borrow::Cow;
use std::fmt::Write;

use super::node::FieldNode;
use crate::kube::key::printable;

/// Fields of `metadata` that change along with others.
const BOOKKEEPING: [&str; 4] = ["resourceVersion", "generation", "managedFields", "selfLink"];

/// The longest annotation key.
const MAX_NAME: usize = 317;
const MAX_PATH: usize = 512;

#[derive(Clone, Debug, Hash)]
pub(super) enum PathStep<'a> {
    Member(Cow<'a, str>),
    /// A key of a Secret's data.
    SecretKey(Cow<'a, str>),
    /// The list item whose `field` holds `value`. Only a value that names the item is `shown`.
    Item {
        field: &'static str,
        value: FieldNode<'a>,
        shown: bool,
    },
    Index(usize),
}

/// `metadata.labels["example.io/skip"]`, `status.conditions[type=Ready].status`, `data[*]`.
pub(super) fn render(steps: &[PathStep<'_>]) -> String {
    let mut path = String::new();
    for step in steps {
        if path.len() > MAX_PATH {
            path.push_str("...");
            break;
        }
        _ = match step {
            PathStep::Member(name) if is_identifier(name) => {
                write!(path, "{}{name}", if path.is_empty() { "" } else { "." })
            }
            // Anything longer or with spaces is more likely content than a name.
            PathStep::Member(name) if name.len() <= MAX_NAME && !name.contains(char::is_whitespace) => {
                write!(path, "[\"{}\"]", printable(name.as_bytes()).replace('"', "\\\""))
            }
            PathStep::Item { field, value, shown: true } => match value.text().filter(|text| is_name(text)) {
                Some(name) => write!(path, "[{field}={name}]"),
                None => write!(path, "[*]"),
            },
            PathStep::Index(index) => write!(path, "[{index}]"),
            PathStep::Member(_) | PathStep::SecretKey(_) | PathStep::Item { .. } => write!(path, "[*]"),
        };
    }
    path
}

/// Includes `#17`, a protobuf field without a name.
fn is_identifier(name: &str) -> bool {
    name.len() <= MAX_NAME
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || matches!(c, '_' | '#'))
        && name.bytes().skip(1).all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn is_name(text: &str) -> bool {
    (1..=MAX_NAME).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._/".contains(&byte))
}

/// OpenShift's OAuth tokens and Dex's codes, whose keys `key::shown` redacts.
pub(super) fn name_is_credential(kind: &str) -> bool {
    kind.ends_with("OAuthAccessToken") || ["OAuthAuthorizeToken", "AuthCode", "DeviceToken"].contains(&kind)
}

pub(super) fn is_bookkeeping(steps: &[PathStep<'_>]) -> bool {
    matches!(steps, [PathStep::Member(first), PathStep::Member(second)]
        if first == "metadata" && BOOKKEEPING.contains(&&**second))
}

/// The same, of a path as it is shown.
pub(crate) fn names_bookkeeping(path: &str) -> bool {
    path.strip_prefix("metadata.").is_some_and(|name| BOOKKEEPING.contains(&name))
}
