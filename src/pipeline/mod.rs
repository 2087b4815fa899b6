//! The step engine: it keys each step by what it reads, skips what is fresh and runs what is stale, here or as jobs.
//! What each step does is in `phase`.

mod context;
mod executor;
mod id;
mod inputs;
mod request;
mod run;
mod runner;
mod step;
mod work;

pub use context::Context;
pub use executor::job::read_job;
pub use id::{Phase, StepId};
pub use inputs::Inputs;
pub use request::{Executor, Outcome, Report, Request};
pub use run::{run, run_one};
pub use step::{Demands, Step, run_nested};
pub use work::{Finished, Job, Work};
