//! Staged bundles, the evidence that is signed into each, and the channels that deploy them.

mod bundle;
pub mod card;
mod channel;
mod evidence;
mod gc;
mod leaderboard;
pub mod ledger;
mod lifecycle;
mod rating;
mod reference;
pub mod signature;
mod staged;
mod version;

pub use bundle::Bundle;
pub use channel::Channel;
pub use evidence::Evidence;
pub use leaderboard::{Entry, Status};
pub use lifecycle::Checks;
pub use staged::{Registry, Selection};
pub use version::Version;
