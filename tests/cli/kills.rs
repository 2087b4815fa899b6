//! The registry under any order of commands, and under a kill at any of their system calls.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use rand::prelude::*;
use serde_json::Value;

use crate::project::{Project, Run};
use crate::registry::{bundle_of, staged};

const NAMES: [&str; 3] = ["tiny.onnx-int8", "tiny.gguf-q8_0", "weak.onnx-int8"];

/// The ledger, replayed, must give the channel and each version's status.
#[track_caller]
fn check(project: &Project) {
    let mut holder = None;
    let mut last_actions: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for event in project.ok("ledger").json().as_array().unwrap() {
        let [action, artifact] = ["action", "artifact"].map(|key| event[key].as_str().unwrap().to_owned());
        if event["channel"].is_string() {
            assert_eq!(event["previous"].as_str(), holder.as_deref(), "{event}");
            holder = Some(artifact.clone());
        }
        last_actions.entry(artifact).or_default().push(action);
    }
    for entry in project.ok("list").json().as_array().unwrap() {
        let version =
            format!("{}@{}", entry["name"].as_str().unwrap(), &entry["digest"].as_str().unwrap()[..16]);
        let last_of = |among: &[&str]| {
            last_actions[&version].iter().rfind(|action| among.contains(&action.as_str())).cloned()
        };
        assert_eq!(entry["status"] == "deployed", holder.as_ref() == Some(&version), "{entry}");
        assert_eq!(entry["protected"], last_of(&["protect", "unprotect"]).as_deref() == Some("protect"));
        assert_eq!(
            entry["status"] == "torn down",
            last_of(&["stage", "tear down"]).as_deref() == Some("tear down")
        );
        if entry["status"] != "torn down" {
            project.ok(&format!("verify {version}"));
        }
    }
}

#[test]
fn any_order_of_commands_leaves_the_ledger_true_and_what_is_in_use_whole() {
    let project = staged();
    let mut random = StdRng::seed_from_u64(0);
    for _ in 0..50 {
        let name = NAMES.choose(&mut random).unwrap();
        let commands = [
            format!("promote {name} --to live"),
            format!("promote {name} --to live --force"),
            "rollback intent:live".into(),
            format!("protect {name}"),
            format!("protect {name} --off"),
            format!("retire {name}"),
            "gc".into(),
            "phase all".into(),
        ];
        let run = project.run(commands.choose(&mut random).unwrap());
        assert!(run.status.is_some_and(|status| status < 3), "{}", run.stderr);
        check(&project);
    }
}

/// Kills `command` as it enters each of its calls that change the registry in turn, on a fresh copy each time.
fn kill_at_each_call(project: &Project, command: &str, afterwards: impl Fn(&Project)) {
    let shell = |script: &str| {
        assert!(
            Command::new("sh").args(["-c", script]).current_dir(project.path("")).status().unwrap().success()
        )
    };
    shell("rm -rf artifacts/work before && cp -a artifacts before");
    let mut kills = 0;
    for call in ["fsync", "/^rename", "/^unlink", "/^symlink"] {
        for number in 1.. {
            shell("rm -rf artifacts && cp -a before artifacts");
            let own = project.command(command);
            let mut traced = Command::new("strace");
            traced.args(["-o", "/dev/null", "-e", &format!("inject={call}:signal=KILL:when={number}")]);
            traced.arg(own.get_program()).args(own.get_args()).current_dir(project.path(""));
            traced.envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
            let run = Run::of(&mut traced);
            afterwards(project);
            check(project);
            if run.status.is_some() {
                run.exits(0);
                break;
            }
            kills += 1;
        }
    }
    assert!(kills >= 8, "{command} was killed {kills} times");
}

#[test]
fn rule_9_a_kill_leaves_no_switch_in_the_ledger_that_never_happened() {
    let project = staged();
    project.ok("promote tiny.onnx-int8 --to live");
    // Before any command has had the chance to put things right.
    let file_is_true = |project: &Project| {
        let ledger = fs::read_to_string(project.path("artifacts/ledger.jsonl")).unwrap();
        let last: Value = serde_json::from_str(ledger.lines().last().unwrap()).unwrap();
        let held = fs::read_link(project.path("artifacts/channels/intent/live")).unwrap();
        let is_held = held.ends_with(last["artifact"].as_str().unwrap().replace('@', "/"));
        assert!(is_held || project.path("artifacts/pending.json").exists(), "{last}");
    };
    kill_at_each_call(&project, "promote tiny.gguf-q8_0 --to live", file_is_true);
    kill_at_each_call(&project, "rollback intent:live", file_is_true);
}

#[test]
fn rule_9_the_next_gc_finishes_a_teardown_that_was_killed() {
    let project = staged();
    let bundle = bundle_of(&project, "weak.onnx-int8");
    project.ok("retire weak.onnx-int8");
    kill_at_each_call(&project, "gc", |project| {
        project.ok("gc");
        assert!(
            !bundle.join("onnx/model_quantized.onnx").exists() && !bundle.join("tokenizer.json").exists()
        );
        assert_eq!(project.ok("ledger").stdout.matches("tear down").count(), 1);
    });
}
