//! What every request passes, whether the dashboard is mounted or listens by itself.

use crate::page::Problem;
use crate::sources::State;
use axum::extract::Request;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use std::time::Duration;

const LONGEST_WAIT: Duration = Duration::from_secs(10);

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // With `no-referrer` a browser would also hide the origin of our own forms.
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(crate) async fn add_headers(request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// The host and port that the browser has asked for.
pub(crate) fn host_of(request: &Request) -> Option<&str> {
    let header = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    header.or(request.uri().authority().map(|authority| authority.as_str()))
}

/// Browsers send `Sec-Fetch-Site` only to secure origins and to loopback. Where they do, it is also
/// right behind a proxy that rewrites `Host`.
fn is_from_own_page(request: &Request) -> bool {
    if let Some(site) = request.headers().get("sec-fetch-site") {
        return site == "same-origin";
    }
    let origin = request.headers().get(header::ORIGIN).and_then(|origin| origin.to_str().ok());
    let origin = origin.and_then(|origin| origin.split_once("://"));
    origin
        .zip(host_of(request))
        .is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
}

pub(crate) async fn refuse_other_origins(request: Request, next: Next) -> Response {
    if request.method().is_safe() || is_from_own_page(&request) {
        return next.run(request).await;
    }
    let why = "Nothing was done, as the request did not come from the dashboard's own page.";
    Problem(StatusCode::FORBIDDEN, why.into()).into_response()
}

/// However many pages are open, the nodes are asked only so much at once.
pub(crate) async fn take_turn(sources: State, request: Request, next: Next) -> Response {
    match tokio::time::timeout(LONGEST_WAIT, sources.turns.acquire()).await {
        Ok(_turn) => next.run(request).await,
        Err(_) => Problem(StatusCode::SERVICE_UNAVAILABLE, "Too many pages are open.".into())
            .into_response(),
    }
}
