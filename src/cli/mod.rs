//! Arguments in; results on standard output, and an exit status.

mod args;
mod doctor;
mod init;
mod predict;
mod staged;
mod steps;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use serde::Serialize;

use args::{Cli, Command, Options};

use crate::error::{Exit, contain_panic, describe};
use crate::log;
use crate::runtime::worker;

/// Runs the `toolkit` command with this process's arguments.
pub fn main() -> ExitCode {
    let exit = contain_panic(|| dispatch(Cli::parse())).unwrap_or_else(|error| {
        log::error(describe(&error));
        Exit::of(&error)
    });
    ExitCode::from(exit as u8)
}

fn dispatch(Cli { command, options }: Cli) -> Result<Exit> {
    rayon::ThreadPoolBuilder::new().num_threads(options.threads()).build_global()?;
    match command {
        Command::Phase { phase, scope, force, dry_run } => {
            return steps::phase(&options, phase.0, &scope, force, dry_run);
        }
        Command::Predict { reference, file, top, reading } => {
            return predict::predict(&options, &reference, &file, top, reading);
        }
        Command::Score { reference, file, reading } => predict::score(&options, &reference, &file, reading)?,
        Command::Status { scope } => steps::status(&options, &scope)?,
        Command::Init { dir, data, reading } => init::run(&options, &dir, data.as_deref(), &reading)?,
        Command::List => staged::list(&options)?,
        Command::Show { reference } => staged::show(&options, &reference)?,
        Command::Doctor => doctor::run(&options)?,
        Command::Worker { bundle } => worker::serve(&bundle, options.threads())?,
    }
    Ok(Exit::Done)
}

/// Returns whether anyone is still reading. A closed pipe is no error.
fn print(text: &str) -> Result<bool> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

impl Options {
    /// Prints a command's result in the form that was asked for.
    fn present(&self, json: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        print(&if self.json { serde_json::to_string_pretty(json)? + "\n" } else { text() }).map(drop)
    }
}
