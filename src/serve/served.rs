//! The version that is being served. When a channel moves, the new version is loaded beside the old, which
//! finishes the requests that it has.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::describe;
use toolkit_runtime::predictor::Predictor;
use toolkit_store::log;

use super::error::HttpError;
use super::settings::Settings;
use crate::registry::{Bundle, Channel, Version};
use crate::runtime::pool::Pool;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Served {
    pub bundle: Bundle,
    pool: Pool,
}

impl Served {
    fn load(bundle: Bundle, settings: &Settings) -> Result<Self> {
        bundle.manifest.verify(&bundle.path, Digest::of_file)?;
        let pool =
            Pool::start(&bundle.path, &bundle.manifest, settings.workers, settings.threads, settings.queue)?;
        Ok(Self { bundle, pool })
    }

    fn load_holder(channel: &Channel, settings: &Settings) -> Result<Self> {
        // The link is followed once, so that every file comes from one version.
        let path = channel.link.canonicalize()?;
        Self::load(Bundle::open(&path)?, settings)
    }

    pub fn name(&self) -> &str {
        &self.bundle.manifest.name
    }

    pub fn digest(&self) -> &str {
        self.bundle.evidence.digest.as_str()
    }

    pub fn queue_length(&self) -> usize {
        self.pool.waiting()
    }

    pub fn submit(&self, job: impl FnOnce(&mut Predictor) + Send + 'static) -> Result<(), HttpError> {
        self.pool.submit(job).map_err(|_| {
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
        let mut seen = Some(Version::of(&self.get().bundle));
        loop {
            std::thread::sleep(POLL_INTERVAL);
            let holder = channel.holder();
            if holder == seen {
                continue;
            }
            seen = holder;
            match Served::load_holder(channel, settings) {
                Ok(served) => {
                    log::info(format_args!("{channel} has moved; serving {}", served.bundle.title()));
                    seen = Some(Version::of(&served.bundle));
                    *self.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(served);
                }
                Err(error) => log::warn(format_args!(
                    "{channel} has moved, but {} is still served: {}",
                    self.get().bundle.title(),
                    describe(&error)
                )),
            }
        }
    }
}
