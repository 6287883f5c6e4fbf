//! The console's files, which are part of the binary.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../console/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = &files![
    "index.html",
    "icon.svg",
    "base.css",
    "screens.css",
    "api.js",
    "chart.js",
    "dom.js",
    "flow.js",
    "format.js",
    "graph.js",
    "letters.js",
    "main.js",
    "overview.js",
    "pipeline.js",
    "queues.js",
    "record.js",
    "tap.js",
    "task.js",
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |routes, &(name, text)| {
        let (path, kind) = match name.rsplit('.').next() {
            Some("html") => ("", "text/html; charset=utf-8"),
            Some("css") => (name, "text/css; charset=utf-8"),
            Some("js") => (name, "text/javascript; charset=utf-8"),
            _ => (name, "image/svg+xml"),
        };
        routes.route(&format!("/{path}"), get(([(CONTENT_TYPE, kind)], text)))
    })
}
