//! HTTP for the model hub: the system's certificates, retries, and downloads that carry on where they broke.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, RequestBuilder};

use crate::log;

const ATTEMPTS: u32 = 4;

pub struct Client {
    agent: Agent,
    token: Option<String>,
    head_timeout: Duration,
    /// The longest that one connection may stream. A slow download reconnects and carries on.
    body_timeout: Duration,
}

impl Client {
    pub fn new(token: Option<String>, head_timeout: Duration, body_timeout: Duration) -> Self {
        #[allow(
            deprecated,
            reason = "ring lacks only post-quantum key exchange, and is far quicker to build"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .http_status_as_error(false)
            .timeout_connect(Some(Duration::from_secs(15)))
            .user_agent(concat!("toolkit/", env!("CARGO_PKG_VERSION")));
        Self { agent: config.build().into(), token, head_timeout, body_timeout }
    }

    /// ureq drops this header when it follows a redirect, so the token never reaches a storage host.
    fn authorize<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        match &self.token {
            Some(token) => request.header("Authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    /// A redirect is returned, not followed: the hub puts its metadata on it.
    pub fn head(&self, url: &str) -> Result<Response<Body>> {
        for attempt in 1..=ATTEMPTS {
            let request = self.authorize(self.agent.head(url)).config().max_redirects(0);
            let response = request.timeout_global(Some(self.head_timeout)).build().call();
            let response = response.with_context(|| format!("cannot reach {url}"))?;
            let status = response.status();
            if status != 429 && !status.is_server_error() {
                return Ok(response);
            }
            if attempt < ATTEMPTS {
                pause(attempt);
            }
        }
        bail!("{url} is overloaded or rate-limited; try again later")
    }

    /// Completes the file at `path`, whose first bytes an earlier attempt may have left.
    pub fn download(&self, url: &str, path: &Path, size: Option<u64>, label: &str) -> Result<()> {
        let mut file = File::options().create(true).append(true).open(path)?;
        let mut fruitless = 0;
        loop {
            let before = file.metadata()?.len();
            let Err(error) = self.append(url, &mut file, size, label) else { return Ok(file.sync_all()?) };
            fruitless = if file.metadata()?.len() > before { 0 } else { fruitless + 1 };
            if fruitless == ATTEMPTS {
                return Err(error.context(format!("cannot download {url}")));
            }
            pause(fruitless);
        }
    }

    fn append(&self, url: &str, file: &mut File, size: Option<u64>, label: &str) -> Result<()> {
        let held = file.metadata()?.len();
        let mut request = self.authorize(self.agent.get(url));
        if held > 0 && size.is_some_and(|size| held < size) {
            request = request.header("Range", format!("bytes={held}-"));
        }
        let limit = Some(self.body_timeout);
        let response =
            request.config().timeout_recv_response(limit).timeout_recv_body(limit).build().call()?;
        match response.status().as_u16() {
            206 => {}
            200 => file.set_len(0)?,
            status => bail!("the server answered {status}"),
        }
        let bar = log::byte_bar(label, size.unwrap_or(0));
        bar.set_position(file.metadata()?.len());
        let mut body = response.into_body().into_reader();
        let mut buffer = vec![0; 1 << 18];
        while let count @ 1.. = body.read(&mut buffer)? {
            file.write_all(&buffer[..count])?;
            bar.inc(count as u64);
        }
        let held = file.metadata()?.len();
        match size {
            Some(size) if held != size => bail!("received {held} of {size} bytes"),
            _ => Ok(()),
        }
    }
}

fn pause(attempt: u32) {
    std::thread::sleep(Duration::from_millis(250 << attempt));
}
