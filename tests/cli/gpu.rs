//! Training through Vulkan. `make test-gpu` runs the ignored tests, on lavapipe where there is no GPU.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;

use crate::checkpoint::Checkpoint;
use crate::project::{Project, Run, jsonl, read_json, rows, with_several_labels};

/// 32 training rows, and 4 to validate on.
fn small_project(family: &'static str, reshape: fn(Value) -> Value) -> Project {
    let project = Project::on(family);
    let few: Vec<Value> = rows(101..137).into_iter().map(reshape).collect();
    project.write("train.jsonl", jsonl(&few[..32]));
    project.write("test.jsonl", jsonl(&few[32..]));
    project.edit_recipe("test =", "validation =");
    project
}

fn on_gpu(family: &'static str) -> Project {
    let project = small_project(family, |row| row);
    project.edit_recipe("epochs = 5", "epochs = 2");
    project.edit_recipe("\"cpu\"", "\"gpu\"");
    project
}

fn history(run: &Run) -> Value {
    read_json(run.folder("train tiny").join("history.json"))
}

fn losses(run: &Run) -> Vec<f64> {
    serde_json::from_value(history(run)["losses"].take()).unwrap()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    assert!(!found.is_empty());
    let is_close =
        found.iter().zip(expected).all(|(found, expected)| (found / expected - 1.0).abs() < tolerance);
    assert!(is_close, "{found:?} against {expected:?}");
}

/// The lines of the GPU's trace of a command.
fn traced(project: &Project, arguments: &str) -> (Run, Vec<String>) {
    project.write("trace", "");
    let mut command = project.command(&format!("{arguments} --json"));
    let run = Run::of(command.env("TOOLKIT_GPU_TRACE", project.path("trace"))).exits(0);
    (run, fs::read_to_string(project.path("trace")).unwrap().lines().map(String::from).collect())
}

fn count(trace: &[String], event: &str) -> usize {
    trace.iter().filter(|line| line.starts_with(event)).count()
}

