//! Few rows or none, and the commands that say which rows to look at.

use serde_json::{Value, json};

use crate::project::{Project, jsonl, number, read_json, rows};

const TRAIN: &str = "train = \"../train.jsonl\"\n";
const LABELS: &str =
    "labels = { refund = 'refund money', late = 'late slow', 'late broken' = 'cracked faulty' }\n";

/// The mean of a random encoder's states is a bag of words, which is enough for rows that a cue word tells.
fn project() -> Project {
    let project = Project::on("bert");
    project.edit_recipe("layers = [0, 2]", "pooling = 'mean'");
    project.edit_recipe("epochs = 5, learning_rate = 4e-3, batch_size = 16, ", "");
    project
}

fn texts(numbers: std::ops::Range<u64>) -> String {
    rows(numbers).iter().map(|row| format!("{}\n", row["text"].as_str().unwrap())).collect()
}

#[test]
fn few_rows_are_all_trained_on_and_cross_validated_to_the_same_bytes_each_time() {
    let project = project();
    project.write("train.jsonl", jsonl(&rows(0..45)));
    let run = project.ok("phase all").says("few rows: 45 labelled");
    let evidence = read_json(run.bundle("stage tiny.onnx-int8").join("evidence.json"));
    assert_eq!(evidence["training"]["rows_used"], 45);
    assert_eq!(evidence["training"]["trained_on_validation"], true);
    assert!(number(&evidence["training"]["few_shot"]["accuracy"]) > 0.6);
    assert!(number(&evidence["metrics"]["accuracy"]) > 0.8, "{}", evidence["metrics"]);
    assert!(number(&evidence["metrics"]["ece"]) < 0.2, "{}", evidence["metrics"]);
    assert_eq!(project.trained(""), project.trained("--force"));

    // Without a test file, the evidence needs rows that were not trained on.
    project.edit_recipe("test = \"../test.jsonl\"\n", "");
    let report = read_json(project.ok("phase train").folder("train tiny").join("report.json"));
    assert_eq!((&report["rows_used"], &report["trained_on_validation"]), (&json!(40), &json!(false)));
}

#[test]
fn names_alone_give_a_bundle_that_says_it_is_unmeasured_and_unlabelled_texts_are_trained_on() {
    let project = project();
    project.edit_recipe(&format!("{TRAIN}test = \"../test.jsonl\"\n"), LABELS);
    let run = project.ok("phase all").says("judged on the labels' names");
    assert_eq!(
        read_json(run.bundle("stage tiny.gguf-q8_0").join("evidence.json"))["judged_on"],
        "label names"
    );
    assert!(project.run("list").stdout.contains("say nothing of real texts"));
    assert_eq!(project.feed("predict tiny.onnx-int8", "cracked faulty\n").lines()[0]["label"], "late broken");
    project.write("raw.csv", "id,Message\n1,cracked faulty\n");
    assert_eq!(project.ok("predict tiny.onnx-int8 raw.csv").lines()[0]["label"], "late broken");
    project.run("phase all --set tasks.intent.gates.accuracy.min=0.5").exits(2).says("no labelled rows");

    // The last 30 are test rows.
    project.write("raw.txt", texts(0..240) + &texts(300..330));
    project.edit_recipe(LABELS, &format!("{LABELS}unlabelled = '../raw.txt'\ntest = '../test.jsonl'\n"));
    let evidence = read_json(project.ok("phase all").bundle("stage tiny.onnx-int8").join("evidence.json"));
    assert_eq!(evidence["judged_on"], "test");
    assert!((200.0..=240.0).contains(&number(&evidence["training"]["unlabelled_used"])));
    assert_eq!(evidence["descriptions"]["late"], "late slow");

    project.write("raw.txt", texts(0..200));
    assert!(project.ok("status").reason("train tiny").contains("unlabelled"));
}

