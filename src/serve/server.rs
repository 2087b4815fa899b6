//! The state that every route shares.

use std::sync::Arc;

use axum::body::Body;
use axum::http::StatusCode;
use futures_util::StreamExt;
use serde_json::{Map, Value};
use tokio::time::Instant;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::text::pieces;

use super::error::HttpError;
use super::fallback::Fallback;
use super::metrics::Metrics;
use super::ranker::Ranker;
use super::served::{Current, Served};
use super::settings::Settings;
use super::verdict::{AnsweredBy, Verdict};

/// This much of a body that is too large is read and dropped, so that its sender is still there for the refusal.
const DRAINED_BYTES: usize = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub struct Server {
    pub settings: Settings,
    pub current: Arc<Current>,
    pub ranker: Option<Arc<Ranker>>,
    pub fallback: Option<Fallback>,
    pub metrics: Metrics,
}

impl Server {
    /// Counts a prediction and, if it abstains, asks the fallback. `None` where there is no fallback. `row` has the text
    /// as a training row would.
    pub async fn settle(
        &self,
        served: &Served,
        prediction: Option<&Prediction>,
        text: &str,
        row: Map<String, Value>,
        began: Instant,
    ) -> Option<Verdict> {
        let abstained = prediction.is_some_and(Prediction::withholds_answer);
        if let Some(prediction) = prediction {
            served.tally().add(prediction);
        }
        let Some(fallback) = &self.fallback else {
            self.metrics.count_answer(if abstained { AnsweredBy::Nobody } else { AnsweredBy::Model });
            return None;
        };
        let mut verdict = Verdict::Model;
        if abstained {
            // The other rows of the request must still be answered in time.
            let deadline = began + self.settings.timeout.mul_f32(0.9);
            verdict = match fallback.label(served, &pieces::shown(text), row, deadline).await {
                Ok(label) => Verdict::Fallback { label },
                Err(error) => {
                    fallback.log_failure(&error);
                    Verdict::Failed
                }
            };
        }
        self.metrics.count_answer(verdict.answered_by());
        Some(verdict)
    }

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
