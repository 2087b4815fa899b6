//! Each head on the Vulkan path, against the CPU. `make test-gpu` runs these, on lavapipe where there is no GPU.

use crate::project::{Project, jsonl, read_json, rows, with_several_labels};

fn has_the_cpus_losses(family: &'static str, kind: &str, head: &str, several: bool, more: &str) {
    let project = Project::on(family);
    let mut few = rows(101..140);
    if several {
        few = few.into_iter().map(with_several_labels).collect();
    }
    project.write("train.jsonl", jsonl(&few[..32]));
    project.write("test.jsonl", jsonl(&few[32..36]));
    project.edit_recipe("classify", kind);
    project.edit_recipe("test =", "validation =");
    let losses = |device: &str| -> Vec<f64> {
        let train = format!("{{epochs=2,device='{device}',precision='f32',{more}}}");
        let run =
            project.ok(&format!("phase train --set models.tiny.head={head} --set models.tiny.train={train}"));
        let folder = run.folder("train tiny");
        let report = read_json(folder.join("report.json"));
        assert!(report["device"].as_str().unwrap().starts_with(device));
        let mut history = read_json(folder.join("history.json"));
        serde_json::from_value(history["losses"].take()).unwrap()
    };
    let cpu = losses("cpu");
    let gpu = losses("gpu");
    assert_eq!(cpu.len(), 4);
    for (on_cpu, on_gpu) in cpu.iter().zip(&gpu) {
        assert!((on_cpu - on_gpu).abs() < 2e-3 * on_cpu, "{gpu:?} against {cpu:?}");
    }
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
