//! Accepts connections, and lets none of them be held for nothing.

use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio_io_timeout::TimeoutStream;
use toolkit_store::log;

/// Runs until it is dropped. A connection is closed once it has sent no request, or taken nothing of a response, for
/// `patience`.
pub async fn accept(listener: TcpListener, router: Router, patience: Duration, open: &GracefulShutdown) {
    let mut builder = http1::Builder::new();
    // A client may close its own half once its request is sent, and still wait for the answer.
    builder.timer(TokioTimer::new()).header_read_timeout(patience).half_close(true);
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Such as too many open files, which passes as connections close.
                log::warn(format_args!("cannot accept a connection: {error}"));
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(patience));
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(open.watch(builder.serve_connection(TokioIo::new(Box::pin(stream)), service)));
    }
}
