//! Arguments in; results on standard output, and an exit status.

mod annotate;
mod args;
mod compare;
mod doctor;
mod init;
mod inspect;
mod label_args;
mod output;
mod predict;
mod predict_file;
mod profile;
mod ranking;
mod read_args;
mod reference;
mod registry;
mod report;
mod rows;
mod serve;
mod staged;
mod steps;
mod texts;
mod transfer;

use std::process::ExitCode;

use anyhow::Result;
use clap::error::ContextKind;
use clap::{Parser, ValueEnum};
use toolkit_runtime::error::{Exit, bad_input, contain_panic, describe};
use toolkit_store::log;

use crate::phase;
use crate::pipeline::Phase;
use crate::recipe::DataFiles;
use crate::registry::signature::Trust;
use crate::runtime::worker;
use args::{Cli, Command};

/// Runs the `toolkit` command with this process's arguments.
pub fn main() -> ExitCode {
    ExitCode::from(run() as u8)
}

pub fn run() -> Exit {
    contain_panic(|| dispatch(parse()?)).unwrap_or_else(|error| {
        log::error(describe(&error));
        Exit::of(&error)
    })
}

/// Exits on any fault but that of a phase's name in place of a command.
fn parse() -> Result<Cli> {
    Cli::try_parse().map_err(|error| {
        let name = error.get(ContextKind::InvalidSubcommand).map(ToString::to_string).unwrap_or_default();
        if name != "all" && Phase::from_str(&name, true).is_err() {
            error.exit()
        }
        bad_input(
            format!("`{name}` is a phase, and no command"),
            format!("run `toolkit phase {}`", name.to_lowercase()),
        )
    })
}

fn dispatch(Cli { command, options }: Cli) -> Result<Exit> {
    rayon::ThreadPoolBuilder::new().num_threads(options.threads()).build_global()?;
    match command {
        Command::Phase { phase, scope, run } => return steps::phase(&options, phase.0, &scope, &run),
        Command::Predict(args) => return predict::predict(&options, args),
        Command::Annotate(args) => return annotate::run(&options, args),
        Command::Audit(args) => ranking::audit(&options, &args)?,
        Command::Suggest(args) => ranking::suggest(&options, args)?,
        Command::Score { reference, file, read, trust } => {
            predict::score(&options, &reference, &file, read.into(), &Trust::of(&trust.key)?)?
        }
        Command::Status { scope } => steps::status(&options, &scope)?,
        Command::Init { dir, data, validation, test, read } => {
            let data = data.map(|train| DataFiles { train, validation, test });
            init::run(&options, &dir, data.as_ref(), &read.into())?
        }
        Command::Inspect { file, rows, read } => inspect::run(&options, &file, rows, &read.into())?,
        Command::List => staged::list(&options)?,
        Command::Show { reference } => staged::show(&options, &reference)?,
        Command::Compare { a, b, file, read } => {
            compare::compare(&options, &a, &b, file.as_deref(), read.into())?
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
        Command::Push { reference, url, trust } => transfer::push(&options, &reference, &url, &trust.key)?,
        Command::Pull { url, output, trust } => {
            transfer::pull(&options, &url, output.as_deref(), &trust.key)?
        }
        Command::Ledger => registry::ledger(&options)?,
        Command::Serve { reference, server } => serve::run(&options, &reference, &server)?,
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
