//! `/predict`: rows in, and `predict`'s answers out.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::Uri;
use axum::response::Response;
use serde_json::Value;
use tokio::sync::oneshot;
use toolkit_data::{ReadOptions, Unlabelled};
use toolkit_runtime::error::bad_input;
use toolkit_runtime::predictor::Predictor;

use super::error::HttpError;
use super::server::Server;
use crate::runtime::output_line;

struct RowResult {
    id: Option<Value>,
    answer: anyhow::Result<Value>,
}

/// One row or an array of rows. In an array, a row that fails gets its error, and the others their answers.
pub async fn predict(State(server): State<Arc<Server>>, request: Request) -> Result<Response, HttpError> {
    let top = top_parameter(request.uri())?;
    let body = server.json_body(request.into_body()).await?;
    let is_array = body.is_array();
    let rows = match body {
        Value::Array(rows) => rows,
        row => vec![row],
    };

    let served = server.current.get();
    let read_options = ReadOptions::default().like(&served.bundle.manifest.columns);
    let (sender, receiver) = oneshot::channel::<Vec<RowResult>>();
    served.submit(move |predictor| {
        let mut results = Vec::new();
        for (index, row) in rows.into_iter().enumerate() {
            // Once the client has gone or the time is up, the rest is not worth computing.
            if sender.is_closed() {
                return;
            }
            results.push(predict_row(predictor, &read_options, index + 1, row, top));
        }
        let _ = sender.send(results);
    })?;
    let mut results = receiver.await.map_err(|_| HttpError::crashed())?;
    server.metrics.count_rows(results.len());

    if !is_array && let Some(RowResult { id, answer }) = results.pop() {
        let answer = answer?;
        return Ok(served.respond_json(&output_line(id, Ok(answer))));
    }
    let lines: Value = results.into_iter().map(|result| output_line(result.id, result.answer)).collect();
    Ok(served.respond_json(&lines))
}

fn top_parameter(uri: &Uri) -> Result<usize, HttpError> {
    let query = uri.query().unwrap_or_default();
    match query.split('&').find_map(|pair| pair.strip_prefix("top=")) {
        Some(top) => top.parse().map_err(|_| HttpError::invalid("`top` is not a count")),
        None => Ok(0),
    }
}

/// `number` counts from 1. A row's own `top` goes before the query's.
fn predict_row(
    predictor: &mut Predictor,
    read_options: &ReadOptions,
    number: usize,
    row: Value,
    top: usize,
) -> RowResult {
    let top = row["top"].as_u64().map_or(top, |own| own as usize);
    let Value::Object(cells) = row else {
        let message = format!("row {number} is not a JSON object such as {{\"text\": \"...\"}}");
        return RowResult { id: None, answer: Err(bad_input(message, "")) };
    };
    let Unlabelled { id, text, .. } = read_options.requested(cells, number);
    RowResult { id, answer: text.and_then(|text| predictor.predict_json(&text, top)) }
}
