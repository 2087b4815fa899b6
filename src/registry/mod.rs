//! Staged bundles, the evidence that is signed into each, and the channels that deploy them.

mod bundle;
pub mod card;
mod channel;
mod decoding_rule;
mod evidence;
mod folders;
mod gc;
mod journal;
mod leaderboard;
pub mod ledger;
mod lifecycle;
mod markdown;
mod rating;
mod reference;
pub mod signature;
mod staged;
pub mod transfer;
mod version;

pub use bundle::Bundle;
pub use channel::Channel;
pub use evidence::Evidence;
pub use folders::Registry;
pub use leaderboard::{Entry, Status};
pub use lifecycle::{Checks, Promotion};
pub use staged::Selection;
pub use version::Version;
