//! `/health` and `/metrics`.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use serde_json::json;

use super::error::HttpError;
use super::server::Server;

pub async fn health(State(server): State<Arc<Server>>) -> Response {
    let served = server.current.get();
    served.respond_json(&json!({"status": "ok", "name": served.name(), "digest": served.digest()}))
}

pub async fn metrics(State(server): State<Arc<Server>>) -> Result<Response, HttpError> {
    let served = server.current.get();
    let page = server.metrics.render(served.name(), served.digest(), served.queue_length())?;
    Ok(served.respond(prometheus::TEXT_FORMAT, page))
}
