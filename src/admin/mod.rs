//! The read-only HTTP port: metrics, health, the JSON API and the page.

pub(crate) mod api;
pub(crate) mod guard;
pub(crate) mod listen;
mod page;

use std::sync::Arc;

use axum::Router;
use axum::extract::State as Shared;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{StatusCode, header};

use crate::analysis::Analysis;
use crate::config;

#[derive(Clone)]
pub(crate) struct State {
    pub(crate) analysis: Analysis,
    pub(crate) config: config::Live,
    /// Renders the exposition text.
    pub(crate) metrics: Arc<dyn Fn() -> String + Send + Sync>,
    pub(crate) ready: Probe,
}

/// Says why a probe fails.
pub(crate) type Probe = Arc<dyn Fn() -> Result<(), String> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Full,
    /// Only `/metrics`, `/livez`, `/readyz` and `/runbook`.
    Metrics,
}

pub(crate) fn router(state: State, scope: Scope) -> Router {
    let (analysis, config) = (state.analysis.clone(), state.config.clone());
    let current = Arc::new(move || (analysis.snapshot(), config.borrow().clone()));
    let routes = Router::new().route("/metrics", get(metrics));
    let routes = match scope {
        Scope::Metrics => routes,
        Scope::Full => routes
            .nest("/api/v1", api::routes(current))
            .merge(page::routes())
            .layer(axum::middleware::from_fn_with_state(state.config.clone(), guard::check)),
    };
    // Probes tell nothing about the cluster, so they answer to any host name.
    let ready = state.ready.clone();
    routes
        // The supervisor replaces a worker that cannot forward, and does so sooner than a kubelet would.
        .route("/livez", get(async || "ok\n"))
        .route("/readyz", get(async move || probe(&ready)))
        .route("/runbook", get(async |uri: http::Uri| crate::telemetry::runbook(uri.query())))
        .with_state(state)
}

async fn metrics(Shared(state): Shared<State>) -> Response {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], (state.metrics)()).into_response()
}

fn probe(check: &Probe) -> (StatusCode, String) {
    match check() {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
    }
}
