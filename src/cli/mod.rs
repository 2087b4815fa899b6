//! Arguments in; results on standard output, and an exit status.

mod args;
mod compare;
mod doctor;
mod init;
mod predict;
mod profile;
mod reference;
mod registry;
mod report;
mod staged;
mod steps;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use serde::Serialize;

use args::{Cli, Command, Options};

use crate::error::{Exit, contain_panic, describe};
use crate::registry::Registry;
use crate::runtime::worker;
use crate::{log, phase, serve};

/// Runs the `toolkit` command with this process's arguments.
pub fn main() -> ExitCode {
    ExitCode::from(run() as u8)
}

pub fn run() -> Exit {
    contain_panic(|| dispatch(Cli::parse())).unwrap_or_else(|error| {
        log::error(describe(&error));
        Exit::of(&error)
    })
}

fn dispatch(Cli { command, options }: Cli) -> Result<Exit> {
    rayon::ThreadPoolBuilder::new().num_threads(options.threads()).build_global()?;
    match command {
        Command::Phase { phase, scope, manner } => return steps::phase(&options, phase.0, &scope, &manner),
        Command::Predict { reference, file, top, reading } => {
            return predict::predict(&options, &reference, &file, top, reading);
        }
        Command::Score { reference, file, reading } => predict::score(&options, &reference, &file, reading)?,
        Command::Status { scope } => steps::status(&options, &scope)?,
        Command::Init { dir, data, reading } => init::run(&options, &dir, data.as_deref(), &reading)?,
        Command::List => staged::list(&options)?,
        Command::Show { reference } => staged::show(&options, &reference)?,
        Command::Compare { a, b, file, reading } => {
            compare::compare(&options, [&a, &b], file.as_deref(), reading)?
        }
        Command::Profile { reference, file, load } => {
            profile::profile(&options, &reference, file.as_deref(), &load)?
        }
        Command::Report { output } => report::report(&options, output.as_deref())?,
        Command::Verify { reference, trust } => registry::verify(&options, &reference, &trust.key)?,
        Command::Promote { reference, to, force, trust } => {
            registry::promote(&options, &reference, &to, force, &trust.key)?
        }
        Command::Rollback { channel, trust } => registry::rollback(&options, &channel, &trust.key)?,
        Command::Protect { reference, off } => registry::protect(&options, &reference, !off)?,
        Command::Retire { reference } => registry::retire(&options, &reference)?,
        Command::Gc { dry_run } => registry::gc(&options, dry_run)?,
        Command::Ledger => registry::ledger(&options)?,
        Command::Serve { reference, settings } => {
            let channel = Registry::new(&options.artifacts).held_channel(&reference).ok();
            serve::run(staged::resolve(&options, &reference)?, channel, settings, options.threads())?;
        }
        Command::Schema { of } => reference::schema(of)?,
        Command::Completions { shell } => reference::completions(shell)?,
        Command::Man => reference::man()?,
        Command::Job { order } => {
            log::hide_bars();
            return phase::carry_out(&order, options.threads());
        }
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
