//! `/predict`: rows in, and `predict`'s answers out.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::Uri;
use axum::response::Response;
use futures_util::future::join_all;
use serde_json::{Map, Value};
use tokio::sync::oneshot;
use tokio::time::Instant;
use toolkit_data::{ReadOptions, Unlabelled};
use toolkit_runtime::error::bad_input;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::predictor::Predictor;

use super::error::HttpError;
use super::served::Served;
use super::server::Server;
use crate::runtime::output_line;

struct RowResult {
    id: Option<Value>,
    answer: anyhow::Result<Answered>,
}

struct Answered {
    json: Value,
    prediction: Prediction,
    text: String,
    /// The request's own.
    cells: Map<String, Value>,
}

/// One row or an array of rows. In an array, a row that fails gets its error, and the others their answers.
pub async fn predict(State(server): State<Arc<Server>>, request: Request) -> Result<Response, HttpError> {
    let began = Instant::now();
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
    let results = receiver.await.map_err(|_| HttpError::crashed())?;
    server.metrics.count_rows(results.len());
    let mut results =
        join_all(results.into_iter().map(|result| settle(&server, &served, result, began))).await;

    if !is_array && let Some((id, answer)) = results.pop() {
        let answer = answer?;
        return Ok(served.respond_json(&output_line(id, Ok(answer))));
    }
    let lines: Value = results.into_iter().map(|(id, answer)| output_line(id, answer)).collect();
    Ok(served.respond_json(&lines))
}

/// The row's `id`, and its answer once any fallback has had its turn.
async fn settle(
    server: &Server,
    served: &Served,
    result: RowResult,
    began: Instant,
) -> (Option<Value>, anyhow::Result<Value>) {
    let Answered { mut json, prediction, text, mut cells } = match result.answer {
        Ok(answered) => answered,
        Err(error) => return (result.id, Err(error)),
    };
    let columns = &served.bundle.manifest.columns;
    if columns.texts.is_none() {
        cells = Map::from_iter([(columns.text.clone(), text.as_str().into())]);
    }
    if let Some(verdict) = server.settle(served, Some(&prediction), &text, cells, began).await {
        verdict.mark(&mut json);
    }
    (result.id, Ok(json))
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
    let Unlabelled { id, text, .. } = read_options.requested(cells.clone(), number);
    let answer = text.and_then(|text| {
        let prediction = predictor.answered(&text)?;
        Ok(Answered {
            json: predictor.describe(&text, &prediction, top)?,
            prediction: prediction.without_times(),
            text,
            cells,
        })
    });
    RowResult { id, answer }
}
