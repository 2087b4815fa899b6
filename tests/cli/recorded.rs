//! Copies of the fixtures, and the comparison of a result with its record.

use std::process::Command;

use serde_json::Value;

use crate::project::{Project, Run, number};

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// A scratch project that holds a copy of each of these paths in `tests/fixtures`. `FOLDER/.` gives its content.
pub fn project_with(fixtures: &[&str]) -> Project {
    let project = Project::empty();
    let mut copy = Command::new("cp");
    copy.current_dir(FIXTURES).args(["-R", "-P"]).args(fixtures).arg(project.path(""));
    Run::of(&mut copy).exits(0);
    project
}

/// How far a float may be from its record: by the sum of the two parts.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

impl Tolerance {
    pub const fn absolute(absolute: f64) -> Self {
        Self { absolute, relative: 0.0 }
    }

    fn allows(self, found: f64, recorded: f64) -> bool {
        (found - recorded).abs() <= self.absolute + self.relative * recorded.abs()
    }
}

/// Names the first value that differs, by its keys after `path`. The order of an object's keys counts.
pub fn compare(path: &str, found: &Value, recorded: &Value, tolerance: Tolerance) -> Result<(), String> {
    match (found, recorded) {
        (Value::Object(found), Value::Object(recorded)) => {
            if !found.keys().eq(recorded.keys()) {
                let found: Vec<_> = found.keys().collect();
                let recorded: Vec<_> = recorded.keys().collect();
                return Err(format!("{path} has the keys {found:?}, and its record has {recorded:?}"));
            }
            for (key, value) in found {
                compare(&format!("{path} > {key}"), value, &recorded[key], tolerance)?;
            }
            Ok(())
        }
        (Value::Array(found), Value::Array(recorded)) if found.len() == recorded.len() => {
            for (index, value) in found.iter().enumerate() {
                compare(&format!("{path}[{index}]"), value, &recorded[index], tolerance)?;
            }
            Ok(())
        }
        _ if found == recorded => Ok(()),
        _ if found.is_f64() && recorded.is_f64() && tolerance.allows(number(found), number(recorded)) => {
            Ok(())
        }
        _ => Err(format!("{path} is {found}, and its record is {recorded}")),
    }
}
