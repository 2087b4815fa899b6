//! `serve`, on the loopback address.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::project::{Project, jsonl, rows, signal};
use crate::registry::staged;

struct Server {
    child: Child,
    address: String,
    agent: ureq::Agent,
}

impl Server {
    fn start(project: &Project, arguments: &str) -> Self {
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

    /// The status, the digest of the version that answered, and the body.
    fn ask(&self, route: &str, body: Option<String>, token: &str) -> (u16, String, String) {
        let (url, bearer) = (format!("http://{}{route}", self.address), format!("Bearer {token}"));
        let response = match body {
            Some(body) => self.agent.post(url).header("Authorization", bearer).send(body),
            None => self.agent.get(url).header("Authorization", bearer).call(),
        };
        let (parts, mut body) = response.unwrap().into_parts();
        let digest = parts.headers.get("x-toolkit-digest").map(|value| value.to_str().unwrap().to_owned());
        (parts.status.as_u16(), digest.unwrap_or_default(), body.read_to_string().unwrap())
    }

    fn post(&self, route: &str, body: Value) -> (u16, Value) {
        let (status, _, body) = self.ask(route, Some(body.to_string()), "secret");
        (status, serde_json::from_str(&body).unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[test]
fn ten_thousand_requests_cross_a_promotion_and_a_rollback_and_each_equals_predicts_answer() {
    let (project, test, sent) = (staged(), rows(300..330), AtomicUsize::new(0));
    let expected = ["tiny.onnx-int8", "tiny.gguf-q8_0"].map(|name| {
        (
            project.ok(&format!("show {name}")).json()["digest"].take(),
            project.ok(&format!("predict {name} test.jsonl")).lines(),
        )
    });
    project.ok("promote tiny.onnx-int8 --to live");
    let (server, counts, finished) = (
        Server::start(&project, "intent:live --threads 2"),
        [0, 0].map(AtomicUsize::new),
        AtomicUsize::new(0),
    );
    let client = || {
        while sent.load(Relaxed) < 10_000 || finished.load(Relaxed) == 0 {
            let row = sent.fetch_add(1, Relaxed) % 30;
            let (status, digest, body) = server.ask("/predict", Some(test[row].to_string()), "");
            let version = expected.iter().position(|(known, _)| *known == digest).unwrap();
            assert_eq!(
                (status, &serde_json::from_str::<Value>(&body).unwrap()),
                (200, &expected[version].1[row])
            );
            counts[version].fetch_add(1, Relaxed);
        }
    };
    std::thread::scope(|scope| {
        let clients = [(); 8].map(|()| scope.spawn(client));
        for (command, version) in [("promote tiny.gguf-q8_0 --to live", 1), ("rollback intent:live", 0)] {
            project.run(command);
            let (before, began) = (counts[version].load(Relaxed), std::time::Instant::now());
            while counts[version].load(Relaxed) < before + 500
                && began.elapsed().as_secs() < 60
                && !clients.iter().any(|one| one.is_finished())
            {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        }
        finished.store(1, Relaxed);
    });
    assert!(counts[1].load(Relaxed) >= 500 && expected[0].0 == server.ask("/health", None, "").1);
    let metrics = server.ask("/metrics", None, "").2;
    assert!(
        metrics.contains(&format!(
            "toolkit_requests_total{{route=\"/predict\",status=\"200\"}} {}\n",
            sent.load(Relaxed)
        )),
        "{metrics}"
    );
}

#[test]
fn the_token_the_limits_and_the_shutdown_hold() {
    let project = Project::new();
    project.ok("phase all --only *gguf*");
    let mut server = Server::start(&project, "tiny.gguf-q8_0 --token secret --queue 1 --max-body 200000");
    assert_eq!(
        ["/v1/models", "/metrics", "/health"].map(|route| server.ask(route, None, "wrong").0),
        [401, 401, 200]
    );
    let status = |body: &str| server.ask("/predict", Some(body.into()), "secret").0;
    assert_eq!(
        [status("{"), status("{}"), status("7"), status(&" ".repeat(3_000_000))],
        [400, 400, 400, 413]
    );
    let (_, answers) = server.post("/predict?top=2", json!([{"id": 1, "text": "my rug slow"}, {"id": 2}]));
    assert!(
        answers[0]["top"][0]["label"] == "late"
            && answers[0]["top"][1].is_object()
            && answers[1]["id"] == 2
            && answers[1]["error"].is_string()
    );

    let slow = json!(vec![json!({"text": "lamp ".repeat(150)}); 200]);
    let statuses = std::thread::scope(|scope| {
        let (done, first_done) = std::sync::mpsc::channel();
        let clients = [(); 4].map(|()| {
            let (done, server, slow) = (done.clone(), &server, slow.clone());
            scope.spawn(move || (server.post("/predict", slow).0, done.send(())).0)
        });
        first_done.iter().take(2).for_each(drop);
        signal(server.child.id(), "TERM");
        clients.map(|client| client.join().unwrap())
    });
    assert!(
        statuses.contains(&429)
            && statuses.contains(&200)
            && statuses.iter().all(|status| [200, 429].contains(status)),
        "{statuses:?}"
    );
    assert_eq!(server.child.wait().unwrap().code(), Some(0));
    assert_eq!(Server::start(&project, "tiny.gguf-q8_0 --timeout-ms 5").post("/predict", slow).0, 504);
}

#[test]
fn completions_are_greedy_by_default_and_stream_stop_and_sample() {
    let project = Project::new();
    project.edit_recipe("classify", "extract");
    project.ok("phase all --only *gguf* --set models.tiny.train.epochs=10");
    let (server, row) = (Server::start(&project, "tiny.gguf-q8_0"), rows(301..302).remove(0));
    let fields = project.feed("predict tiny.gguf-q8_0", jsonl(std::slice::from_ref(&row))).json()["fields"]
        .to_string();
    let with = |mut body: Value| {
        (body["prompt"], body["messages"]) =
            (row["text"].clone(), json!([{"role": "user", "content": row["text"]}]));
        body
    };
    let first = |body: Value| server.post("/v1/completions", with(body)).1["choices"][0].take();
    assert_eq!(
        server.post("/v1/chat/completions", with(json!({}))).1["choices"][0]["message"]["content"],
        fields
    );
    assert_eq!(first(json!({"stop": "\","}))["text"], fields.split("\",").next().unwrap());
    assert_eq!(
        first(json!({"max_tokens": 2})),
        json!({"index": 0, "text": "{\"item\":", "logprobs": null, "finish_reason": "length"})
    );
    let hot = |more: Value| first(json!({"temperature": 50, "seed": 1, "top_k": more}))["text"].take();
    assert!(hot(json!(1)) == fields && hot(Value::Null) != fields && hot(Value::Null) == hot(Value::Null));
    assert_eq!(first(json!({"temperature": 1, "best_of": 16, "seed": 1}))["text"], fields);
    assert_eq!(server.post("/v1/completions", with(json!({"top_p": 2}))).0, 400);

    let stream = server.ask("/v1/chat/completions", Some(with(json!({"stream": true})).to_string()), "").2;
    let chunks = stream
        .strip_suffix("data: [DONE]\n\n")
        .unwrap()
        .split_terminator("\n\n")
        .map(|chunk| serde_json::from_str::<Value>(&chunk[6..]).unwrap());
    let pieces: Vec<String> =
        chunks.map(|chunk| chunk["choices"][0]["delta"]["content"].as_str().unwrap().into()).collect();
    // The brace, each of the two fields, and the chunk that ends the stream.
    assert!(pieces.len() == 4 && pieces.concat() == fields, "{pieces:?}");
}
