//! `layers = "auto"`.

use serde_json::{Value, json};

use crate::project::{Project, Run, jsonl, number, read_json, rows, with_several_labels, with_spans};

fn searching(family: &'static str, keys: &str) -> Project {
    let project = Project::on(family);
    project.edit_recipe("layers = [0, 2]", &format!("layers = 'auto'\n{keys}"));
    project
}

fn report(run: &Run) -> Value {
    read_json(run.folder("train tiny").join("report.json"))
}

fn size(project: &Project, export: &str) -> f64 {
    number(&project.ok(&format!("show tiny.{export}")).json()["calibration"]["size_MiB"])
}

#[test]
fn the_search_takes_the_smallest_that_passes_never_reads_the_test_set_and_keeps_its_candidates() {
    for (family, smallest) in [("bert", "tiny~1l-32w"), ("llama", "tiny~1l")] {
        let project = searching(family, "tolerance = 0.1\nvocabulary_budget = 24");
        let run = project.ok("phase all").says(&format!("the smallest that passes is {smallest}"));
        let search = report(&run)["search"].take();
        let shown = project.ok("show tiny.onnx-int8").json();
        assert_eq!(search[0]["name"], "tiny~full");
        assert!(size(&project, "onnx-int8") < number(&search[0]["size_MiB"]));
        assert_eq!(shown["evidence"]["layers"], json!([0]));
        assert!(number(&shown["metrics"]["accuracy"]) >= 0.8);
        let (before, _) = run.stderr.split_once("epoch 1/").unwrap();
        assert!(before.contains("expected to take at most about"), "{before}");

        project.write("test.jsonl", jsonl(&rows(400..430)));
        assert!(project.ok("phase train").with_outcome("fresh").contains(&"train tiny".into()));
        let run = project.ok("phase train --set models.tiny.tolerance=0.11");
        assert!(!run.stderr.contains("epoch"), "{}", run.stderr);
    }
}

#[test]
fn gates_that_nothing_can_meet_are_refused_before_any_training() {
    for gate in ["size_MiB", "latency_p50"] {
        let project = searching("bert", &format!("gates.{gate}.max = 0.0001"));
        let run = project.run("phase all").exits(1).says("the nearest miss is tiny~1l-32w").says(gate);
        assert!(!run.stderr.contains("epoch"), "{}", run.stderr);
        assert!(!project.path("artifacts/work/train/tiny~untrained").exists());
    }
}

#[test]
fn with_a_size_gate_and_no_tolerance_it_takes_the_most_accurate_that_fits_in_every_export() {
    let project = searching("bert", "gates.size_MiB.max = 9");
    let run = project.ok("phase all").says("the most accurate that passes is tiny~full");
    let search = report(&run)["search"].take();
    assert_eq!(search.as_array().unwrap().len(), 1);

    // The spare share of a gate of 9 MiB is in that size.
    let most = number(&search[0]["size_MiB"]) - 0.045 - 0.02;
    let run = project.ok(&format!("phase all --set models.tiny.gates.size_MiB.max={most}"));
    assert!(!run.stderr.contains("tiny~full: epoch"), "{}", run.stderr);
    let report = report(&run);
    assert!(report["ruled_out"].as_array().unwrap().iter().any(|one| one["name"] == "tiny~full"));
    let students = &report["search"].as_array().unwrap()[1..];
    assert!(!students.is_empty());
    assert!(students.iter().all(|one| one["misses"] == json!([])), "{report}");
    let best = students.iter().map(|one| number(&one["validation"])).fold(0.0, f64::max);
    assert_eq!(number(&report["validation"]), best);
    assert!(size(&project, "gguf-q8_0") <= most);
}

#[test]
fn where_even_the_smallest_shape_is_too_large_the_rarest_tokens_go() {
    let project = searching("roberta", "tolerance = 0.99\ngates.size_MiB.max = 9");
    project.edit_recipe("\"onnx-int8\", ", "");
    let whole = report(&project.ok("phase all"));
    let candidates = whole["search"].as_array().unwrap();
    let least = candidates.iter().map(|one| number(&one["size_MiB"])).fold(f64::MAX, f64::min);
    // The spare share of a gate of 9 MiB is in that size.
    let least = least - 0.046;
    let cut = report(&project.ok(&format!("phase all --set models.tiny.gates.size_MiB.max={least}")));
    assert!(number(&cut["vocabulary"]) < number(&whole["vocabulary"]), "{cut}");
    assert!(size(&project, "gguf-q8_0") <= least);
}

