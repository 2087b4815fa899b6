//! Bases by hub id, against a mock hub on the loopback address.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::project::{Project, sha256};

#[derive(Default)]
struct Hub {
    /// The letter that `main`'s commit is forty of.
    head: char,
    /// What to do to the next download of the weights: "cut" or "corrupt".
    mishap: Option<&'static str>,
    /// Statuses to answer the next requests with.
    refusals: Vec<u16>,
    requests: Vec<String>,
}

/// Serves the project's base as `acme/tiny`.
fn serve(project: &mut Project) -> Arc<Mutex<Hub>> {
    let (listener, files) = (TcpListener::bind("127.0.0.1:0").unwrap(), project.path("base"));
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    project.env = vec![
        ("HF_ENDPOINT", endpoint),
        ("HF_HUB_OFFLINE", "0".into()),
        ("HF_TOKEN", "secret".into()),
        ("NO_PROXY", "127.0.0.1".into()),
    ];
    project.edit_recipe("../base", "acme/tiny");
    project.edit_recipe("epochs = 5", "epochs = 0");
    let hub = Arc::new(Mutex::new(Hub { head: 'a', ..Hub::default() }));
    let shared = hub.clone();
    std::thread::spawn(move || {
        listener.incoming().for_each(|stream| respond(stream.unwrap(), &files, &mut shared.lock().unwrap()))
    });
    hub
}

fn respond(mut stream: TcpStream, files: &Path, hub: &mut Hub) {
    let lines: Vec<String> = BufReader::new(&stream)
        .lines()
        .map(|line| line.unwrap().to_lowercase())
        .take_while(|line| !line.is_empty())
        .collect();
    let from: usize = lines
        .iter()
        .find_map(|line| line.strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok())
        .unwrap_or(0);
    let words: Vec<&str> = lines[0].split(' ').collect();
    hub.requests.push(format!("{} {} {from}", words[0], words[1]));
    if let Some(status) = hub.refusals.pop() {
        return write!(stream, "HTTP/1.1 {status} No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
            .unwrap();
    }
    let found = words[1]
        .strip_prefix("/acme/tiny/resolve/")
        .filter(|_| lines.contains(&"authorization: bearer secret".into()));
    let found = found
        .and_then(|rest| rest.split_once('/'))
        .and_then(|(revision, name)| Some((revision, name, fs::read(files.join(name)).ok()?)));
    let Some((revision, name, mut body)) = found else {
        return stream
            .write_all(b"HTTP/1.1 404 Not Found\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
            .unwrap();
    };
    let commit = if revision == "main" { hub.head.to_string().repeat(40) } else { revision.into() };
    let (status, etag, length) = (if from > 0 { 206 } else { 200 }, sha256(&body), body.len() - from);
    write!(stream, "HTTP/1.1 {status} OK\r\nconnection: close\r\nx-repo-commit: {commit}\r\netag: \"{etag}\"\r\ncontent-length: {length}\r\n\r\n").unwrap();
    if words[0] == "get" {
        match hub.mishap.take_if(|_| name == "model.safetensors") {
            Some("cut") => body.truncate(5000),
            Some(_) => body[5000] ^= 1,
            None => {}
        }
        stream.write_all(&body[from..]).unwrap();
    }
}

fn snapshot(project: &Project, commit: &str) -> PathBuf {
    project.path("hf/hub/models--acme--tiny/snapshots").join(commit.repeat(40))
}

#[test]
fn rule_6_a_hub_id_is_pinned_on_first_use_and_kept_in_the_standard_cache() {
    let mut project = Project::new();
    let hub = serve(&mut project);
    let trained = project.trained("");
    let weights = fs::read(project.path("base/model.safetensors")).unwrap();
    assert_eq!(
        fs::read_link(snapshot(&project, "a").join("model.safetensors")).unwrap(),
        Path::new("../../blobs").join(sha256(weights))
    );

    *hub.lock().unwrap() = Hub { head: 'b', ..Hub::default() };
    assert_eq!(project.trained("--force"), trained);
    project.env.push(("HF_HUB_OFFLINE", "1".into()));
    assert_eq!(project.trained("--artifacts offline"), trained);
    project.run("phase train --set models.tiny.base=acme/other").exits(2).says("HF_HUB_OFFLINE is set");
    assert!(hub.lock().unwrap().requests.is_empty());

    project.env.pop();
    project.ok("phase train --artifacts later");
    project.ok(&format!("phase train --set models.tiny.base=acme/tiny@{}", "c".repeat(40)));
    assert!(snapshot(&project, "b").exists() && snapshot(&project, "c").exists());
    project
        .run("phase train --set models.tiny.base=acme/other")
        .exits(2)
        .says("the hub has no model `acme/other`");
}

#[test]
fn a_cut_download_carries_on_and_a_corrupt_one_is_not_kept() {
    for (mishap, offset) in [("cut", 5000), ("corrupt", 0)] {
        let mut project = Project::new();
        let hub = serve(&mut project);
        hub.lock().unwrap().mishap = Some(mishap);
        assert_eq!(project.trained(""), project.trained("--set models.tiny.base=../base"));
        let downloads: Vec<String> = hub
            .lock()
            .unwrap()
            .requests
            .iter()
            .filter(|line| line.starts_with("get") && line.contains("safetensors"))
            .cloned()
            .collect();
        assert!(downloads.len() == 2 && downloads[1].ends_with(&format!(" {offset}")), "{downloads:?}");
    }
}

#[test]
fn an_unsupported_model_is_refused_before_its_weights_are_asked_for() {
    let mut project = Project::new();
    let hub = serve(&mut project);
    project.edit("base/config.json", "llama", "mamba");
    project.run("phase all").exits(2).says("supported: llama");
    assert!(hub.lock().unwrap().requests.iter().all(|request| request.contains("config.json")));
}

#[test]
fn a_rate_limit_is_waited_out_a_refusal_is_explained_and_a_warm_cache_needs_no_hub() {
    let mut project = Project::on("bert");
    let hub = serve(&mut project);
    hub.lock().unwrap().refusals = vec![403];
    project.run("phase train").exits(2).says("the hub refused `acme/tiny`").says("HF_TOKEN");
    hub.lock().unwrap().refusals = vec![429, 503];
    let trained = project.trained("");
    // The listener is dropped at once, so nothing answers at its port.
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    project.env.push(("HF_ENDPOINT", format!("http://{closed}")));
    assert_eq!(project.trained("--artifacts elsewhere"), trained);
}