fn has_the_cpus_losses(family: &'static str, kind: &str, head: &str, several: bool, more: &str) {
    let project = small_project(family, if several { with_several_labels } else { |row| row });
    project.edit_recipe("classify", kind);
    let on = |device: &str| {
        let train = format!("{{epochs=2,device='{device}',precision='f32',{more}}}");
        let run =
            project.ok(&format!("phase train --set models.tiny.head={head} --set models.tiny.train={train}"));
        let report = read_json(run.folder("train tiny").join("report.json"));
        assert!(report["device"].as_str().unwrap().starts_with(device));
        losses(&run)
    };
    assert_close(&on("gpu"), &on("cpu"), 2e-4);
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn a_generator_with_adapters_has_the_cpus_losses() {
    has_the_cpus_losses("qwen3", "extract", "generate", false, "lora=4");
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn a_label_head_in_several_passes_has_the_cpus_losses() {
    has_the_cpus_losses("bert", "classify", "label", false, "micro_batch=128");
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn a_head_for_several_labels_has_the_cpus_losses() {
    has_the_cpus_losses("modernbert", "classify", "label", true, "seed=0");
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn a_spans_head_has_the_cpus_losses() {
    has_the_cpus_losses("bert", "extract", "spans", false, "seed=0");
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn a_run_keeps_to_the_budgets_of_launches_uploads_submits_reads_and_kernels() {
    for family in ["bert", "llama"] {
        let project = on_gpu(family);
        project.edit_recipe("epochs = 2", "epochs = 1");
        project.edit_recipe("batch_size = 16", "batch_size = 8");
        let (_, trace) = traced(&project, "phase evaluate");
        let from_each_step: Vec<&[String]> = trace.split(|line| line == "step_begins").skip(1).collect();
        assert_eq!(from_each_step.len(), 4);
        let mut launches = 0;
        let mut submits = 0;
        for later in from_each_step {
            let step = later.split(|line| line == "step_ends").next().unwrap();
            assert!((30..=25 * 2 + 20).contains(&count(step, "launch")), "{step:#?}");
            assert_eq!((count(step, "upload"), count(step, "read")), (1, 0));
            launches += count(step, "launch");
            submits += count(later.split(|line| line == "read").next().unwrap(), "submit");
        }
        assert!((4..=launches / 32 + 4 * 3).contains(&submits), "{submits} for {launches}");
        let kernels: BTreeSet<&String> = trace.iter().filter(|line| line.starts_with("kernel")).collect();
        assert!((10..=60).contains(&kernels.len()), "{}", kernels.len());
    }
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn the_probe_a_teacher_and_evaluate_run_on_the_training_device_with_the_cpus_results() {
    let project = on_gpu("llama");
    project.edit_recipe("layers = [0, 2]", "layers = 2\nteacher = 'large'");
    let large = "[models.large]\ntask = 'intent'\nbase = '../base'\ntrain = { epochs = 1, device = 'cpu' }\n[measure]";
    project.edit_recipe("[measure]", large);
    project.edit_recipe("epochs = 2", "epochs = 1, precision = 'f32'");
    let cpu = project.ok("phase train --only tiny --set models.tiny.train.device=cpu");
    let (gpu, trace) = traced(&project, "phase train --only tiny");
    assert_close(&losses(&gpu), &losses(&cpu), 1e-3);
    let layers = |run: &Run| read_json(run.folder("train tiny").join("origin.json"))["layers"].take();
    assert_eq!(layers(&gpu), layers(&cpu));
    let before_the_first_step = trace.split(|line| line == "step_begins").next().unwrap();
    assert!(count(before_the_first_step, "read") >= 3, "the probe reads each layer's output");

    let (evaluated, trace) = traced(&project, "phase evaluate --only tiny");
    assert!(count(&trace, "launch") > 0);
    let scores = |run: &Run| fs::read_to_string(run.folder("evaluate tiny").join("metrics.txt")).unwrap();
    let on_the_gpu = scores(&evaluated.says("evaluate tiny: on gpu"));
    let mut hidden = project.command("phase evaluate --only tiny --force --json");
    let on_the_cpu = Run::of(hidden.env("CUDA_VISIBLE_DEVICES", "")).exits(0);
    assert!(!on_the_cpu.stderr.contains("on gpu"));
    assert_eq!(on_the_gpu, scores(&on_the_cpu));
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn rule_7_a_killed_run_in_f16_resumes_to_the_same_bytes_and_loss_scale() {
    let project = on_gpu("bert");
    project.edit_recipe("epochs = 2", "epochs = 4, precision = 'f16'");
    let unbroken = project.trained("--artifacts unbroken");
    let mut child =
        project.command("phase train").stderr(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    assert!(
        BufReader::new(child.stderr.take().unwrap()).lines().any(|line| line.unwrap().contains("epoch 1/4"))
    );
    child.kill().unwrap();
    child.wait().unwrap();
    let resumed = project.ok("phase train").says("resuming after step");
    assert_eq!(history(&resumed)["loss_scale"]["steady_steps"], 8);
    assert_eq!(project.trained(""), unbroken);
}

/// lavapipe's largest buffer has 128 MiB, and the MLP's activations of one batch need more.
#[test]
#[ignore = "needs a Vulkan adapter"]
fn a_pass_that_does_not_fit_is_halved_with_the_same_losses() {
    let project = on_gpu("llama");
    Checkpoint { neurons: Some(1 << 15), ..Checkpoint::of("llama") }.write(&project.path("base"));
    project.edit_recipe("classify", "extract");
    project.edit_recipe("layers = [0, 2]", "layers = [0]\nhead = 'spans'");
    project.edit_recipe("epochs = 2", "epochs = 1, precision = 'f32', micro_batch = 1024");
    // A pass is sized by its longest row, so joined rows would make it small enough.
    project.edit_recipe("batch_size = 16", "batch_size = 96, join_rows = 0");
    project.write("train.jsonl", jsonl(&rows(101..197)));
    let gpu = project.ok("phase train");
    if gpu.stderr.contains("llvmpipe") {
        let report = read_json(gpu.folder("train tiny").join("report.json"));
        assert!(report["settings"]["micro_batch"].as_u64().unwrap() < 1024);
        assert!(gpu.stderr.contains("the GPU's memory ran out; carrying on"), "{}", gpu.stderr);
    }
    assert_close(&losses(&gpu), &losses(&project.ok("phase train --set models.tiny.train.device=cpu")), 2e-4);
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn only_a_gpu_that_cuda_visible_devices_lists_is_taken() {
    let project = on_gpu("bert");
    let with = |name: &str, value: &str| Run::of(project.command("phase train").env(name, value));
    with("CUDA_VISIBLE_DEVICES", "").exits(2).says("CUDA_VISIBLE_DEVICES hides every GPU");
    with("CUDA_VISIBLE_DEVICES", "99").exits(2).says("CUDA_VISIBLE_DEVICES is `99`");
    with("TOOLKIT_GPU", "99").exits(2).says("TOOLKIT_GPU is `99`");
    with("CUDA_VISIBLE_DEVICES", "0").exits(0).says("on gpu (");
}

#[test]
fn auto_warns_on_a_node_with_a_card_and_no_vulkan_and_doctor_names_the_remedy() {
    let mut project = on_gpu("bert");
    project.edit_recipe("\"gpu\"", "\"auto\"");
    project.env.extend([("VK_ICD_FILENAMES", "none".into()), ("VK_DRIVER_FILES", "none".into())]);
    project.env.push(("CUDA_VISIBLE_DEVICES", "0".into()));
    let remedy = if cfg!(feature = "gpu") { "apt install libvulkan1" } else { "make build GPU=1" };
    project.ok("phase train").says("warning: training on the CPU, because").says(remedy);
    assert!(project.run("doctor").stdout.contains(remedy));

    project.env.push(("CUDA_VISIBLE_DEVICES", String::new()));
    assert!(!project.ok("phase train --force").stderr.contains("warning: training on the CPU"));
}
