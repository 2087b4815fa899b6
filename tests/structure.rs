//! The rules of the workspace's layout, checked on its source text and its dependency graph.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

const WORKSPACE: &str = env!("CARGO_MANIFEST_DIR");

/// The names between the `::` of a path, or of a module counted from its crate's root.
type Segments = Vec<String>;

/// A source file without its comments, literals and test modules.
struct Source {
    /// From the workspace's root.
    name: String,
    /// Every path of two or more names, with `use` trees expanded.
    paths: Vec<Segments>,
}

/// A crate's files by module, but for those that hold only tests.
type Crate = BTreeMap<Segments, Source>;

fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The length of the comment or literal that `text` starts with.
fn comment_or_literal(text: &str) -> Option<usize> {
    let through = |start: usize, end: &str| Some(start + text[start..].find(end)? + end.len());
    if text.starts_with("//") {
        return through(2, "\n").or(Some(text.len()));
    }
    if text.starts_with("/*") {
        return through(2, "*/");
    }
    if let Some(raw) = text.strip_prefix("br").or(text.strip_prefix('r')) {
        let hashes = raw.len() - raw.trim_start_matches('#').len();
        let content = raw[hashes..].strip_prefix('"')?;
        return through(text.len() - content.len(), &format!("\"{}", &raw[..hashes]));
    }
    // A lifetime starts as a character does, but is not closed.
    let is_character =
        text.starts_with("'\\") || (text.starts_with('\'') && text.chars().nth(2) == Some('\''));
    if !is_character && !text.starts_with('"') {
        return None;
    }
    let quote = text.as_bytes()[0];
    let mut at = 1;
    while text.as_bytes()[at] != quote {
        at += if text.as_bytes()[at] == b'\\' { 2 } else { 1 };
    }
    Some(at + 1)
}