#[test]
fn every_encoder_and_head_gives_a_narrow_bert_that_stock_runtimes_run_and_that_trains_further() {
    type Reshape = fn(Value) -> Value;
    let as_pair: Reshape = |row| json!({"a": row["text"], "b": "my parcel", "label": row["label"]});
    let cases: [(&str, &str, Reshape); 5] = [
        ("mpnet", "kind = 'classify'", |row| row),
        ("distilbert", "kind = 'classify'", with_several_labels),
        ("modernbert", "kind = 'extract'", with_spans),
        ("xlm-roberta", "kind = 'extract'", with_spans),
        ("bert", "kind = 'classify'\ntext = ['a', 'b']", as_pair),
    ];
    for (family, task, reshape) in cases {
        let project = searching(family, "tolerance = 0.99\nvocabulary_budget = 0");
        project.reshape_rows(reshape);
        project.edit_recipe("kind = \"classify\"", task);
        project.edit_recipe("epochs = 5", "epochs = 15");
        project.ok("phase all").says("the trimmed vocabulary changes");
        let shown = project.ok("show tiny.gguf-q8_0").json();
        let metrics = &shown["metrics"];
        assert_eq!(shown["evidence"]["width"], 32, "{family}");
        assert!(shown["evidence"]["runtime"].as_str().unwrap().starts_with("llama.cpp"), "{family}");
        assert!(
            number(metrics.get("accuracy").unwrap_or(&metrics["micro_f1"])) >= 0.9,
            "{family}: {metrics}"
        );

        let mut more = rows(0..240);
        more[0]["text"] = "the spare money".into();
        project.write("train.jsonl", jsonl(&more.into_iter().map(reshape).collect::<Vec<_>>()));
        let next = "models.next={task='intent',base='tiny.onnx-int8',train.epochs=1}";
        let run = project.ok(&format!("phase train --only next --set {next}")).says("gets back");
        assert!(!run.stderr.contains("gets back 0 "), "{family}: {}", run.stderr);
    }
}

#[test]
fn a_recipes_teacher_teaches_every_candidate_and_is_asked_once() {
    let project = searching("bert", "tolerance = 0.99\nteacher = 'large'");
    let large =
        "[models.large]\ntask = 'intent'\nbase = '../base'\ntrain = { epochs = 5, learning_rate = 4e-3 }";
    project.edit_recipe("[measure]", &format!("{large}\n[measure]"));
    assert_eq!(report(&project.ok("phase train"))["teacher"], "large");
    let asked = std::fs::read_dir(project.path("artifacts/work/train/tiny~answers")).unwrap();
    assert_eq!(asked.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count(), 1);
}

#[test]
fn a_search_freezes_no_more_layers_than_a_candidate_has() {
    let project = searching("llama", "head = 'label'\ntolerance = 0.99\nvocabulary_budget = 0");
    project.ok("phase train --set models.tiny.train={freeze=2,epochs=1}").says("passes is tiny~1l-quarter");
}

#[test]
fn force_trains_a_searchs_candidates_again() {
    let project = searching("bert", "tolerance = 0.99\nvocabulary_budget = 0");
    for force in ["", " --force"] {
        let run = project.ok(&format!("phase train --set models.tiny.train.epochs=1{force}"));
        run.says("train tiny~full: epoch 1/1").says("train tiny~1l-32w: epoch 1/1");
    }
}

#[test]
fn a_bundle_keeps_to_its_gate_with_many_timed_requests_and_for_a_generator_of_fields() {
    let project = searching("llama", "gates.size_MiB.max = 9");
    project.edit_recipe("classify", "extract");
    project.edit_recipe("requests = 20", "requests = 250");
    project.ok("phase all");
    let most = size(&project, "gguf-q8_0").max(size(&project, "onnx-int8")) - 0.001;
    let run = project.ok(&format!("phase all --set models.tiny.gates.size_MiB.max={most}"));
    assert!(report(&run)["search"].as_array().unwrap().len() > 1);
    assert!(size(&project, "gguf-q8_0") <= most);
}
