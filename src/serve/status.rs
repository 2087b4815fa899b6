//! `/health` and `/metrics`.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use prometheus::TextEncoder;
use serde_json::json;

use super::drift;
use super::error::HttpError;
use super::server::Server;
use crate::registry::Bundle;

pub async fn health(State(server): State<Arc<Server>>) -> Response {
    let served = server.current.get();
    served.respond_json(&json!({"status": "ok", "name": served.name(), "digest": served.digest()}))
}

pub async fn metrics(State(server): State<Arc<Server>>) -> Result<Response, HttpError> {
    let served = server.current.get();
    let mut page = server.metrics.render(served.name(), served.digest(), served.queue_length())?;
    let Bundle { manifest, evidence, .. } = &served.bundle;
    let labels: BTreeSet<&str> = manifest.head.schema().names().into_iter().collect();
    let series = drift::series(&labels, &served.tally(), evidence.tally.as_ref())?;
    TextEncoder::new().encode_utf8(&series, &mut page).map_err(anyhow::Error::from)?;
    Ok(served.respond(prometheus::TEXT_FORMAT, page))
}
