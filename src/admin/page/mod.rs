//! The page, compiled into the binary.

use axum::Router;
use axum::routing::get;
use http::header;

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 16] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/page/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/page/charts.js", SCRIPT, include_str!("charts.js")),
    ("/page/copy.js", SCRIPT, include_str!("copy.js")),
    ("/page/dom.js", SCRIPT, include_str!("dom.js")),
    ("/page/findings.js", SCRIPT, include_str!("findings.js")),
    ("/page/format.js", SCRIPT, include_str!("format.js")),
    ("/page/key.js", SCRIPT, include_str!("key.js")),
    ("/page/limits.js", SCRIPT, include_str!("limits.js")),
    ("/page/main.js", SCRIPT, include_str!("main.js")),
    ("/page/place.js", SCRIPT, include_str!("place.js")),
    ("/page/ranges.js", SCRIPT, include_str!("ranges.js")),
    ("/page/space.js", SCRIPT, include_str!("space.js")),
    ("/page/traffic.js", SCRIPT, include_str!("traffic.js")),
    ("/page/views.js", SCRIPT, include_str!("views.js")),
];

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |router, (path, content_type, body)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, content_type)], body)))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use ts_rs::{Config, TS, TypeVisitor};

    use crate::model::{
        Explanation, FindingList, KeyActivity, KeyList, LimitsReply, NamespaceList, Overview, RangeList, ResourceList,
        SpaceReply,
    };

    /// Gathers the declarations of a type and of all that it holds.
    struct Declarations(Config, BTreeMap<String, String>);

    impl TypeVisitor for Declarations {
        fn visit<T: TS + 'static + ?Sized>(&mut self) {
            if T::output_path().is_some() && self.1.insert(T::ident(&self.0), T::decl(&self.0)).is_none() {
                T::visit_dependencies(self);
            }
        }
    }

    #[test]
    fn the_pages_types_are_those_of_the_api() {
        type Replies = (
            Overview,
            FindingList,
            RangeList,
            KeyList,
            NamespaceList,
            ResourceList,
            Explanation,
            KeyActivity,
            LimitsReply,
            SpaceReply,
        );
        let mut all = Declarations(Config::new().with_large_int("number"), BTreeMap::new());
        Replies::visit_generics(&mut all);
        // The Rust types have the comments.
        let bare = |text: &String| {
            text.split("/**").map(|part| part.rsplit("*/").next().unwrap()).collect::<String>().replace('\n', "")
        };
        let declarations: Vec<_> = all.1.values().map(bare).collect();
        let text = format!(
            "// Generated from src/model. To renew: INSTA_UPDATE=always cargo test --lib page\n{}\n",
            declarations.join("\n")
        );
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/admin/page/api.d.ts");
        if std::env::var("INSTA_UPDATE").is_ok_and(|update| update == "always") {
            std::fs::write(path, &text).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == text, "renew api.d.ts, as its first line says");
    }
}
