//! The command line.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};

use super::label_args::{AnnotateArgs, AuditArgs, FallbackArgs, SuggestArgs};
use super::read_args::{ReadArgs, TaskArgs};
use crate::phase::USUAL_CONCURRENCY;
use crate::pipeline::Phase;

/// Turns labelled examples into a small, fast classifier or extractor, proven in the runtime that will serve it.
#[derive(Parser)]
#[command(name = "toolkit", version)]
#[command(
    after_help = "A REF is MODEL.EXPORT, MODEL.EXPORT@DIGEST, TASK:CHANNEL or a bundle folder.\n\nExit status: 0 done; 1 a gate or a verification failed; 2 bad arguments, recipe or data; 3 anything else."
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
    /// For a job on another machine, of whose cores this one's say nothing.
    pub fn job_threads(&self) -> usize {
        const USUAL: usize = 4;
        self.threads.map_or(self.threads().min(USUAL), usize::from)
    }

    pub fn threads(&self) -> usize {
        match self.threads {
            Some(threads) => threads.into(),
            None => toolkit_runtime::host::cores(),
        }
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
        /// The rows that make every choice [default: a tenth of the data]
        #[arg(long, value_name = "FILE", requires = "data")]
        validation: Option<PathBuf>,
        /// The rows that gates are judged on
        #[arg(long, value_name = "FILE", requires = "data")]
        test: Option<PathBuf>,
        #[command(flatten)]
        read: TaskArgs,
    },
    /// Show how a labelled file is read: its columns, its labels and its first rows
    Inspect {
        /// A file or a folder of rows
        file: PathBuf,
        /// Print every row as it is read, one JSON line for each
        #[arg(long)]
        rows: bool,
        #[command(flatten)]
        read: TaskArgs,
    },
    /// Have a large model label a file's texts, and print them as rows to train on
    Annotate(AnnotateArgs),
    /// Rank a task's training rows by how likely they are mislabelled
    Audit(AuditArgs),
    /// Pick the unlabelled texts that are most worth labelling
    Suggest(SuggestArgs),
    /// Run every phase, or one, after whatever stale steps it needs
    Phase {
        #[arg(value_parser = phase_parser())]
        phase: Target,
        #[command(flatten)]
        scope: Scope,
        #[command(flatten)]
        run: RunArgs,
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
        #[arg(value_name = "REF")]
        reference: String,
    },
    /// Answer rows in order: one JSON line for each, or a whole file
    Predict(PredictArgs),
    /// Score a staged artifact on any labelled file
    Score {
        #[arg(value_name = "REF")]
        reference: String,
        file: PathBuf,
        #[command(flatten)]
        read: ReadArgs,
        #[command(flatten)]
        trust: Trust,
    },
    /// Run the same rows through two artifacts
    Compare {
        #[arg(value_name = "REF")]
        a: String,
        #[arg(value_name = "REF")]
        b: String,
        /// Labelled rows [default: those that the task's gates are judged on]
        file: Option<PathBuf>,
        #[command(flatten)]
        read: ReadArgs,
    },
    /// Measure latency and throughput against load
    Profile {
        #[arg(value_name = "REF")]
        reference: String,
        /// Texts to send [default: those that the task's gates are judged on]
        file: Option<PathBuf>,
        #[command(flatten)]
        load: LoadArgs,
    },
    /// Write one HTML page of the whole run
    Report {
        /// [default: report.html among the artifacts]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Check a bundle's signature and every file
    Verify {
        #[arg(value_name = "REF")]
        reference: String,
        #[command(flatten)]
        trust: Trust,
    },
    /// Verify an artifact, start it, and switch a channel to it
    Promote {
        #[arg(value_name = "REF")]
        reference: String,
        #[arg(long, value_name = "CHANNEL")]
        to: String,
        /// Even if it is significantly worse than the channel's holder, or its last run failed; the ledger records this
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        trust: Trust,
    },
    /// Switch a channel back to the version that held it before
    Rollback {
        #[arg(value_name = "TASK:CHANNEL")]
        channel: String,
        #[command(flatten)]
        trust: Trust,
    },
    /// Keep a version from being retired or torn down
    Protect {
        #[arg(value_name = "REF")]
        reference: String,
        /// Lift the protection
        #[arg(long)]
        off: bool,
    },
    /// Make a version inactive, so that `gc` frees its files
    Retire {
        #[arg(value_name = "REF")]
        reference: String,
    },
    /// Retire underperformers, tear down what was retired before, and free old work
    Gc {
        /// Say what would be done, and do nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Show who staged, promoted or retired what, and when
    Ledger,
    /// Copy a bundle and its evidence to S3 or to the hub
    Push {
        #[arg(value_name = "REF")]
        reference: String,
        /// s3://BUCKET/PREFIX or hf://OWNER/NAME
        url: String,
        #[command(flatten)]
        trust: Trust,
    },
    /// Fetch a pushed bundle, verify it, and stage it here
    Pull {
        /// s3://BUCKET/PREFIX or hf://OWNER/NAME
        url: String,
        /// Put it in this new folder instead
        #[arg(long, short, value_name = "DIR")]
        output: Option<PathBuf>,
        #[command(flatten)]
        trust: Trust,
    },
    /// Serve an artifact or a channel over HTTP
    Serve {
        #[arg(value_name = "REF")]
        reference: String,
        #[command(flatten)]
        server: ServeArgs,
    },
    /// Print the JSON Schema of recipes or of evidence
    Schema { of: Document },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
    /// Show the devices and runtimes, and what is missing
    Doctor,
    #[command(hide = true)]
    Worker { bundle: PathBuf },
    #[command(hide = true)]
    Job { order: PathBuf },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Document {
    Recipe,
    Evidence,
}

#[derive(Args)]
pub struct Trust {
    /// A public key to trust beside your own; may be repeated. With it, no other signer's bundle is run
    #[arg(long, value_name = "FILE")]
    pub key: Vec<PathBuf>,
}

#[derive(Args)]
pub struct PredictArgs {
    #[arg(value_name = "REF")]
    pub reference: String,
    /// Rows in any form, or plain lines; `-` is standard input
    #[arg(default_value = "-")]
    pub file: PathBuf,
    /// Write the rows with their answers to this .csv, .tsv, .jsonl, .xlsx or .parquet file, using all cores
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Add the N best labels
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub top: usize,
    #[command(flatten)]
    pub read: ReadArgs,
    #[command(flatten)]
    pub trust: Trust,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum ExecutorKind {
    #[default]
    Local,
    Slurm,
}

#[derive(Args, Default)]
pub struct RunArgs {
    /// Run the named phase's steps even if they are fresh
    #[arg(long)]
    pub force: bool,
    /// Say what would run, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Steps to run side by side on this machine, one for each GPU; `calibrate` runs alone
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=512))]
    pub jobs: u16,
    /// Where the steps run
    #[arg(long, value_enum, default_value_t)]
    pub executor: ExecutorKind,
    /// Leave the Slurm jobs in the queue, and return; `status` follows them
    #[arg(long)]
    pub detach: bool,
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

#[derive(Args)]
pub struct LoadArgs {
    /// Numbers of clients
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_values_t = USUAL_CONCURRENCY.map(|clients| clients as u16), value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub concurrency: Vec<u16>,
    /// Requests at each level, if there are that many distinct texts
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    pub requests: u32,
    /// The latency p95 within which to report the best throughput
    #[arg(long, value_name = "MS", default_value_t = 50.0)]
    pub budget: f64,
}

#[derive(Args)]
pub struct ServeArgs {
    /// With 0, any free port; the log names it
    #[arg(long, default_value_t = 8080)]
    pub port: u16,
    /// The address to listen on
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into())]
    pub host: IpAddr,
    /// Require this bearer token [default: TOOLKIT_TOKEN, if it is set]
    #[arg(long)]
    pub token: Option<String>,
    /// Read the token from a file, which keeps it out of the list of processes
    #[arg(long, value_name = "FILE", conflicts_with = "token")]
    pub token_file: Option<PathBuf>,
    /// Copies of the model, which share the threads [default: one a thread, up to 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub workers: Option<u16>,
    /// Requests that may wait; one more gets 429
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..))]
    pub queue: u16,
    /// The largest body; a larger one gets 413
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 20)]
    pub max_body: usize,
    /// The longest that a request may take, or a connection may be idle
    #[arg(long, value_name = "MS", default_value_t = 30_000, value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout_ms: u32,
    /// A classifier on pairs, which picks the best of a generator's answers
    #[arg(long, value_name = "REF")]
    pub ranker: Option<String>,
    /// The ranker's label for a good answer [default: the one named good, correct, yes, 1 or the like]
    #[arg(long, value_name = "LABEL", requires = "ranker")]
    pub ranker_label: Option<String>,
    /// The answers to draw for the ranker, where a request has no `best_of`
    #[arg(long, value_name = "N", default_value_t = 4, requires = "ranker", value_parser = clap::value_parser!(u32).range(1..=64))]
    pub best_of: u32,
    #[command(flatten)]
    pub fallback: FallbackArgs,
    #[command(flatten)]
    pub trust: Trust,
}

/// One phase, or all of them.
#[derive(Clone)]
pub struct Target(pub Option<Phase>);

fn phase_parser() -> impl TypedValueParser<Value = Target> {
    let phases = Phase::value_variants().iter().filter_map(Phase::to_possible_value);
    PossibleValuesParser::new(["all".into()].into_iter().chain(phases))
        .map(|name| Target(Phase::from_str(&name, false).ok()))
}
