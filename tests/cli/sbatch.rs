//! What Slurm's commands are asked, against stand-ins that note their arguments and variables.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::project::Project;

#[test]
fn a_sites_variables_change_nothing_and_jobs_are_followed_on_their_own_cluster() {
    let mut project = Project::new();
    for (name, answer) in [("sbatch", "cat >/dev/null; echo '7;far'"), ("squeue", "echo '7 PENDING'")] {
        let script = format!("#!/bin/sh\necho {name} \"$@\" $SQUEUE_STATES $SBATCH_WAIT >>calls\n{answer}\n");
        project.write(&format!("bin/{name}"), script);
        fs::set_permissions(project.path("bin").join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap());
    project.env.extend([("PATH", path), ("SQUEUE_STATES", "STATES".into()), ("SBATCH_WAIT", "WAIT".into())]);
    project.ok("phase evaluate --executor slurm --detach --artifacts 100%");
    assert_eq!(project.ok("status --artifacts 100%").reason("train tiny"), "Slurm job 7;far is pending");

    let calls = fs::read_to_string(project.path("calls")).unwrap();
    for wanted in
        ["--export=ALL", "--open-mode=append", "100%%/jobs/train.tiny.log", "--clusters=far", "afterok:7 "]
    {
        assert!(calls.contains(wanted), "{wanted} is not in {calls}");
    }
    assert!(calls.lines().last().unwrap().contains("--clusters=far"));
    assert!(!calls.lines().any(|call| call.starts_with("squeue") && call.contains("STATES")));
    assert!(!calls.lines().any(|call| call.starts_with("sbatch") && call.contains("WAIT")));
}
