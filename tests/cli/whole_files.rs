//! `predict --output`.

use std::fs;

use serde_json::{Value, json};
use toolkit_data::ReadOptions;

use crate::project::{Project, jsonl, number, rows, with_spans};

fn classifier() -> Project {
    let project = Project::on("bert");
    project.ok("phase all --set models.tiny.export.gguf-q8_0.runtime=native");
    project
}

/// Every cell of a file, as the readers give it.
fn cells(project: &Project, file: &str) -> Vec<Value> {
    let rows = ReadOptions::default().unlabelled_with_cells(&project.path(file)).unwrap();
    rows.map(|row| json!(row.unwrap().0)).collect()
}

fn text(cell: &Value) -> String {
    cell.as_str().map_or_else(|| cell.to_string(), String::from)
}

#[test]
fn every_form_keeps_the_columns_and_the_order_and_adds_predicts_answers() {
    let project = classifier();
    let mut table = "ticket;text;label\n".to_owned();
    for (place, row) in rows(300..1500).iter().enumerate() {
        table += &format!("{place:05};{};old\n", text(&row["text"]));
    }
    project.write("in.csv", table);
    for (export, forms) in
        [("gguf-q8_0", &["csv", "tsv", "jsonl", "xlsx", "parquet"][..]), ("onnx-int8", &["CSV"])]
    {
        let printed = project.ok(&format!("predict tiny.{export} in.csv")).lines();
        for form in forms {
            let run = project.ok(&format!("predict tiny.{export} in.csv --output out.{form} --threads 2"));
            assert_eq!(run.json(), json!({"path": format!("out.{form}"), "rows": 1200, "failed": 0}));
            let written = cells(&project, &format!("out.{form}"));
            assert_eq!(written.len(), printed.len());
            for (place, (row, answer)) in written.iter().zip(&printed).enumerate() {
                assert_eq!(row["ticket"], format!("{place:05}"), "{form}");
                assert_eq!(row["label"], "old");
                assert_eq!(row["predicted_label"], answer["label"]);
                let score: f64 = text(&row["score"]).parse().unwrap();
                assert!((score - number(&answer["score"])).abs() < 1e-9, "{form}");
            }
        }
    }
}

#[test]
fn a_formula_stays_text_and_a_row_without_an_answer_keeps_its_place() {
    let project = classifier();
    let input = [
        json!({"text": "=HYPERLINK(\"x\") slow", "amount": -3}),
        json!({"text": " ", "amount": 4}),
        json!({"text": "please refund", "amount": 5}),
    ];
    project.write("in.jsonl", jsonl(&input));
    for (form, start) in [("csv", "'="), ("xlsx", "="), ("parquet", "=")] {
        project
            .run(&format!("predict tiny.gguf-q8_0 in.jsonl --output out.{form}"))
            .exits(2)
            .says("in.jsonl:2");
        let written = cells(&project, &format!("out.{form}"));
        assert!(text(&written[0]["text"]).starts_with(&format!("{start}HYPERLINK")), "{form}");
        assert_eq!(written.iter().map(|row| text(&row["amount"])).collect::<Vec<_>>(), ["-3", "4", "5"]);
        assert!(text(&written[1]["error"]).contains("in.jsonl:2"));
        assert_eq!(written[2]["label"], "refund");
    }

    let run =
        |output: &str| project.run(&format!("predict tiny.gguf-q8_0 in.jsonl --output {output}")).exits(2);
    run("./in.jsonl").says("is the input too");
    run("out.doc").says(".parquet");
    assert_eq!(fs::read_to_string(project.path("in.jsonl")).unwrap(), jsonl(&input));
}

#[test]
fn each_field_of_an_extractor_gets_a_column() {
    let project = Project::on("bert");
    project.reshape_rows(with_spans);
    project.edit_recipe("classify", "extract");
    project.ok("phase all --only *gguf*");
    project.write("in.csv", "text\né🙂 please slow parcel 304\né🙂 my desk from Lima slow 301\n");
    project.ok("predict tiny.gguf-q8_0 in.csv --output out.csv");
    let written = cells(&project, "out.csv");
    let column = |field| toolkit_data::output::field_column(field, false);
    assert_eq!([&written[1][column("item")], &written[1][column("city")]], ["desk", "Lima"]);
    assert_eq!(written[0][column("city")], "");
    assert!(text(&written[1]["score"]).parse::<f64>().unwrap() > 0.5);
}

#[test]
fn a_file_that_cannot_be_read_whole_leaves_the_old_output() {
    let project = classifier();
    project.write("out.csv", "old");
    for bad_row in ["2,my, lamp", "2,\"5 inch lamp"] {
        project.write("in.csv", format!("id,text\n1,slow\n{bad_row}\n3,refund\n4,slow\n"));
        project.run("predict tiny.gguf-q8_0 in.csv --output out.csv").exits(2).says("nothing was written");
        assert_eq!(fs::read_to_string(project.path("out.csv")).unwrap(), "old");
    }
}
