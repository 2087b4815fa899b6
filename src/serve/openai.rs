//! The OpenAI-compatible routes. The text is the last user message, or the prompt; the answer is the content.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use futures_util::{Stream, StreamExt, stream};
use rand::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use super::Server;
use super::http::{Refusal, crashed, invalid, late};
use super::served::Served;
use crate::data::message_text;
use crate::error::bad_input;
use crate::recipe::Format;
use crate::runtime::Predictor;
use crate::task::{Completion, Sampling, Way};

#[derive(Deserialize)]
struct Asked {
    #[serde(default)]
    messages: Value,
    #[serde(default)]
    prompt: Value,
    #[serde(default)]
    stop: Value,
    stream: Option<bool>,
    #[serde(default)]
    stream_options: Value,
    temperature: Option<f32>,
    top_k: Option<i64>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    #[serde(alias = "repeat_penalty")]
    repetition_penalty: Option<f32>,
    max_tokens: Option<u32>,
    max_completion_tokens: Option<u32>,
    n: Option<u32>,
    best_of: Option<u32>,
    seed: Option<i64>,
}

enum Event {
    Text(usize, String),
    Finished(usize, Completion),
    Failed(Refusal),
}

/// What a worker is to do.
struct Order {
    texts: Vec<String>,
    way: Way,
    sampling: Sampling,
    choices: usize,
    tries: usize,
    seed: u64,
}

fn strings(value: &Value, name: &str) -> Result<Vec<String>, Refusal> {
    let all = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .filter(|one| !one.is_null());
    all.map(|one| one.as_str().map(str::to_owned))
        .collect::<Option<_>>()
        .ok_or_else(|| invalid(format!("`{name}` is not a string or a list of strings")))
}

impl Asked {
    fn order(&self, served: &Served, format: Format) -> Result<Order, Refusal> {
        let within = |name: &str, value: Option<f32>, default: f32, least: f32, most: f32| {
            Some(value.unwrap_or(default))
                .filter(|value| (least..=most).contains(value))
                .ok_or_else(|| invalid(format!("`{name}` must be from {least} to {most}")))
        };
        let count = |name, value: Option<u32>, default: usize, least: usize, most| {
            Ok::<_, Refusal>(within(
                name,
                value.map(|value| value as f32),
                default as f32,
                least as f32,
                most,
            )? as usize)
        };
        let sampling = Sampling {
            temperature: within("temperature", self.temperature, 0.0, 0.0, 100.0)?,
            top_k: self.top_k.unwrap_or(0).max(0) as usize,
            top_p: within("top_p", self.top_p, 1.0, 0.0, 1.0)?,
            min_p: within("min_p", self.min_p, 0.0, 0.0, 1.0)?,
            presence_penalty: within("presence_penalty", self.presence_penalty, 0.0, -2.0, 2.0)?,
            frequency_penalty: within("frequency_penalty", self.frequency_penalty, 0.0, -2.0, 2.0)?,
            repetition_penalty: within("repetition_penalty", self.repetition_penalty, 1.0, 0.01, 100.0)?,
            stop: strings(&self.stop, "stop")?,
            max_tokens: count(
                "max_tokens",
                self.max_completion_tokens.or(self.max_tokens),
                1 << 30,
                1,
                4_294_967_296.0,
            )?,
        };
        let manifest = &served.bundle.manifest;
        let way = Way {
            prompt: manifest.spec.prompts.iter().position(|prompt| prompt.format == format).unwrap_or(0),
            ..manifest.way()
        };
        let texts = if format == Format::Chat {
            let mut own =
                self.messages.as_array().into_iter().flatten().filter(|message| message["role"] == "user");
            own.next_back().map(|message| message_text(&message["content"])).into_iter().collect()
        } else {
            // A client may have put the text into the model's prompt itself.
            let bare = |prompt: &str| {
                let mut frames =
                    manifest.spec.prompts.iter().filter_map(|prompt| prompt.template.split_once("{text}"));
                frames
                    .find_map(|(before, after)| prompt.strip_prefix(before)?.strip_suffix(after))
                    .unwrap_or(prompt)
                    .to_owned()
            };
            strings(&self.prompt, "prompt")?.iter().map(|prompt| bare(prompt)).collect::<Vec<_>>()
        };
        if texts.is_empty() {
            return Err(invalid(if format == Format::Chat {
                "`messages` has no user message"
            } else {
                "there is no `prompt`"
            }));
        }
        let choices = count("n", self.n, 1, 1, 64.0)?;
        let (tries, seed) = (
            count("best_of", self.best_of, choices, choices, 64.0)?,
            self.seed.map_or_else(rand::random, i64::cast_unsigned),
        );
        Ok(Order { texts, way, sampling, choices, tries, seed })
    }
}

