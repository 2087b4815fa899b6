//! `serve` against clients that idle, stall or close half, and channels that cannot be loaded.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::project::Project;
use crate::registry::{bundle_of, staged};
use crate::serve::Server;

/// Only so that a fault fails the test, and does not hang it.
const PATIENCE: Duration = Duration::from_secs(60);

fn connect(server: &Server, route: &str, body: Option<Value>) -> TcpStream {
    let mut stream = TcpStream::connect(&server.address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    if let Some(body) = body.map(|body| body.to_string()) {
        write!(stream, "POST {route} HTTP/1.1\r\nhost: x\r\ncontent-length: {}\r\n\r\n{body}", body.len())
            .unwrap();
    }
    stream
}

fn until_closed(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

fn eventually(holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn no_client_holds_a_connection_or_the_worker_for_long() {
    let mut project = Project::new();
    project.edit_recipe("classify", "extract");
    project.edit_recipe("[models.tiny]", "[models.'किताब']");
    project.ok("phase all --only *gguf*");
    let server = Server::start(&project, "किताब.gguf-q8_0 --timeout-ms 1000");
    assert!(server.ask("/metrics", None, "").body.contains("name=\"किताब.gguf-q8_0\"} 1"));
    let row = json!({"text": "my rug from Oslo slow 7"});

    let half_closed = connect(&server, "/predict", Some(row.clone()));
    half_closed.shutdown(Shutdown::Write).unwrap();
    assert!(until_closed(half_closed).contains("\"city\":\"Oslo\""));
    until_closed(connect(&server, "", None));
    assert!(until_closed(connect(&server, "/predict", Some(row.clone()))).starts_with("HTTP/1.1 200"));

    // Hours of work, of which its client reads nothing.
    let endless = json!({"prompt": vec!["my rug from Oslo slow 7"; 30_000], "n": 64, "stream": true});
    let _unread = connect(&server, "/v1/completions", Some(endless));
    std::thread::sleep(Duration::from_millis(500));
    eventually(|| server.post("/predict", row.clone()).0 == 200);

    project.env.push(("TOOLKIT_TOKEN", String::new()));
    project.run("serve किताब.gguf-q8_0 --port 0").exits(2).says("the token is empty");
}

#[test]
fn a_version_that_failed_to_load_is_tried_again() {
    let project = staged();
    project.ok("promote tiny.onnx-int8 --to live");
    let server = Server::start(&project, "intent:live");
    let served = || server.ask("/health", None, "").digest;
    let before = served();

    let next = bundle_of(&project, "tiny.gguf-q8_0");
    fs::rename(next.join("tokenizer.json"), project.path("aside")).unwrap();
    std::os::unix::fs::symlink(&next, project.path("link")).unwrap();
    fs::rename(project.path("link"), project.path("artifacts/channels/intent/live")).unwrap();
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(served(), before);
    fs::rename(project.path("aside"), next.join("tokenizer.json")).unwrap();
    eventually(|| served() != before);
}

#[test]
fn the_openai_routes_answer_as_that_api_does() {
    let project = Project::on("bert");
    project.ok("phase all --only *int8 --set models.tiny.max_length=32");
    let server = Server::start(&project, "tiny.onnx-int8");
    let chat = |content: Value, mut body: Value| {
        body["messages"] = json!([{"role": "user", "content": content}]);
        server.ask("/v1/chat/completions", Some(body.to_string()), "")
    };
    let parsed =
        |content: Value, body: Value| serde_json::from_str::<Value>(&chat(content, body).body).unwrap();
    assert_eq!(chat(json!("slow"), json!({"stream": true, "n": 2})).body.matches("\"role\"").count(), 2);
    assert_eq!(parsed(json!("lamp ".repeat(99)), json!({}))["choices"][0]["truncated"], true);
    let parts = json!([{"type": "text", "text": "my"}, {"type": "text", "text": "rug"}]);
    assert_eq!(parsed(parts, json!({"logprobs": false, "tools": []}))["usage"]["prompt_tokens"], 4);
    for (key, value) in
        [("logprobs", json!(true)), ("response_format", json!({"type": "json_object"})), ("n", json!(0))]
    {
        let error = parsed(json!("slow"), json!({key: value}))["error"].take();
        assert_eq!((&error["param"], &error["code"]), (&json!(key), &Value::Null));
    }
    assert_eq!(server.post("/predict", json!({})).1["error"]["code"], 400);
}
