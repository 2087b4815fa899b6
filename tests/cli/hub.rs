//! Bases by hub id, against a mock hub on the loopback address.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::project::{Project, sha256};

#[derive(Clone, Copy)]
enum Mishap {
    Cut,
    Corrupt,
}

#[derive(Default)]
struct Hub {
    /// The letter that `main`'s commit is forty of.
    head: char,
    /// What to do to the next download of the weights.
    mishap: Option<Mishap>,
    /// What to answer the next requests with, from the last: a status and any headers, or nothing at all.
    refusals: Vec<&'static str>,
    /// As a mirror may, it does not say why a file is not found.
    is_terse: bool,
    requests: Vec<String>,
}

/// Serves the project's base as `acme/tiny`, and as the data set `acme/mail`.
fn serve(project: &mut Project) -> Arc<Mutex<Hub>> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let files = project.path("base");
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
        for stream in listener.incoming() {
            respond(stream.unwrap(), &files, &mut shared.lock().unwrap());
        }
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
    let method = words[0];
    let route = words[1];
    hub.requests.push(format!("{method} {route} {from}"));
    if let Some(status) = hub.refusals.pop() {
        return if status.is_empty() { drop(stream) } else { refuse(stream, status) };
    }
    if let Some(rest) = route.strip_prefix("/acme/renamed/") {
        let address = stream.local_addr().unwrap();
        return refuse(stream, &format!("307 Moved\r\nlocation: http://{address}/acme/tiny/{rest}"));
    }
    if !lines.contains(&"authorization: bearer secret".into()) {
        return refuse(stream, "404 Not Found");
    }
    let in_repository =
        route.strip_prefix("/acme/tiny/resolve/").or(route.strip_prefix("/datasets/acme/mail/resolve/"));
    let wanted = in_repository.and_then(|rest| rest.split_once('/'));
    let Some((revision, name)) = wanted else {
        return refuse(stream, "404 Not Found");
    };
    let commit = if revision == "main" { hub.head.to_string().repeat(40) } else { revision.into() };
    let Ok(mut body) = fs::read(files.join(name.replace("%20", " "))) else {
        let cause = format!("\r\nx-error-code: EntryNotFound\r\nx-repo-commit: {commit}");
        return refuse(stream, &format!("404 Not Found{}", if hub.is_terse { "" } else { &cause }));
    };
    let status = if from > 0 { 206 } else { 200 };
    let etag = sha256(&body);
    let length = body.len() - from;
    let header = format!(
        "HTTP/1.1 {status} OK\r\nconnection: close\r\nx-repo-commit: {commit}\r\n\
         etag: \"{etag}\"\r\ncontent-length: {length}\r\n\r\n"
    );
    stream.write_all(header.as_bytes()).unwrap();
    if method != "get" {
        return;
    }
    if name == "model.safetensors" {
        match hub.mishap.take() {
            Some(Mishap::Cut) => body.truncate(5000),
            Some(Mishap::Corrupt) => body[5000] ^= 1,
            None => {}
        }
    }
    stream.write_all(&body[from..]).unwrap();
}

fn refuse(mut stream: TcpStream, status: &str) {
    write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").unwrap();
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
    let link = fs::read_link(snapshot(&project, "a").join("model.safetensors")).unwrap();
    assert_eq!(link, Path::new("../../blobs").join(sha256(weights)));

    *hub.lock().unwrap() = Hub { head: 'b', ..Hub::default() };
    assert_eq!(project.trained("--force"), trained);
    project.env.push(("HF_HUB_OFFLINE", "1".into()));
    assert_eq!(project.trained("--artifacts offline"), trained);
    project.run("phase train --set models.tiny.base=acme/other").exits(2).says("HF_HUB_OFFLINE is set");
    assert!(hub.lock().unwrap().requests.is_empty());

    project.env.pop();
    project.ok("phase train --artifacts later");
    project.ok(&format!("phase train --set models.tiny.base=acme/tiny@{}", "c".repeat(40)));
    assert!(snapshot(&project, "b").exists());
    assert!(snapshot(&project, "c").exists());
    project
        .run("phase train --set models.tiny.base=acme/other")
        .exits(2)
        .says("the hub has no model `acme/other`");
}

