//! The console's files. They hold nothing secret, and all that they show comes from the API.

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

/// Only the console's own files run, no text can become markup, and no other page may frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal)+) => {
        [$((concat!("/console/", $name), include_str!(concat!("../console/", $name))),)+]
    };
}

fn file(name: &str, text: &'static str) -> Response {
    let kind = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let guards = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
    ];
    (guards, [(CONTENT_TYPE, kind), (CACHE_CONTROL, "no-cache")], text).into_response()
}

pub(crate) fn add<S: Clone + Send + Sync + 'static>(router: Router<S>) -> Router<S> {
    let all = files!("api.js" "app.js" "case.js" "diagram.js" "dom.js" "icon.svg" "inbox.js" "log.js" "pointer.js" "replay.js" "style.css" "task.js" "tasks.js");
    // The page names its files and the API relative to itself, so where it is mounted its path has to end in a slash.
    let page = async |OriginalUri(uri): OriginalUri| match uri.path().rsplit('/').next() {
        Some("") | None => file("index.html", include_str!("../console/index.html")),
        Some(last) => Redirect::temporary(&format!("./{last}/")).into_response(),
    };
    all.into_iter().fold(router.route("/", get(page)), |router, (name, text)| {
        router.route(name, get(async move || file(name, text)))
    })
}
