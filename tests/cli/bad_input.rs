//! Bad input gets exit status 2, a message with its place, and a remedy, before any training.

use std::fs;

use crate::project::{Project, RECIPE, Run, jsonl, rows};

#[track_caller]
fn refused(project: &Project, arguments: &str, message: &str) -> Run {
    let run = project.run(arguments).exits(2).says(message).says("\nhelp: ");
    assert!(!run.stderr.contains("epoch 1/"), "{}", run.stderr);
    run
}

#[test]
fn a_bad_recipe_is_refused_at_its_line_and_key() {
    let project = Project::new();
    for (old, new, message) in [
        (
            "layers",
            "layer",
            "default.toml:11: models.tiny.layer: unknown key `layer`\nhelp: did you mean `layers`?",
        ),
        (
            "epochs",
            "epoch",
            "default.toml:13: models.tiny.train.epoch: unknown key `epoch`\nhelp: did you mean `epochs`?",
        ),
        ("epochs = 5", "epochs = -1", "default.toml:13: models.tiny.train.epochs: invalid value"),
        ("batch_size = 16", "batch_size = 0", "models.tiny.train.batch_size: 0 is out of range"),
        ("4e-3", "nan", "models.tiny.train.learning_rate: NaN is out of range"),
        ("\"classify\"", "classify", "default.toml:4: "),
        ("kind = \"classify\"", "", "default.toml:3: tasks.intent: the key `kind` is missing"),
        (
            "gguf-q8_0",
            "gguf-q8",
            "default.toml:12: models.tiny.exports: unknown value `gguf-q8`\nhelp: did you mean `gguf-q8_0`?",
        ),
        (
            "task = \"intent\"",
            "task = \"intents\"",
            "default.toml:9: models.tiny.task: there is no task `intents`",
        ),
        (
            "layers = [0, 2]",
            "head = 'spans'",
            "models.tiny.head: head = \"spans\" clashes with the task's kind",
        ),
        ("layers = [0, 2]", "teacher = 'tiny'", "the model would teach itself"),
        ("layers = [0, 2]", "matrix = { seed = 1 }", "`seed` is not a list of values"),
        (
            "layers = [0, 2]",
            "matrix = { layers = [1, 9] }",
            "models.tiny.layers (as tiny-layers9): the base has only 3",
        ),
        ("epochs = 5", "class_weights = 'balanced'", "only a label head has class weights"),
        ("../test.jsonl", "..\\test.jsonl", "a backslash in this path was read as an escape"),
        ("version = 1", "version = 2", "default.toml:1: version: version 2 is not known"),
        ("models.tiny", "models.\"../x\"", "this cannot be a name"),
        ("[0, 2]", "[0, 3]", "default.toml:11: models.tiny.layers: the base has only 3 layers"),
        ("[0, 2]", "\"some\"", "models.tiny.layers: expected a count of layers"),
        ("../base", "../gone", "default.toml:10: models.tiny.base: there is no folder"),
        ("../test.jsonl", "../gone.jsonl", "default.toml:6: tasks.intent.test: cannot read"),
        ("[measure]", "[tasks.intent.gates]\nacuracy = { min = 1 }\n[measure]", "did you mean `accuracy`?"),
        (
            "[measure]",
            "[tasks.intent.gates]\naccuracy = 0.9\n[measure]",
            "expected a limit such as { min = 0.9 }",
        ),
        ("[measure]", "[tasks.intent.gates]\naccuracy = {}\n[measure]", "the gate has no usable limit"),
        (
            "[measure]",
            "[models.tiny.gates]\nmicro_f1 = { min = 0.5 }\n[measure]",
            ":16: models.tiny.gates.micro_f1: this task has no",
        ),
        (
            "[measure]",
            "[models.tiny.export.gguf-q8_0]\nreduce_range = true\n[measure]",
            "only onnx-int8 has this setting",
        ),
        (
            "[measure]",
            "[models.trailing]\ntask = 'intent'\nbase = '../base'\nlayers = 4\n[measure]",
            "models.trailing.layers",
        ),
    ] {
        project.write("recipes/default.toml", RECIPE.replacen(old, new, 1));
        refused(&project, "phase all", message);
    }
}

#[test]
fn bad_arguments_are_refused() {
    let mut project = Project::new();
    refused(&project, "phase all --only tony", "did you mean `tiny`?");
    refused(
        &project,
        "phase all --set models.tiny.train.epoks=1",
        "--set models.tiny.train.epoks: unknown key",
    );
    refused(&project, "phase all --set epochs", "expected key.path=value");
    refused(&project, "status --recipe gone.toml", "cannot read the recipe gone.toml");
    refused(&project, "phase all --artifacts test.jsonl", "cannot create test.jsonl");
    refused(&project, "show tiny.onnx-int8", "nothing is staged");
    refused(&project, "predict base", "manifest.json");
    project.run("phase trian").exits(2).says("train");
    project.run("phase all --threads 0").exits(2).says("--threads");
    project.env.push(("ORT_DYLIB_PATH", "test.jsonl".into()));
    refused(&project, "phase all", "ORT_DYLIB_PATH=test.jsonl");
}

