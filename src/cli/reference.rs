//! `schema`, `completions` and `man`: what is derived from the types and the arguments.

use anyhow::Result;
use clap::CommandFactory;

use super::args::{Cli, Document};
use crate::recipe;
use crate::registry::Evidence;

pub fn schema(of: Document) -> Result<()> {
    let schema = match of {
        Document::Recipe => schemars::schema_for!(recipe::Document),
        Document::Evidence => schemars::schema_for!(Evidence),
    };
    super::print(&(serde_json::to_string_pretty(&schema)? + "\n")).map(drop)
}

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "toolkit", &mut script);
    super::print(&String::from_utf8(script)?).map(drop)
}

/// One page, with a section for each command.
pub fn man() -> Result<()> {
    let (command, mut page) = (Cli::command(), Vec::new());
    clap_mangen::Man::new(command.clone()).render(&mut page)?;
    let mut page = String::from_utf8(page)?;
    for command in command
        .get_subcommands()
        .filter(|command| !command.is_hide_set() && command.get_arguments().next().is_some())
    {
        let mut section = Vec::new();
        clap_mangen::Man::new(command.clone()).render_options_section(&mut section)?;
        let heading = format!(".SH \"TOOLKIT {}\"", command.get_name().to_uppercase());
        page += &String::from_utf8(section)?.replace(".SH ", ".SS ").replacen(".SS OPTIONS", &heading, 1);
    }
    super::print(&page).map(drop)
}
