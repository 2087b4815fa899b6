//! `/v1/chat/completions` and `/v1/completions`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::Instant;
use toolkit_runtime::choices::PromptFormat;

use super::job::Event;
use super::request::RequestBody;
use super::response::ResponseWriter;
use super::settle::settled;
use super::stream::{Pending, sse_body};
use crate::serve::error::HttpError;
use crate::serve::server::Server;

pub async fn chat(State(server): State<Arc<Server>>, request: Request) -> Result<Response, HttpError> {
    complete(&server, request, PromptFormat::Chat).await
}

pub async fn completions(State(server): State<Arc<Server>>, request: Request) -> Result<Response, HttpError> {
    complete(&server, request, PromptFormat::Raw).await
}

async fn complete(
    server: &Arc<Server>,
    request: Request,
    format: PromptFormat,
) -> Result<Response, HttpError> {
    let began = Instant::now();
    let json = server.json_body(request.into_body()).await?;
    let body = RequestBody::parse(json)?;
    let served = server.current.get();
    let job = body.to_job(&served.bundle.manifest, format, server.ranker.clone())?;
    let total_choices = job.total_choices();
    let mut writer = ResponseWriter::new(&served, format, body.streams());
    let (sender, receiver) = unbounded_channel();
    let mut receiver =
        settled(receiver, (server.clone(), served.clone()), (job.texts.clone(), job.choices), began);
    served.submit(move |predictor| job.run(predictor, &sender))?;

    if body.streams() {
        // A stream begins with its first event, so that a bad request still gets its status.
        let first = receive(&mut receiver).await?;
        let pending =
            Pending { receiver, unfinished: total_choices, began, timeout: server.settings.timeout };
        let events = sse_body(pending.starting_with(first), writer, body.streams_usage());
        return Ok(served.respond("text/event-stream", events));
    }
    let mut choices = Vec::new();
    while choices.len() < total_choices {
        if let Event::Finished { index, completion, answered_by } = receive(&mut receiver).await? {
            choices.push(writer.finished_choice(index, &completion, answered_by));
        }
    }
    Ok(served.respond_json(&writer.body_with_usage(choices)))
}

/// The next event, while a failure can still be the response's status.
async fn receive(receiver: &mut UnboundedReceiver<Event>) -> Result<Event, HttpError> {
    match receiver.recv().await {
        Some(Event::Failed(error)) => Err(error),
        Some(event) => Ok(event),
        None => Err(HttpError::crashed()),
    }
}
