//! Whole records from one pass: a label, chosen and copied fields, nested spans, typed values and their scores.

use std::fs;

use serde_json::{Value, json};

use crate::project::{Project, jsonl, number, read_json, rows, with_spans, without_scores};

fn joint(row: Value) -> Value {
    let label = row["label"].clone();
    let mut row = with_spans(row);
    row["label"] = label;
    row
}

#[test]
fn one_model_gives_the_label_and_the_spans_in_every_export() {
    for family in ["bert", "modernbert", "llama"] {
        let project = Project::on(family);
        project.reshape_rows(joint);
        project.edit_recipe("classify", "joint");
        project.edit_recipe("\"gguf-q8_0\"]", "'gguf-q8_0', 'safetensors']");
        let gates = "{accuracy={min=0.95},micro_f1={min=0.95},exact_match={min=0.9},ece={max=0.15}}";
        project.ok(&format!("phase all --set tasks.intent.gates={gates}")).says("joint_f1");
        let row = joint(rows(301..302).remove(0));
        for name in ["tiny.onnx-int8", "tiny.gguf-q8_0", "tiny.safetensors"] {
            let answer = project.feed(&format!("predict {name} --top 2"), format!("{row}\n")).exits(0).json();
            assert_eq!(answer["label"], "late", "{family}");
            assert_eq!(answer["top"][0], json!({"label": "late", "score": answer["score"]}));
            assert_eq!(without_scores(&answer["spans"]), row["spans"], "{family}");
        }
        let shown = project.ok("show tiny.onnx-int8").json();
        let names = |key: &str| shown["metrics"][key].as_object().unwrap().len();
        assert_eq!([names("per_label"), names("per_field")], [3, 2]);
        let manifest = read_json(format!("{}/manifest.json", shown["path"].as_str().unwrap()).into());
        assert_eq!(manifest["format_version"], 2);
        assert!(number(&project.ok("score tiny.onnx-int8 test.jsonl").json()["metrics"]["joint_f1"]) >= 0.95);
        project.feed("predict tiny.onnx-int8", "{\"text\": \" \"}\n").exits(2);
        project.feed("score tiny.onnx-int8 -", format!("{row}\n")).exits(0);
        project.ok("report");
    }
}

#[test]
fn a_joint_model_teaches_a_student_and_is_trained_further() {
    let project = Project::on("bert");
    project.reshape_rows(joint);
    project.edit_recipe("classify", "joint");
    let more = "[models.student]\ntask = 'intent'\nbase = '../base'\nlayers = [0]\nteacher = 'tiny'\n\
        exports = ['onnx-int8']\ntrain = { epochs = 5, learning_rate = 4e-3, device = 'cpu' }\n\n[measure]";
    project.edit_recipe("[measure]", more);
    let gate = "--set tasks.intent.gates.exact_match.min=0.9";
    project.ok(&format!("phase all {gate}"));
    for epochs in [0, 1] {
        let next = format!(
            "{{task='intent',base='tiny.onnx-int8',exports=['onnx-int8'],train={{epochs={epochs}}}}}"
        );
        project.ok(&format!("phase all {gate} --only next* --set models.next={next}"));
    }
    project.run("phase all --set models.tiny.head=generate").exits(2).says("choose \"spans\"");
}

/// The category and the priority stand in no text, and the date and the amount are in standard form.
fn sheet(numbers: std::ops::Range<usize>) -> String {
    let mut sheet = String::from("text,category,priority,city,due,amount\n");
    for number in numbers {
        let (cue, category) = [("money", "billing"), ("slow", "delivery")][number % 2];
        let (opening, priority) = [("please", "high"), ("my", "low"), ("rug", "")][number / 2 % 3];
        let city = ["Oslo", "Lima", "Rome"][number % 7 % 3];
        let day = 1 + number % 9;
        sheet += &format!(
            "\"{opening} {day}.3.2026 {cue} {number},5 from {city}\",{category},{priority},{city},2026-03-0{day},{number}.5\n"
        );
    }
    sheet
}

