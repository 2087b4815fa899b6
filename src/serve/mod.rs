//! `serve`: a bundle, or whatever holds a channel, over HTTP.

mod connection;
mod drift;
mod error;
mod fallback;
mod guard;
mod metrics;
mod openai;
mod predict;
mod ranker;
mod served;
mod server;
mod settings;
mod status;
mod verdict;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::routing::{get, post};
use futures_util::future::select;
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::TcpListener;
use toolkit_runtime::error::bad_input;
use toolkit_store::log;

use crate::registry::{Bundle, Channel};
pub use fallback::Fallback;
use metrics::Metrics;
use ranker::Ranker;
pub use ranker::good_label;
use served::Current;
use server::Server;
pub use settings::Settings;

/// The model that picks among a generator's answers.
pub struct Ranking {
    pub bundle: Bundle,
    pub channel: Option<Channel>,
    pub label: String,
    pub best_of: u32,
}

/// Returns on SIGINT or SIGTERM, once every request that was accepted has its answer.
pub fn run(
    bundle: Bundle,
    channel: Option<Channel>,
    ranking: Option<Ranking>,
    fallback: Option<Fallback>,
    settings: Settings,
) -> Result<()> {
    let address = settings.address;
    if settings.token.is_none() && !address.ip().is_loopback() {
        log::warn(format_args!(
            "anyone who can reach {address} can use this server; --token-file requires a token"
        ));
    }
    let current = Current::start(bundle, channel, &settings)?;
    let mut ranker = None;
    if let Some(Ranking { bundle, channel, label, best_of }) = ranking {
        log::info(format_args!("ranking answers by the score of {label:?} in {}", bundle.title()));
        ranker =
            Some(Arc::new(Ranker { current: Current::start(bundle, channel, &settings)?, label, best_of }));
    }
    if let Some(fallback) = &fallback {
        log::info(format_args!("where the model abstains, the text is sent to {}", fallback.model));
    }
    let server = Arc::new(Server { settings, current, ranker, fallback, metrics: Metrics::new()? });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(listen(server));
    // A call to the fallback may have outlived its request.
    runtime.shutdown_background();
    result
}

fn router(server: Arc<Server>) -> Router {
    Router::new()
        .route("/predict", post(predict::predict))
        .route("/v1/chat/completions", post(openai::chat))
        .route("/v1/completions", post(openai::completions))
        .route("/v1/models", get(openai::models))
        .route("/v1/models/{name}", get(openai::model))
        .route("/health", get(status::health))
        .route("/metrics", get(status::metrics))
        .fallback(guard::unknown_route)
        .layer(axum::middleware::from_fn_with_state(server.clone(), guard::guard))
        .with_state(server)
}

async fn listen(server: Arc<Server>) -> Result<()> {
    let address = server.settings.address;
    let listener = TcpListener::bind(address).await.map_err(|error| {
        bad_input(format!("cannot listen on {address}: {error}"), "choose another --port")
    })?;
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) =
        (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_close()?);
    let title = server.current.get().bundle.title();
    log::info(format_args!("serving {title} on http://{}", listener.local_addr()?));

    let patience = server.settings.timeout.max(Duration::from_secs(1));
    let open = GracefulShutdown::new();
    let accepting = connection::accept(listener, router(server.clone()), patience, &open);
    select(Box::pin(accepting), select(pin!(interrupt.recv()), pin!(terminate.recv()))).await;
    log::info("stopping, once the requests in hand are answered");
    // A client that never finishes sending its request must not keep the server from ending.
    let _ = tokio::time::timeout(server.settings.timeout, open.shutdown()).await;
    Ok(())
}
