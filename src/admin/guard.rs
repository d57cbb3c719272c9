//! Keeps other web sites from reading the admin port through an operator's browser.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::uri::Authority;
use http::{HeaderValue, StatusCode, header};

use crate::config;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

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
