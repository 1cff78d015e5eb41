//! The dashboard by itself: on loopback, for those who have its token.

use crate::guard::host_of;
use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::{fmt, io};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;

/// A dashboard that has its port, and has yet to [serve](Self::serve).
#[must_use = "it answers nothing until it serves"]
pub struct Server {
    listener: TcpListener,
    router: Router,
    door: Arc<Door>,
}

struct Door {
    address: SocketAddr,
    token: String,
}

#[derive(serde::Deserialize)]
struct Login {
    token: String,
}

impl Server {
    pub(crate) async fn bind(router: Router, port: u16) -> io::Result<Self> {
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot listen on port {port}: {error}"))
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(named)?;
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
        let token = format!("{:032x}", u128::from_le_bytes(random));
        let door = Arc::new(Door { address: listener.local_addr()?, token });
        Ok(Self { listener, router: router.layer(from_fn_with_state(door.clone(), admit)), door })
    }

    /// The address to open in a browser. It has a random token, so treat it as a password.
    pub fn url(&self) -> String {
        format!("http://{}/?token={}", self.door.address, self.door.token)
    }

    /// Answers requests until the future is dropped.
    ///
    /// # Errors
    /// If the listener fails for good.
    pub async fn serve(self) -> io::Result<()> {
        axum::serve(self.listener, self.router).await
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.door.address).finish_non_exhaustive()
    }
}

impl Door {
    /// Browsers share cookies among all ports of a host.
    fn cookie_name(&self) -> String {
        format!("tasklane-{}", self.address.port())
    }

    fn is_token(&self, text: &str) -> bool {
        text.as_bytes().ct_eq(self.token.as_bytes()).into()
    }

    fn has_cookie(&self, request: &Request) -> bool {
        let headers =
            request.headers().get_all(header::COOKIE).iter().filter_map(|it| it.to_str().ok());
        let mut cookies = headers.flat_map(Cookie::split_parse).flatten();
        cookies.any(|it| it.name() == self.cookie_name() && self.is_token(it.value()))
    }
}

/// Any other name may be a stranger's that has been pointed at loopback. Any port will do, for tunnels.
fn is_for_loopback(request: &Request) -> bool {
    let authority = host_of(request).and_then(|host| host.parse::<Authority>().ok());
    let is_it = |host: &str| {
        ["localhost", "127.0.0.1", "[::1]"].iter().any(|it| it.eq_ignore_ascii_case(host))
    };
    authority.is_some_and(|it| is_it(it.host()))
}

/// Relative to the page, so that it stays on this server whatever the path is.
fn without_token(uri: &Uri) -> String {
    let view = uri.path().rsplit('/').next().filter(|view| !view.is_empty()).unwrap_or("overview");
    let rest: Vec<_> =
        uri.query().unwrap_or("").split('&').filter(|it| !it.starts_with("token=")).collect();
    if rest.is_empty() { format!("./{view}") } else { format!("./{view}?{}", rest.join("&")) }
}

async fn admit(State(door): State<Arc<Door>>, request: Request, next: Next) -> Response {
    if !is_for_loopback(&request) {
        return (StatusCode::FORBIDDEN, "Open the dashboard as localhost or 127.0.0.1.\n")
            .into_response();
    }
    if Query::<Login>::try_from_uri(request.uri()).is_ok_and(|login| door.is_token(&login.token)) {
        // The token leaves the address bar, so that it is not passed on with a link.
        let cookie = Cookie::build((door.cookie_name(), &door.token))
            .path("/")
            .http_only(true)
            .same_site(SameSite::Lax);
        return (
            [(header::SET_COOKIE, cookie.to_string())],
            Redirect::to(&without_token(request.uri())),
        )
            .into_response();
    }
    if !door.has_cookie(&request) {
        let advice = "Open the address that the dashboard printed at its start, with its token.\n";
        return (StatusCode::UNAUTHORIZED, advice).into_response();
    }
    next.run(request).await
}

#[test]
fn a_login_leads_to_the_view_that_it_came_with() {
    let next = |uri| without_token(&Uri::from_static(uri));
    assert_eq!(
        [next("/?token=1"), next("/tasks?name=a&token=1")],
        ["./overview", "./tasks?name=a"]
    );
}