impl Order {
    /// The best of several can be told only once all are written.
    fn fill(
        &self,
        Predictor { task, engine, .. }: &mut Predictor,
        events: &UnboundedSender<Event>,
    ) -> anyhow::Result<()> {
        let (mut random, live) = (StdRng::seed_from_u64(self.seed), self.tries == self.choices);
        for (number, text) in self.texts.iter().enumerate() {
            task.readable(text).map_err(|error| bad_input(error.to_string(), ""))?;
            let (first, mut tried) = (number * self.choices, Vec::new());
            for index in (first..first + self.tries).take_while(|_| !events.is_closed()) {
                let mut tell = |new: &str| drop(live.then(|| events.send(Event::Text(index, new.into()))));
                tried.push(task.complete(
                    engine.as_mut(),
                    text,
                    self.way,
                    &self.sampling,
                    &mut random,
                    &mut tell,
                )?);
            }
            if !live {
                tried.sort_by(|a, b| b.likelihood.total_cmp(&a.likelihood));
            }
            for (index, mut done) in (first..first + self.choices).zip(tried) {
                done.prompt_tokens *= usize::from(index == first);
                drop((!live).then(|| events.send(Event::Text(index, done.text.clone()))));
                drop(events.send(Event::Finished(index, done)));
            }
        }
        Ok(())
    }
}

/// Spells a response, whole or in chunks.
struct Writer {
    is_chat: bool,
    envelope: Value,
    prompt_tokens: usize,
    tokens: usize,
}

impl Writer {
    fn new(served: &Served, is_chat: bool, streams: bool) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (created, object) = (
            jiff::Timestamp::now().as_second(),
            if streams { "chat.completion.chunk" } else { "chat.completion" },
        );
        let envelope = json!({
            "id": format!("cmpl-{created}-{}", NEXT.fetch_add(1, Ordering::Relaxed)),
            "object": if is_chat { object } else { "text_completion" },
            "created": created,
            "model": served.bundle.manifest.name,
            "system_fingerprint": served.bundle.evidence.digest,
        });
        Self { is_chat, envelope, prompt_tokens: 0, tokens: 0 }
    }

    /// `key` is `message`, or in a stream `delta`.
    fn choice(&mut self, index: usize, key: &str, text: &str, done: Option<&Completion>) -> Value {
        done.iter().for_each(|done| {
            (self.prompt_tokens, self.tokens) =
                (self.prompt_tokens + done.prompt_tokens, self.tokens + done.tokens)
        });
        let (key, content) = if self.is_chat {
            (key, json!({"role": "assistant", "content": text}))
        } else {
            ("text", json!(text))
        };
        json!({"index": index, key: content, "logprobs": null, "finish_reason": done.map(|done| if done.cut { "length" } else { "stop" })})
    }

    fn whole(&self, choices: Vec<Value>, with_usage: bool) -> Value {
        let mut json = self.envelope.clone();
        json["choices"] = choices.into();
        if with_usage {
            json["usage"] = json!({"prompt_tokens": self.prompt_tokens, "completion_tokens": self.tokens, "total_tokens": self.prompt_tokens + self.tokens});
        }
        json
    }

    /// `None` is the end.
    fn chunk(&mut self, event: Option<Event>, with_usage: bool) -> String {
        let choice = match event {
            Some(Event::Text(index, text)) => self.choice(index, "delta", &text, None),
            Some(Event::Finished(index, done)) => self.choice(index, "delta", "", Some(&done)),
            Some(Event::Failed(refusal)) => return format!("data: {}\n\n", refusal.to_json()),
            None if with_usage => {
                return format!("data: {}\n\ndata: [DONE]\n\n", self.whole(Vec::new(), true));
            }
            None => return "data: [DONE]\n\n".into(),
        };
        format!("data: {}\n\n", self.whole(vec![choice], false))
    }
}