#[test]
fn a_sheet_of_chosen_copied_and_typed_columns_trains_one_encoder() {
    let project = Project::on("bert");
    project.write("train.jsonl", sheet(100..500));
    project.write("test.jsonl", sheet(500..540));
    let task = "'extract'\nfields = ['category', 'priority', 'city', 'due', 'amount']\n\
        locale = 'de-DE'\ntypes = { due = 'date', amount = 'number' }";
    project.edit_recipe("\"classify\"", task);
    project.edit_recipe("epochs = 5", "epochs = 12");
    project
        .ok("phase all --set tasks.intent.gates.exact_match.min=0.9")
        .says("`priority` is not copied, but chosen");

    let texts = "please 7.3.2026 slow 612,5 from Lima\nrug 7.3.2020 money 612,5 from Oslo\nmy 0.3.2026 slow 612,5 from Rome\n";
    let answers = project.feed("predict tiny.gguf-q8_0", texts).exits(0).lines();
    let fields = json!({"due": "7.3.2026", "amount": "612,5", "city": "Lima", "category": "delivery", "priority": "high"});
    assert_eq!(answers[0]["fields"], fields);
    assert_eq!(answers[0]["spans"].as_array().unwrap().len(), 3);
    let values = &answers[0]["values"];
    assert_eq!([&values["due"]["value"], &values["due"]["text"]], ["2026-03-07", "7.3.2026"]);
    assert_eq!(values["amount"]["value"], 612.5);
    assert!(number(&values["priority"]["score"]) > 0.5);
    assert!(answers[1]["fields"].get("priority").is_none());
    assert_eq!(answers[2]["values"]["due"]["value"], Value::Null);
    assert_eq!(answers[2]["values"]["due"]["reason"], "there is no such day");

    assert!(number(&project.ok("score tiny.gguf-q8_0 test.jsonl").json()["metrics"]["exact_match"]) >= 0.9);
    let odd = "text,category,priority,city,due,amount\n\"my 0.3.2026 slow 612,5 from Rome\",delivery,low,Rome,0.3.2026,612.5\n";
    assert_eq!(
        project.feed("score tiny.gguf-q8_0 - --json", odd).exits(0).json()["metrics"]["unreadable"],
        1
    );
    project.write("new.txt", texts);
    project.ok("predict tiny.gguf-q8_0 new.txt --output answered.csv");
    let written = fs::read_to_string(project.path("answered.csv")).unwrap();
    for part in ["due.text", "due.reason", ",612.5,delivery,Lima,2026-03-07,high,", "there is no such day"] {
        assert!(written.contains(part), "{written}");
    }
}

#[test]
fn prepare_names_the_type_that_a_column_in_standard_form_lacks() {
    let project = Project::on("bert");
    project.write("train.jsonl", sheet(100..400));
    project.write("test.jsonl", sheet(500..540));
    project.edit_recipe("\"classify\"", "'extract'\nfields = ['due', 'amount']");
    project
        .ok("phase prepare")
        .says("`due` has values")
        .says("the type \"date\"")
        .says("the type \"number\"");
}

#[test]
fn a_model_that_is_trained_further_keeps_its_lists_though_the_new_rows_do_not_show_them() {
    let project = Project::on("bert");
    project.write("train.jsonl", sheet(100..400));
    project.write("test.jsonl", sheet(500..540));
    project.edit_recipe("\"classify\"", "'extract'\nfields = ['priority', 'city']");
    project.ok("phase all --only *onnx*");
    // One row of each priority, and none without.
    project.write("more.csv", sheet(409..411));
    let task = "{kind='extract',fields=['priority','city'],train='../more.csv',validation='../test.jsonl'}";
    let model = "{task='more',base='tiny.onnx-int8',exports=['onnx-int8'],train={epochs=1},gates={exact_match={min=0.9}}}";
    project.ok(&format!("phase all --only next* --set tasks.more={task} --set models.next={model}"));
}

#[test]
fn init_gives_a_sheet_with_closed_and_typed_columns_an_encoder() {
    let project = Project::empty();
    project.write("rows.csv", sheet(100..200));
    let columns = "--label category --fields priority,city,due,amount";
    project
        .run(&format!("init --data rows.csv {columns} --type due=date --type amount=number --locale de"))
        .exits(0);
    let recipe = fs::read_to_string(project.path("recipes/default.toml")).unwrap();
    assert!(recipe.contains("kind = \"joint\"") && recipe.contains("MiniLM"), "{recipe}");
    project.run("phase prepare").exits(0).says("`priority` is not copied");
    project
        .run("phase prepare --set tasks.rows.locale=en-US")
        .exits(0)
        .says("`due` is not found in the text of");
    project.run("status --set tasks.rows.locale=nowhere").exits(2).says("the locale `nowhere` is not known");
}

#[test]
fn spans_that_nest_and_cross_are_learnt_even_within_one_field() {
    let project = Project::on("bert");
    project.edit_recipe("classify", "extract");
    let row = |number: usize| {
        let start = 3 * (number % 3);
        let text =
            format!("{}rug from {} slow {number}", "my ".repeat(number % 3), ["Oslo", "Lima"][number % 2]);
        let span =
            |from: usize, to: usize, label| json!({"start": start + from, "end": start + to, "label": label});
        let spans = [span(0, 3, "item"), span(0, 13, "item"), span(9, 13, "city"), span(9, 18, "route")];
        json!({"text": text, "spans": spans})
    };
    for (file, numbers) in [("train.jsonl", 0..240), ("test.jsonl", 300..330)] {
        project.write(file, jsonl(&numbers.map(row).collect::<Vec<_>>()));
    }
    project.ok("phase all --set tasks.intent.gates.micro_f1.min=0.99");
    let answer = project.feed("predict tiny.onnx-int8", format!("{}\n", row(400))).exits(0).json();
    assert_eq!(without_scores(&answer["spans"]), row(400)["spans"]);
}

