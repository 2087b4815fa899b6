//! The same rows in every form, and the limits.

use std::io::Write;

use serde_json::{Value, json};

use crate::project::{Project, jsonl, read_json, rows};
use crate::rows::prepared;

const CSV: &str = "text,label\n\"Zoë’s café, \"\"x\"\"\",a\n\"two\nlines\",b\n";

/// Each row's text and answer.
fn read(task: &str, content: impl AsRef<[u8]>) -> Value {
    let (train, _) = prepared(task, content);
    train.as_array().unwrap().iter().map(|row| json!([row["text"], row["answer"]])).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    packed.write_all(bytes).unwrap();
    packed.finish().unwrap()
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The rows of `CSV`, each as `row` writes a text and its label.
fn each(row: fn(&str, &str) -> Value) -> Vec<Value> {
    vec![row("Zoë’s café, \"x\"", "a"), row("two\nlines", "b")]
}

/// The rows of `CSV` as JSON, and as fine-tuning services and labelling tools export them.
fn json_forms() -> Vec<String> {
    let plain = each(|text, label| json!({"text": text, "label": label}));
    let chat = each(|text, label| {
        json!({"messages": [
            {"role": "system", "content": "s"},
            {"role": "user", "content": text},
            {"role": "assistant", "content": label},
        ]})
    });
    let completions = each(|text, label| json!({"prompt": text, "completion": format!(" {label}\n")}));

    let mut studio = each(|text, label| {
        let annotation = json!({"result": [{"value": {"choices": [label]}}]});
        json!({"data": {"mail": text}, "annotations": [annotation]})
    });
    let unmarked = json!({
        "data": {"mail": "x"}, "annotations": [{"was_cancelled": true}], "predictions": studio[0]["annotations"],
    });
    studio.push(unmarked);

    let mut doccano = each(|text, label| json!({"id": 1, "text": text, "label": [label]}));
    doccano.push(json!({"text": "x", "label": []}));

    let mut prodigy = each(|text, label| json!({"text": text, "accept": [label], "answer": "accept"}));
    prodigy.push(json!({"text": "x", "accept": ["a"], "answer": "reject"}));

    vec![
        jsonl(&plain),
        serde_json::to_string_pretty(&plain).unwrap(),
        jsonl(&chat),
        jsonl(&completions),
        json!(studio).to_string(),
        jsonl(&doccano),
        jsonl(&prodigy),
    ]
}

#[test]
fn a_file_as_people_save_it_gives_the_same_rows() {
    let csv_forms = [
        CSV.replace('\n', "\r\n"),
        CSV.replace('\n', "\r"),
        format!("\u{feff}sep=;\n{}", CSV.replace("\",", "\";").replace("text,label", " TEXT ;Label")),
        format!("Tickets of May,\n\n,\n{CSV}\n,\n"),
        CSV.replace("text,", "text, ").replace(",a", ",  a").replace(",b", ", \"b\""),
    ];
    let binary = [
        gzip(CSV.as_bytes()),
        format!("\u{feff}{CSV}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        CSV.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        encoding_rs::WINDOWS_1252.encode(CSV).0.into(),
        fixture("rows.xlsx"),
        gzip(&fixture("rows.parquet")),
    ];
    let expected: Value = each(|text, label| json!([text, {"label": label}])).into();
    let texts = csv_forms.into_iter().chain(json_forms());
    for content in texts.map(String::into_bytes).chain(binary) {
        assert_eq!(read("kind = 'classify'", &content), expected, "{}", String::from_utf8_lossy(&content));
    }
}

#[test]
fn every_way_of_writing_spans_gives_the_same_spans() {
    let text = "#1 🙂 São Paulo";
    let tokens = ["#1", "🙂", "São", "Paulo"];
    let marked = json!({"start": 6, "end": 15, "text": "São Paulo", "labels": ["city"]});
    let studio = json!([{"data": {"text": text}, "annotations": [{"result": [{"value": marked}]}]}]);
    let city = json!({"name": "city", "values": ["São Paulo"], "list": false, "starts": [8]});
    let expected = json!([[text, {"fields": [city]}]]);
    for (keys, content) in [
        ("", "-DOCSTART- -X- O\n\n# id = 1\n#1 X O\n🙂 X O\nSão X B-city\nPaulo X E-city\n".into()),
        ("", "1\t#1\tO\r\n2\t🙂\tO\r\n3\tSão\tI-city\r\n4\tPaulo\tI-city\r\n\t\r\n".into()),
        ("", json!({"tokens": tokens, "tags": ["O", "O", "B-city", "I-city"]}).to_string()),
        ("tags = ['O', 'B-city', 'I-city']", json!({"tokens": tokens, "ner_tags": [0, 0, 1, 2]}).to_string()),
        ("", json!({"text": text, "label": [[5, 14, "city"]]}).to_string()),
        (
            "offsets = 'bytes'",
            json!({"text": text, "entities": [{"start_offset": 8, "end_offset": 18, "label": "city"}]})
                .to_string(),
        ),
        ("offsets = 'utf16'", studio.to_string()),
        ("", studio.to_string()),
        (
            "",
            jsonl(&[
                json!({"text": text, "answer": "accept", "spans": [{"start": 5, "end": 14, "label": "city"}]}),
                json!({"text": "x", "answer": "ignore", "spans": []}),
            ]),
        ),
    ] {
        assert_eq!(read(&format!("kind = 'extract'\n{keys}"), &content), expected, "{content}");
    }
    let project = Project::new();
    project.write("train.jsonl", studio.to_string());
    project
        .run("phase prepare --set tasks.intent={kind='extract',offsets='codepoints'}")
        .exits(2)
        .says("would fit with offsets = \"utf16\"");
}

#[test]
fn a_split_can_have_several_files_and_a_recipe_can_come_from_windows() {
    let project = Project::new();
    project.write("more/b.csv", "text,label\n ,late\nx,late\n");
    let recipe =
        "\u{feff}[tasks.intent]\r\nkind = 'classify'\r\ntrain = ['..\\train.jsonl', '..\\more\\b.csv']\r\n";
    let utf16: Vec<u8> = recipe.encode_utf16().flat_map(u16::to_le_bytes).collect();
    project.write("recipes/default.toml", utf16);
    let report = read_json(project.ok("phase prepare").folder("prepare intent").join("report.json"));
    assert_eq!(report["rows_read"], 242);
    assert_eq!(report["set_aside"]["train"][0]["line"], "b.csv:2");
}

#[test]
fn past_a_limit_comes_a_clear_refusal() {
    let project = Project::new();
    let labels: String = (0..50_002).map(|number| format!("t{number},l{number}\n")).collect();
    for (content, message) in [
        (
            format!("text,label\n\"{}", "x\n".repeat(9 << 20)).into_bytes(),
            "train.jsonl:2: the row is longer than the limit of 16 MiB",
        ),
        (
            format!("{{\"text\": \"{}\"}}", "x".repeat(17 << 20)).into_bytes(),
            "train.jsonl:1: the row is longer",
        ),
        (
            format!("[{{\"text\": {}{}}}]", "[".repeat(99_999), "]".repeat(99_999)).into_bytes(),
            "nesting beyond the limit",
        ),
        (format!("text,label\n{labels}").into_bytes(), "the limit is 50000"),
        (
            gzip(&[&b"[{\"text\": \"a\", \"label\": \"b\"}"[..], &vec![b' '; 70 << 20]].concat()),
            "unpacks to more than",
        ),
        (gzip(CSV.as_bytes())[..40].into(), "cannot read train.jsonl"),
        (fixture("rows.xlsx")[..2000].into(), "cannot read train.jsonl"),
        (fixture("rows.parquet")[..500].into(), "cannot read train.jsonl"),
    ] {
        project.write("train.jsonl", content);
        project.run("phase prepare").exits(2).says(message).says("\nhelp: ");
    }
}

#[test]
fn a_spreadsheet_becomes_a_staged_model_in_two_commands() {
    let project = Project::on("bert");
    let lines: String = (1..)
        .zip(rows(0..240))
        .map(|(number, row)| format!("{number};{};{}\n", row["text"], row["label"]))
        .collect();
    project.write("new/Tickets.csv", format!("Export of May\nNo;What they wrote;Queue\n{lines}"));
    project.ok("init new --data new/Tickets.csv");
    let recipe = std::fs::read_to_string(project.path("new/recipes/default.toml")).unwrap();
    for part in ["train = \"../Tickets.csv\"", "text = \"What they wrote\"", "label = \"Queue\"", "MiniLM-L6"]
    {
        assert!(recipe.contains(part), "no {part} in {recipe}");
    }
    project.ok("phase all --recipe new/recipes/default.toml \
         --set models.tickets-small={base='../../base',train={device='cpu'}}");
    assert_eq!(project.ok("score tickets-small.onnx-int8 new/Tickets.csv").json()["metrics"]["rows"], 240);
    for input in [
        "my rug from Oslo slow 1\n\n[please money parcel 8]\n",
        "What they wrote\nmy rug from Oslo slow 1\n\"please money parcel 8,\"\n",
        r#"[{"text": "my rug from Oslo slow 1"}, {"tokens": ["please", "money", "parcel", "8"]}]"#,
    ] {
        let answers = project.feed("predict tickets-small.gguf-q8_0", input).exits(0).lines();
        let labels: Value = answers.iter().map(|answer| answer["label"].clone()).collect();
        assert_eq!(labels, json!(["late", "refund"]), "{input}");
    }
}
