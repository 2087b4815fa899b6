//! `serve`: the flags become the server's settings.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::files;

use super::args::{Options, ServeArgs};
use super::staged::resolve;
use crate::registry::Registry;
use crate::runtime::pool::default_workers;
use crate::serve::{self, Settings};

pub fn run(options: &Options, reference: &str, args: &ServeArgs) -> Result<()> {
    let channel = Registry::new(&options.artifacts).held_channel(reference).ok();
    let bundle = resolve(options, reference)?;
    let threads = options.threads();
    let settings = Settings {
        address: SocketAddr::new(args.host, args.port),
        token: token_digest(args)?,
        workers: args.workers.map_or(default_workers(threads), usize::from),
        threads,
        queue: args.queue.into(),
        max_body: args.max_body,
        timeout: Duration::from_millis(args.timeout_ms.into()),
    };
    serve::run(bundle, channel, settings)
}

fn token_digest(args: &ServeArgs) -> Result<Option<Digest>> {
    let token = if let Some(token) = &args.token {
        token.clone()
    } else if let Some(path) = &args.token_file {
        read_token(path)?
    } else if let Some(token) = files::env("TOOLKIT_TOKEN") {
        token
    } else {
        return Ok(None);
    };
    if token.trim().is_empty() {
        return Err(bad_input("the token is empty", "give one, or leave the option out"));
    }
    Ok(Some(Digest::of(token.trim())))
}

fn read_token(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| {
        bad_input(format!("cannot read {}: {error}", path.display()), "name a file that holds the token")
    })
}
