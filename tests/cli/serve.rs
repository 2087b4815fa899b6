//! `serve`, on the loopback address.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::project::{Project, jsonl, rows, signal};
use crate::registry::staged;

pub struct Server {
    child: Child,
    pub address: String,
    agent: ureq::Agent,
}

pub struct Response {
    status: u16,
    /// Of the version that answered.
    pub digest: String,
    pub body: String,
}

impl Server {
    pub fn start(project: &Project, arguments: &str) -> Self {
        let mut child =
            project.command(&format!("serve --port 0 {arguments}")).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let address =
            lines.find_map(|line| Some(line.unwrap().split_once(" on http://")?.1.to_owned())).unwrap();
        assert!(address.starts_with("127.0.0.1:"));
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .max_idle_connections_per_host(8);
        Self { child, address, agent: config.build().into() }
    }

    pub fn ask(&self, route: &str, body: Option<String>, token: &str) -> Response {
        let url = format!("http://{}{route}", self.address);
        let bearer = format!("Bearer {token}");
        let response = match body {
            Some(body) => self.agent.post(url).header("Authorization", bearer).send(body),
            None => self.agent.get(url).header("Authorization", bearer).call(),
        };
        let (parts, mut body) = response.unwrap().into_parts();
        let digest = parts.headers.get("x-toolkit-digest").map(|value| value.to_str().unwrap().to_owned());
        Response {
            status: parts.status.as_u16(),
            digest: digest.unwrap_or_default(),
            body: body.read_to_string().unwrap(),
        }
    }

