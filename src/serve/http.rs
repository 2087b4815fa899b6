//! What every route shares (the token, the limits, the form of an error), and `/health`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::Server;
use super::served::Served;
use crate::error::Exit;
use crate::runtime::Predictor;
use crate::store::Digest;

const ROUTES: [&str; 6] =
    ["/predict", "/v1/chat/completions", "/v1/completions", "/v1/models", "/health", "/metrics"];

pub struct Refusal(pub StatusCode, pub String);

pub fn invalid(message: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, message.to_string())
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        let status = if Exit::of(&error) == Exit::BadInput {
            StatusCode::BAD_REQUEST
        } else {
            StatusCode::INTERNAL_SERVER_ERROR
        };
        Self(status, format!("{error:#}"))
    }
}

impl Refusal {
    /// As OpenAI's clients expect it.
    pub fn to_json(&self) -> Value {
        let kind = if self.0.is_client_error() { "invalid_request_error" } else { "server_error" };
        json!({"error": {"message": self.1, "type": kind, "code": self.0.as_u16()}})
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.0, [(header::CONTENT_TYPE, "application/json")], self.to_json().to_string())
            .into_response();
        match self.0 {
            StatusCode::TOO_MANY_REQUESTS => {
                response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1))
            }
            StatusCode::UNAUTHORIZED => {
                response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            _ => None,
        };
        response
    }
}

impl Server {
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.settings.timeout_ms.into())
    }

    pub async fn json_body(&self, body: Body) -> Result<Value, Refusal> {
        let (limit, mut chunks, mut bytes, mut length) =
            (self.settings.max_body, body.into_data_stream(), Vec::new(), 0);
        // Some of a body that is too large is read and dropped, so that its sender is still there for the refusal.
        while length <= limit.saturating_add(64 << 20)
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(invalid)?;
            length += chunk.len();
            bytes.extend_from_slice(if length <= limit { &chunk } else { &[] });
        }
        if length > limit {
            return Err(Refusal(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body is over the limit of {limit} bytes; send fewer rows, or raise --max-body"),
            ));
        }
        serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes))
            .map_err(|error| invalid(format!("the body is not JSON: {error}")))
    }
}

impl Served {
    pub fn submit(&self, job: impl FnOnce(&mut Predictor) + Send + 'static) -> Result<(), Refusal> {
        self.pool.submit(job).map_err(|_| {
            Refusal(StatusCode::TOO_MANY_REQUESTS, "the queue is full; try again, or raise --queue".into())
        })
    }

    /// The header tells a client which version answered.
    pub fn respond(&self, content_type: &'static str, body: impl Into<Body>) -> Response {
        (
            [("content-type", content_type), ("x-toolkit-digest", self.bundle.evidence.digest.as_str())],
            body.into(),
        )
            .into_response()
    }

    pub fn respond_json(&self, json: &Value) -> Response {
        self.respond("application/json", json.to_string())
    }
}

pub fn late(limit: Duration) -> Refusal {
    Refusal(
        StatusCode::GATEWAY_TIMEOUT,
        format!("no answer within {limit:?}; send less, or raise --timeout-ms"),
    )
}

pub fn crashed() -> Refusal {
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, "the model failed on this request".into())
}

pub async fn guard(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    let (began, route) =
        (Instant::now(), ROUTES.into_iter().find(|route| *route == request.uri().path()).unwrap_or("other"));
    let given =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let given = given
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| Digest::of(token.trim()));
    let response = if server.token.is_some() && given != server.token && route != "/health" {
        Refusal(StatusCode::UNAUTHORIZED, "send the token as `Authorization: Bearer TOKEN`".into())
            .into_response()
    } else {
        tokio::time::timeout(server.timeout(), next.run(request))
            .await
            .map_err(|_| late(server.timeout()))
            .into_response()
    };
    server.metrics.count(route, response.status().as_u16(), began.elapsed());
    response
}

pub async fn unknown(request: Request) -> Refusal {
    Refusal(
        StatusCode::NOT_FOUND,
        format!("there is no {}; the routes are {}", request.uri().path(), ROUTES.join(", ")),
    )
}

pub async fn health(State(server): State<Arc<Server>>) -> Response {
    let served = server.current.get();
    served.respond_json(&json!({"status": "ok", "name": served.bundle.manifest.name, "digest": served.bundle.evidence.digest}))
}
