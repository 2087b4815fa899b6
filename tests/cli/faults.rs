//! Kills, divergence, hangs, full disks and rival runs. Nothing finished is lost.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::project::{Project, Run, signal};

fn checkpoints(project: &Project) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(project.path("artifacts/work/train/tiny")) else {
        return Vec::new();
    };
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "checkpoint")).collect()
}

#[test]
fn rules_7_and_9_a_killed_run_resumes_to_the_same_bytes() {
    let project = Project::new();
    project.edit_recipe("classify", "extract");
    project.edit_recipe("epochs = 5", "epochs = 8");
    let unbroken = project.trained("--artifacts unbroken --threads 2");
    // Once within the first epoch, and once after the second.
    for after in ["parameters", "epoch 2/8"] {
        let mut command =
            project.command("phase train --threads 2 --set models.tiny.train.checkpoint_seconds=0");
        let mut child = command.stderr(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap());
        assert!(log.lines().any(|line| line.unwrap().contains(after)));
        while checkpoints(&project).is_empty() {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::yield_now();
        }
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(project.ok("status").reason("train tiny").contains("will resume"));
    }
    project.ok("phase train --threads 2").says("resuming after step");
    assert_eq!(project.trained(""), unbroken);
    assert!(checkpoints(&project).is_empty());
}

#[test]
fn rule_7_divergence_stops_that_model_and_keeps_its_last_good_checkpoint() {
    let project = Project::new();
    project.edit_recipe("learning_rate = 4e-3", "learning_rate = 1e12, checkpoint_seconds = 0");
    let whole = "[models.whole]\ntask = 'intent'\nbase = '../base'\n\
        train = { epochs = 1, device = 'cpu' }\n[measure]";
    project.edit_recipe("[measure]", whole);
    let run = project.run("phase evaluate --json").exits(3).says("lower `learning_rate`");
    assert_eq!(run.with_outcome("failed"), ["train tiny"]);
    assert_eq!(run.with_outcome("blocked"), ["evaluate tiny"]);
    assert!(run.with_outcome("ran").contains(&"evaluate whole".into()));
    assert_eq!(checkpoints(&project).len(), 1);
    project.run("phase train").exits(3).says("resuming after step");
}

#[test]
fn rule_4_a_runtime_that_does_not_answer_in_time_fails_its_step() {
    let project = Project::new();
    let run = project
        .run("phase all --json --only *.gguf-q8_0 --set measure.timeout_seconds=0.001")
        .exits(3)
        .says("gave no answer within 1ms");
    assert_eq!(run.with_outcome("blocked"), ["stage tiny.gguf-q8_0"]);
}

#[test]
fn rule_9_two_runs_in_one_folder_do_the_work_once() {
    let project = Project::new();
    let runs = std::thread::scope(|scope| {
        let first = scope.spawn(|| project.ok("phase all"));
        let second = scope.spawn(|| project.ok("phase all"));
        [first.join().unwrap(), second.join().unwrap()]
    });
    let mut ran = runs.map(|run| run.with_outcome("ran").len());
    ran.sort();
    assert_eq!(ran, [0, 11]);
}

#[test]
fn rule_9_a_write_that_fails_leaves_finished_results_whole() {
    let project = Project::new();
    project.ok("phase all");
    // A limit on file size fails writes as a full disk does, and needs no privileges.
    let toolkit = project.command("phase export --force");
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 100; exec \"$@\"", "sh"])
        .arg(toolkit.get_program())
        .args(toolkit.get_args());
    Run::of(limited.current_dir(project.path(""))).exits(3).says("cannot write");
    assert_eq!(project.ok("phase all").with_outcome("fresh").len(), 11);
}

#[test]
fn a_closed_pipe_is_success() {
    let project = Project::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let status =
        project.command("phase prepare").stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
    assert_eq!(status.code(), Some(0));
}

#[test]
fn rule_9_kills_at_any_moment_end_in_the_same_bundles() {
    let project = Project::on("bert");
    let digests = |artifacts: &str| {
        project.ok(&format!("phase all --artifacts {artifacts}"));
        ["onnx-int8", "gguf-q8_0"].map(|export| {
            project.ok(&format!("verify tiny.{export} --artifacts {artifacts}")).json()["digest"].take()
        })
    };
    for wait in (10..400).step_by(13) {
        let mut command = project.command("phase all --set models.tiny.train.checkpoint_seconds=0");
        let mut child = command.stderr(Stdio::null()).stdout(Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(wait));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    assert_eq!(digests("artifacts"), digests("unbroken"));
}

#[test]
fn ctrl_c_saves_a_checkpoint_and_a_truncated_one_is_started_over_from() {
    let project = Project::new();
    project.edit_recipe("epochs = 5", "epochs = 30, patience = 0");
    let unbroken = project.trained("--artifacts unbroken");
    let interrupt = || {
        let mut child =
            project.command("phase train").stderr(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains("validation 0.") || line.contains("validation 1.")));
        signal(child.id(), "INT");
        assert_eq!(child.wait().unwrap().signal(), Some(2));
        assert_eq!(checkpoints(&project).len(), 1);
    };
    interrupt();
    project.ok("phase train").says("resuming after step");
    assert_eq!(project.trained(""), unbroken);

    fs::remove_dir_all(project.path("artifacts")).unwrap();
    interrupt();
    for checkpoint in checkpoints(&project) {
        let file = fs::File::options().write(true).open(checkpoint).unwrap();
        file.set_len(9999).unwrap();
    }
    project.ok("phase train").says("starting over");
    assert_eq!(project.trained(""), unbroken);
}

/// The id of the worker that `parent` starts.
#[cfg(target_os = "linux")]
fn wait_for_worker(parent: u32) -> u32 {
    loop {
        let children = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).unwrap();
        let Ok(child) = children.trim().parse::<u32>() else { continue };
        let command_line = fs::read_to_string(format!("/proc/{child}/cmdline")).unwrap_or_default();
        if command_line.contains("worker") {
            return child;
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn rule_4_a_runtime_that_crashes_or_hangs_fails_only_its_step() {
    let project = Project::new();
    project.write("test.jsonl", crate::project::jsonl(&crate::project::rows(300..1300)));
    project.ok("phase export");
    for (name, said) in [("KILL", "the worker ended (signal: 9"), ("STOP", "gave no answer within 3s")] {
        let mut command = project.command("phase validate --force --json --set measure.timeout_seconds=3");
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        signal(wait_for_worker(child.id()), name);
        let run = Run::from(child.wait_with_output().unwrap()).exits(3).says(said);
        assert_eq!(run.with_outcome("failed"), ["validate tiny.onnx-int8"]);
        assert_eq!(run.with_outcome("ran"), ["validate tiny.gguf-q8_0"]);
    }
}