    pub fn post(&self, route: &str, body: Value) -> (u16, Value) {
        let response = self.ask(route, Some(body.to_string()), "secret");
        (response.status, serde_json::from_str(&response.body).unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}

/// A staged version, what `predict` gives for the test rows, and how many requests it has served.
struct Version {
    digest: Value,
    predictions: Vec<Value>,
    served: AtomicUsize,
}

impl Version {
    fn of(project: &Project, name: &str) -> Self {
        Self {
            digest: project.ok(&format!("show {name}")).json()["digest"].take(),
            predictions: project.ok(&format!("predict {name} test.jsonl")).lines(),
            served: AtomicUsize::new(0),
        }
    }
}

#[test]
fn ten_thousand_requests_cross_a_promotion_and_a_rollback_and_each_equals_predicts_answer() {
    let project = staged();
    let test = rows(300..330);
    let onnx = Version::of(&project, "tiny.onnx-int8");
    let gguf = Version::of(&project, "tiny.gguf-q8_0");
    project.ok("promote tiny.onnx-int8 --to live");
    let server = Server::start(&project, "intent:live --threads 2");
    let sent = AtomicUsize::new(0);
    let finished = AtomicBool::new(false);
    let client = || {
        while sent.load(Relaxed) < 10_000 || !finished.load(Relaxed) {
            let row = sent.fetch_add(1, Relaxed) % 30;
            let response = server.ask("/predict", Some(test[row].to_string()), "");
            assert_eq!(response.status, 200);
            let version = [&onnx, &gguf].into_iter().find(|one| one.digest == response.digest).unwrap();
            let prediction: Value = serde_json::from_str(&response.body).unwrap();
            assert_eq!(prediction, version.predictions[row]);
            version.served.fetch_add(1, Relaxed);
        }
    };
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..8).map(|_| scope.spawn(client)).collect();
        for (command, version) in
            [("promote tiny.gguf-q8_0 --to live", &gguf), ("rollback intent:live", &onnx)]
        {
            project.run(command);
            let before = version.served.load(Relaxed);
            let began = Instant::now();
            while version.served.load(Relaxed) < before + 500
                && began.elapsed().as_secs() < 60
                && !clients.iter().any(|one| one.is_finished())
            {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        finished.store(true, Relaxed);
    });
    assert!(gguf.served.load(Relaxed) >= 500);
    assert_eq!(onnx.digest, server.ask("/health", None, "").digest);
    let metrics = server.ask("/metrics", None, "").body;
    let total = sent.load(Relaxed);
    let line = format!("toolkit_requests_total{{route=\"/predict\",status=\"200\"}} {total}\n");
    assert!(metrics.contains(&line), "{metrics}");
}

#[test]
fn the_token_the_limits_and_the_shutdown_hold() {
    let project = Project::new();
    project.ok("phase all --only *gguf*");
    let mut server = Server::start(&project, "tiny.gguf-q8_0 --token secret --queue 1 --max-body 200000");
    for (route, status) in [("/v1/models", 401), ("/metrics", 401), ("/health", 200)] {
        assert_eq!(server.ask(route, None, "wrong").status, status, "{route}");
    }
    let status = |body: &str| server.ask("/predict", Some(body.into()), "secret").status;
    assert_eq!(status("{"), 400);
    assert_eq!(status("{}"), 400);
    assert_eq!(status("7"), 400);
    assert_eq!(status(&" ".repeat(3_000_000)), 413);
    let (_, answers) = server.post("/predict?top=2", json!([{"id": 1, "text": "my rug slow"}, {"id": 2}]));
    assert_eq!(answers[0]["top"][0]["label"], "late");
    assert!(answers[0]["top"][1].is_object());
    assert_eq!(answers[1]["id"], 2);
    assert!(answers[1]["error"].is_string());

    let slow = json!(vec![json!({"text": "lamp ".repeat(150)}); 200]);
    let statuses: Vec<u16> = std::thread::scope(|scope| {
        let (sender, receiver) = std::sync::mpsc::channel();
        for _ in 0..4 {
            let sender = sender.clone();
            let server = &server;
            let slow = slow.clone();
            scope.spawn(move || {
                let (status, _) = server.post("/predict", slow);
                sender.send(status).unwrap();
            });
        }
        drop(sender);
        let mut statuses: Vec<u16> = receiver.iter().take(2).collect();
        signal(server.child.id(), "TERM");
        statuses.extend(receiver);
        statuses
    });
    assert!(statuses.contains(&429), "{statuses:?}");
    assert!(statuses.contains(&200), "{statuses:?}");
    assert!(statuses.iter().all(|status| [200, 429].contains(status)), "{statuses:?}");
    assert_eq!(server.child.wait().unwrap().code(), Some(0));

    let impatient = Server::start(&project, "tiny.gguf-q8_0 --timeout-ms 5");
    let (status, _) = impatient.post("/predict", slow);
    assert_eq!(status, 504);
}

#[test]
fn completions_are_greedy_by_default_and_stream_stop_and_sample() {
    let project = Project::new();
    project.edit_recipe("classify", "extract");
    project.ok("phase all --only *gguf* --set models.tiny.train.epochs=10");
    let server = Server::start(&project, "tiny.gguf-q8_0");
    let row = rows(301..302).remove(0);
    let predicted = project.feed("predict tiny.gguf-q8_0", jsonl(std::slice::from_ref(&row))).json();
    let fields = predicted["fields"].to_string();
    let with = |mut body: Value| {
        body["prompt"] = row["text"].clone();
        body["messages"] = json!([{"role": "user", "content": row["text"]}]);
        body
    };
    let first = |body: Value| {
        let (_, mut completion) = server.post("/v1/completions", with(body));
        completion["choices"][0].take()
    };
    let (_, chat) = server.post("/v1/chat/completions", with(json!({})));
    assert_eq!(chat["choices"][0]["message"]["content"], fields);
    assert_eq!(first(json!({"stop": "\","}))["text"], fields.split("\",").next().unwrap());
    assert_eq!(
        first(json!({"max_tokens": 2})),
        json!({"index": 0, "text": "{\"item\":", "logprobs": null, "finish_reason": "length"})
    );
    let hot = |top_k: Value| first(json!({"temperature": 50, "seed": 1, "top_k": top_k}))["text"].take();
    assert_eq!(hot(json!(1)), fields);
    let sampled = hot(Value::Null);
    assert_ne!(sampled, fields);
    assert_eq!(hot(Value::Null), sampled);
    assert_eq!(first(json!({"temperature": 1, "best_of": 16, "seed": 1}))["text"], fields);
    let (status, _) = server.post("/v1/completions", with(json!({"top_p": 2})));
    assert_eq!(status, 400);

    let request = with(json!({"stream": true}));
    let stream = server.ask("/v1/chat/completions", Some(request.to_string()), "").body;
    let events = stream.strip_suffix("data: [DONE]\n\n").unwrap();
    let mut pieces = Vec::new();
    for event in events.split_terminator("\n\n") {
        let chunk: Value = serde_json::from_str(event.strip_prefix("data: ").unwrap()).unwrap();
        pieces.push(chunk["choices"][0]["delta"]["content"].as_str().unwrap().to_owned());
    }
    // The brace, each of the two fields, and the chunk that ends the stream.
    assert_eq!(pieces.len(), 4, "{pieces:?}");
    assert_eq!(pieces.concat(), fields);
}
