//! Each head on the Vulkan path, against the CPU. `make test-gpu` runs these, on lavapipe where there is no GPU.

use crate::project::{Project, jsonl, read_json, rows, with_several_labels};

fn has_the_cpus_losses(family: &'static str, kind: &str, head: &str, several: bool, more: &str) {
    let project = Project::on(family);
    let few: Vec<_> =
        rows(101..140).into_iter().map(|row| if several { with_several_labels(row) } else { row }).collect();
    project.write("train.jsonl", jsonl(&few[..32]));
    project.write("test.jsonl", jsonl(&few[32..36]));
    project.edit_recipe("classify", kind);
    project.edit_recipe("test =", "validation =");
    let [cpu, gpu] = ["cpu", "gpu"].map(|device| {
        let train = format!("{{epochs=2,device='{device}',precision='f32',{more}}}");
        let run =
            project.ok(&format!("phase train --set models.tiny.head={head} --set models.tiny.train={train}"));
        let folder = run.folder("train tiny");
        assert!(read_json(folder.join("report.json"))["device"].as_str().unwrap().starts_with(device));
        serde_json::from_value::<Vec<f64>>(read_json(folder.join("history.json"))["losses"].take()).unwrap()
    });
    assert!(
        cpu.len() == 4 && cpu.iter().zip(&gpu).all(|(a, b)| (a - b).abs() < 2e-3 * a),
        "{gpu:?} against {cpu:?}"
    );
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
