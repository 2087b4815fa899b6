//! The baseline beside each score, slices, and versions that were judged on different rows.

use serde_json::{Value, json};

use crate::project::{Project, jsonl, number, read_json, rows};
use crate::registry::{bundle_of, staged};

#[test]
fn the_baseline_stands_beside_each_score_and_a_model_that_trails_it_is_told_of() {
    let project = staged();
    let log = std::fs::read_to_string(project.path("artifacts/toolkit.log")).unwrap();
    assert!(log.contains("baseline 1.0000"), "{log}");
    assert!(log.contains("evaluate weak: it does not beat the baseline"), "{log}");
    assert!(!log.contains("evaluate tiny: it does not beat"), "{log}");
    assert_eq!(project.ok("list").json()[0]["metrics"]["baseline"], 1.0);
    let listed = project.run("list").stdout;
    assert!(
        listed.contains("Not better than the baseline, a linear model on n-grams: weak.onnx-int8@"),
        "{listed}"
    );
    project.ok("report");
    let page = std::fs::read_to_string(project.path("artifacts/report.html")).unwrap();
    assert!(page.contains("Not better than the baseline"));
}

#[test]
fn promote_compares_on_the_shared_rows_and_list_ranks_only_those_judged_alike() {
    let project = staged();
    project.ok("promote tiny.onnx-int8 --to live");
    let same = project.run("promote tiny.gguf-q8_0 --to live").exits(0).stdout;
    assert!(same.contains("in 30 rows") && same.contains("no label got worse"), "{same}");

    project.write("test.jsonl", jsonl(&rows(305..345)));
    project.ok("phase all --only weak");
    project.run("promote weak.onnx-int8 --to live").exits(1).says("got worse").says("in 25 rows");
    let comparison = project.ok("promote weak.onnx-int8 --to live --force").json()["comparison"].take();
    assert_eq!((&comparison["rows"], &comparison["shared"]), (&json!(25), &json!(true)));
    assert_eq!(comparison["worse"][0]["holder"], 1.0);
    assert!(number(&comparison["worse"][0]["challenger"]) < 1.0);

    // The weak one is the latest, and is not put below those that had other rows.
    let evidence = read_json(bundle_of(&project, "weak.onnx-int8").join("evidence.json"));
    assert_eq!(evidence["created"].as_str().unwrap().len(), "2026-03-05T12:00:00.000Z".len());
    let listed = project.run("list").stdout;
    let (latest, others) = listed.split_once("Judged on 30 other rows").unwrap();
    assert!(latest.contains("weak.onnx-int8") && !latest.contains("tiny.") && others.contains("tiny."));
}

#[test]
fn each_slice_has_its_own_scores_and_can_be_gated() {
    let project = Project::new();
    // Every row of the shop `north` is labelled wrongly.
    let in_shop = |(number, mut row): (usize, Value)| {
        row["Shop"] = json!(if number < 6 { "north" } else { "south" });
        if number < 6 {
            row["label"] = json!(if row["label"] == "late" { "refund" } else { "late" });
        }
        row
    };
    project
        .write("test.jsonl", jsonl(&rows(300..330).into_iter().enumerate().map(in_shop).collect::<Vec<_>>()));
    project.ok("phase train");
    project.edit_recipe("kind =", "slices = ['shop']\nkind =");
    let run = project.ok("phase all --only tiny.gguf-q8_0").says("shop=north");
    assert!(run.with_outcome("fresh").contains(&"train tiny".into()));
    let slices = project.ok("show tiny.gguf-q8_0").json()["metrics"]["slices"]["shop"].take();
    for (shop, rows, accuracy) in [("north", 6, 0.0), ("south", 24, 1.0)] {
        let found = ["rows", "accuracy", "baseline"].map(|key| slices[shop][key].clone());
        assert_eq!(found, [json!(rows), json!(accuracy), json!(accuracy)]);
    }
    let scored = project.ok("score tiny.gguf-q8_0 test.jsonl").json();
    assert_eq!(scored["metrics"]["slices"]["shop"]["north"]["rows"], 6);

    let gated = |key: &str| {
        project.run(&format!(
            "phase all --only tiny.gguf-q8_0 --set tasks.intent.slice_gates={{'{key}'={{accuracy={{min=0.9}}}}}}"
        ))
    };
    gated("shop=south").exits(0);
    gated("shop").exits(1).says("shop=north.accuracy is 0, min 0.9");
    gated("shop=west").exits(1).says("shop=west.accuracy is not measured");
    gated("town").exits(2).says("`town` is not in `slices`");
    project
        .run("phase all --set tasks.intent.slices=['town']")
        .exits(2)
        .says("do not have all of the columns");
}
