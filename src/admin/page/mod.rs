//! The page, compiled into the binary.

use axum::Router;
use axum::routing::get;
use http::header;

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 13] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/page/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/page/charts.js", SCRIPT, include_str!("charts.js")),
    ("/page/dom.js", SCRIPT, include_str!("dom.js")),
    ("/page/findings.js", SCRIPT, include_str!("findings.js")),
    ("/page/format.js", SCRIPT, include_str!("format.js")),
    ("/page/key.js", SCRIPT, include_str!("key.js")),
    ("/page/limits.js", SCRIPT, include_str!("limits.js")),
    ("/page/main.js", SCRIPT, include_str!("main.js")),
    ("/page/ranges.js", SCRIPT, include_str!("ranges.js")),
    ("/page/traffic.js", SCRIPT, include_str!("traffic.js")),
    ("/page/views.js", SCRIPT, include_str!("views.js")),
];

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |router, (path, content_type, body)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, content_type)], body)))
    })
}
