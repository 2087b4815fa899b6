//! Models by hub id, in the cache layout that `huggingface_hub` uses, so that the two share their downloads:
//! `models--ORG--NAME/{blobs/ETAG, snapshots/COMMIT/FILE, refs/REVISION}`.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::http::Client;
use super::{Digest, atomic, env};
use crate::error::bad_input;
use crate::log;

pub struct Repo {
    id: String,
    folder: PathBuf,
}

/// What the hub says of one file.
struct Listing {
    commit: String,
    etag: String,
    size: Option<u64>,
    url: String,
}

fn home() -> PathBuf {
    env("HF_HOME").map_or_else(|| super::user_cache().join("huggingface"), PathBuf::from)
}

pub fn cache() -> PathBuf {
    env("HF_HUB_CACHE")
        .or_else(|| env("HUGGINGFACE_HUB_CACHE"))
        .map_or_else(|| home().join("hub"), PathBuf::from)
}

pub fn offline() -> bool {
    let set = env("HF_HUB_OFFLINE").or_else(|| env("TRANSFORMERS_OFFLINE"));
    set.is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

fn client() -> Client {
    let stored =
        || fs::read_to_string(env("HF_TOKEN_PATH").map_or_else(|| home().join("token"), PathBuf::from)).ok();
    let token = env("HF_TOKEN").or_else(stored).map(|token| token.trim().to_owned());
    let seconds = |name, least: u64| {
        Duration::from_secs(env(name).and_then(|value| value.parse().ok()).unwrap_or(0).clamp(least, 86_400))
    };
    Client::new(token, seconds("HF_HUB_ETAG_TIMEOUT", 10), seconds("HF_HUB_DOWNLOAD_TIMEOUT", 60))
}

pub fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Repo {
    pub fn new(id: &str) -> Self {
        Self { id: id.to_owned(), folder: cache().join(format!("models--{}", id.replace('/', "--"))) }
    }

    /// The commit that a branch or tag names: the hub's answer, or the cache's when the hub gives none.
    pub fn commit(&self, revision: &str) -> Result<String> {
        if is_commit(revision) {
            return Ok(revision.to_owned());
        }
        let reference = self.folder.join("refs").join(revision);
        match self.listing(revision, "config.json") {
            Ok(Some(listing)) => {
                // The cache may be read-only, and the reference only serves later runs without a network.
                let _ = atomic::write(&reference, &listing.commit);
                Ok(listing.commit)
            }
            Ok(None) => Err(bad_input(
                format!("the hub has no model `{}` with a config.json at revision `{revision}`", self.id),
                "check `base`; a folder's path is taken from the recipe's own folder",
            )),
            Err(error) => {
                let cached = fs::read_to_string(&reference).map(|commit| commit.trim().to_owned());
                cached.ok().filter(|commit| is_commit(commit)).ok_or(error)
            }
        }
    }

    pub fn cached(&self, commit: &str, name: &str) -> Option<PathBuf> {
        Some(self.folder.join("snapshots").join(commit).join(name)).filter(|path| path.is_file())
    }

    /// The file's place in the cache, downloaded if need be. `None` when the repository has no such file.
    pub fn file(&self, commit: &str, name: &str) -> Result<Option<PathBuf>> {
        if let Some(path) = self.cached(commit, name) {
            return Ok(Some(path));
        }
        let Some(listing) =
            (if self.absence(commit, name).exists() { None } else { self.listing(commit, name)? })
        else {
            return Ok(None);
        };
        let link = self.folder.join("snapshots").join(commit).join(name);
        let locks = cache().join(".locks").join(self.folder.file_name().unwrap_or_default());
        for folder in [&self.folder.join("blobs"), &locks, link.parent().unwrap_or(&link)] {
            fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        }
        let _lock = super::lock(&locks.join(format!("{}.lock", listing.etag)))?;
        let blob = self.folder.join("blobs").join(&listing.etag);
        if !blob.exists() {
            let partial = blob.with_extension("incomplete");
            client().download(&listing.url, &partial, listing.size, name)?;
            // The ETag of a large file is its SHA-256.
            if let Ok(expected) = Digest::try_from(listing.etag.clone())
                && Digest::of_file(&partial)? != expected
            {
                fs::remove_file(&partial)?;
                bail!("{} arrived corrupt: its SHA-256 is not the hub's; run again to retry", listing.url);
            }
            fs::rename(&partial, &blob)?;
            log::info(format_args!("downloaded {name} of {}", self.id));
        }
        if !link.exists() {
            let _ = fs::remove_file(&link);
            let target = format!("{}blobs/{}", "../".repeat(2 + name.matches('/').count()), listing.etag);
            std::os::unix::fs::symlink(target, &link).or_else(|_| atomic::copy(&blob, &link))?;
        }
        Ok(Some(link))
    }

    /// Marks that a commit lacks a file, so that a warm cache needs no network.
    fn absence(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(name)
    }

    fn listing(&self, revision: &str, name: &str) -> Result<Option<Listing>> {
        if offline() {
            return Err(bad_input(
                format!("{name} of `{}` is not in {}, and HF_HUB_OFFLINE is set", self.id, cache().display()),
                "unset HF_HUB_OFFLINE, or give a folder as `base`",
            ));
        }
        let endpoint = env("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let endpoint = endpoint.trim_end_matches('/');
        let mut url = format!("{endpoint}/{}/resolve/{}/{name}", self.id, revision.replace('/', "%2F"));
        let client = client();
        for _ in 0..5 {
            let response = client.head(&url)?;
            let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
            let status = response.status();
            match (status.as_u16(), header("location")) {
                (404, _) => {
                    // A wrong endpoint gives 404 too. The right one names the commit, or at least has its config.
                    let has_config = || {
                        name != "config.json" && matches!(self.listing(revision, "config.json"), Ok(Some(_)))
                    };
                    if is_commit(revision) && (header("x-repo-commit") == Some(revision) || has_config()) {
                        let _ = atomic::write(&self.absence(revision, name), "");
                    }
                    return Ok(None);
                }
                (401 | 403, _) => {
                    return Err(bad_input(
                        format!("the hub refused `{}` ({status})", self.id),
                        "check the id in `base`; for a private or gated model, set HF_TOKEN",
                    ));
                }
                (300..=399, Some(location)) if location.starts_with('/') => {
                    let origin: Vec<&str> = endpoint.splitn(4, '/').take(3).collect();
                    url = format!("{}{location}", origin.join("/"));
                    continue;
                }
                (200..=399, _) => {}
                _ => bail!("{url} answered {status}"),
            }
            let etag = header("x-linked-etag").or(header("etag")).unwrap_or_default();
            let etag = etag.trim_start_matches("W/").trim_matches('"');
            let commit = header("x-repo-commit").unwrap_or(revision);
            if !is_commit(commit)
                || etag.is_empty()
                || !etag.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
            {
                bail!("{url} named no commit or no usable ETag; is HF_ENDPOINT a model hub?");
            }
            let size = header("x-linked-size").or(header("content-length").filter(|_| status.is_success()));
            let size = size.and_then(|size| size.parse().ok());
            return Ok(Some(Listing { commit: commit.into(), etag: etag.into(), size, url }));
        }
        bail!("{url} redirects without end")
    }
}
