//! HTTP for the model hub, S3 and large models: the system's certificates, retries, and downloads that carry on where they broke.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use toolkit_runtime::files::env;
pub use ureq::http::Method;
use ureq::http::{Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, AsSendBody, Body, Proxy, RequestBuilder};

use crate::log;

const ATTEMPTS: u32 = 4;
/// The hub's rate limits are counted in windows of five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(310);

/// A connection that was made and then lost. One that cannot be made is not tried again.
const BROKEN: [ErrorKind; 4] = [
    ErrorKind::ConnectionReset,
    ErrorKind::ConnectionAborted,
    ErrorKind::UnexpectedEof,
    ErrorKind::BrokenPipe,
];

#[derive(Clone, Copy)]
pub enum Payload<'a> {
    None,
    Bytes(&'a [u8]),
    File(&'a File),
}

pub struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    head_timeout: Duration,
    /// The longest that one connection may stream. A slow download reconnects and carries on.
    body_timeout: Duration,
    attempts: u32,
}

impl Client {
    /// `endpoint` is what the requests' addresses start with.
    pub fn new(
        endpoint: &str,
        token: Option<String>,
        head_timeout: Duration,
        body_timeout: Duration,
    ) -> Result<Self> {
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
            .proxy(proxy(endpoint)?)
            .http_status_as_error(false)
            .timeout_connect(Some(Duration::from_secs(15)))
            .user_agent(concat!("toolkit/", env!("CARGO_PKG_VERSION")));
        Ok(Self {
            agent: config.build().into(),
            endpoint: endpoint.into(),
            token,
            head_timeout,
            body_timeout,
            attempts: ATTEMPTS,
        })
    }

    /// How often a request is made at most.
    pub fn with_attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// The token goes only to the endpoint itself.
    pub fn send(
        &self,
        method: Method,
        url: &str,
        headers: &[(&str, &str)],
        payload: Payload,
    ) -> Result<Response<Body>> {
        with_retries(self.attempts, || self.send_once(&method, url, headers, payload))
            .with_context(|| format!("cannot reach {}", without_query(url)))
    }

