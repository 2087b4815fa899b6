//! Between a worker and the response: each completion is counted, and one that abstains goes to the fallback.

use std::sync::Arc;

use serde_json::Map;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::Instant;

use super::job::Event;
use crate::serve::served::Served;
use crate::serve::server::Server;

/// Each of `texts` has this many `choices`, of which the first is counted and settles the others.
pub fn settled(
    mut events: UnboundedReceiver<Event>,
    (server, served): (Arc<Server>, Arc<Served>),
    (texts, choices): (Vec<String>, usize),
    began: Instant,
) -> UnboundedReceiver<Event> {
    let (sender, receiver) = unbounded_channel();
    tokio::spawn(async move {
        let mut verdict = None;
        while let Some(mut event) = events.recv().await {
            if let Event::Finished { index, completion, answered_by } = &mut event {
                if *index % choices == 0 {
                    let text = &texts[*index / choices];
                    let row =
                        Map::from_iter([(served.bundle.manifest.columns.text.clone(), text.as_str().into())]);
                    if let Some(prediction) = &mut completion.prediction {
                        prediction.truncated |= completion.truncated;
                    }
                    verdict = server.settle(&served, completion.prediction.as_ref(), text, row, began).await;
                }
                *answered_by = verdict.as_ref().map(|verdict| verdict.answered_by());
                if let Some(label) = verdict.as_ref().and_then(|verdict| verdict.label()) {
                    completion.text = label.into();
                    let _ = sender.send(Event::Text { index: *index, text: label.into() });
                }
            }
            // The worker stops once it finds that nobody takes its events.
            if sender.send(event).is_err() {
                return;
            }
        }
    });
    receiver
}