#[test]
fn a_cut_download_carries_on_and_a_corrupt_one_is_not_kept() {
    for (mishap, offset) in [(Mishap::Cut, 5000), (Mishap::Corrupt, 0)] {
        let mut project = Project::new();
        let hub = serve(&mut project);
        hub.lock().unwrap().mishap = Some(mishap);
        assert_eq!(project.trained(""), project.trained("--set models.tiny.base=../base"));
        let mut downloads = hub.lock().unwrap().requests.clone();
        downloads.retain(|line| line.starts_with("get") && line.contains("safetensors"));
        assert_eq!(downloads.len(), 2, "{downloads:?}");
        assert!(downloads[1].ends_with(&format!(" {offset}")), "{downloads:?}");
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
    hub.lock().unwrap().refusals = vec!["403 No"];
    project.run("phase train").exits(2).says("the hub refused `acme/tiny`").says("HF_TOKEN");
    hub.lock().unwrap().refusals = vec!["403 No\r\nx-error-code: GatedRepo"];
    project.run("phase train").exits(2).says("accept its terms");
    hub.lock().unwrap().refusals = vec!["", "429 No\r\nratelimit: \"api\";r=0;t=1", "503 No"];
    project.ok("phase train").says("asks for a wait of 1 s");
    let trained = project.trained("");
    // The listener is dropped at once, so nothing answers at its port.
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    project.env.push(("HF_ENDPOINT", format!("http://{closed}")));
    assert_eq!(project.trained("--artifacts elsewhere"), trained);
}

#[test]
fn the_hubs_variables_and_a_mirrors_answers_are_taken_as_python_takes_them() {
    let mut project = Project::on("bert");
    let hub = serve(&mut project);
    hub.lock().unwrap().is_terse = true;
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let endpoint = project.env[0].1.clone();
    project.env.extend([
        ("HOME", project.path("home").display().to_string()),
        ("HF_HUB_CACHE", "~/$HF_TOKEN".into()),
    ]);
    project.ok("phase train --set models.tiny.base=acme/renamed");
    let cached = project.path("home/secret/models--acme--renamed");
    assert!(cached.join("snapshots").exists() && !cached.join(".no_exist").exists());

    project.env.push(("HF_HUB_OFFLINE", "1".into()));
    project.ok("phase train --set models.tiny.base=acme/renamed --force");
    project.env.extend([("HF_HUB_OFFLINE", "0".into()), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1".into())]);
    project.run("phase train").exits(2).says("the hub has no model");

    // The stand-in is no proxy, but it shows which of the two was asked.
    project.env.extend([
        ("no_proxy", "none".into()),
        ("all_proxy", format!("http://{closed}")),
        ("http_proxy", endpoint),
    ]);
    project.run("phase train");
    assert!(hub.lock().unwrap().requests.last().unwrap().starts_with("connect"));
}

#[test]
fn rule_6_a_data_file_of_the_hub_is_pinned_and_cached_as_a_base_is() {
    let mut project = Project::new();
    let hub = serve(&mut project);
    let address = "hf://datasets/acme/mail/data/all rows.jsonl";
    project.write("base/data/all rows.jsonl", fs::read(project.path("train.jsonl")).unwrap());
    project.edit_recipe("../train.jsonl", address);
    assert!(project.ok("status").with_outcome("stale").contains(&"prepare intent".into()));
    assert!(hub.lock().unwrap().requests.is_empty());
    project.ok("phase prepare").says("downloaded data/all rows.jsonl of acme/mail");
    let cached = project.path("hf/hub/datasets--acme--mail/snapshots").join("a".repeat(40));
    assert!(cached.join("data/all rows.jsonl").is_file());
    assert!(
        fs::read_to_string(project.path("artifacts/pins.json")).unwrap().contains("hf://datasets/acme/mail")
    );

    hub.lock().unwrap().head = 'b';
    hub.lock().unwrap().requests.clear();
    assert_eq!(project.ok("phase prepare").with_outcome("fresh"), ["prepare intent"]);
    assert!(hub.lock().unwrap().requests.is_empty());
    project.edit_recipe("all rows", "none");
    project
        .run("phase prepare")
        .exits(2)
        .says("tasks.intent.train")
        .says("no data set `acme/mail` with a file data/none.jsonl");
    project.edit_recipe("data/none", "../none");
    project.run("phase prepare").exits(2).says("hf://datasets/OWNER/NAME/PATH");
}
