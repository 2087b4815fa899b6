//! The command line.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::data::Reading;
use crate::phase::Phase;

/// Turns labelled examples into a small, fast classifier or extractor, proven in the runtime that will serve it.
#[derive(Parser)]
#[command(name = "toolkit", version)]
#[command(
    after_help = "Exit status: 0 done; 1 a gate or a verification failed; 2 bad arguments, recipe or data; 3 anything else."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Options {
    /// The recipe
    #[arg(long, global = true, value_name = "FILE", default_value = "recipes/default.toml")]
    pub recipe: PathBuf,
    /// Where results and bundles are kept
    #[arg(long, global = true, value_name = "DIR", default_value = "artifacts")]
    pub artifacts: PathBuf,
    /// Threads for training and for the runtimes [default: the CPU quota]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=512))]
    threads: Option<u16>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Options {
    pub fn threads(&self) -> usize {
        self.threads.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from)
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a commented recipe and the example data
    Init {
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Write a recipe that is fitted to this file, in place of the example
        #[arg(long, value_name = "FILE")]
        data: Option<PathBuf>,
        #[command(flatten)]
        reading: Reading,
    },
    /// Run every phase, or one, after whatever stale steps it needs
    Phase {
        #[arg(value_parser = phase_parser())]
        phase: Target,
        #[command(flatten)]
        scope: Scope,
        /// Run the named phase's steps even if they are fresh
        #[arg(long)]
        force: bool,
        /// Say what would run, and run nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Show each step: fresh, stale and what changed, or failed and why
    Status {
        #[command(flatten)]
        scope: Scope,
    },
    /// List the staged artifacts, the best of each task first
    List,
    /// Show one artifact's evidence
    Show {
        /// MODEL.EXPORT, MODEL.EXPORT@DIGEST, or a bundle folder
        #[arg(value_name = "REF")]
        reference: String,
    },
    /// Answer rows, one JSON line for each, in order
    Predict {
        /// MODEL.EXPORT, MODEL.EXPORT@DIGEST, or a bundle folder
        #[arg(value_name = "REF")]
        reference: String,
        /// Rows in any form, or plain lines; `-` is standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        /// Add the N best labels
        #[arg(long, value_name = "N", default_value_t = 0)]
        top: usize,
        #[command(flatten)]
        reading: Reading,
    },
    /// Score a staged artifact on any labelled file
    Score {
        #[arg(value_name = "REF")]
        reference: String,
        file: PathBuf,
        #[command(flatten)]
        reading: Reading,
    },
    /// Show the devices and runtimes, and what is missing
    Doctor,
    #[command(hide = true)]
    Worker { bundle: PathBuf },
}

#[derive(Args)]
pub struct Scope {
    /// Only this task, model or artifact; may be a glob, and may be repeated
    #[arg(long, value_name = "NAME")]
    pub only: Vec<String>,
    /// Override a key of the recipe; may be repeated
    #[arg(long, value_name = "KEY.PATH=VALUE")]
    pub set: Vec<String>,
}

/// One phase, or all of them.
#[derive(Clone)]
pub struct Target(pub Option<Phase>);

fn phase_parser() -> impl TypedValueParser<Value = Target> {
    let phases = Phase::value_variants().iter().filter_map(Phase::to_possible_value);
    PossibleValuesParser::new(["all".into()].into_iter().chain(phases))
        .map(|name| Target(Phase::from_str(&name, false).ok()))
}
