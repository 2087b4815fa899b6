//! Between a worker and the response: each completion is counted, and one that abstains goes to the fallback.

use std::pin::pin;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde_json::Map;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::Instant;

use super::job::Event;
use crate::serve::served::Served;
use crate::serve::server::Server;
use crate::serve::verdict::Verdict;

/// Each of `texts` has this many `choices`, of which the first is counted and settles the others.
pub fn settled(
    mut events: UnboundedReceiver<Event>,
    (server, served): (Arc<Server>, Arc<Served>),
    (texts, choices): (Vec<String>, usize),
    began: Instant,
) -> UnboundedReceiver<Event> {
    let (sender, receiver) = unbounded_channel();
    tokio::spawn(async move {
        let with_verdicts = stream::poll_fn(|context| events.poll_recv(context))
            .map(|event| with_verdict(event, (&server, &served), (&texts, choices), began))
            // The fallback limits its own requests.
            .buffered(usize::MAX);
        // The worker stops once it finds that nobody takes its events.
        let mut with_verdicts = pin!(with_verdicts.take_until(sender.closed()));
        let mut verdict = None;
        while let Some((mut event, own)) = with_verdicts.next().await {
            verdict = own.or(verdict);
            if let Event::Finished { index, completion, answered_by } = &mut event {
                *answered_by = verdict.as_ref().map(Verdict::answered_by);
                if let Some(label) = verdict.as_ref().and_then(Verdict::label) {
                    completion.text = label.into();
                    let _ = sender.send(Event::Text { index: *index, text: label.into() });
                }
            }
            let _ = sender.send(event);
        }
    });
    receiver
}

/// Only the end of a text's first choice has one, and only where there is a fallback.
async fn with_verdict(
    mut event: Event,
    (server, served): (&Server, &Served),
    (texts, choices): (&[String], usize),
    began: Instant,
) -> (Event, Option<Verdict>) {
    let mut verdict = None;
    if let Event::Finished { index, completion, .. } = &mut event
        && *index % choices == 0
    {
        let text = &texts[*index / choices];
        let columns = &served.bundle.manifest.columns;
        let column = if columns.texts.is_some() { "text" } else { &columns.text };
        let row = Map::from_iter([(column.into(), text.as_str().into())]);
        if let Some(prediction) = &mut completion.prediction {
            prediction.truncated |= completion.truncated;
        }
        verdict = server.settle(served, completion.prediction.as_ref(), text, row, began).await;
    }
    (event, verdict)
}
