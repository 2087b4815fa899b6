//! Results on standard output.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use serde::Serialize;
use toolkit_store::log;

use super::args::Options;

/// Returns whether anyone is still reading. A closed pipe is no error.
pub fn print(text: &str) -> Result<bool> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(log::inert(text).as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error).context("cannot write to standard output"),
    }
}

pub fn print_json(json: &impl Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(json)? + "\n"))?;
    Ok(())
}

/// Prints a command's result in the form that was asked for.
pub fn present(options: &Options, json: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
    if options.json {
        return print_json(json);
    }
    print(&text())?;
    Ok(())
}
