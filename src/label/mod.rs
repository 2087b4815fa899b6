//! Labels from a large model, for `annotate` and for `serve --fallback`.

mod cache;
mod endpoint;
mod labeller;
mod question;

pub use cache::Cache;
pub use endpoint::{Endpoint, Patience, Usage};
pub use labeller::{Labeller, Refused};
pub use question::Question;