/// Names, `::` and single marks.
fn tokenize(text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        if let Some(length) = comment_or_literal(rest) {
            rest = rest[length..].trim_start();
            continue;
        }
        let length = if is_name_character(first) {
            rest.len() - rest.trim_start_matches(is_name_character).len()
        } else if rest.starts_with("::") {
            2
        } else {
            first.len_utf8()
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    tokens
}

/// The tokens that follow the brace which closes an open block.
fn after_block<'a>(tokens: &'a [&'a str]) -> &'a [&'a str] {
    let mut depth = 1;
    for (at, token) in tokens.iter().enumerate() {
        match *token {
            "{" => depth += 1,
            "}" if depth == 1 => return &tokens[at + 1..],
            "}" => depth -= 1,
            _ => {}
        }
    }
    &[]
}

/// The name of the `#[cfg(test)]` module that `tokens` start with, and what follows it.
fn test_module<'a>(tokens: &'a [&'a str]) -> Option<(&'a str, &'a [&'a str])> {
    let ["#", "[", "cfg", "(", "test", ")", "]", item @ ..] = tokens else { return None };
    let visibility = item.iter().take_while(|token| ["pub", "(", "crate", "super", ")"].contains(*token));
    match &item[visibility.count()..] {
        ["mod", name, ";", rest @ ..] => Some((*name, rest)),
        ["mod", name, "{", rest @ ..] => Some((*name, after_block(rest))),
        _ => None,
    }
}

/// Reads one path, or a `use` tree of them, and returns the tokens that follow.
fn read_tree<'a>(tokens: &'a [&'a str], mut path: Segments, paths: &mut Vec<Segments>) -> &'a [&'a str] {
    match tokens {
        ["{", ..] => {
            let mut rest = tokens;
            while rest[0] != "}" {
                rest = &rest[1..];
                if rest[0] != "}" {
                    rest = read_tree(rest, path.clone(), paths);
                }
                if rest[0] == "as" {
                    rest = &rest[2..];
                }
            }
            &rest[1..]
        }
        [name, "::", rest @ ..] => {
            path.push((*name).to_owned());
            read_tree(rest, path, paths)
        }
        [name, rest @ ..] => {
            path.push((*name).to_owned());
            paths.push(path);
            rest
        }
        [] => tokens,
    }
}

/// `file` is relative to its crate's `src`.
fn module_of(file: &str) -> Segments {
    let mut module: Segments = file.trim_end_matches(".rs").split('/').map(String::from).collect();
    if file == "lib.rs" || file.ends_with("/mod.rs") {
        module.pop();
    }
    module
}

/// `files` holds each file's text by its path below `folder`.
fn parse_crate(folder: &str, files: &BTreeMap<String, String>) -> Crate {
    let mut sources = Crate::new();
    let mut test_modules = Vec::new();
    for (file, text) in files {
        let module = module_of(file);
        let tokens = tokenize(text);
        let mut paths = Vec::new();
        let mut rest = tokens.as_slice();
        while !rest.is_empty() {
            if let Some((name, after)) = test_module(rest) {
                test_modules.push(child(&module, name));
                rest = after;
            } else if rest[0].starts_with(is_name_character) && rest.get(1) == Some(&"::") {
                rest = read_tree(rest, Segments::new(), &mut paths);
            } else {
                rest = &rest[1..];
            }
        }
        sources.insert(module, Source { name: format!("{folder}/{file}"), paths });
    }
    sources.retain(|module, _| !test_modules.iter().any(|tests| module.starts_with(tests)));
    sources
}

fn child(module: &[String], name: &str) -> Segments {
    let mut child = module.to_vec();
    child.push(name.to_owned());
    child
}

fn read_crate(folder: &str) -> Crate {
    let root = Path::new(WORKSPACE).join(folder);
    let mut files = BTreeMap::new();
    let mut unread: Vec<PathBuf> = vec![root.clone()];
    while let Some(path) = unread.pop() {
        if path.is_dir() {
            unread.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
            files.insert(name.to_owned(), fs::read_to_string(&path).unwrap());
        }
    }
    parse_crate(folder, &files)
}

fn read_crates() -> Vec<Crate> {
    let mut crates = vec![read_crate("src")];
    for entry in fs::read_dir(Path::new(WORKSPACE).join("crates")).unwrap() {
        crates.push(read_crate(&format!("crates/{}/src", entry.unwrap().file_name().display())));
    }
    crates
}

/// The module of the file that a path in `module` names, unless the path leads out of the crate.
fn resolve(sources: &Crate, module: &[String], path: &[String]) -> Option<Segments> {
    let is_relative = ["crate", "super", "self"].contains(&path[0].as_str());
    if !is_relative && !sources.contains_key(&child(module, &path[0])) {
        return None;
    }
    let mut target = module.to_vec();
    for segment in path {
        match segment.as_str() {
            "crate" => target.clear(),
            "super" => target.truncate(target.len().saturating_sub(1)),
            "self" => {}
            name => target.push(name.to_owned()),
        }
    }
    while !sources.contains_key(&target) {
        target.pop()?;
    }
    Some(target)
}

/// For each file, the other files that it imports.
fn imports(sources: &Crate) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut imports = BTreeMap::new();
    for (module, source) in sources {
        let targets = source.paths.iter().filter_map(|path| resolve(sources, module, path));
        let others = targets.filter(|target| target != module).map(|target| sources[&target].name.as_str());
        imports.insert(source.name.as_str(), others.collect());
    }
    imports
}

/// The shortest chain of imports that leads from `start` back to it.
fn circle_through<'a>(
    start: &'a str,
    imports: &BTreeMap<&'a str, BTreeSet<&'a str>>,
) -> Option<Vec<&'a str>> {
    let mut chains = VecDeque::from([vec![start]]);
    let mut seen = BTreeSet::new();
    while let Some(chain) = chains.pop_front() {
        for &file in &imports[chain[chain.len() - 1]] {
            let mut longer = chain.clone();
            longer.push(file);
            if file == start {
                return Some(longer);
            }
            if seen.insert(file) {
                chains.push_back(longer);
            }
        }
    }
    None
}

/// The shortest circle, as `a -> b -> a`.
fn circle(sources: &Crate) -> Option<String> {
    let imports = imports(sources);
    let circles = imports.keys().filter_map(|start| circle_through(start, &imports));
    circles.min_by_key(Vec::len).map(|files| files.join(" -> "))
}

