//! The state that every route shares.

use std::sync::Arc;

use axum::body::Body;
use axum::http::StatusCode;
use futures_util::StreamExt;
use serde_json::Value;

use super::error::HttpError;
use super::metrics::Metrics;
use super::ranker::Ranker;
use super::served::Current;
use super::settings::Settings;

/// This much of a body that is too large is read and dropped, so that its sender is still there for the refusal.
const DRAINED_BYTES: usize = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub struct Server {
    pub settings: Settings,
    pub current: Arc<Current>,
    pub ranker: Option<Arc<Ranker>>,
    pub metrics: Metrics,
}

impl Server {
    pub async fn json_body(&self, body: Body) -> Result<Value, HttpError> {
        let limit = self.settings.max_body;
        let mut chunks = body.into_data_stream();
        let mut bytes: Vec<u8> = Vec::new();
        let mut length = 0;
        while length <= limit.saturating_add(DRAINED_BYTES)
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(HttpError::invalid)?;
            length += chunk.len();
            if length <= limit {
                bytes.extend_from_slice(&chunk);
            }
        }
        if length > limit {
            let message =
                format!("the body is over the limit of {limit} bytes; send fewer rows, or raise --max-body");
            return Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        let json = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
        serde_json::from_slice(json)
            .map_err(|error| HttpError::invalid(format!("the body is not JSON: {error}")))
    }
}