#[test]
fn a_span_or_a_label_below_the_score_is_withheld_and_the_rest_is_given() {
    let project = Project::on("bert");
    project.reshape_rows(joint);
    project.edit_recipe("classify", "joint");
    project.edit_recipe("\"onnx-int8\", ", "");
    project.ok("phase all");
    let scores_of = |answers: &[Value], key: &str| -> Vec<f64> {
        let spans = answers.iter().filter_map(|answer| answer[key].as_array()).flatten();
        let labels = answers.iter().filter(|answer| answer["label"].is_null() == (key == "withheld"));
        spans.chain(labels).map(|scored| number(&scored["score"])).collect()
    };
    let mut scores = scores_of(&project.ok("predict tiny.gguf-q8_0 test.jsonl").lines(), "spans");
    scores.sort_by(f64::total_cmp);
    let least = scores[scores.len() / 2];

    project
        .ok(&format!("phase all --set models.tiny.abstain={least} --set tasks.intent.gates.joint_f1.min=0"));
    let answers = project.ok("predict tiny.gguf-q8_0 test.jsonl").lines();
    let given = scores_of(&answers, "spans");
    let withheld = scores_of(&answers, "withheld");
    assert!(given.iter().all(|score| *score >= least) && withheld.iter().all(|score| *score < least));
    assert_eq!([given.len() + withheld.len(), withheld.len()], [scores.len(), scores.len() / 2]);
    let metrics = project.ok("show tiny.gguf-q8_0").json()["metrics"].take();
    assert_eq!(metrics["coverage"], given.len() as f64 / scores.len() as f64);
    assert_eq!(metrics["covered_accuracy"], 1.0);

    project.ok("phase all --set models.tiny.abstain={accuracy=0.9}").says("an accuracy of at least 0.9");
}

#[test]
fn a_tagger_that_has_learnt_from_single_sentences_reads_a_long_document() {
    let project = Project::on("bert");
    project.reshape_rows(with_spans);
    project.edit_recipe("classify", "extract");
    project.ok("phase all --only *onnx*");
    let rows: Vec<Value> = rows(400..700).into_iter().map(with_spans).collect();
    let expected: usize = rows.iter().map(|row| row["spans"].as_array().unwrap().len()).sum();
    for between in ["\n", " "] {
        let text = rows.iter().map(|row| row["text"].as_str().unwrap()).collect::<Vec<_>>().join(between);
        let answer = project.feed("predict tiny.onnx-int8", jsonl(&[json!({"text": text})])).exits(0).json();
        let count = |field: &str, values: &[&str]| {
            let given = answer["fields"][field].as_array().unwrap();
            let right = given.iter().filter(|value| values.contains(&value.as_str().unwrap())).count();
            assert!(
                100 * right >= 97 * given.len().max(expected / 2),
                "{between:?}: {right} of {}",
                given.len()
            );
        };
        count("city", &["Oslo", "Lima", "Rome"]);
        count("item", &["lamp", "rug", "desk"]);
    }
}

#[test]
fn a_tagger_ends_soon_after_validation_is_solved_unless_its_epochs_are_given() {
    let project = Project::on("bert");
    project.write("validation.jsonl", jsonl(&rows(400..640)));
    project.edit_recipe("\"classify\"", "'extract'\nvalidation = '../validation.jsonl'");
    let steps = |more: &str| {
        let report =
            read_json(project.ok(&format!("phase train{more}")).folder("train tiny").join("report.json"));
        assert!(number(&report["validation"]) >= 0.98);
        report["steps"].as_u64().unwrap()
    };
    project.edit_recipe("epochs = 5, ", "");
    // An epoch has 15 steps.
    assert_eq!(steps("") % 15, 4);
    assert_eq!(steps(" --set models.tiny.train={epochs=8,patience=0}"), 8 * 15);
}

#[test]
fn prepare_advises_once_on_generating_what_a_head_could_answer() {
    let project = Project::new();
    let second = "--set models.other={task='intent',base='../base',head='generate'}";
    let said =
        project.ok(&format!("phase prepare {second}")).says("`other` and `tiny` would generate").stderr;
    assert_eq!(said.matches("would generate").count(), 1);
    assert!(
        !project.ok("phase prepare --force --set models.tiny.head=label").stderr.contains("would generate")
    );

    project
        .reshape_rows(|row| json!({"text": row["text"], "fields": {"reply": format!("re {}", row["text"])}}));
    project.edit_recipe("classify", "extract");
    assert!(!project.ok("phase prepare").stderr.contains("would generate"));
    project.run("phase all --set models.tiny.abstain=0.5").exits(2).says("cannot abstain");
}
