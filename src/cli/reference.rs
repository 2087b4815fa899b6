//! `schema`, `completions` and `man`: what is derived from the types and the arguments.

use anyhow::Result;
use clap::CommandFactory;

use super::args::{Cli, Document};
use super::output::{print, print_json};
use crate::recipe;
use crate::registry::Evidence;

pub fn schema(of: Document) -> Result<()> {
    let schema = match of {
        Document::Recipe => schemars::schema_for!(recipe::Document),
        Document::Evidence => schemars::schema_for!(Evidence),
    };
    print_json(&schema)
}

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "toolkit", &mut script);
    print(&String::from_utf8(script)?)?;
    Ok(())
}

/// One page, with a section for each command.
pub fn man() -> Result<()> {
    let program = Cli::command();
    let mut page = Vec::new();
    clap_mangen::Man::new(program.clone()).render(&mut page)?;
    let mut page = String::from_utf8(page)?;
    for command in program.get_subcommands() {
        let has_arguments = command.get_arguments().next().is_some();
        if has_arguments && !command.is_hide_set() {
            page += &man_section(command)?;
        }
    }
    print(&page)?;
    Ok(())
}

fn man_section(command: &clap::Command) -> Result<String> {
    let mut section = Vec::new();
    clap_mangen::Man::new(command.clone()).render_options_section(&mut section)?;
    let heading = format!(".SH \"TOOLKIT {}\"", command.get_name().to_uppercase());
    Ok(String::from_utf8(section)?.replace(".SH ", ".SS ").replacen(".SS OPTIONS", &heading, 1))
}
