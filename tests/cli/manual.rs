//! The docs' recipes and commands, the published schemas and the shipped recipes.

use std::fs;
use std::path::Path;

use crate::checkpoint::Checkpoint;
use crate::project::Project;

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn pages() -> Vec<String> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(read(path));
        }
    }
    pages.push(read("README.md"));
    pages
}

#[test]
fn every_recipe_in_the_docs_is_valid() {
    let project = Project::empty();
    let pages = pages();
    let blocks: Vec<&str> = pages
        .iter()
        .flat_map(|page| page.split("```toml\n").skip(1))
        .map(|rest| rest.split("```").next().unwrap())
        .collect();
    assert!(blocks.len() >= 5);
    for block in blocks {
        let task = if block.contains("[tasks.intent]") {
            ""
        } else {
            "[tasks.intent]\nkind = 'classify'\ntrain = 'rows.csv'\n"
        };
        project.write("recipes/default.toml", format!("{task}{block}"));
        project.run("status").exits(0);
    }
}

#[test]
fn every_command_in_the_docs_parses() {
    let project = Project::empty();
    let pages = pages();
    let lines = pages.iter().flat_map(|page| page.lines()).filter(|line| line.starts_with("    "));
    let commands: Vec<&str> = lines
        .flat_map(|line| line.split(['|', '&', '#', '>']))
        .filter_map(|part| part.trim().strip_prefix("toolkit "))
        .collect();
    assert!(commands.len() >= 15);
    for command in commands {
        let words: Vec<&str> = command.split_whitespace().collect();
        project.run(&format!("{} --help", words.join(" "))).exits(0);
    }
}

#[test]
fn the_published_schemas_are_current_and_the_references_print() {
    let project = Project::empty();
    for name in ["recipe", "evidence"] {
        let printed = project.run(&format!("schema {name}")).stdout;
        let published = read(format!("docs/{name}.schema.json"));
        assert!(printed == published, "run `make schemas`");
    }
    assert!(project.run("completions bash").stdout.contains("rollback"));
    assert!(project.run("man").stdout.contains("TOOLKIT PROMOTE"));
}

#[test]
fn the_qwen3_recipe_runs_on_a_random_checkpoint_of_that_family() {
    let project = Project::new();
    Checkpoint::of("qwen3").write(&project.path("base"));
    let recipe = read("recipes/qwen3.toml")
        .replace("Qwen/Qwen3-0.6B", "../base")
        .replace("datasets/support/validation", "test")
        .replace("datasets/support/", "")
        .replace("[2, 4]", "[1, 2]")
        .replace("0.90", "0.0");
    project.write("recipes/default.toml", recipe);
    let quick = ["intent", "details"]
        .map(|model| format!(" --set models.{model}.train={{epochs=2,device='cpu'}}"))
        .concat();
    project.ok(&format!("phase all --set measure.requests=5{quick}"));
    assert_eq!(project.ok("list").json().as_array().unwrap().len(), 8);
}
