//! The scripts and styles, which are in the binary.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

const ASSETS: [(&str, &str, &str); 5] = [
    ("/app.js", SCRIPT, include_str!("../assets/app.js")),
    ("/style.css", STYLE, include_str!("../assets/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
    ("/uplot.js", SCRIPT, include_str!("../assets/vendor/uPlot.iife.min.js")),
    ("/uplot.css", STYLE, include_str!("../assets/vendor/uPlot.min.css")),
];

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    ASSETS.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        router.route(path, get(move || async move { ([(CONTENT_TYPE, kind)], text) }))
    })
}
