//! A prefix of an S3 bucket. Each version lies under `versions/`, and `latest`, which is written last, names one.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use toolkit_runtime::error::bad_input;
use toolkit_runtime::files::env;
use toolkit_runtime::manifest::Manifest;
use ureq::Body;
use ureq::http::{Method, Response};

use super::interface::Remote;
use crate::files::files_below;
use crate::http::{Client, Payload, explanation};
use crate::log;

const LATEST: &str = "latest";
const SIGNATURE_LIFE: Duration = Duration::from_secs(6 * 3600);
const HELP: &str =
    "check the bucket's name, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL";

pub struct S3Remote {
    bucket: Bucket,
    /// Empty, or with a slash at its end.
    prefix: String,
    /// Without them, only a public bucket answers.
    credentials: Option<Credentials>,
    client: Client,
}

impl S3Remote {
    /// `address` is `BUCKET/PREFIX`. `None` if it cannot be one.
    pub fn new(address: &str) -> Result<Option<Self>> {
        let mut parts = address.split('/');
        let name = parts.next().unwrap_or_default().to_owned();
        if !crate::hub::is_word(&name) || parts.clone().any(|part| ["", ".", ".."].contains(&part)) {
            return Ok(None);
        }
        let region = env("AWS_REGION").or_else(|| env("AWS_DEFAULT_REGION")).unwrap_or("us-east-1".into());
        let named = env("AWS_ENDPOINT_URL_S3").or_else(|| env("AWS_ENDPOINT_URL"));
        // AWS's certificate does not cover a bucket whose name has dots.
        let style =
            if named.is_some() || name.contains('.') { UrlStyle::Path } else { UrlStyle::VirtualHost };
        let endpoint = named.unwrap_or(format!("https://s3.{region}.amazonaws.com"));
        let unusable = || {
            bad_input(
                format!("`{endpoint}` is no endpoint"),
                "set AWS_ENDPOINT_URL to an http or https address",
            )
        };
        let base = format!("{}/", endpoint.trim_end_matches('/')).parse().map_err(|_| unusable())?;
        let keys = env("AWS_ACCESS_KEY_ID").zip(env("AWS_SECRET_ACCESS_KEY"));
        Ok(Some(Self {
            bucket: Bucket::new(base, style, name, region).map_err(|_| unusable())?,
            prefix: parts.map(|part| format!("{part}/")).collect(),
            credentials: keys.map(|(key, secret)| match env("AWS_SESSION_TOKEN") {
                Some(token) => Credentials::new_with_token(key, secret, token),
                None => Credentials::new(key, secret),
            }),
            client: Client::new(&endpoint, None, Duration::from_secs(30), Duration::from_secs(60))?,
        }))
    }

    /// For messages, which must not show a signed address.
    fn place(&self, name: &str) -> String {
        format!("s3://{}/{}{name}", self.bucket.name(), self.prefix)
    }

    fn address_of(&self, name: &str) -> String {
        let key = format!("{}{name}", self.prefix);
        self.bucket.get_object(self.credentials.as_ref(), &key).sign(SIGNATURE_LIFE).into()
    }

    fn refusal(&self, name: &str, response: Response<Body>) -> anyhow::Error {
        bad_input(format!("{}: {}", self.place(name), explanation(response)), HELP)
    }

    fn put(&self, name: &str, payload: Payload) -> Result<()> {
        let key = format!("{}{name}", self.prefix);
        let url = self.bucket.put_object(self.credentials.as_ref(), &key).sign(SIGNATURE_LIFE);
        let response =
            self.client.send(Method::PUT, url.as_str(), &[], payload).with_context(|| self.place(name))?;
        if response.status().is_success() { Ok(()) } else { Err(self.refusal(name, response)) }
    }

    fn get(&self, name: &str) -> Result<Response<Body>> {
        self.client
            .send(Method::GET, &self.address_of(name), &[], Payload::None)
            .with_context(|| self.place(name))
    }
}

impl Remote for S3Remote {
    fn push(&self, folder: &Path, version: &str) -> Result<String> {
        let names = files_below(folder)?;
        for name in log::bar("pushing", names.len()).wrap_iter(names.iter()) {
            self.put(&format!("versions/{version}/{name}"), Payload::File(&File::open(folder.join(name))?))?;
        }
        self.put(LATEST, Payload::Bytes(version.as_bytes()))?;
        Ok(self.place(&format!("versions/{version}")))
    }

    /// Without `latest`, the prefix is a bundle's own folder. To one who may not list a bucket, S3 answers 403 for what is not there.
    fn pin(&mut self) -> Result<()> {
        let mut response = self.get(LATEST)?;
        if [403, 404].contains(&response.status().as_u16()) {
            let manifest = self.get(Manifest::FILE)?;
            return if manifest.status().is_success() { Ok(()) } else { Err(self.refusal(LATEST, response)) };
        }
        if !response.status().is_success() {
            return Err(self.refusal(LATEST, response));
        }
        let version = response.body_mut().read_to_string()?;
        if !crate::hub::is_word(version.trim()) {
            return Err(bad_input(
                format!("{} names no version", self.place(LATEST)),
                "push the bundle again",
            ));
        }
        self.prefix += &format!("versions/{}/", version.trim());
        Ok(())
    }

    fn fetch(&self, name: &str, to: &Path) -> Result<()> {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        self.client.download(&self.address_of(name), to, None, name).with_context(|| self.place(name))
    }
}