#[test]
fn a_listed_label_without_rows_is_learnt_from_its_name_on_any_base_and_a_misspelt_one_is_refused() {
    let project = Project::new();
    project.write("raw.txt", texts(0..20));
    project.edit_recipe(
        TRAIN,
        &format!("{TRAIN}labels = ['refund', 'lost_parcel']\nunlabelled = '../raw.txt'\n"),
    );
    let run = project.ok("phase train").says("2 that it does not list").says("unlabelled texts are not used");
    let head = read_json(run.folder("train tiny").join("model/task.json"));
    assert_eq!(head["labels"], json!(["late", "late broken", "lost_parcel", "refund"]));

    let with = |labels: &str| project.run(&format!("phase all --set tasks.intent.labels={labels}")).exits(2);
    with("['Refund']").says("it has `Refund`, and the rows have `refund`");
    with("['7']").says("its name says nothing");
    with("['late','late']").says("twice");
    project.write("recipes/default.toml", "[tasks.intent]\nkind = 'classify'\n");
    project.run("phase all").exits(2).says("list the task's `labels`");
}

#[test]
fn an_audit_finds_the_flipped_labels_and_writes_them_as_text() {
    let project = project();
    let mut all = rows(0..240);
    for line in [4, 100, 202] {
        all[line - 1]["label"] = "late".into();
    }
    all[3]["text"] = format!("={}", all[3]["text"].as_str().unwrap()).into();
    project.write("train.jsonl", jsonl(&all));
    let found = project.run("audit intent").exits(0).lines();
    assert_eq!(found.len(), 240);
    for line in [4, 100, 202] {
        let row = found[..8].iter().find(|row| row["line"] == line).unwrap();
        assert_eq!((&row["label"], &row["suggested"]), (&json!("late"), &json!("refund")));
    }
    project.ok("audit intent -n 8 --output doubts.csv");
    assert!(project.run("inspect doubts.csv --rows").stdout.contains("\"=my "));
    let sheet = std::fs::read_to_string(project.path("doubts.csv")).unwrap();
    assert!(sheet.starts_with("line,text,label,suggested,doubt\n"), "{sheet}");
    assert!(sheet.contains("\n4,'=my "), "{sheet}");
    project.run("audit intent --output doubts.csv").exits(2).says("already there");
    project.run("audit intnet").exits(2).says("did you mean `intent`");

    project.edit_recipe("classify", "extract");
    all[1]["fields"]["item"] = "from".into();
    project.write("train.jsonl", jsonl(&all));
    let first = project.run("audit intent -n 1").exits(0).lines().remove(0);
    assert_eq!((&first["line"], &first["suggested"]), (&json!(2), &rows(1..2)[0]["fields"]));
}

#[test]
fn suggestions_are_new_texts_and_their_sheet_trains_once_it_is_filled_in() {
    let project = project();
    project.write("train.jsonl", jsonl(&rows(0..12)));
    let pool = texts(0..100) + &texts(50..100) + &texts(300..330);
    project.write("raw.txt", &pool);
    let picks = project.run("suggest intent raw.txt -n 500").exits(0).lines();
    assert_eq!(picks.len(), 88);
    for pick in &picks {
        assert_eq!(pool.lines().nth(number(&pick["line"]) as usize - 1), pick["text"].as_str());
    }
    project.ok("suggest intent raw.txt -n 5 --output next.csv");
    let sheet = std::fs::read_to_string(project.path("next.csv")).unwrap();
    assert!(sheet.starts_with("line,text,label,suggested\n"), "{sheet}");
    project.write("next.csv", sheet.replacen(",,", ",late,", 3));
    let more = project.ok("suggest intent raw.txt -n 500").lines().len();
    project.edit_recipe(TRAIN, "train = ['../train.jsonl', '../next.csv']\n");
    assert_eq!(project.ok("suggest intent raw.txt -n 500").lines().len(), more - 3);

    project.edit_recipe("train = ['../train.jsonl', '../next.csv']\n", LABELS);
    let first: Vec<Value> = project.ok("suggest intent raw.txt -n 4").lines();
    assert!(first.iter().all(|pick| pick["suggested"].is_string()));
}
