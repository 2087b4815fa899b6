//! A model repository of the hub. Large files go to its LFS store, and then one commit shows them all.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::manifest::Manifest;
use ureq::Body;
use ureq::http::{Method, Response};

use super::interface::Remote;
use crate::files::{files_below, size};
use crate::http::{Payload, explanation};
use crate::hub::{Repo, client, endpoint, is_word, offline};
use crate::{atomic, log};

const JSON: &str = "application/json";
const LFS_JSON: &str = "application/vnd.git-lfs+json";

pub struct HubRemote {
    id: String,
    revision: String,
}

impl HubRemote {
    /// `address` is `OWNER/NAME`, with an optional `@REVISION`.
    pub fn new(address: &str) -> Option<Self> {
        let (id, revision) = address.split_once('@').unwrap_or((address, "main"));
        let (owner, name) = id.split_once('/')?;
        [owner, name, revision]
            .into_iter()
            .all(is_word)
            .then(|| Self { id: id.into(), revision: revision.into() })
    }

    fn accepted(&self, response: Response<Body>) -> Result<Response<Body>> {
        if response.status().is_success() {
            return Ok(response);
        }
        let help = format!("set HF_TOKEN to a token that may write to {}", self.id);
        Err(bad_input(format!("hf://{}: {}", self.id, explanation(response)), help))
    }

    fn post(&self, path: &str, media_type: &str, body: &str) -> Result<Response<Body>> {
        let accept = if media_type == LFS_JSON { LFS_JSON } else { JSON };
        let headers = [("content-type", media_type), ("accept", accept)];
        client()?.send(
            Method::POST,
            &format!("{}/{path}", endpoint()),
            &headers,
            Payload::Bytes(body.as_bytes()),
        )
    }

    fn ask(&self, path: &str, media_type: &str, body: &str) -> Result<Value> {
        let answer = self.accepted(self.post(path, media_type, body)?)?.body_mut().read_to_vec()?;
        serde_json::from_slice(&answer).context("the hub's answer is not JSON; is HF_ENDPOINT a model hub?")
    }

    /// A new repository is private. A token may be allowed to write to one that it could not create.
    fn create(&self) -> Result<()> {
        let (owner, name) = self.id.split_once('/').unwrap_or_default();
        let body = json!({"name": name, "organization": owner, "visibility": "private", "private": true});
        let response = self.post("api/repos/create", JSON, &body.to_string())?;
        if ![403, 409].contains(&response.status().as_u16()) {
            self.accepted(response)?;
            log::info(format_args!("made the private repository {}", self.id));
        }
        Ok(())
    }

    /// Those that the hub wants in its LFS store.
    fn large_files(&self, folder: &Path, names: &[String]) -> Result<Vec<String>> {
        let mut files = Vec::new();
        for name in names {
            let mut sample = Vec::new();
            File::open(folder.join(name))?.take(512).read_to_end(&mut sample)?;
            files.push(json!({"path": name, "sample": BASE64_STANDARD.encode(sample), "size": size(&folder.join(name))}));
        }
        let path = format!("api/models/{}/preupload/{}", self.id, self.revision);
        let answer = self.ask(&path, JSON, &json!({"files": files}).to_string())?;
        let large =
            answer["files"].as_array().into_iter().flatten().filter(|file| file["uploadMode"] == "lfs");
        Ok(large.filter_map(|file| file["path"].as_str()).map(String::from).collect())
    }

    /// The files of the bundle that is there now which are not among `names`. A stock client would still load them.
    fn outdated(&self, names: &[String]) -> Result<Vec<String>> {
        let repo = Repo::new(&self.id);
        let Some(commit) = repo.current_commit(&self.revision, Manifest::FILE)? else {
            return Ok(Vec::new());
        };
        let manifest = repo.file(&commit, Manifest::FILE)?;
        let manifest: Value = manifest.and_then(|file| crate::read_json(&file).ok()).unwrap_or_default();
        let mut outdated = Vec::new();
        for (name, _) in manifest["files"].as_object().into_iter().flatten() {
            if !names.contains(name)
                && name.split('/').all(is_word)
                && repo.current_commit(&commit, name)?.is_some()
            {
                outdated.push(name.clone());
            }
        }
        Ok(outdated)
    }