fn cargo(arguments: &str) -> String {
    let output =
        Command::new(env!("CARGO")).args(arguments.split(' ')).current_dir(WORKSPACE).output().unwrap();
    assert!(output.status.success(), "cargo {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Whether a package is `project` or one of its parts, such as `burn-tensor` or `clap_builder`.
fn belongs_to(package: &str, project: &str) -> bool {
    package.split(['-', '_']).next() == Some(project)
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circles: Vec<String> = read_crates().iter().filter_map(circle).collect();
    assert!(
        circles.is_empty(),
        "move what these files share into a file of its own:\n{}",
        circles.join("\n")
    );
}

#[test]
fn a_circle_is_found_in_code_and_nowhere_else() {
    let circle_with = |leaf: &str| {
        let files = [
            ("lib.rs", "mod a; mod b;"),
            ("a.rs", "use crate::{b::{self as other, Thing}, Error,};"),
            ("b/mod.rs", "mod leaf; pub use leaf::Thing; #[cfg(test)] mod tests; use tests::sample;"),
            ("b/leaf.rs", leaf),
            ("b/tests.rs", "use super::*;"),
        ];
        let files = files.into_iter().map(|(name, text)| (name.to_owned(), text.to_owned())).collect();
        circle(&parse_crate("src", &files))
    };
    let through_a = "src/a.rs -> src/b/mod.rs -> src/b/leaf.rs -> src/a.rs";
    assert_eq!(circle_with("fn f<'a>(_: &'a str) { g('\"'); crate::a::run::<u8>() }").unwrap(), through_a);
    assert_eq!(circle_with("#[cfg(test)] mod tests { fn f() {} } use super::super::a;").unwrap(), through_a);
    assert_eq!(circle_with("use super::Shared;").unwrap(), "src/b/leaf.rs -> src/b/mod.rs -> src/b/leaf.rs");
    for harmless in [
        "pub(super) struct Thing; use std::{a::b, fmt}; use self::Thing as Own;",
        "// crate::a::run\n/* super::Shared */",
        r##"const TEXTS: [&str; 2] = ["\" crate::a::run", r#"" super::Shared"#];"##,
        "#[cfg(test)] mod tests { fn f() {} use crate::a::run; }",
    ] {
        assert_eq!(circle_with(harmless), None, "{harmless}");
    }
}

/// So a new head is one file. Only generating is special enough to be asked for by name.
#[test]
fn only_the_heads_own_folder_names_a_head() {
    let names_a_head = |pair: &[String]| {
        let is_variant = pair[1].starts_with(char::is_uppercase) && pair[1].contains(char::is_lowercase);
        let is_of_heads = pair[0] == "Head" || (pair[0] == "HeadKind" && pair[1] != "Generate");
        is_of_heads && (is_variant || pair[1] == "*")
    };
    let mut found = Vec::new();
    for source in read_crates().into_iter().flat_map(Crate::into_values) {
        if source.name.starts_with("crates/runtime/src/head/") {
            continue;
        }
        for path in source.paths.iter().filter(|path| path.windows(2).any(names_a_head)) {
            found.push(format!("{}: {}", source.name, path.join("::")));
        }
    }
    assert!(found.is_empty(), "go by the head's `output()` or its trait instead:\n{}", found.join("\n"));
}

#[test]
fn the_runtime_needs_no_trainer_command_line_or_network_library() {
    let tree = cargo("tree -p toolkit-runtime --all-features -e normal --prefix none --locked");
    let packages: BTreeSet<&str> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(packages.contains("tokenizers"), "{tree}");
    for project in ["burn", "clap", "ureq", "rustls", "tokio", "hyper"] {
        let found = packages.iter().find(|package| belongs_to(package, project));
        assert_eq!(found, None, "toolkit-runtime must not depend on {project}");
    }
}

#[test]
fn the_runtime_starts_no_process_and_opens_no_connection() {
    for source in read_crate("crates/runtime/src").values() {
        for path in source.paths.iter().filter(|path| path[0] == "std") {
            assert!(!["process", "net"].contains(&path[1].as_str()), "{}: {}", source.name, path.join("::"));
        }
    }
}

#[test]
fn only_the_trainer_depends_on_burn() {
    let metadata: Value = serde_json::from_str(&cargo("metadata --no-deps --format-version 1")).unwrap();
    let mut users = BTreeSet::new();
    for package in metadata["packages"].as_array().unwrap() {
        for dependency in package["dependencies"].as_array().unwrap() {
            if belongs_to(dependency["name"].as_str().unwrap(), "burn") {
                users.insert(package["name"].as_str().unwrap());
            }
        }
    }
    assert_eq!(users, BTreeSet::from(["toolkit-train"]));
}
