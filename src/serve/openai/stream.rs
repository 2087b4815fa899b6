//! A job's events as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use axum::response::sse::{self, Sse};
use futures_util::{Stream, StreamExt, stream};
use serde_json::Value;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::job::Event;
use super::response::ResponseWriter;
use crate::serve::error::HttpError;

/// The events of a job that are yet to come.
pub struct Pending {
    pub receiver: UnboundedReceiver<Event>,
    /// How many choices are not finished.
    pub unfinished: usize,
    pub began: Instant,
    pub timeout: Duration,
}

impl Pending {
    /// `first`, which has been received, and all that follow. A stream that is cut short ends with an error.
    pub fn starting_with(mut self, first: Event) -> impl Stream<Item = Event> {
        self.count(&first);
        let rest = stream::unfold(self, |mut pending| async move {
            let event = pending.receive().await?;
            Some((event, pending))
        });
        stream::iter([first]).chain(rest)
    }

    async fn receive(&mut self) -> Option<Event> {
        if self.unfinished == 0 {
            return None;
        }
        let deadline = self.began + self.timeout;
        let event = match tokio::time::timeout_at(deadline, self.receiver.recv()).await {
            Ok(Some(event)) => event,
            Ok(None) => Event::Failed(HttpError::crashed()),
            Err(_) => Event::Failed(HttpError::timed_out(self.timeout)),
        };
        self.count(&event);
        Some(event)
    }

    fn count(&mut self, event: &Event) {
        match event {
            Event::Text { .. } => {}
            Event::Finished { .. } => self.unfinished -= 1,
            Event::Failed(_) => self.unfinished = 0,
        }
    }
}

/// A chunk for each event, then the usage if it is asked for, and `[DONE]`.
pub fn sse_body(
    events: impl Stream<Item = Event> + Send + 'static,
    mut writer: ResponseWriter,
    with_usage: bool,
) -> Body {
    let events_then_end = events.map(Some).chain(stream::iter([None]));
    let messages = events_then_end.flat_map(move |event| {
        let messages = match event {
            Some(event) => vec![chunk(&mut writer, event).to_string()],
            None => closing_messages(&writer, with_usage),
        };
        stream::iter(messages)
    });
    let sse_events = messages.map(|message| Ok::<_, Infallible>(sse::Event::default().data(message)));
    Sse::new(sse_events).into_response().into_body()
}

fn chunk(writer: &mut ResponseWriter, event: Event) -> Value {
    let choice = match event {
        Event::Text { index, text } => writer.partial_choice(index, &text),
        Event::Finished { index, completion, answered_by } => {
            writer.finished_choice(index, &completion, answered_by)
        }
        Event::Failed(error) => return error.to_openai_json(),
    };
    writer.body(vec![choice])
}

fn closing_messages(writer: &ResponseWriter, with_usage: bool) -> Vec<String> {
    let mut messages = Vec::new();
    if with_usage {
        messages.push(writer.body_with_usage(Vec::new()).to_string());
    }
    messages.push("[DONE]".into());
    messages
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;

    /// The status of the error that follows two pieces of text, in a stream that never finishes its choice.
    fn final_status(receiver: UnboundedReceiver<Event>) -> u16 {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let events: Vec<Event> = runtime.block_on(async {
            let pending =
                Pending { receiver, unfinished: 1, began: Instant::now(), timeout: Duration::from_millis(5) };
            pending.starting_with(Event::Text { index: 0, text: "a".into() }).collect().await
        });
        match &events[..] {
            [Event::Text { .. }, Event::Text { .. }, Event::Failed(error)] => error.status.as_u16(),
            _ => panic!("the stream is not its text and then one error"),
        }
    }

    #[test]
    fn a_stream_that_stalls_ends_with_an_error() {
        let (sender, receiver) = unbounded_channel();
        assert!(sender.send(Event::Text { index: 0, text: "b".into() }).is_ok());
        assert_eq!(final_status(receiver), 504);
    }

    #[test]
    fn a_stream_that_breaks_off_ends_with_an_error() {
        let (sender, receiver) = unbounded_channel();
        assert!(sender.send(Event::Text { index: 0, text: "b".into() }).is_ok());
        drop(sender);
        assert_eq!(final_status(receiver), 500);
    }
}
