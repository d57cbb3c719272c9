//! The JSON API. Each reply is a pure function of a snapshot, the configuration and the query.

mod about;
#[cfg(test)]
pub(crate) mod fixture;
pub(crate) mod key;
mod limits;
pub(crate) mod lists;
pub(crate) mod query;

use serde::{Deserialize, Serialize};

use self::query::Query;
use crate::config::Config;
use crate::model::Snapshot;

/// The body of a 400.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{error}")]
pub(crate) struct Error {
    pub(crate) error: String,
    pub(crate) parameter: String,
}

impl Error {
    fn new(parameter: &str, problem: impl AsRef<str>) -> Self {
        Self { error: format!("the parameter `{parameter}` {}", problem.as_ref()), parameter: parameter.into() }
    }
}

pub(crate) const ROUTES: [&str; 9] =
    ["status", "findings", "keys", "namespaces", "resources", "heat", "key", "ranges", "limits"];

/// The JSON for `/api/v1/ROUTE?QUERY`, or `None` if there is no such route.
pub(crate) fn reply(route: &str, query: &str, snapshot: &Snapshot, config: &Config) -> Result<Option<String>, Error> {
    let takes = |known: &[&str]| Query::parse(query, known);
    Ok(match route {
        "status" => takes(&[]).map(|_| json(lists::overview(snapshot)))?,
        "findings" => takes(&[]).map(|_| json(lists::findings(snapshot)))?,
        "keys" => json(lists::keys(snapshot, &takes(&["by", "limit", "resource", "namespace"])?)?),
        "namespaces" => json(lists::namespaces(snapshot, &takes(&["by", "limit"])?)?),
        "resources" => json(lists::resources(snapshot, &takes(&["by", "limit"])?)?),
        "heat" => json(lists::heat(snapshot, &takes(&["limit"])?)?),
        "key" => json(key::explain(snapshot, config, &takes(&["key"])?)?),
        "ranges" => takes(&[]).map(|_| json(lists::ranges(snapshot)))?,
        "limits" => takes(&[]).map(|_| json(limits::limits(snapshot, config)))?,
        _ => None,
    })
}

fn json(reply: impl Serialize) -> Option<String> {
    serde_json::to_string(&reply).ok()
}

/// A value as it is typed in a flag or a query.
pub(crate) fn spelled(value: impl clap::ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_keep_their_shape() {
        let asked = ["status", "keys?limit=1", "resources?limit=1&by=misses", "key?key=cm/default/quiet", "limits"];
        let replies = asked.map(|path| format!("{path}\n{:#}", fixture::get::<serde_json::Value>(path)));
        insta::assert_snapshot!(replies.join("\n\n"));
    }

    #[test]
    fn a_wrong_query_names_its_parameter() {
        for (route, query, parameter) in [
            ("keys", "by=speed", "by"),
            ("keys", "limit=0", "limit"),
            ("keys", "limit=ten", "limit"),
            ("keys", "limit=1&limit=2", "limit"),
            ("keys", "sort=bytes", "sort"),
            ("findings", "kind=fight", "kind"),
            ("key", "", "key"),
            ("key", "key=", "key"),
        ] {
            let error = reply(route, query, &fixture::snapshot(), &Config::default()).unwrap_err();
            assert_eq!(error.parameter, parameter, "{route}?{query}");
        }
    }
}
