//! A stand-in for a large model's server, on the loopback address.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use crate::project::Project;

pub const KEY: &str = "sk-never-written-down";

pub struct Request {
    pub body: Value,
    pub authorization: String,
    pub at: Instant,
}

impl Request {
    pub fn text(&self) -> &str {
        self.body["messages"][1]["content"].as_str().unwrap()
    }
}

pub enum Reply {
    Content(String),
    /// A status line with any headers, and the error's message.
    Refusal(&'static str, String),
    HangUp,
}

pub struct LargeModel {
    pub url: String,
    pub requests: Arc<Mutex<Vec<Request>>>,
}

/// The label that a cue word in one of `project::rows` tells.
pub fn right_label(text: &str) -> Reply {
    let label = match text {
        _ if text.contains("refund") || text.contains("money") => "refund",
        _ if text.contains("late") || text.contains("slow") => "late",
        _ => "late broken",
    };
    Reply::Content(json!({"label": label}).to_string())
}

impl LargeModel {
    /// `reply` is given a text, and how often that has been asked about before.
    pub fn start(
        project: &mut Project,
        reply: impl Fn(&str, usize) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        project.env.extend([("OPENAI_API_KEY", KEY.into()), ("no_proxy", "127.0.0.1".into())]);
        let requests = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::new((requests.clone(), reply));
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let shared = shared.clone();
                std::thread::spawn(move || respond(stream.unwrap(), &shared.0, &shared.1));
            }
        });
        Self { url, requests }
    }

    pub fn count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }
}

fn respond(mut stream: TcpStream, requests: &Mutex<Vec<Request>>, reply: impl Fn(&str, usize) -> Reply) {
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> =
        reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let value = head
            .iter()
            .find_map(|line| line.split_once(": ").filter(|(key, _)| key.eq_ignore_ascii_case(name)));
        value.map_or("", |(_, value)| value)
    };
    let (status, body) = if head[0].starts_with("GET /v1/models") {
        ("200 OK", json!({"data": [{"id": "the-only-one"}]}))
    } else {
        let mut body = vec![0; header("content-length").parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        let body = serde_json::from_slice(&body).unwrap();
        let request = Request { body, authorization: header("authorization").into(), at: Instant::now() };
        let text = request.text().to_owned();
        let before = {
            let mut requests = requests.lock().unwrap();
            requests.push(request);
            requests.iter().filter(|request| request.text() == text).count() - 1
        };
        match reply(&text, before) {
            Reply::Content(content) => {
                let choice =
                    json!({"message": {"role": "assistant", "content": content}, "finish_reason": "stop"});
                (
                    "200 OK",
                    json!({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 2}}),
                )
            }
            Reply::Refusal(status, message) => (status, json!({"error": {"message": message}})),
            Reply::HangUp => return,
        }
    };
    let body = body.to_string();
    let _ = write!(
        stream,
        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
}
