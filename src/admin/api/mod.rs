//! The JSON API. Each reply is a pure function of a snapshot, the configuration and the query.

mod about;
mod brake;
#[cfg(test)]
pub(crate) mod fixture;
mod key;
mod limits;
mod lists;
pub(crate) mod query;
mod resolve;

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use http::StatusCode;
use serde::Serialize;

use self::query::Query;
use crate::config::Config;
use crate::model::{ApiError, Snapshot};

/// Gives the latest snapshot, and the configuration in force.
pub(crate) type Current = Arc<dyn Fn() -> (Arc<Snapshot>, Arc<Config>) + Send + Sync>;

/// The routes below `/api/v1`.
pub(super) fn routes<S>(current: Current) -> Router<S> {
    let routes = [
        ("/status", route(&[], |snapshot, _, _| Ok(lists::overview(snapshot)))),
        ("/findings", route(&[], |snapshot, _, _| Ok(lists::findings(snapshot)))),
        ("/keys", route(&["by", "limit", "resource", "namespace"], |snapshot, _, query| lists::keys(snapshot, query))),
        ("/namespaces", route(&["by", "limit"], |snapshot, _, query| lists::namespaces(snapshot, query))),
        ("/resources", route(&["by", "limit"], |snapshot, _, query| lists::resources(snapshot, query))),
        ("/writers", route(&["by", "limit"], |snapshot, _, query| lists::writers(snapshot, query))),
        ("/heat", route(&["limit"], |snapshot, _, query| lists::heat(snapshot, query))),
        ("/key", route(&["key"], key::explain)),
        ("/ranges", route(&[], |snapshot, _, _| Ok(lists::ranges(snapshot)))),
        ("/space", route(&[], |snapshot, _, _| Ok(lists::space(snapshot)))),
        ("/brake", route(&["target"], brake::plan)),
        ("/limits", route(&[], |snapshot, config, _| Ok(serde_json::json!(limits::limits(snapshot, config))))),
    ];
    let names: Vec<_> = routes.iter().map(|(path, _)| path.trim_start_matches('/')).collect();
    let error = Json(serde_json::json!({ "error": format!("no such route; /api/v1/ has {}", names.join(", ")) }));
    let router = routes.into_iter().fold(Router::new(), |router, (path, route)| router.route(path, route));
    router.fallback((StatusCode::NOT_FOUND, error)).with_state(current)
}

fn route<T: Serialize + 'static>(
    parameters: &'static [&'static str],
    reply: fn(&Snapshot, &Config, &Query) -> Result<T, ApiError>,
) -> MethodRouter<Current> {
    get(async move |State(current): State<Current>, RawQuery(query): RawQuery| -> Response {
        let (snapshot, config) = current();
        match Query::parse(&query.unwrap_or_default(), parameters).and_then(|query| reply(&snapshot, &config, &query)) {
            Ok(reply) => Json(reply).into_response(),
            Err(error) => (StatusCode::BAD_REQUEST, Json(error)).into_response(),
        }
    })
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
            let error: ApiError = fixture::get(&format!("{route}?{query}"));
            assert_eq!(error.parameter, parameter, "{route}?{query}");
        }
    }
}
