//! Where the server listens, and its limits.

use std::net::SocketAddr;
use std::time::Duration;

use toolkit_runtime::digest::Digest;

use crate::registry::signature::Trust;

#[derive(Clone)]
pub struct Settings {
    pub address: SocketAddr,
    /// Digests are compared, so the time that a comparison takes says nothing of the token.
    pub token: Option<Digest>,
    pub trust: Trust,
    /// Copies of the model, which share the `threads`.
    pub workers: usize,
    pub threads: usize,
    /// How many requests may wait for a worker.
    pub queue: usize,
    /// In bytes.
    pub max_body: usize,
    pub timeout: Duration,
}
