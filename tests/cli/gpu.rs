//! Each head on the Vulkan path, against the CPU. `make test-gpu` runs these, on lavapipe where there is no GPU.

use crate::project::{Project, jsonl, read_json, rows, with_several_labels};

#[test]
#[ignore = "needs a Vulkan adapter"]
fn every_head_has_the_losses_that_it_has_on_the_cpu() {
    for (family, kind, head, several, more) in [
        ("qwen3", "extract", "generate", false, "lora=4"),
        ("bert", "classify", "label", false, "micro_batch=128"),
        ("modernbert", "classify", "label", true, "seed=0"),
        ("bert", "extract", "spans", false, "seed=0"),
    ] {
        let project = Project::on(family);
        let few: Vec<_> = rows(101..140)
            .into_iter()
            .map(|row| if several { with_several_labels(row) } else { row })
            .collect();
        project.write("train.jsonl", jsonl(&few[..32]));
        project.write("test.jsonl", jsonl(&few[32..36]));
        project.edit_recipe("classify", kind);
        project.edit_recipe("test =", "validation =");
        let [cpu, gpu] = ["cpu", "gpu"].map(|device| {
            let set = format!("--set models.tiny.head={head} --set models.tiny.train={{epochs=2,device='{device}',precision='f32',{more}}}");
            let folder = project.ok(&format!("phase train {set}")).folder("train tiny");
            assert!(read_json(folder.join("report.json"))["device"].as_str().unwrap().starts_with(device));
            serde_json::from_value::<Vec<f64>>(read_json(folder.join("history.json"))["losses"].take()).unwrap()
        });
        assert!(
            cpu.len() == 4 && cpu.iter().zip(&gpu).all(|(a, b)| (a - b).abs() < 2e-3 * a),
            "{family}, {head}: {gpu:?} against {cpu:?}"
        );
    }
}