/// The events until `owed` more choices are finished. A stream that is cut short ends with an error.
fn further(
    receive: UnboundedReceiver<Event>,
    owed: usize,
    began: Instant,
    limit: Duration,
) -> impl Stream<Item = Event> {
    stream::unfold((receive, owed), move |(mut receive, owed)| async move {
        let left = owed.checked_sub(1)?;
        let event = match tokio::time::timeout_at(began + limit, receive.recv()).await {
            Ok(event) => event.unwrap_or_else(|| Event::Failed(crashed())),
            Err(_) => Event::Failed(late(limit)),
        };
        let owed = match event {
            Event::Text(..) => owed,
            Event::Finished(..) => left,
            Event::Failed(_) => 0,
        };
        Some((event, (receive, owed)))
    })
}

async fn complete(server: &Server, request: Request, format: Format) -> Result<Response, Refusal> {
    let began = Instant::now();
    let body = Some(server.json_body(request.into_body()).await?)
        .filter(Value::is_object)
        .ok_or_else(|| invalid("the body is not a JSON object"))?;
    let (asked, served): (Asked, _) =
        (serde_path_to_error::deserialize(body).map_err(invalid)?, server.current.get());
    let (order, (events, mut receive), streams) =
        (asked.order(&served, format)?, unbounded_channel(), asked.stream == Some(true));
    let (expected, mut writer) =
        (order.texts.len() * order.choices, Writer::new(&served, format == Format::Chat, streams));
    served.submit(move |predictor| {
        drop(order.fill(predictor, &events).map_err(|error| events.send(Event::Failed(error.into()))))
    })?;
    let mut choices = Vec::new();
    while choices.len() < expected {
        match receive.recv().await.ok_or_else(crashed)? {
            Event::Failed(refusal) => return Err(refusal),
            // A stream begins with its first event, so that a bad request still gets its status.
            first if streams => {
                let with_usage = asked.stream_options["include_usage"] == true;
                let owed = expected - usize::from(matches!(first, Event::Finished(..)));
                let events = stream::iter([first])
                    .chain(further(receive, owed, began, server.timeout()))
                    .map(Some)
                    .chain(stream::iter([None]));
                let chunks = events
                    .map(move |event| Ok::<_, std::convert::Infallible>(writer.chunk(event, with_usage)));
                return Ok(served.respond("text/event-stream", Body::from_stream(chunks)));
            }
            Event::Text(..) => {}
            Event::Finished(index, done) => {
                choices.push(writer.choice(index, "message", &done.text, Some(&done)))
            }
        }
    }
    Ok(served.respond_json(&writer.whole(choices, true)))
}

pub async fn chat(State(server): State<Arc<Server>>, request: Request) -> Result<Response, Refusal> {
    complete(&server, request, Format::Chat).await
}

pub async fn completions(State(server): State<Arc<Server>>, request: Request) -> Result<Response, Refusal> {
    complete(&server, request, Format::Raw).await
}

fn described(served: &Served) -> Value {
    let created = served.bundle.evidence.created.parse().map_or(0, jiff::Timestamp::as_second);
    json!({"id": served.bundle.manifest.name, "object": "model", "created": created, "owned_by": "toolkit"})
}

pub async fn models(State(server): State<Arc<Server>>) -> Response {
    let served = server.current.get();
    served.respond_json(&json!({"object": "list", "data": [described(&served)]}))
}

/// A channel's model changes its name, so every name stands for the one that is served.
pub async fn model(State(server): State<Arc<Server>>) -> Response {
    let served = server.current.get();
    served.respond_json(&described(&served))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_that_stalls_or_breaks_off_ends_with_an_error() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        for (stalls, status) in [(true, 504), (false, 500)] {
            let (send, receive) = unbounded_channel();
            assert!(send.send(Event::Text(0, "a".into())).is_ok());
            let _open = stalls.then_some(send);
            let events: Vec<Event> = runtime.block_on(async {
                further(receive, 1, Instant::now(), Duration::from_millis(5)).collect().await
            });
            assert!(matches!(&events[..], [Event::Text(..), Event::Failed(refusal)] if refusal.0 == status));
        }
    }
}
