//! `serve`: the flags become the server's settings.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::bad_input;

use super::args::{Options, ServeArgs};
use super::label_args::FallbackArgs;
use super::staged::resolve;
use crate::label::{Endpoint, Patience};
use crate::registry::signature::Trust;
use crate::registry::{Bundle, Registry};
use crate::runtime::pool::default_workers;
use crate::serve::{self, Fallback, Ranking, Settings};

pub fn run(options: &Options, reference: &str, args: &ServeArgs) -> Result<()> {
    let channel = Registry::new(&options.artifacts).held_channel(reference).ok();
    let bundle = resolve(options, reference)?;
    let threads = options.threads();
    let settings = Settings {
        address: SocketAddr::new(args.host, args.port),
        token: token_digest(args)?,
        trust: Trust::of(&args.trust.key)?,
        workers: args.workers.map_or(default_workers(threads), usize::from),
        threads,
        queue: args.queue.into(),
        max_body: args.max_body,
        timeout: Duration::from_millis(args.timeout_ms.into()),
    };
    let ranking = args.ranker.as_deref().map(|ranker| ranking(options, ranker, &bundle, args)).transpose()?;
    let fallback = fallback(&args.fallback, &bundle, settings.timeout)?;
    serve::run(bundle, channel, ranking, fallback, settings)
}

/// A client is waiting, so a failure is not tried again.
fn fallback(args: &FallbackArgs, bundle: &Bundle, timeout: Duration) -> Result<Option<Fallback>> {
    let Some(url) = &args.fallback else { return Ok(None) };
    let endpoint = Endpoint::new(url, Patience { timeout, attempts: 1 })?;
    let parameters = args.fallback_param.iter().cloned().collect();
    Fallback::new(endpoint, args.fallback_model.clone(), parameters, args.fallback_log.as_deref(), bundle)
        .map(Some)
}

fn ranking(options: &Options, reference: &str, generator: &Bundle, args: &ServeArgs) -> Result<Ranking> {
    if !generator.manifest.head.generates() {
        let message =
            format!("{} gives one answer to a text, so there is nothing to rank", generator.manifest.name);
        return Err(bad_input(message, "serve a generator, or leave --ranker out"));
    }
    let bundle = resolve(options, reference)?;
    Ok(Ranking {
        channel: Registry::new(&options.artifacts).held_channel(reference).ok(),
        label: serve::good_label(&bundle.manifest, args.ranker_label.as_deref())?,
        bundle,
        best_of: args.best_of,
    })
}

fn token_digest(args: &ServeArgs) -> Result<Option<Digest>> {
    let token = if let Some(token) = &args.token {
        token.clone()
    } else if let Some(path) = &args.token_file {
        read_token(path)?
    } else if let Some(token) = std::env::var_os("TOOLKIT_TOKEN") {
        // A secret that failed to load leaves it empty, which must not open the server to all.
        token.to_string_lossy().into_owned()
    } else {
        return Ok(None);
    };
    if token.trim().is_empty() {
        return Err(bad_input(
            "the token is empty",
            "give one, or leave the option out and unset TOOLKIT_TOKEN",
        ));
    }
    Ok(Some(Digest::of(token.trim())))
}

fn read_token(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| {
        bad_input(format!("cannot read {}: {error}", path.display()), "name a file that holds the token")
    })
}