    /// By Git LFS's batch API. `object` has the file's `oid` and `size`.
    fn upload(&self, file: &Path, object: &Value) -> Result<()> {
        let request = json!({
            "operation": "upload", "transfers": ["basic"], "objects": [object], "hash_algo": "sha256",
            "ref": {"name": self.revision},
        });
        let answer =
            self.ask(&format!("{}.git/info/lfs/objects/batch", self.id), LFS_JSON, &request.to_string())?;
        let answer = &answer["objects"][0];
        if let Some(message) = answer["error"]["message"].as_str() {
            bail!("the hub refuses {}: {message}", file.display());
        }
        self.follow(
            &answer["actions"]["upload"],
            Method::PUT,
            "application/octet-stream",
            Payload::File(&File::open(file)?),
        )?;
        self.follow(
            &answer["actions"]["verify"],
            Method::POST,
            JSON,
            Payload::Bytes(object.to_string().as_bytes()),
        )
    }

    /// The hub asks for no action on a file that it has.
    fn follow(&self, action: &Value, method: Method, media_type: &str, payload: Payload) -> Result<()> {
        let Some(url) = action["href"].as_str() else { return Ok(()) };
        let given = action["header"].as_object().into_iter().flatten();
        let mut headers = vec![("content-type", media_type)];
        headers.extend(given.filter_map(|(name, value)| Some((name.as_str(), value.as_str()?))));
        self.accepted(client()?.send(method, url, &headers, payload)?).map(drop)
    }
}

impl Remote for HubRemote {
    fn push(&self, folder: &Path, version: &str) -> Result<String> {
        if offline() {
            return Err(bad_input("the hub is switched off", "unset HF_HUB_OFFLINE"));
        }
        self.create()?;
        let names = files_below(folder)?;
        let large = self.large_files(folder, &names)?;
        let mut lines = vec![
            json!({"key": "header", "value": {"summary": format!("Push {version}"), "description": ""}}),
        ];
        for name in self.outdated(&names)? {
            lines.push(json!({"key": "deletedFile", "value": {"path": name}}));
        }
        for name in log::bar("pushing", names.len()).wrap_iter(names.iter()) {
            let file = folder.join(name);
            if large.contains(name) {
                let mut object = json!({"oid": Digest::of_file(&file)?, "size": size(&file)});
                self.upload(&file, &object)?;
                object["path"] = name.as_str().into();
                object["algo"] = "sha256".into();
                lines.push(json!({"key": "lfsFile", "value": object}));
            } else {
                let content = BASE64_STANDARD.encode(crate::read(&file)?);
                lines.push(
                    json!({"key": "file", "value": {"path": name, "content": content, "encoding": "base64"}}),
                );
            }
        }
        let body: String = lines.iter().map(|line| format!("{line}\n")).collect();
        let answer = self.ask(
            &format!("api/models/{}/commit/{}", self.id, self.revision),
            "application/x-ndjson",
            &body,
        )?;
        Ok(format!("hf://{}@{}", self.id, answer["commitOid"].as_str().context("the hub named no commit")?))
    }

    fn pin(&mut self) -> Result<()> {
        self.revision =
            Repo::new(&self.id).current_commit(&self.revision, Manifest::FILE)?.ok_or_else(|| {
                bad_input(
                    format!("hf://{}@{} holds no bundle", self.id, self.revision),
                    "check its name, and HF_TOKEN if it is private",
                )
            })?;
        Ok(())
    }

    fn fetch(&self, name: &str, to: &Path) -> Result<()> {
        let cached = Repo::new(&self.id).file(&self.revision, name)?;
        atomic::copy(&cached.with_context(|| format!("hf://{} has no {name}", self.id))?, to)
    }
}
