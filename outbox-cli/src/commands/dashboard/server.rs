//! The page's routes. All are read-only.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::middleware::{Next, from_fn, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use tokio::sync::watch;

use super::history::History;
use super::view::{Subject, describe};

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const PAGE: &str = include_str!("page/index.html");

const FILES: [(&str, &str, &str); 5] = [
    ("/page.css", "text/css; charset=utf-8", include_str!("page/page.css")),
    ("/page.js", SCRIPT, include_str!("page/page.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/common.js", SCRIPT, include_str!("page/common.js")),
    ("/list.js", SCRIPT, include_str!("page/list.js")),
];

const HEADERS: [(HeaderName, &str); 4] = [
    // Trusted types with no policy make the browser refuse every way of turning text into markup.
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub fn for_one(subject: Subject, history: watch::Receiver<History>) -> Router {
    let data = async move || Json(describe(&subject, &history.borrow()));
    with_files(Router::new().route("/data", get(data)), [("/", HTML, PAGE)])
}

pub fn with_pages_for_many(routes: Router) -> Router {
    with_files(routes, [("/", HTML, include_str!("page/list.html")), ("/outbox", HTML, PAGE)])
}

fn with_files<const N: usize>(
    mut routes: Router,
    pages: [(&'static str, &'static str, &'static str); N],
) -> Router {
    for (path, kind, text) in pages.into_iter().chain(FILES) {
        routes = routes.route(path, get(([(header::CONTENT_TYPE, kind)], text)));
    }
    routes
}

pub fn guarded(mut routes: Router, loopback: bool) -> Router {
    if loopback {
        routes = routes.layer(from_fn(local_names_only));
    }
    routes.layer(map_response(async |response: Response| (HEADERS, response)))
}

/// A web site can point its own name at loopback, and would then be allowed to read this page.
/// Any port will do, so that tunnels work.
async fn local_names_only(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST);
    let authority = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_local = authority.is_some_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    });
    if is_local {
        return next.run(request).await;
    }
    let advice =
        "open the dashboard as localhost or 127.0.0.1; a proxy must send that as the Host\n";
    (StatusCode::FORBIDDEN, advice).into_response()
}
