//! `serve`: a bundle, or whatever holds a channel, over HTTP.

mod http;
mod metrics;
mod openai;
mod predict;
mod served;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use tokio::signal::unix::{SignalKind, signal};

use crate::error::bad_input;
use crate::log;
use crate::registry::{Bundle, Channel};
use crate::store::{self, Digest};
use served::Current;

#[derive(Clone, clap::Args)]
pub struct Settings {
    /// With 0, any free port; the log names it
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// The address to listen on
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    /// Require this bearer token [default: TOOLKIT_TOKEN, if it is set]
    #[arg(long)]
    token: Option<String>,
    /// Read the token from a file, which keeps it out of the list of processes
    #[arg(long, value_name = "FILE", conflicts_with = "token")]
    token_file: Option<PathBuf>,
    /// Copies of the model, which share the threads [default: one a thread, up to 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    workers: Option<u16>,
    /// Requests that may wait; one more gets 429
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..))]
    queue: u16,
    /// The largest body; a larger one gets 413
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 20)]
    max_body: usize,
    /// The longest that a request may take
    #[arg(long, value_name = "MS", default_value_t = 30_000, value_parser = clap::value_parser!(u32).range(1..))]
    timeout_ms: u32,
}

struct Server {
    settings: Settings,
    /// Digests are compared, so the time that a comparison takes says nothing of the token.
    token: Option<Digest>,
    current: Arc<Current>,
    metrics: metrics::Metrics,
}

fn token(settings: &Settings) -> Result<Option<Digest>> {
    let read = |path: &PathBuf| {
        std::fs::read_to_string(path).map_err(|error| {
            bad_input(format!("cannot read {}: {error}", path.display()), "name a file that holds the token")
        })
    };
    match settings
        .token
        .clone()
        .or(settings.token_file.as_ref().map(read).transpose()?)
        .or(store::env("TOOLKIT_TOKEN"))
    {
        Some(token) if token.trim().is_empty() => {
            Err(bad_input("the token is empty", "give one, or leave the option out"))
        }
        token => Ok(token.map(|token| Digest::of(token.trim()))),
    }
}

/// Returns on SIGINT or SIGTERM, once every request that was accepted has its answer.
pub fn run(bundle: Bundle, channel: Option<Channel>, settings: Settings, threads: usize) -> Result<()> {
    let (token, address) = (token(&settings)?, SocketAddr::new(settings.host, settings.port));
    if token.is_none() && !settings.host.is_loopback() {
        log::warn(format_args!(
            "anyone who can reach {address} can use this server; --token-file requires a token"
        ));
    }
    let current = Current::start(bundle, channel, &settings, threads)?;
    let server = Arc::new(Server { settings, token, current, metrics: metrics::Metrics::default() });
    let routes = Router::new()
        .route("/predict", post(predict::predict))
        .route("/v1/chat/completions", post(openai::chat))
        .route("/v1/completions", post(openai::completions))
        .route("/v1/models", get(openai::models))
        .route("/v1/models/{name}", get(openai::model))
        .route("/health", get(http::health))
        .route("/metrics", get(metrics::page))
        .fallback(http::unknown)
        .layer(axum::middleware::from_fn_with_state(server.clone(), http::guard))
        .with_state(server.clone());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::bind(address).await;
        let listener = listener.map_err(|error| {
            bad_input(format!("cannot listen on {address}: {error}"), "choose another --port")
        })?;
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        log::info(format_args!(
            "serving {} on http://{}",
            server.current.get().bundle.title(),
            listener.local_addr()?
        ));
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let serving = axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), routes);
        let serving =
            tokio::spawn(serving.with_graceful_shutdown(async { drop(stopped.await) }).into_future());
        futures_util::future::select(std::pin::pin!(interrupt.recv()), std::pin::pin!(terminate.recv()))
            .await;
        log::info("stopping, once the requests in hand are answered");
        drop(stop);
        // A client that never finishes sending its request must not keep the server from ending.
        let _ = tokio::time::timeout(server.timeout(), serving).await;
        Ok(())
    })
}
