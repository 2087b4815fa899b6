//! Bytes on disk and from the network: atomic writes, locks, downloads and the log.

pub mod atomic;
pub mod checkpoint;
mod digest_cache;
mod files;
pub mod http;
pub mod hub;
pub mod interrupt;
pub mod location;
pub mod log;
pub mod remote;

pub use toolkit_runtime::files::{env, read, read_input_json, read_json, stays_inside, user_cache};

pub use digest_cache::DigestCache;
pub use files::{NAMES, digests_below, files_below, folder_names, is_name, lock, mib, size};
