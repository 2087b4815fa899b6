//! The same weights export to the same bytes, so a bundle's digest outlives a release.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value};

use crate::project::{read_json, sha256};
use crate::recorded::{Tolerance, compare, project_with};

/// The manifest's keys whose values are fitted on validation, and so vary in their last digits with the CPU.
const FITTED: [&str; 2] = ["\"temperature\":", "\"thresholds\":"];
/// Hexadecimal digits of each SHA-256 that the record keeps.
const DIGITS: usize = 16;

/// The text with `#` for each fitted number, and without the fitted `span_scores`, which the recorded release lacked.
fn mask_fitted(manifest: &str) -> String {
    let manifest = match manifest.split_once("  \"span_scores\": {") {
        Some((before, rest)) => format!("{before}{}", rest.split_once("},\n").unwrap().1),
        None => manifest.to_owned(),
    };
    let mut masked = String::new();
    let mut is_fitted = false;
    for line in manifest.split_inclusive('\n') {
        let content = line.trim_start();
        if content.starts_with('"') {
            is_fitted = FITTED.iter().any(|key| content.starts_with(key));
        }
        match line.find(|character: char| character.is_ascii_digit()) {
            Some(start) if is_fitted => {
                let end = line.trim_end().trim_end_matches(',').len();
                masked += &format!("{}#{}", &line[..start], &line[end..]);
            }
            _ => masked += line,
        }
    }
    masked
}

/// The digest of each file that an `export` step wrote, by its path in the bundle.
pub fn bundle_digests(step: &Path) -> Value {
    let mut digests = Map::new();
    for file in read_json(step.join("step.json"))["files"].as_object().unwrap().keys() {
        let name = file.strip_prefix("bundle/").unwrap();
        let digest = if name == "manifest.json" {
            sha256(mask_fitted(&fs::read_to_string(step.join(file)).unwrap()))
        } else {
            sha256(fs::read(step.join(file)).unwrap())
        };
        digests.insert(name.to_owned(), digest[..DIGITS].into());
    }
    digests.into()
}

#[test]
fn the_same_weights_export_to_the_same_bytes() {
    let project = project_with(&["families", "v1-more"]);
    let recorded = read_json(project.path("v1-more/export-digests.json"));
    let recorded = recorded.as_object().unwrap();
    let run = project.ok("phase export --recipe v1-more/recipes/exports.toml");
    let exports = run.with_outcome("ran").into_iter().filter(|step| step.starts_with("export "));
    assert_eq!(exports.count(), recorded.len());

    let mut differences = Vec::new();
    for (artifact, digests) in recorded {
        let found = bundle_digests(&run.folder(&format!("export {artifact}")));
        if let Err(difference) = compare(artifact, &found, digests, Tolerance::absolute(0.0)) {
            differences.push(difference);
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
