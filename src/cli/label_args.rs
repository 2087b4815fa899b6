//! The flags of the commands that find labels.

use std::path::PathBuf;

use clap::Args;
use serde_json::Value;

use super::read_args::ReadArgs;

#[derive(Args)]
pub struct AnnotateArgs {
    /// Rows in any form, or plain lines; `-` is standard input
    pub file: PathBuf,
    /// An OpenAI-compatible server, such as http://localhost:8080/v1; its key is OPENAI_API_KEY
    #[arg(long, value_name = "URL")]
    pub endpoint: String,
    /// The large model's name on that server
    #[arg(long, value_name = "NAME")]
    pub model: String,
    /// The task whose labels or fields are asked for [default: the recipe's only one]
    #[arg(long, value_name = "NAME")]
    pub task: Option<String>,
    /// Ask for every label that applies [default: if the training rows have lists]
    #[arg(long)]
    pub several: bool,
    /// Estimate the requests and their tokens, and send none
    #[arg(long)]
    pub dry_run: bool,
    /// Requests side by side
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub concurrency: u16,
    /// The longest that one reply may take
    #[arg(long, value_name = "N", default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout_seconds: u32,
    /// Set a key of each request, or with null take it out; may be repeated
    #[arg(long, value_name = "KEY=JSON", value_parser = parameter)]
    pub param: Vec<(String, Value)>,
    #[command(flatten)]
    pub read: ReadArgs,
}

#[derive(Args)]
pub struct AuditArgs {
    pub task: String,
    /// Only the N most doubtful rows
    #[arg(short = 'n', long, value_name = "N")]
    pub count: Option<usize>,
    #[command(flatten)]
    pub ranking: RankingArgs,
}

#[derive(Args)]
pub struct SuggestArgs {
    pub task: String,
    /// Unlabelled rows in any form, or plain lines
    pub file: PathBuf,
    /// How many texts to pick
    #[arg(short = 'n', long, value_name = "N", default_value_t = 100)]
    pub count: usize,
    #[command(flatten)]
    pub ranking: RankingArgs,
    #[command(flatten)]
    pub read: ReadArgs,
}

#[derive(Args)]
pub struct RankingArgs {
    /// The encoder that embeds the texts, as a hub id or a folder [default: that of the task's first model]
    #[arg(long)]
    pub base: Option<String>,
    /// Write the rows to this .csv, .tsv, .jsonl, .xlsx or .parquet file
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct FallbackArgs {
    /// An OpenAI-compatible server, which answers where the model abstains; its key is OPENAI_API_KEY
    #[arg(long, value_name = "URL")]
    pub fallback: Option<String>,
    /// The large model's name [default: the one that labelled the training rows, or the server's only one]
    #[arg(long, visible_alias = "model", value_name = "NAME", requires = "fallback")]
    pub fallback_model: Option<String>,
    /// Append what the large model answers to this file, as training rows
    #[arg(long, value_name = "FILE", requires = "fallback")]
    pub fallback_log: Option<PathBuf>,
    /// Set a key of each request to it, or with null take it out; may be repeated
    #[arg(long, value_name = "KEY=JSON", value_parser = parameter, requires = "fallback")]
    pub fallback_param: Vec<(String, Value)>,
}

/// A value that is not JSON is a string.
fn parameter(text: &str) -> Result<(String, Value), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=JSON, such as temperature=null")?;
    Ok((key.into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}
