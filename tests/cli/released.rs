//! What users stored with format version 1 must open, whole, in every later release. The fixture is never rewritten.

use std::process::Command;

use crate::project::{Project, Run};

#[test]
fn an_artifacts_folder_of_format_version_1_opens() {
    let project = Project::empty();
    Run::of(
        Command::new("cp")
            .args(["-R", "-P", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/.")])
            .arg(project.path("")),
    )
    .exits(0);
    assert_eq!(project.ok("phase prepare").with_outcome("ran").len(), 2);
    let listed = project.ok("list");
    assert!(listed.stderr.is_empty() && listed.json().as_array().unwrap().len() == 3, "{}", listed.stderr);
    for entry in listed.json().as_array().unwrap() {
        let name = entry["name"].as_str().unwrap();
        project.ok(&format!("verify {name} --key signing.pub.pem"));
        let scored = project.ok(&format!("score {name} test.jsonl")).json();
        assert!(
            scored["metrics"]["exact_match"].as_f64().unwrap() >= 0.9 && scored["digest"] == entry["digest"],
            "{scored}"
        );
    }
    assert_eq!(project.ok("show intent:live").json()["name"], "encoder.onnx-int8");
    assert_eq!(project.ok("ledger").json().as_array().unwrap().len(), 6);
    project.ok("rollback intent:live --key signing.pub.pem");
    assert_eq!(project.ok("show intent:live").json()["protected"], true);
}
