//! Choosing layers, distillation, int8 repair, and training only part of a model.

use safetensors::SafeTensors;
use serde_json::json;

use crate::project::{Project, number, read_json, rows};

#[test]
fn a_student_learns_unlabelled_texts_from_its_teacher() {
    let project = Project::on("bert");
    let student = "[models.a-student]\ntask = 'intent'\nbase = '../base'\nlayers = 2\nteacher = 'tiny'\nunlabelled = '../more.txt'\n\
        train = { epochs = 3, learning_rate = 4e-3, device = 'cpu' }\n[measure]";
    project.edit_recipe("[measure]", student);
    let texts: String =
        rows(500..600).iter().map(|row| format!("{}\n", row["text"].as_str().unwrap())).collect();
    project.write("more.txt", texts);
    let run =
        project.ok("phase train --only a-student").says("validation loss after a trial of layers [0, 1]");
    let report = read_json(run.folder("train a-student").join("report.json"));
    assert_eq!(report["unlabelled_used"], 100, "{report}");
    assert!(number(&report["validation"]) >= 0.9, "{report}");
    let reseeded = project.ok("phase train --set models.tiny.train.seed=1");
    assert_eq!(reseeded.reason("train a-student"), "the teacher changed");
}

#[test]
fn int8_is_repaired_where_an_outlying_channel_ruins_it() {
    let project = Project::on("bert");
    let model = project.ok("phase train").folder("train tiny").join("model");
    let mut bytes = std::fs::read(model.join("model.safetensors")).unwrap();
    add_an_outlying_channel(&mut bytes);
    std::fs::rename(model, project.path("tuned")).unwrap();
    project.write("tuned/model.safetensors", bytes);
    project.edit_recipe("base = \"../base\"\nlayers = [0, 2]", "base = '../tuned'");
    project.edit_recipe("epochs = 5", "epochs = 0");
    project.edit_recipe("[measure]", "gates = { accuracy = { min = 0 } }\n[measure]");

    project
        .ok("phase all --only *int8 --set models.tiny.export.onnx-int8.lane=performance")
        .says("in the performance lane this only advises");
    let accuracy_drop = || number(&project.ok("show tiny.onnx-int8").json()["metrics"]["drop"]);
    assert!(accuracy_drop() > 0.3);
    let run = project.ok("phase all --only *int8").says("repaired dense.weight (smoothed)");
    let manifest = read_json(run.folder("export tiny.onnx-int8").join("bundle/manifest.json"));
    assert_eq!(manifest["repairs"], json!({"dense.weight": "smoothed"}));
    assert!(accuracy_drop() < 0.04);
}

/// Makes the head's dense layer blind to one channel of the last norm, and then that channel huge.
fn add_an_outlying_channel(file: &mut [u8]) {
    let (header, tensors) = SafeTensors::read_metadata(file).unwrap();
    let data = &mut file[8 + header..];
    let mut set = |name: &str, at: usize, value: f32| {
        let (start, _) = tensors.info(name).unwrap().data_offsets;
        data[start + 4 * at..][..4].copy_from_slice(&value.to_le_bytes());
    };
    set("bert.encoder.layer.1.output.LayerNorm.bias", 0, 5e3);
    for row in 0..64 {
        set("bert.pooler.dense.weight", 64 * row, 0.0);
    }
    // The layer's outputs swap in pairs, which takes its weight off the diagonal that int8 leaves alone.
    for (name, size) in
        [("bert.pooler.dense.weight", 4 * 64), ("bert.pooler.dense.bias", 4), ("classifier.weight", 4)]
    {
        let (start, end) = tensors.info(name).unwrap().data_offsets;
        for pair in data[start..end].chunks_mut(2 * size) {
            pair.rotate_left(size);
        }
    }
}

#[test]
fn frozen_layers_stay_as_they_are_and_lora_is_merged() {
    let project = Project::new();
    // With no test set, the validation rows are held out to the end.
    project.edit_recipe("test = \"../test.jsonl\"", "");
    let tensors = |set: &str| {
        let run = project.ok(&format!("phase train --set models.tiny.train={{{set}}}"));
        let bytes = std::fs::read(run.folder("train tiny").join("model/model.safetensors")).unwrap();
        let file = SafeTensors::deserialize(&bytes).unwrap();
        assert_eq!(file.len(), 2 + 2 * 9);
        let weights = ["0.mlp.up_proj", "1.mlp.up_proj", "1.input_layernorm"]
            .map(|name| file.tensor(&format!("model.layers.{name}.weight")).unwrap().data().to_vec());
        let report = read_json(run.folder("train tiny").join("report.json"));
        (weights, report)
    };
    let (start, _) = tensors("epochs=0");
    for (set, changed) in
        [("freeze=1", [false, true, true]), ("lora=8,micro_batch=64,epochs=12", [true, true, false])]
    {
        let (found, report) = tensors(set);
        assert_eq!([0, 1, 2].map(|at| found[at] != start[at]), changed, "{set}");
        assert!(number(&report["validation"]) >= 0.8, "{set}: {report}");
    }
}
