//! `/v1/models`.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use serde_json::{Value, json};

use crate::serve::served::Served;
use crate::serve::server::Server;

pub async fn models(State(server): State<Arc<Server>>) -> Response {
    let served = server.current.get();
    served.respond_json(&json!({"object": "list", "data": [model_json(&served)]}))
}

/// A channel's model changes its name, so every name stands for the one that is served.
pub async fn model(State(server): State<Arc<Server>>) -> Response {
    let served = server.current.get();
    served.respond_json(&model_json(&served))
}

fn model_json(served: &Served) -> Value {
    let created = served.bundle.evidence.created.parse().map_or(0, jiff::Timestamp::as_second);
    json!({"id": served.name(), "object": "model", "created": created, "owned_by": "toolkit"})
}
