//! What every request goes through: the token, the time limit and the counters.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use toolkit_runtime::digest::Digest;

use super::error::HttpError;
use super::server::Server;

const ROUTES: [&str; 6] =
    ["/predict", "/v1/chat/completions", "/v1/completions", "/v1/models", "/health", "/metrics"];

pub async fn guard(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    let began = Instant::now();
    let route = ROUTES.into_iter().find(|route| *route == request.uri().path()).unwrap_or("other");
    let settings = &server.settings;
    let needs_token = settings.token.is_some() && route != "/health";
    let is_openai = request.uri().path().starts_with("/v1/");
    let mut response = if needs_token && bearer_token(request.headers()) != settings.token {
        HttpError::new(StatusCode::UNAUTHORIZED, "send the token as `Authorization: Bearer TOKEN`")
            .into_response()
    } else {
        match tokio::time::timeout(settings.timeout, next.run(request)).await {
            Ok(response) => response,
            Err(_) => HttpError::timed_out(settings.timeout).into_response(),
        }
    };
    if is_openai && let Some(error) = response.extensions_mut().remove::<HttpError>() {
        *response.body_mut() = error.to_openai_json().to_string().into();
    }
    server.metrics.count_request(route, response.status(), began.elapsed());
    response
}

fn bearer_token(headers: &HeaderMap) -> Option<Digest> {
    let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = authorization.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("bearer") {
        return None;
    }
    Some(Digest::of(token.trim()))
}

pub async fn unknown_route(request: Request) -> HttpError {
    let message = format!("there is no {}; the routes are {}", request.uri().path(), ROUTES.join(", "));
    HttpError::new(StatusCode::NOT_FOUND, message)
}
