//! Seeded properties of the readers: what is written comes back, and no input makes them panic.

use std::io::{BufReader, Cursor};
use std::path::Path;

use rand::prelude::*;
use serde_json::{Value, json};
use toolkit_runtime::columns::{Columns, Kind};
use toolkit_runtime::error::{Exit, contain_panic};
use toolkit_runtime::files::env;

use crate::formats;
use crate::infer_task::infer_task;
use crate::options::ReadOptions;

/// Each record's position, text and label. `capacity` sets where the stream's chunks end.
fn read(bytes: &[u8], capacity: usize) -> anyhow::Result<Vec<[String; 3]>> {
    let options = ReadOptions::default().for_kind(Kind::Classify);
    let input = BufReader::with_capacity(capacity, Cursor::new(bytes.to_vec()));
    let mut rows = Vec::new();
    for record in formats::stream(Box::new(input), "f", &options)?.records {
        let record = record?;
        let [text, label] = ["text", "label"].map(|column| record.cells[column].as_str().unwrap().to_owned());
        rows.push([record.position.to_string(), text, label]);
    }
    Ok(rows)
}

fn awkward(random: &mut StdRng) -> String {
    let pieces = [
        "a", " ", ",", ";", "\t", "|", "\"", "\n", "\\", "{", "}", "[", "#", "é", "東", "🙂", "\u{2028}",
        "NA", "text",
    ];
    let mut text = String::from("x");
    for _ in 0..random.random_range(0..8) {
        text.push_str(pieces.choose(random).unwrap());
    }
    text
}

fn as_table(pairs: &[(String, String)], separator: u8) -> String {
    let mut table = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    table.write_record(["label", "text"]).unwrap();
    for (text, label) in pairs {
        table.write_record([label, text]).unwrap();
    }
    String::from_utf8(table.into_inner().unwrap()).unwrap()
}

/// The pairs of text and label as a file of each text format, with either line ending and in UTF-16.
fn written(pairs: &[(String, String)]) -> Vec<Vec<u8>> {
    let objects: Vec<_> = pairs.iter().map(|(text, label)| json!({"text": text, "label": label})).collect();
    let mut texts: Vec<String> = b",;\t|".iter().map(|separator| as_table(pairs, *separator)).collect();
    texts.push(objects.iter().map(|object| format!("{object}\n")).collect());
    texts.push(json!(objects).to_string());
    texts.push(format!("{:#}", json!(objects)));
    let mut files = Vec::new();
    for text in texts {
        files.push(text.replace('\n', "\r\n").into_bytes());
        files.push(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect());
        files.push(text.into_bytes());
    }
    files
}

#[test]
fn rows_come_back_from_every_text_format_wherever_the_chunks_end() {
    let mut random = StdRng::seed_from_u64(0);
    let mut ambiguous = 0;
    for _ in 0..60 {
        let pairs: Vec<_> =
            (0..random.random_range(1..6)).map(|_| (awkward(&mut random), awkward(&mut random))).collect();
        for bytes in written(&pairs) {
            let rows = match read(&bytes, random.random_range(8..99)) {
                Ok(rows) => rows,
                // With tabs, a quoted cell whose lines each look like a row could be read in two ways.
                Err(error) if error.to_string().contains("take in the rows below") => {
                    ambiguous += 1;
                    continue;
                }
                Err(error) => panic!("{error}: {bytes:?}"),
            };
            let found: Vec<_> = rows.into_iter().map(|[_, text, label]| (text, label)).collect();
            assert_eq!(found, pairs, "{}", String::from_utf8_lossy(&bytes));
        }
    }
    assert!(ambiguous <= 12, "{ambiguous} of 1,260 files were refused");
}

#[test]
fn rows_count_through_quoted_breaks_blank_rows_and_any_ending() {
    for end in ["\n", "\r\n", "\r"] {
        let text = "text;label\n\"a\nb\";x\n\n;\n5\" \"nail\";y\n\"c \"\"d\"\"\";z".replace('\n', end);
        let rows = read(text.as_bytes(), 99).unwrap();
        let found: Vec<_> = rows.iter().map(|[row, text, _]| format!("{row} {text}")).collect();
        assert_eq!(found, ["2 a\nb", "5 5\" \"nail\"", "6 c \"d\""]);
    }
}

