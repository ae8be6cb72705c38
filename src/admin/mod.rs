//! The admin server: probes, metrics, status, actions and the dashboard.

mod api;
mod dashboard;
mod guard;
mod server;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::{StatusCode, request::Parts};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use tokio::sync::watch;

use self::guard::{Denial, Guard};
use crate::control::{Control, Role};

/// Serves `admin.address` and `admin.metrics_address`, wherever reloads move them, until the
/// balancer has stopped and the last reply has been sent.
pub async fn serve(control: Arc<Control>) {
    tokio::join!(
        serve_role(&control, Role::Admin, api::everything()),
        serve_role(&control, Role::Metrics, api::monitoring()),
    );
}

async fn serve_role(control: &Arc<Control>, role: Role, routes: Router<Arc<Control>>) {
    let router = |bound: std::net::SocketAddr| {
        let is_loopback = bound.ip().to_canonical().is_loopback();
        let door =
            Door { control: Arc::clone(control), is_admin: role == Role::Admin, is_loopback };
        routes.clone().with_state(Arc::clone(control)).layer(from_fn_with_state(door, protect))
    };
    let (socket, receiver) = watch::channel(None);
    tokio::join!(server::serve(receiver, router), follow(control, &role, socket));
}

/// Passes on the socket for `role` whenever it is another one.
async fn follow(control: &Control, role: &Role, socket: watch::Sender<Option<Arc<OwnedFd>>>) {
    let mut sockets = control.sockets();
    loop {
        let next = sockets.borrow_and_update().find(role).map(|group| group.sockets[0].clone());
        if socket.borrow().as_ref().map(Arc::as_ptr) != next.as_ref().map(Arc::as_ptr) {
            socket.send_replace(next);
        }
        tokio::select! {
            _ = sockets.changed() => {}
            () = control.stopped() => return,
        }
    }
}

/// One of the two addresses.
#[derive(Clone)]
struct Door {
    control: Arc<Control>,
    is_admin: bool,
    is_loopback: bool,
}

impl Door {
    fn admit(&self, request: &Parts) -> Result<(), Denial> {
        let loaded = self.control.loaded();
        match &loaded.token {
            Some(token) if self.is_admin => Guard::Token(token).admit(request),
            _ if self.is_loopback => Guard::Local.admit(request),
            // A reload has just dropped the token, and with it this address.
            _ if self.is_admin => Err(Denial::Token),
            _ => Guard::Public.admit(request),
        }
    }
}

async fn protect(State(door): State<Door>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let mut response = match door.admit(&head) {
        Ok(()) => next.run(Request::from_parts(head, body)).await,
        Err(denial @ Denial::Token) => {
            // `Basic` makes a browser ask for the token, as the password.
            let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"shardgate\"")];
            (StatusCode::UNAUTHORIZED, challenge, format!("{denial}\n")).into_response()
        }
        Err(denial) => (StatusCode::FORBIDDEN, format!("{denial}\n")).into_response(),
    };
    for (name, value) in PROTECTIVE_FIELDS {
        response
            .headers_mut()
            .insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    response
}

/// The dashboard may load its own files and ask its own server, and can turn no text into markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const PROTECTIVE_FIELDS: [(&str, &str); 4] = [
    ("cache-control", "no-store"),
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];
