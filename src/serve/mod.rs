//! `serve`: a bundle, or whatever holds a channel, over HTTP.

mod error;
mod guard;
mod metrics;
mod openai;
mod predict;
mod served;
mod server;
mod settings;
mod status;

use std::pin::pin;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use toolkit_runtime::error::bad_input;
use toolkit_store::log;

use crate::registry::{Bundle, Channel};
use metrics::Metrics;
use served::Current;
use server::Server;
pub use settings::Settings;

/// Returns on SIGINT or SIGTERM, once every request that was accepted has its answer.
pub fn run(bundle: Bundle, channel: Option<Channel>, settings: Settings) -> Result<()> {
    let address = settings.address;
    if settings.token.is_none() && !address.ip().is_loopback() {
        log::warn(format_args!(
            "anyone who can reach {address} can use this server; --token-file requires a token"
        ));
    }
    let current = Current::start(bundle, channel, &settings)?;
    let server = Arc::new(Server { settings, current, metrics: Metrics::new()? });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(listen(server))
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
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let title = server.current.get().bundle.title();
    log::info(format_args!("serving {title} on http://{}", listener.local_addr()?));

    let listener = listener.tap_io(|stream| {
        let _ = stream.set_nodelay(true);
    });
    let (stop, stopped) = oneshot::channel::<()>();
    let serving = axum::serve(listener, router(server.clone())).with_graceful_shutdown(async move {
        let _ = stopped.await;
    });
    let serving = tokio::spawn(serving.into_future());

    futures_util::future::select(pin!(interrupt.recv()), pin!(terminate.recv())).await;
    log::info("stopping, once the requests in hand are answered");
    drop(stop);
    // A client that never finishes sending its request must not keep the server from ending.
    let _ = tokio::time::timeout(server.settings.timeout, serving).await;
    Ok(())
}
