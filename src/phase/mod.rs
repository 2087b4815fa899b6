//! The seven phases, one module each. A step is one phase applied to one task, model or artifact, and `pipeline` runs
//! the steps.
//!
//! Each step is a struct of the settings that it takes from the recipe, and its key hashes that struct. A field
//! marked `#[serde(skip)]` says why it is left out. Code is not hashed, so each has a `VERSION`.

mod artifact;
mod base;
mod budget;
mod calibrate;
mod evaluate;
mod export;
mod forecast;
mod pins;
mod plan;
mod prepare;
mod results;
mod search;
mod stage;
mod task_reader;
mod train;
mod validate;

pub use calibrate::USUAL_CONCURRENCY;
pub use forecast::forecast;
pub use pins::all_pins;
pub use plan::{carry_out, run};
pub use prepare::TaskRows;
pub use results::{Validated, judged_rows, last_failure, losses, old_work, validated};
pub use task_reader::TaskReader;
