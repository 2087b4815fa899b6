//! Models and data files by hub id, in the cache layout that `huggingface_hub` uses, so that the two share their downloads:
//! `models--ORG--NAME/{blobs/ETAG, snapshots/COMMIT/FILE, refs/REVISION}`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::files::{env, stays_inside, user_cache};
use ureq::Body;
use ureq::http::Response;

use crate::files::lock;
use crate::http::{Client, origin};
use crate::{atomic, log};

const HUB: &str = "https://huggingface.co";
const MOST_REDIRECTS: usize = 5;
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub struct Repo {
    id: String,
    is_dataset: bool,
    folder: PathBuf,
}

/// `hf://datasets/OWNER/NAME/PATH`, with an optional `@REVISION` after the name.
pub struct DataFile {
    pub id: String,
    pub revision: String,
    pub path: String,
}

/// What the hub says of one file.
struct Listing {
    commit: String,
    etag: String,
    size: Option<u64>,
    url: String,
}

impl Listing {
    /// From the hub's answer to a HEAD request for `url`.
    fn of(response: &Response<Body>, url: String, revision: &str) -> Result<Self> {
        let etag = header(response, "x-linked-etag").or(header(response, "etag")).unwrap_or_default();
        let etag = etag.trim_start_matches("W/").trim_matches('"');
        let is_usable =
            !etag.is_empty() && etag.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let commit = header(response, "x-repo-commit").unwrap_or(revision);
        if !is_commit(commit) || !is_usable {
            bail!("{url} named no commit or no usable ETag; is HF_ENDPOINT a model hub?");
        }
        let mut size = header(response, "x-linked-size");
        // A redirect's length is not the file's.
        if size.is_none() && response.status().is_success() {
            size = header(response, "content-length");
        }
        let size = size.and_then(|size| size.parse().ok());
        Ok(Self { commit: commit.into(), etag: etag.into(), size, url })
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// A variable that names a path, with `~` and `$NAME` expanded.
fn path_in(variable: &str) -> Option<PathBuf> {
    let home = || std::env::home_dir().map(|home| home.to_string_lossy().into_owned());
    Some(shellexpand::full_with_context_no_errors(&env(variable)?, home, env).as_ref().into())
}

fn is_on(value: Option<String>) -> bool {
    value.is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

fn home() -> PathBuf {
    path_in("HF_HOME").unwrap_or_else(|| user_cache().join("huggingface"))
}

pub fn cache() -> PathBuf {
    path_in("HF_HUB_CACHE").or_else(|| path_in("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| home().join("hub"))
}

pub fn offline() -> bool {
    is_on(env("HF_HUB_OFFLINE").or_else(|| env("TRANSFORMERS_OFFLINE")))
}

fn token() -> Option<String> {
    if is_on(env("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        return None;
    }
    let file = path_in("HF_TOKEN_PATH").unwrap_or_else(|| home().join("token"));
    let token = env("HF_TOKEN").or_else(|| fs::read_to_string(file).ok())?;
    Some(token.trim().to_owned())
}

pub(crate) fn endpoint() -> String {
    env("HF_ENDPOINT").as_deref().unwrap_or(HUB).trim_end_matches('/').to_owned()
}

/// Where a response sends a request within the hub. One that sends it to storage carries the file's metadata itself.
fn redirect(response: &Response<Body>, url: &str) -> Option<String> {
    let location = header(response, "location").filter(|_| response.status().is_redirection())?;
    if header(response, "x-linked-etag").is_some() {
        return None;
    }
    if location.starts_with('/') && !location.starts_with("//") {
        return Some(origin(url) + location);
    }
    [origin(url).as_str(), HUB].contains(&origin(location).as_str()).then(|| location.to_owned())
}

fn timeout(variable: &str, least_seconds: u64) -> Duration {
    let seconds: u64 = env(variable).and_then(|value| value.parse().ok()).unwrap_or(0);
    Duration::from_secs(seconds.clamp(least_seconds, 86_400))
}

pub(crate) fn client() -> Result<Client> {
    Client::new(
        &endpoint(),
        token(),
        timeout("HF_HUB_ETAG_TIMEOUT", 10),
        timeout("HF_HUB_DOWNLOAD_TIMEOUT", 60),
    )
}

pub fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether it can be an owner's or a repository's name, or a part of a revision.
pub fn is_word(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_alphanumeric())
        && word.chars().all(|each| each.is_ascii_alphanumeric() || "-_.".contains(each))
}

impl DataFile {
    /// `None` for a path that does not start with `hf://`.
    pub fn parse(written: &Path) -> Result<Option<Self>> {
        let Some(address) = written.to_str().and_then(|written| written.strip_prefix("hf://")) else {
            return Ok(None);
        };
        let named = || {
            let (owner, rest) = address.strip_prefix("datasets/")?.split_once('/')?;
            // The hub's own Parquet copies lie on a branch whose name has slashes.
            let rest = rest.replacen("@refs/convert/parquet/", "@refs%2Fconvert%2Fparquet/", 1);
            let (repository, path) = rest.split_once('/')?;
            let (name, revision) = repository.split_once('@').unwrap_or((repository, "main"));
            let revision = revision.replace("%2F", "/");
            let is_usable =
                [owner, name].into_iter().chain(revision.split('/')).all(is_word) && stays_inside(path);
            is_usable.then(|| Self { id: format!("{owner}/{name}"), revision, path: path.into() })
        };
        let help = "write hf://datasets/OWNER/NAME/PATH, or hf://datasets/OWNER/NAME@REVISION/PATH";
        named()
            .map(Some)
            .ok_or_else(|| bad_input(format!("`hf://{address}` names no file of a data set"), help))
    }

    /// The commit that its revision names now.
    pub fn commit(&self) -> Result<String> {
        Repo::of_dataset(&self.id).commit_of(&self.revision, &self.path)
    }

    pub fn cached(&self, commit: &str) -> Option<PathBuf> {
        Repo::of_dataset(&self.id).cached(commit, &self.path)
    }

    pub fn fetch(&self, commit: &str) -> Result<PathBuf> {
        let repo = Repo::of_dataset(&self.id);
        repo.file(commit, &self.path)?.ok_or_else(|| repo.lacks(commit, &self.path))
    }

    /// For a command that keeps no pins: a path as it is, and a file of the hub as it is there now.
    pub fn fetch_if_named(written: &Path) -> Result<PathBuf> {
        match Self::parse(written)? {
            Some(file) => file.fetch(&file.commit()?),
            None => Ok(written.into()),
        }
    }
}

impl Repo {
    pub fn new(id: &str) -> Self {
        let folder = cache().join(format!("models--{}", id.replace('/', "--")));
        Self { id: id.to_owned(), is_dataset: false, folder }
    }

    fn of_dataset(id: &str) -> Self {
        let folder = cache().join(format!("datasets--{}", id.replace('/', "--")));
        Self { id: id.to_owned(), is_dataset: true, folder }
    }

    /// The commit that a branch or tag names: the hub's answer, or the cache's when the hub gives none.
    pub fn commit(&self, revision: &str) -> Result<String> {
        self.commit_of(revision, "config.json")
    }

    /// As the hub has it now, if the file `name` is there.
    pub(crate) fn current_commit(&self, revision: &str, name: &str) -> Result<Option<String>> {
        Ok(self.listing(revision, name)?.map(|listing| listing.commit))
    }

    /// `name` is a file that the repository must have.
    fn commit_of(&self, revision: &str, name: &str) -> Result<String> {
        if is_commit(revision) {
            return Ok(revision.to_owned());
        }
        let reference = self.folder.join("refs").join(revision);
        match self.listing(revision, name) {
            Ok(Some(listing)) => {
                // The cache may be read-only, and the reference only serves later runs without a network.
                let _ = atomic::write(&reference, &listing.commit);
                Ok(listing.commit)
            }
            Ok(None) if self.is_dataset => Err(self.lacks(revision, name)),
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

    fn lacks(&self, revision: &str, name: &str) -> anyhow::Error {
        bad_input(
            format!("the hub has no data set `{}` with a file {name} at revision `{revision}`", self.id),
            "name one file, as the data set's page lists it under Files",
        )
    }

    fn snapshot(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit).join(name)
    }

    pub fn cached(&self, commit: &str, name: &str) -> Option<PathBuf> {
        Some(self.snapshot(commit, name)).filter(|path| path.is_file())
    }

    /// The file's place in the cache, downloaded if need be. `None` when the repository has no such file.
    pub fn file(&self, commit: &str, name: &str) -> Result<Option<PathBuf>> {
        if let Some(path) = self.cached(commit, name) {
            return Ok(Some(path));
        }
        if self.absence(commit, name).exists() {
            return Ok(None);
        }
        let Some(listing) = self.listing(commit, name)? else { return Ok(None) };
        let link = self.snapshot(commit, name);
        let blobs = self.folder.join("blobs");
        let locks = cache().join(".locks").join(self.folder.file_name().unwrap_or_default());
        for folder in [blobs.as_path(), locks.as_path(), link.parent().unwrap_or(&link)] {
            fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        }
        let _lock = lock(&locks.join(format!("{}.lock", listing.etag)))?;
        let blob = blobs.join(&listing.etag);
        if !blob.exists() {
            self.download(&listing, name, &blob)?;
        }
        if !link.exists() {
            let _ = fs::remove_file(&link);
            let depth = 2 + name.matches('/').count();
            let target = format!("{}blobs/{}", "../".repeat(depth), listing.etag);
            atomic::symlink(Path::new(&target), &link).or_else(|_| atomic::copy(&blob, &link))?;
        }
        Ok(Some(link))
    }

    fn download(&self, listing: &Listing, name: &str, blob: &Path) -> Result<()> {
        let partial = blob.with_extension("incomplete");
        client()?.download(&listing.url, &partial, listing.size, name)?;
        // The ETag of a large file is its SHA-256.
        if let Ok(expected) = Digest::try_from(listing.etag.clone())
            && Digest::of_file(&partial)? != expected
        {
            fs::remove_file(&partial)?;
            bail!("{} arrived corrupt: its SHA-256 is not the hub's; run again to retry", listing.url);
        }
        fs::rename(&partial, blob)?;
        log::info(format_args!("downloaded {name} of {}", self.id));
        Ok(())
    }

    /// Marks that a commit lacks a file, so that a warm cache needs no network.
    fn absence(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(name)
    }

    /// Transformers believes the mark too, for good. So it is left only on the hub's own word, not a mirror's bare 404.
    fn record_absence(&self, revision: &str, name: &str, not_found: &Response<Body>) {
        let names_commit = header(not_found, "x-repo-commit") == Some(revision);
        if is_commit(revision) && names_commit && header(not_found, "x-error-code") == Some("EntryNotFound") {
            let _ = atomic::write(&self.absence(revision, name), "");
        }
    }

    fn listing(&self, revision: &str, name: &str) -> Result<Option<Listing>> {
        if offline() {
            let local = if self.is_dataset { "give the path of a file" } else { "give a folder as `base`" };
            return Err(bad_input(
                format!("{name} of `{}` is not in {}, and HF_HUB_OFFLINE is set", self.id, cache().display()),
                format!("unset HF_HUB_OFFLINE, or {local}"),
            ));
        }
        let endpoint = endpoint();
        let section = if self.is_dataset { "datasets/" } else { "" };
        let file = utf8_percent_encode(name, ESCAPED_IN_PATHS);
        let mut url =
            format!("{endpoint}/{section}{}/resolve/{}/{file}", self.id, revision.replace('/', "%2F"));
        let client = client()?;
        for _ in 0..MOST_REDIRECTS {
            let response = client.head(&url)?;
            let status = response.status();
            match (status.as_u16(), redirect(&response, &url)) {
                (404, _) => {
                    self.record_absence(revision, name, &response);
                    return Ok(None);
                }
                (401 | 403, _) => {
                    let help = if header(&response, "x-error-code") == Some("GatedRepo") {
                        "it is gated: accept its terms on its page, and set HF_TOKEN to a token of that account"
                    } else if self.is_dataset {
                        "check its owner and name; for a private or gated data set, set HF_TOKEN"
                    } else {
                        "check the id in `base`; for a private or gated model, set HF_TOKEN"
                    };
                    return Err(bad_input(format!("the hub refused `{}` ({status})", self.id), help));
                }
                (_, Some(next)) => url = next,
                (200..=399, _) => return Listing::of(&response, url, revision).map(Some),
                _ => bail!("{url} answered {status}"),
            }
        }
        bail!("{url} redirects without end")
    }
}
