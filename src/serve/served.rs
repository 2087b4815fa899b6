//! The version that is being served. When a channel moves, the new version is loaded beside the old, which
//! finishes the requests that it has.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use toolkit_runtime::error::describe;
use toolkit_runtime::predictor::Predictor;
use toolkit_store::log;

use super::error::HttpError;
use super::settings::Settings;
use crate::measure::Tally;
use crate::registry::{Bundle, Channel};
use crate::runtime::pool::Pool;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The wait before a load that failed is tried again. It doubles each time.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

pub struct Served {
    pub bundle: Bundle,
    pool: Pool,
    timeout: Duration,
    /// Of this version's answers.
    tally: Mutex<Tally>,
}

impl Served {
    fn load(bundle: Bundle, settings: &Settings) -> Result<Self> {
        bundle.check(&settings.trust)?;
        let pool =
            Pool::start(&bundle.path, &bundle.manifest, settings.workers, settings.threads, settings.queue)?;
        Ok(Self { bundle, pool, timeout: settings.timeout, tally: Mutex::default() })
    }

    pub fn name(&self) -> &str {
        &self.bundle.manifest.name
    }

    pub fn digest(&self) -> &str {
        self.bundle.evidence.digest.as_str()
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn queue_length(&self) -> usize {
        self.pool.waiting()
    }

    pub fn submit(&self, job: impl FnOnce(&mut Predictor) + Send + 'static) -> Result<(), HttpError> {
        self.pool.submit_until(Some(Instant::now() + self.timeout), job).map_err(|_| {
            HttpError::new(StatusCode::TOO_MANY_REQUESTS, "the queue is full; try again, or raise --queue")
        })
    }

    /// The header tells a client which version answered.
    pub fn respond(&self, content_type: &'static str, body: impl Into<Body>) -> Response {
        let headers = [("content-type", content_type), ("x-toolkit-digest", self.digest())];
        (headers, body.into()).into_response()
    }

    pub fn respond_json(&self, json: &Value) -> Response {
        self.respond("application/json", json.to_string())
    }
}

pub struct Current(RwLock<Arc<Served>>);

impl Current {
    pub fn start(bundle: Bundle, channel: Option<Channel>, settings: &Settings) -> Result<Arc<Self>> {
        let served = Served::load(bundle, settings)?;
        let current = Arc::new(Self(RwLock::new(Arc::new(served))));
        if let Some(channel) = channel {
            let current = current.clone();
            let settings = settings.clone();
            std::thread::spawn(move || current.follow(&channel, &settings));
        }
        Ok(current)
    }

    pub fn get(&self) -> Arc<Served> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Runs until the process ends.
    fn follow(&self, channel: &Channel, settings: &Settings) {
        let mut failure: Option<Failure> = None;
        loop {
            std::thread::sleep(POLL_INTERVAL);
            // The link is followed once, so that every file comes from one version.
            let path = channel.link.canonicalize().unwrap_or_else(|_| channel.link.clone());
            failure = failure.filter(|failure| failure.path == path);
            let must_wait = failure.as_ref().is_some_and(|failure| failure.at.elapsed() < failure.wait);
            if path == self.get().bundle.path || must_wait {
                continue;
            }
            match Bundle::open(&path).and_then(|bundle| Served::load(bundle, settings)) {
                Ok(served) => {
                    log::info(format_args!("{channel} has moved; serving {}", served.bundle.title()));
                    *self.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(served);
                    failure = None;
                }
                Err(error) => {
                    let reason = describe(&error);
                    if failure.as_ref().is_none_or(|failure| failure.reason != reason) {
                        let title = self.get().bundle.title();
                        log::warn(format_args!(
                            "{channel} has moved, but {title} is served until that loads: {reason}"
                        ));
                    }
                    let wait = failure.map_or(FIRST_RETRY, |failure| LONGEST_RETRY.min(2 * failure.wait));
                    failure = Some(Failure { path, reason, at: Instant::now(), wait });
                }
            }
        }
    }
}

/// The last load, which failed.
struct Failure {
    path: std::path::PathBuf,
    reason: String,
    at: Instant,
    wait: Duration,
}
