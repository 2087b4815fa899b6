//! `/predict`: rows in, and `predict`'s answers out.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use serde_json::Value;

use super::Server;
use super::http::{Refusal, crashed, invalid};
use crate::data::{Reading, Record, Unlabelled};
use crate::error::bad_input;
use crate::runtime::Predictor;

/// One row or an array of rows. In an array, a row that fails gets its error, and the others their answers.
pub async fn predict(State(server): State<Arc<Server>>, request: Request) -> Result<Response, Refusal> {
    let asked = request
        .uri()
        .query()
        .into_iter()
        .flat_map(|query| query.split('&'))
        .find_map(|pair| pair.strip_prefix("top="));
    let top: usize = asked.map_or(Ok(0), str::parse).map_err(|_| invalid("`top` is not a count"))?;
    let (rows, several) = match server.json_body(request.into_body()).await? {
        Value::Array(rows) => (rows, true),
        row => (vec![row], false),
    };
    let (served, (send, receive)) = (server.current.get(), tokio::sync::oneshot::channel());
    let reading = Reading::default().like(&served.bundle.manifest.columns);
    served.submit(move |predictor| {
        let answer = |(number, row): (usize, Value)| {
            let top = row["top"].as_u64().map_or(top, |own| own as usize);
            let Value::Object(cells) = row else {
                return (
                    None,
                    Err(bad_input(
                        format!("row {number} is not a JSON object such as {{\"text\": \"...\"}}"),
                        "",
                    )),
                );
            };
            let Unlabelled { id, text, .. } = reading
                .row_to_answer(Record { line: number, cells, tabular: false }, format!("row {number}"));
            (id, text.and_then(|text| predictor.predict(&text, top)))
        };
        // Once the client has gone or the time is up, the rest is not worth computing.
        let answers: Vec<_> = (1..).zip(rows).take_while(|_| !send.is_closed()).map(answer).collect();
        drop(send.send(answers));
    })?;
    let mut answers = receive.await.map_err(|_| crashed())?;
    server.metrics.count_rows(answers.len());
    Ok(served.respond_json(&match answers.pop_if(|_| !several) {
        Some((id, answer)) => Predictor::line(id, Ok(answer?)),
        None => answers.into_iter().map(|(id, answer)| Predictor::line(id, answer)).collect(),
    }))
}