#[test]
fn a_bad_row_is_refused_at_its_line() {
    let project = Project::new();
    let good = jsonl(&rows(0..2));
    for (kind, line, message) in [
        ("classify", &b"{\"text\": \"a\", \"label\": "[..], "not a JSON object"),
        ("classify", b"[1]", "not a JSON object"),
        ("classify", b"{\"text\": \"a\"}", "the row has no `label`"),
        (
            "classify",
            b"{\"text\": \"a\", \"label\": [[\"b\"]]}",
            "`label` holds [\"b\"], which is not a label",
        ),
        ("classify", b"{\"text\": 5, \"label\": \"b\"}", "`text` is 5, not a string"),
        ("classify", b"{\"text\": \"\xef\xf0\xe8\xe2\xe5\xf2\", \"label\": \"b\"}", "this line is not UTF-8"),
        ("extract", b"{\"text\": \"a\", \"fields\": {\"b\": {\"c\": 1}}}", "the field `b` holds"),
        (
            "extract",
            b"{\"text\": \"a\", \"spans\": [{\"start\": 0, \"end\": 2, \"label\": \"b\"}]}",
            "span 0..2 ends past the text (1 characters)",
        ),
    ] {
        project.write("test.jsonl", [good.as_bytes(), line].concat());
        refused(
            &project,
            &format!("phase all --set tasks.intent.kind={kind}"),
            &format!("test.jsonl:3: {message}"),
        );
    }
    project.write("test.jsonl", good);
    for (content, message) in [
        ("", "train.jsonl has no rows"),
        ("text,label\na,b\nc,d,e\n", "train.jsonl:3: 3 cells, but the header (text, label) has 2"),
        ("id,label\n1,b\n", "it has: id"),
        ("text,label\na,b\nc,b\n", "has nothing to learn"),
        ("text,label\na,b\nc,d\n", "too few rows"),
    ] {
        project.write("train.jsonl", content);
        refused(&project, "phase all", message);
    }
}

#[test]
fn rule_4_a_checkpoint_that_is_damaged_or_not_implemented_is_refused() {
    for (file, old, new, message) in [
        (
            "config.json",
            "\"rope_scaling\":null",
            r#""rope_scaling":{"rope_type":"yarn","factor":4}"#,
            "config.json: rope_scaling = {",
        ),
        (
            "config.json",
            "\"rope_scaling\":null",
            r#""rope_parameters":{"rope_type":"llama3"}"#,
            "rope_parameters = {",
        ),
        (
            "config.json",
            "\"rope_scaling\":null",
            r#""attention_bias":true"#,
            "attention_bias = true is not implemented",
        ),
        (
            "config.json",
            "\"rope_scaling\":null",
            r#""hidden_act":"gelu""#,
            "hidden_act = \"gelu\" is not implemented",
        ),
        ("config.json", "\"llama\"", "\"gpt2\"", "model_type \"gpt2\" is not supported"),
        ("config.json", "\"num_attention_heads\":4", "\"num_attention_heads\":0", "num_attention_heads is 0"),
        (
            "config.json",
            "\"intermediate_size\":128",
            "\"intermediate_size\":96",
            "has shape [128, 64], not [96, 64]",
        ),
        (
            "config.json",
            "\"tie_word_embeddings\":true",
            "\"tie_word_embeddings\":false",
            "has no tensor lm_head.weight",
        ),
        ("config.json", "{", "", "config.json is damaged"),
        (
            "tokenizer.json",
            "\"BPE\"",
            "\"Unigram\"",
            "tokenizer.json: this kind of tokenizer is not supported",
        ),
        (
            "tokenizer.json",
            "\"individual_digits\":true",
            "\"individual_digits\":false",
            "no known counterpart in llama.cpp",
        ),
    ] {
        let project = Project::new();
        project.edit(&format!("base/{file}"), old, new);
        refused(&project, "phase all", message);
    }
    let project = Project::new();
    let weights = fs::read(project.path("base/model.safetensors")).unwrap();
    project.write("base/model.safetensors", &weights[..weights.len() / 2]);
    refused(&project, "phase all", "cannot read base/model.safetensors");
    fs::remove_file(project.path("base/model.safetensors")).unwrap();
    refused(&project, "phase all", "base has no model.safetensors");
    project.write("base/model.safetensors.index.json", r#"{"weight_map": {"a": "../test.jsonl"}}"#);
    refused(&project, "phase all", "outside its folder");
}
