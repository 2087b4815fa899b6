//! The version that is being served. When a channel moves, the new version is loaded beside the old, which
//! finishes the requests that it has.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::Result;

use super::Settings;
use crate::error::describe;
use crate::log;
use crate::registry::{Bundle, Channel, Version};
use crate::runtime::pool::{Pool, default_workers};
use crate::store::Digest;

pub struct Served {
    pub bundle: Bundle,
    pub pool: Pool,
}

pub struct Current(RwLock<Arc<Served>>);

impl Current {
    pub fn start(
        bundle: Bundle,
        channel: Option<Channel>,
        settings: &Settings,
        threads: usize,
    ) -> Result<Arc<Self>> {
        let (workers, capacity) =
            (settings.workers.map_or(default_workers(threads), usize::from), settings.queue.into());
        let load = move |bundle: Bundle| -> Result<Arc<Served>> {
            bundle.manifest.verify(&bundle.path, Digest::of_file)?;
            Ok(Arc::new(Served {
                pool: Pool::start(&bundle.path, &bundle.manifest, workers, threads, capacity)?,
                bundle,
            }))
        };
        let mut seen = Some(Version::of(&bundle));
        let current = Arc::new(Self(RwLock::new(load(bundle)?)));
        let Some((channel, followed)) = channel.zip(Some(current.clone())) else { return Ok(current) };
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(Duration::from_millis(20));
                let holder = channel.holder();
                if holder == seen {
                    continue;
                }
                seen = holder;
                // The link is followed once, so that every file comes from one version.
                match channel
                    .link
                    .canonicalize()
                    .map_err(Into::into)
                    .and_then(|path| Bundle::open(&path))
                    .and_then(load)
                {
                    Ok(served) => {
                        log::info(format_args!("{channel} has moved; serving {}", served.bundle.title()));
                        seen = Some(Version::of(&served.bundle));
                        *followed.0.write().unwrap_or_else(PoisonError::into_inner) = served;
                    }
                    Err(error) => log::warn(format_args!(
                        "{channel} has moved, but {} is still served: {}",
                        followed.get().bundle.title(),
                        describe(&error)
                    )),
                }
            }
        });
        Ok(current)
    }

    pub fn get(&self) -> Arc<Served> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