#[test]
fn a_stray_quote_cannot_swallow_rows_and_mixed_encodings_are_refused() {
    for (bytes, message) in [
        (&b"text,label\n\"open,a\nlost,b\n\"next\",c\n"[..], "f:2: a quoted cell does not end"),
        (b"label,text\na,\"open\nb,lost\n", "f:2: a quoted cell does not end"),
        (b"text,label\ncaf\xe9,a\ncaf\xc3\xa9,b\n", "f:3: this line is not UTF-8"),
        (b"text,label\ncaf\xc3\xa9,a\ncaf\xe9,b\n", "f:3: this line is not UTF-8"),
        (b"[{\"text\": \"a\", \"label\": \"b\"},\n", "f:2: the file ends inside its JSON"),
    ] {
        let error = read(bytes, 99).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

/// Puts a random byte, or a piece of one of the `seeds`, in place of up to three bytes.
fn damage(bytes: &mut Vec<u8>, seeds: &[Vec<u8>], random: &mut StdRng) {
    let start = random.random_range(0..=bytes.len());
    let other = seeds.choose(random).unwrap();
    let patch: Vec<u8> = if random.random_bool(0.3) {
        vec![random.random()]
    } else {
        let from = random.random_range(0..other.len());
        let length = random.random_range(0..9);
        other[from..].iter().take(length).copied().collect()
    };
    let replaced: usize = random.random_range(0..4);
    let end = bytes.len().min(start + replaced);
    bytes.splice(start..end, patch);
}

/// `FUZZ_ROUNDS` makes it run longer.
#[test]
fn damaged_files_are_read_or_refused_as_bad_input() {
    let mut random = StdRng::seed_from_u64(0);
    let mut seeds = written(&[("é, \"x\"".into(), "a".into())]);
    seeds.extend(
        [
            "sep=;\ntext;spans\né🙂;[[0, 1, \"a\"]]\n",
            "# c\n1\t#\tB-a\n2\té\tI-a\n\n-DOCSTART- O\nx O\n",
            r#"{"text": "é🙂 x", "tokens": ["é🙂", "x"], "tags": ["B-a", "O"]}"#,
            r#"[{"data": {"t": "é🙂"}, "annotations": [{"result": [{"value": {"start": 0, "end": 2, "labels": ["a"]}}]}]}]"#,
            "nlu:\n- intent: a\n  examples: |\n    - é [x](b) [y]{\"entity\": \"c\"}\n",
            "__label__a é x\n__label__b y\n",
            "sent,word,tag\n1,é,O\n,x,B-a\n2,y,O\n,z,O\n",
            "1-2\tIm\t_\t_\t_\t_\t_\t_\t_\t_\n1\té\t_\t_\t_\t_\t_\t_\t_\tname=B-a\n",
            "a\tit is é\na\t\"it was so\n",
            "text,labels\né,\"['a', ('b',)]\"\nx,[0 1]\n",
            r#"{"text": {"0": "é", "1": "x"}, "label": {"0": 1.0, "1": "1"}}"#,
            r#"[["é🙂 x", {"entities": [[4, 5, "a"]]}]]"#,
            r#"{"tokenized_text": ["é", "x"], "ner": [[0, 1, "a"]]}"#,
            r#"{"prompt": "é\n\n###\n", "completion": " a END"}"#,
            r#"{"text": "é", "q.responses": ["a"], "q.responses.status": ["submitted"]}"#,
            r#"{"text": "é", "id": 1, "q": {"choices": ["a"]}, "annotator": 1, "annotation_id": 1}"#,
            r#"{"messages": [{"role": "user", "content": [{"text": "x"}]}, {"role": "assistant", "content": "{\"a\": [1]}"}]}"#,
        ]
        .map(Vec::from),
    );
    let rounds: usize = env("FUZZ_ROUNDS").map_or(5000, |rounds| rounds.parse().unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    for _ in 0..rounds {
        let mut bytes = seeds.choose(&mut random).unwrap().clone();
        for _ in 0..random.random_range(1..4) {
            damage(&mut bytes, &seeds, &mut random);
        }
        std::fs::write(file.path(), &bytes).unwrap();
        let labelled =
            |kind| contain_panic(|| ReadOptions::default().for_kind(kind).read_file(file.path())).err();
        let unlabelled = contain_panic(|| ReadOptions::default().texts(file.path())).err();
        for error in [Kind::Classify, Kind::Extract].map(labelled).into_iter().chain([unlabelled]).flatten() {
            assert_eq!(Exit::of(&error), Exit::BadInput, "{error:?}: {:?}", String::from_utf8_lossy(&bytes));
        }
    }
}

fn in_file<T>(content: &str, with: impl FnOnce(&Path) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), content).unwrap();
    with(file.path())
}

fn first_answer(content: &str, options: &ReadOptions) -> Value {
    let row = in_file(content, |path| options.read_file(path)).unwrap().splits.remove(0).rows.remove(0);
    row.answer.to_json(&row.text)
}

#[test]
fn after_a_spaced_separator_a_quote_opens_only_a_cell_that_it_closes() {
    let table = "label, text\na,  \"x, \"\"y\"\"\"\nb, z\nc, \"Good\" value\nd, \"open\ne, \"last\"";
    for end in ["\n", "\r\n", "\r"] {
        let rows = read(table.replace('\n', end).as_bytes(), 99).unwrap();
        let texts: Vec<_> = rows.iter().map(|[_, text, _]| text.as_str()).collect();
        assert_eq!(texts, ["x, \"y\"", "z", "\"Good\" value", "\"open", "last"]);
    }
}

#[test]
fn a_cell_spells_a_list_of_values_and_a_label_outranks_a_completion() {
    let fields = Some(["a", "b", "c"].map(String::from).into());
    let extract = ReadOptions { kind: Some(Kind::Extract), fields, ..ReadOptions::default() };
    let table = "text;a;b;c\nx y [1];\"[\"\"x\"\",\"\"y\"\"]\";[];[1]\n";
    assert_eq!(first_answer(table, &extract)["fields"], json!({"a": ["x", "y"], "c": "[1]"}));
    let classify = ReadOptions::default().for_kind(Kind::Classify);
    let row = r#"{"prompt": "q", "completion": "a long reply", "label": "good"}"#;
    assert_eq!(first_answer(row, &classify)["label"], "good");
    let row = r#"{"prompt": "q", "completion": "refund", "category": "batch 3"}"#;
    assert_eq!(first_answer(row, &classify)["label"], "refund");
}

#[test]
fn a_file_is_scored_as_the_training_files_were_read() {
    let like = |columns: Value| {
        let columns: Columns = serde_json::from_value(columns).unwrap();
        ReadOptions::default().for_kind(columns.kind).like(&columns)
    };
    let queues = like(json!({"kind": "classify", "text": "text", "label": "Queues"}));
    assert_eq!(first_answer("text;Queues\nx;[1,2]\n", &queues)["labels"], json!(["1", "2"]));
    let wide = like(json!({"kind": "extract", "text": "text", "offsets": "utf16"}));
    assert_eq!(
        first_answer(r#"{"text": "🙂ab c", "spans": [[2, 4, "x"]]}"#, &wide)["fields"],
        json!({"x": "ab"})
    );
}

#[test]
fn inferring_a_task_tells_of_broken_spans_and_makes_no_classifier_of_them() {
    for (row, message) in [
        (r#"{"tokens": ["a", "b"], "tags": [0, 1]}"#, ":1: the tag 0 has no name"),
        (r#"{"text": "ab", "spans": [[1, 9, "x"]]}"#, ":1: span"),
    ] {
        let inferred = in_file(row, |path| infer_task(path, &ReadOptions::default()));
        let error = format!("{:#}", inferred.err().unwrap());
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn inferring_a_task_takes_neither_nested_details_nor_a_chance_length_for_spans() {
    let found = |rows: Vec<Value>| {
        in_file(&json!(rows).to_string(), |path| infer_task(path, &ReadOptions::default())?.read_file(path))
            .unwrap()
            .columns
    };
    let post = |mood| json!({"text": "so it goes", "mood": mood, "entities": {"links": [{"at": 1}]}});
    assert_eq!(found(["up", "down", "up", "down"].map(post).into()).label.as_deref(), Some("mood"));
    let words = |count| json!({"tokens": vec!["w"; count], "labels": ["a", "b"]});
    assert_eq!(found([3, 2, 4].map(words).into()).kind, Kind::Classify);
}
