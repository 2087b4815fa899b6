//! Rows with several text columns, from training to each runtime.

use serde_json::{Value, json};
use tokenizers::Tokenizer;
use toolkit_runtime::Predictor;
use toolkit_runtime::row::{Answer, Line, Row};

use crate::project::{Project, jsonl, number, rows};

/// The cue to the label stands in `title`. `body` comes first, and is longer than the model reads.
fn project(family: &'static str, keys: &str) -> Project {
    let project = Project::on(family);
    project.reshape_rows(
        |row| json!({"body": "my parcel ".repeat(30), "title": row["text"], "label": row["label"]}),
    );
    project.edit_recipe("kind =", &format!("{keys}\nkind ="));
    project.edit_recipe("layers =", "max_length = 32\nlayers =");
    project
}

#[test]
fn a_pair_has_the_stock_tokenizers_ids_and_types_and_every_export_agrees() {
    for family in ["bert", "roberta"] {
        let project = project(family, "text = ['body', 'title']");
        project.edit_recipe("\"onnx-int8\", \"gguf-q8_0\"", "\"onnx-f32\", \"gguf-f16\", \"safetensors\"");
        let run = project.ok("phase all");
        let row = json!({"title": "my rug from Oslo slow 1", "body": "my parcel"});
        let answer = |export: &str, row: &Value| {
            project.feed(&format!("predict tiny.{export}"), row.to_string()).exits(0).json()
        };
        let native = answer("safetensors", &row);
        assert_eq!(native["label"], "late");
        for export in ["onnx-f32", "gguf-f16"] {
            assert!(
                (number(&answer(export, &row)["score"]) - number(&native["score"])).abs() < 2e-3,
                "{family} {export}"
            );
            assert_eq!(project.ok(&format!("show tiny.{export}")).json()["metrics"]["agreement"], 1.0);
        }

        let bundle = project.path("").join(run.bundle("stage tiny.safetensors"));
        let mut predictor = Predictor::open(&bundle, 1).unwrap();
        let texts = [("title", "my rug from Oslo slow 1"), ("body", "my parcel")];
        assert_eq!(predictor.predict_texts(&texts).unwrap().to_json(""), native);
        let joined = Row {
            slices: Vec::new(),
            line: Line::Number(1),
            text: predictor.joined(&texts).unwrap(),
            answer: Answer::Label("late".into()),
        };
        let ids = predictor.task.examples(&joined, 0).unwrap().remove(0).ids;
        let stock = Tokenizer::from_file(bundle.join("tokenizer.json"))
            .unwrap()
            .encode((texts[1].1, texts[0].1), true)
            .unwrap();
        assert_eq!(ids, stock.get_ids());
        let separators = ids.iter().filter(|id| Some(*id) == ids.last()).count();
        assert_eq!(separators, if family == "bert" { 2 } else { 3 });
        if family == "bert" {
            let architecture = toolkit_runtime::model::trained::Model::read_architecture(&bundle).unwrap();
            assert!(
                architecture
                    .token_types(&ids)
                    .into_iter()
                    .eq(stock.get_type_ids().iter().map(|kind| *kind as usize))
            );
        }
        // A user's text cannot pose as a pair.
        assert_eq!(
            predictor.predict(&joined.text).unwrap().to_json(""),
            answer("safetensors", &json!({"text": joined.text}))
        );
        assert!(predictor.predict("late").unwrap().answer.is_some());
    }
}

#[test]
fn a_long_body_does_not_push_the_title_out_and_the_bundle_takes_the_same_columns() {
    let project = project("llama", "template = \"{body}\\nAbout: {title}\"");
    project.ok("phase all --only tiny.gguf-q8_0");
    assert!(number(&project.ok("score tiny.gguf-q8_0 test.jsonl").json()["metrics"]["accuracy"]) > 0.9);
    let title = &rows(301..302)[0]["text"];
    let body = "my parcel ".repeat(300);
    let input =
        jsonl(&[json!({"texts": {"title": title, "body": body}}), json!({"title": title, "body": body})]);
    for answer in project.feed("predict tiny.gguf-q8_0", input).exits(0).lines() {
        assert_eq!((&answer["label"], &answer["truncated"]), (&json!("late"), &json!(true)));
    }
    project.feed("predict tiny.gguf-q8_0", "only a text\n").exits(0);
    project.feed("predict tiny.gguf-q8_0", "id,body\n1,my parcel\n").exits(2).says("has no `title`");
}
