//! Against a real Slurm. `make test-slurm` starts two nodes on the loopback address and runs these.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::project::{Project, Run, signal};
use crate::sweeps::digests;

fn slurm(words: &[&str]) -> String {
    Run::of(Command::new(words[0]).args(&words[1..])).exits(0).stdout
}

fn wait_until(holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed().as_secs() < 120, "{}", slurm(&["squeue"]));
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// A folder whose name a shell, or Slurm's patterns, would make something of.
const ARTIFACTS: &str = "$(touch${IFS}x);'%j\"";

#[test]
#[ignore = "needs Slurm"]
fn jobs_survive_preemption_and_a_kill_and_stage_what_a_local_run_does() {
    let project = Project::on("bert");
    project.edit_recipe("epochs = 5", "epochs = 150");
    let quick = "[models.quick]\ntask = 'intent'\nbase = '../base'\n\
        train = { epochs = 2, device = 'cpu' }\nexports = ['gguf-q8_0']\n\
        [slurm.calibrate]\nconstraint = 'serving'\n[measure]";
    project.edit_recipe("[measure]", quick);
    let submit = format!("phase all --executor slurm --json --artifacts {ARTIFACTS}");
    let spawn = || project.command(&submit).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let log =
        || std::fs::read_to_string(project.path(ARTIFACTS).join("jobs/train.tiny.log")).unwrap_or_default();
    let job =
        || slurm(&["squeue", "--noheader", "--format=%i", "--name=toolkit-train-tiny"]).trim().to_owned();

    // Ctrl-C cancels every job.
    let mut child = spawn();
    wait_until(|| log().contains("epoch 2/"));
    signal(child.id(), "INT");
    assert!(!child.wait().unwrap().success());
    wait_until(|| slurm(&["squeue", "--noheader"]).is_empty());

    // A job that is killed blocks only what depends on it.
    std::fs::remove_file(project.path(ARTIFACTS).join("jobs/train.tiny.log")).unwrap();
    let child = spawn();
    wait_until(|| log().contains("resuming after step"));
    slurm(&["scancel", "--signal=KILL", "--full", &job()]);
    let run = Run::from(child.wait_with_output().unwrap()).exits(3).says("train.tiny.log");
    assert_eq!(run.with_outcome("failed"), ["train tiny"]);
    assert_eq!(run.with_outcome("blocked").len(), 9);
    project.ok(&format!("verify quick.gguf-q8_0 --artifacts {ARTIFACTS}"));

    // Submitting twice runs nothing twice, and a job that is put back in the queue carries on.
    let detached = project.run(&format!("{submit} --detach")).exits(0);
    assert_eq!(detached.stderr.matches("submitted as").count(), 10);
    let status = project.ok(&format!("status --artifacts {ARTIFACTS}"));
    assert!(status.reason("train tiny").contains("Slurm job"));
    let child = spawn();
    let requeued = job();
    wait_until(|| log().contains("epoch"));
    slurm(&["scontrol", "requeue", &requeued]);
    wait_until(|| slurm(&["squeue", "--noheader", "--format=%T", "--jobs", &requeued]).contains("PENDING"));
    // slurmd fails a job that is launched in the second in which it was killed. Slurm's own delay, which is cut short
    // here, prevents that.
    std::thread::sleep(Duration::from_secs(2));
    slurm(&["scontrol", "update", &format!("JobId={requeued}"), "StartTime=now"]);
    let run = Run::from(child.wait_with_output().unwrap()).exits(0);
    assert!(!run.stderr.contains("submitted as"), "{}", run.stderr);
    assert_eq!(log().matches("resuming after step").count(), 2, "{}", log());

    assert!(project.run(&submit).exits(0).with_outcome("ran").is_empty());
    assert!(!project.path("x").exists());
    let elsewhere =
        project.ok(&format!("status --artifacts {ARTIFACTS} --set slurm.calibrate.cpus=2 --threads 2"));
    assert!(elsewhere.with_outcome("stale").contains(&"calibrate quick.gguf-q8_0".into()));
    project.ok("phase all --artifacts local");
    assert_eq!(digests(&project, ARTIFACTS), digests(&project, "local"));
}
