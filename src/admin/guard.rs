//! Decides who may read the page and the API: not other local users, and not web sites through an operator's browser.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::uri::Authority;
use http::{HeaderValue, StatusCode, Uri, header};
use serde::{Deserialize, Serialize};
use tower::ServiceExt;

use crate::config;
use crate::config::address::HostPort;
use crate::config::admin::SOCKET_HEADER;
use crate::net::handover;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// What every local user may read.
const PUBLIC: [&str; 4] = ["/metrics", "/livez", "/readyz", "/runbook"];

/// Keeps the page and the API on the TCP port for those who can ask the private socket for a link.
#[derive(Clone)]
pub(crate) struct Gatekeeper {
    config: config::Live,
    socket: Option<PathBuf>,
    /// Opens the port as the first segment of a path. A cookie would also go to every other port of the host.
    secret: u128,
    /// Unset until levee holds the port, so that no link leads to another program.
    port: Arc<OnceLock<HostPort>>,
}

/// The reply of `/api/v1/link`.
#[derive(Serialize, Deserialize)]
pub(crate) struct PageLink {
    pub(crate) url: Option<String>,
}

impl Gatekeeper {
    pub(crate) fn new(config: config::Live, socket: Option<PathBuf>) -> io::Result<Self> {
        let mut secret = [0; 16];
        let random = rustls::crypto::aws_lc_rs::default_provider().secure_random;
        random.fill(&mut secret).map_err(|_| io::Error::other("the system gives no random numbers"))?;
        // Links stay good when the worker is restarted.
        let secret = handover::take("page_secret")
            .and_then(|kept| kept.text.parse().ok())
            .unwrap_or(u128::from_le_bytes(secret));
        handover::keep("page_secret", &secret.to_string(), None);
        Ok(Self { config, socket, secret, port: Arc::default() })
    }

    pub(crate) fn listens_at(&self, port: HostPort) {
        _ = self.port.set(port);
    }

    pub(crate) fn link_route(&self) -> Router {
        let this = self.clone();
        let link = async move || {
            let secret = this.socket.as_ref().map(|_| format!("{:032x}/", this.secret)).unwrap_or_default();
            Json(PageLink { url: this.port.get().map(|port| format!("http://{port}/{secret}")) })
        };
        Router::new().route("/api/v1/link", get(link).layer(middleware::from_fn_with_state(self.config.clone(), check)))
    }

    pub(crate) fn restrict(&self, routes: Router) -> Router {
        let (this, Some(socket)) = (self.clone(), self.socket.clone()) else { return routes };
        Router::new().fallback(async move |mut request: Request| {
            if let Some(rest) = this.after_secret(request.uri()) {
                *request.uri_mut() = rest;
            } else if this.config.borrow().has_private_admin() && !PUBLIC.contains(&request.uri().path()) {
                let help = "Only levee's user and root may read this. As one of them, run `levee page` for a link.\n";
                return (StatusCode::FORBIDDEN, [(SOCKET_HEADER, socket.display().to_string())], help).into_response();
            }
            routes.oneshot(request).await.into_response()
        })
    }

    fn after_secret(&self, uri: &Uri) -> Option<Uri> {
        let (first, rest) = uri.path_and_query()?.as_str().strip_prefix('/')?.split_once('/')?;
        // Numbers, unlike strings, take the same time to compare wherever they differ.
        (u128::from_str_radix(first, 16) == Ok(self.secret)).then(|| format!("/{rest}").parse().ok())?
    }
}

pub(super) async fn check(State(config): State<config::Live>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).map(HeaderValue::as_bytes);
    // A browser always sends a host, so a request without one is not a browser's.
    if host.is_some_and(|host| !is_ours(host, &config.borrow().admin_hosts)) {
        let help = "levee does not answer to this Host header. Use an IP address or localhost, \
            or add the name to admin_hosts in its configuration.\n";
        return (StatusCode::FORBIDDEN, help).into_response();
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// DNS rebinding needs a name that the attacker controls, so any address is safe, and any port.
fn is_ours(host: &[u8], names: &[String]) -> bool {
    let Ok(authority) = Authority::try_from(host) else { return false };
    let host = authority.host().trim_end_matches('.');
    let mut names = names.iter().map(String::as_str).chain(["localhost"]);
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || names.any(|name| name.eq_ignore_ascii_case(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_localhost_and_listed_names_are_ours() {
        let names = ["levee.example".to_owned()];
        for host in ["127.0.0.1:23791", "[::1]:8080", "LocalHost:1", "10.0.0.7", "levee.example.:80"] {
            assert!(is_ours(host.as_bytes(), &names), "{host}");
        }
        for host in ["", "other.example", "localhost.other.example", "127.0.0.1.other.example:23791", "a b"] {
            assert!(!is_ours(host.as_bytes(), &names), "{host}");
        }
    }
}