    fn send_once(
        &self,
        method: &Method,
        url: &str,
        headers: &[(&str, &str)],
        payload: Payload,
    ) -> Result<Response<Body>, ureq::Error> {
        let mut request = Request::builder().method(method).uri(url);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let has_own_token = headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        if let Some(token) =
            self.token.as_ref().filter(|_| !has_own_token && origin(url) == origin(&self.endpoint))
        {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        match payload {
            Payload::None => self.run(request.body(())?),
            Payload::Bytes(bytes) => self.run(request.body(bytes)?),
            Payload::File(mut file) => {
                file.rewind()?;
                self.run(request.body(file)?)
            }
        }
    }

    fn run(&self, request: Request<impl AsSendBody>) -> Result<Response<Body>, ureq::Error> {
        let limit = Some(self.body_timeout);
        let request =
            self.agent.configure_request(request).timeout_recv_response(limit).timeout_recv_body(limit);
        self.agent.run(request.build())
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
        let ask = || {
            let request = self.authorize(self.agent.head(url)).config().max_redirects(0);
            request.timeout_global(Some(self.head_timeout)).build().call()
        };
        let response = with_retries(self.attempts, ask).with_context(|| format!("cannot reach {url}"))?;
        ensure!(!is_overloaded(&response), "{url} is overloaded or rate-limited; try again later");
        Ok(response)
    }

    /// Completes the file at `path`, whose first bytes an earlier attempt may have left.
    pub fn download(&self, url: &str, path: &Path, size: Option<u64>, label: &str) -> Result<()> {
        let mut file = File::options().create(true).write(true).truncate(false).open(path)?;
        let mut fruitless = 0;
        let mut furthest = file.metadata()?.len();
        loop {
            let Err(error) = self.append(url, &mut file, size, label) else { return Ok(file.sync_all()?) };
            let held = file.metadata()?.len();
            fruitless = if held > furthest { 0 } else { fruitless + 1 };
            furthest = furthest.max(held);
            if fruitless == ATTEMPTS {
                return Err(error.context(format!("cannot download {}", without_query(url))));
            }
            pause(fruitless, error.downcast_ref::<Refusal>().and_then(|refusal| refusal.wait));
        }
    }

    fn append(&self, url: &str, file: &mut File, size: Option<u64>, label: &str) -> Result<()> {
        let held = file.metadata()?.len();
        let mut request = self.authorize(self.agent.get(url));
        if held > 0 && size.is_none_or(|size| held < size) {
            request = request.header("Range", format!("bytes={held}-"));
        }
        let limit = Some(self.body_timeout);
        let response =
            request.config().timeout_recv_response(limit).timeout_recv_body(limit).build().call()?;
        match response.status().as_u16() {
            206 => {}
            200 => file.set_len(0)?,
            status => return Err(Refusal { status, wait: asked_wait(&response) }.into()),
        }
        file.seek(SeekFrom::End(0))?;
        let bar = log::byte_bar(label, size.or(response.body().content_length()).unwrap_or(0));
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

/// Tries again if the connection breaks, or the server is overloaded.
fn with_retries(
    attempts: u32,
    ask: impl Fn() -> Result<Response<Body>, ureq::Error>,
) -> Result<Response<Body>, ureq::Error> {
    for attempt in 1..attempts {
        match ask() {
            Ok(response) if is_overloaded(&response) => pause(attempt, asked_wait(&response)),
            Err(ureq::Error::Io(error)) if BROKEN.contains(&error.kind()) => pause(attempt, None),
            answer => return answer,
        }
    }
    ask()
}

/// An address's scheme, host and port.
pub(crate) fn origin(url: &str) -> String {
    url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/").to_lowercase()
}

/// OpenAI's API has the last word in a header.
pub fn is_overloaded(response: &Response<Body>) -> bool {
    let status = response.status();
    match response.headers().get("x-should-retry") {
        Some(told) if !status.is_success() => told == "true",
        _ => status == 408 || status == 429 || status.is_server_error(),
    }
}

/// A query may hold a signature.
fn without_query(url: &str) -> &str {
    url.split_once('?').map_or(url, |(start, _)| start)
}

/// A refusal's status, with S3's code or the hub's message. S3's own message may repeat the request's credentials.
pub fn explanation(mut response: Response<Body>) -> String {
    let body = response.body_mut().read_to_string().unwrap_or_default();
    let json: serde_json::Value = serde_json::from_str(&body).unwrap_or_default();
    let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next());
    let cause = code.or(json["error"].as_str()).or(json["message"].as_str());
    let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
    format!("the server answered {}{cause}", response.status().as_u16())
}

#[derive(Debug, thiserror::Error)]
#[error("the server answered {status}")]
struct Refusal {
    status: u16,
    wait: Option<Duration>,
}

/// By the hub's `RateLimit`, such as `"api";r=0;t=55`; by `Retry-After` in milliseconds, in seconds or as a date; or by
/// when the OpenAI limit that has run out is reset, such as `6m0s`.
fn asked_wait<B>(response: &Response<B>) -> Option<Duration> {
    let header = |name: &str| response.headers().get(name)?.to_str().ok();
    let seconds = |text: &str| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok();
    let by_hub = || {
        let limit = header("ratelimit").filter(|_| response.status() == 429)?;
        seconds(limit.split(';').find_map(|part| part.trim().strip_prefix("t="))?)
    };
    let by_date = || {
        let date = DateTimeParser::new().parse_timestamp(header("retry-after")?).ok()?;
        date.duration_since(Timestamp::now()).try_into().ok()
    };
    let reset = |kind: &str| -> Option<Duration> {
        header(&format!("x-ratelimit-reset-{kind}"))?.parse::<SignedDuration>().ok()?.try_into().ok()
    };
    // Some tokens may be left, and still too few.
    let has_requests = header("x-ratelimit-remaining-requests").is_some_and(|left| left != "0");
    let by_reset = || reset("requests").filter(|_| !has_requests).or_else(|| reset("tokens"));
    let wait = by_hub()
        .or_else(|| Some(seconds(header("retry-after-ms")?)? / 1000))
        .or_else(|| seconds(header("retry-after")?))
        .or_else(by_date)
        .or_else(|| by_reset().filter(|_| response.status() == 429))?;
    Some(LONGEST_WAIT.min(wait))
}

fn pause(attempt: u32, asked: Option<Duration>) {
    if let Some(asked) = asked {
        log::info(format_args!("the server asks for a wait of {} s", asked.as_secs_f64().ceil()));
    }
    std::thread::sleep(asked.unwrap_or_default() + Duration::from_millis(250 << attempt));
}

/// As Python chooses it: the variable of the address's own scheme comes before `ALL_PROXY`, and lower case first.
fn proxy(url: &str) -> Result<Option<Proxy>> {
    let variable = |name: &str| env(name).or_else(|| env(&name.to_uppercase()));
    let scheme = url.split(':').next().unwrap_or_default().to_lowercase();
    let Some(address) = variable(&format!("{scheme}_proxy")).or_else(|| variable("all_proxy")) else {
        return Ok(None);
    };
    let parsed = Proxy::new(&address).context("the proxy's address in the environment cannot be used")?;
    let mut builder = Proxy::builder(parsed.protocol()).host(parsed.host()).port(parsed.port());
    let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    if let Some(name) = parsed.username() {
        builder = builder.username(&decoded(name));
    }
    if let Some(password) = parsed.password() {
        builder = builder.password(&decoded(password));
    }
    for host in
        variable("no_proxy").unwrap_or_default().split(',').map(str::trim).filter(|host| !host.is_empty())
    {
        // A name covers the hosts below it.
        builder = builder.no_proxy(host).no_proxy(&format!(".{}", host.trim_start_matches('.')));
    }
    Ok(Some(builder.resolve_target(parsed.resolve_target()).build()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(headers: &[(&str, &str)]) -> Option<u128> {
        let mut response = Response::builder().status(429);
        for (name, value) in headers {
            response = response.header(*name, *value);
        }
        asked_wait(&response.body(()).unwrap()).map(|wait| wait.as_millis())
    }

    #[test]
    fn a_wait_is_read_from_each_header_that_can_ask_for_one() {
        assert_eq!(wait(&[("retry-after", "2"), ("retry-after-ms", "1500")]), Some(1500));
        assert_eq!(wait(&[("retry-after", "0.5")]), Some(500));
        assert_eq!(wait(&[("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")]), Some(LONGEST_WAIT.as_millis()));
        assert_eq!(wait(&[("retry-after", "-1")]), None);
        let resets = [("x-ratelimit-reset-requests", "1m0.5s"), ("x-ratelimit-reset-tokens", "20ms")];
        assert_eq!(wait(&[resets[0], resets[1], ("x-ratelimit-remaining-requests", "0")]), Some(60_500));
        assert_eq!(wait(&[resets[0], resets[1], ("x-ratelimit-remaining-requests", "9")]), Some(20));
    }
}
