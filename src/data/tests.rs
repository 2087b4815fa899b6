//! Seeded properties of the readers: what is written comes back, and no input makes them panic.

use std::io::{BufReader, Cursor};

use rand::prelude::*;
use serde_json::json;

use super::*;

/// `capacity` sets where the stream's chunks end.
fn read(bytes: &[u8], kind: Kind, capacity: usize) -> anyhow::Result<Vec<Row>> {
    let (reading, mut split) = (Reading { kind: Some(kind), ..Reading::default() }, Labelled::default());
    for record in forms::stream(
        Box::new(BufReader::with_capacity(capacity, Cursor::new(bytes.to_vec()))),
        "f".into(),
        &reading,
    )? {
        let record = record?;
        let line = Line::Number(record.line);
        reading.add(record, line, &mut split)?;
    }
    Ok(split.rows)
}

fn awkward(random: &mut StdRng) -> String {
    let pieces = [
        "a", " ", ",", ";", "\t", "|", "\"", "\n", "\\", "{", "}", "[", "#", "é", "東", "🙂", "\u{2028}",
        "NA", "text",
    ];
    ["x"].into_iter().chain((0..random.random_range(0..8)).map(|_| *pieces.choose(random).unwrap())).collect()
}

fn written(pairs: &[(String, String)]) -> Vec<Vec<u8>> {
    let objects: Vec<_> = pairs.iter().map(|(text, label)| json!({"text": text, "label": label})).collect();
    let tables = [b',', b';', b'\t', b'|'].map(|separator| {
        let mut table = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
        table.write_record(["label", "text"]).unwrap();
        pairs.iter().for_each(|(text, label)| table.write_record([label, text]).unwrap());
        String::from_utf8(table.into_inner().unwrap()).unwrap()
    });
    let json = [
        objects.iter().map(|object| format!("{object}\n")).collect(),
        json!(objects).to_string(),
        format!("{:#}", json!(objects)),
    ];
    let saved = |text: String| {
        let wide = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        [text.replace('\n', "\r\n").into_bytes(), wide, text.into_bytes()]
    };
    tables.into_iter().chain(json).flat_map(saved).collect()
}

#[test]
fn rows_come_back_from_every_text_form_wherever_the_chunks_end() {
    let mut random = StdRng::seed_from_u64(0);
    for _ in 0..60 {
        let pairs: Vec<_> =
            (0..random.random_range(1..6)).map(|_| (awkward(&mut random), awkward(&mut random))).collect();
        for bytes in written(&pairs) {
            let rows = read(&bytes, Kind::Classify, random.random_range(8..99))
                .unwrap_or_else(|error| panic!("{error}: {bytes:?}"));
            let found: Vec<_> =
                rows.iter().map(|row| (row.text.clone(), row.answer.items()[0].0.to_owned())).collect();
            assert_eq!(found, pairs, "{}", String::from_utf8_lossy(&bytes));
        }
    }
}

#[test]
fn lines_count_through_quoted_breaks_blank_rows_and_any_ending() {
    for end in ["\n", "\r\n", "\r"] {
        let text = "text;label\n\"a\nb\";x\n\n;\n5\" \"nail\";y\n\"c \"\"d\"\"\";z".replace('\n', end);
        let rows = read(text.as_bytes(), Kind::Classify, 99).unwrap();
        let found: Vec<_> = rows.iter().map(|row| format!("{} {}", row.line, row.text)).collect();
        assert_eq!(found, ["2 a\nb", "6 5\" \"nail\"", "7 c \"d\""]);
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
        let error = read(bytes, Kind::Classify, 99).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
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
            r#"{"messages": [{"role": "user", "content": [{"text": "x"}]}, {"role": "assistant", "content": "{\"a\": [1]}"}]}"#,
        ]
        .map(Vec::from),
    );
    for _ in 0..crate::store::env("FUZZ_ROUNDS").map_or(5000, |rounds| rounds.parse().unwrap()) {
        let mut bytes = seeds.choose(&mut random).unwrap().clone();
        for _ in 0..random.random_range(1..4) {
            let (at, other) = (random.random_range(0..=bytes.len()), seeds.choose(&mut random).unwrap());
            let patch = if random.random_bool(0.3) {
                vec![random.random()]
            } else {
                other[random.random_range(0..other.len())..]
                    .iter()
                    .take(random.random_range(0..9))
                    .copied()
                    .collect()
            };
            bytes.splice(at..bytes.len().min(at + random.random_range(0..4)), patch);
        }
        for kind in [Kind::Classify, Kind::Extract] {
            let outcome = crate::error::contain_panic(|| read(&bytes, kind, 64));
            assert!(
                outcome.as_ref().err().is_none_or(|error| error.is::<crate::error::BadInput>()),
                "{outcome:?}: {bytes:?}"
            );
        }
    }
}

fn in_file<T>(content: &str, with: impl FnOnce(&std::path::Path) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), content).unwrap();
    with(file.path())
}

fn first_answer(content: &str, reading: &Reading) -> serde_json::Value {
    let row = in_file(content, |path| reading.labelled(&[path.into()])).unwrap().rows.remove(0);
    row.answer.to_json(&row.text)
}

#[test]
fn plain_lines_are_not_taken_for_tags_or_a_header() {
    let texts = |content| -> Vec<String> {
        in_file(content, |path| {
            Reading::default().unlabelled(path).unwrap().map(|row| row.text.unwrap()).collect()
        })
    };
    for lines in ["where is my E-ticket\n", "my E-mail\na U-turn\n", "my parcel\nText, call or email me\n"] {
        assert_eq!(texts(lines), lines.lines().collect::<Vec<_>>());
    }
    assert_eq!(texts("to O\nOslo B-city\n"), ["to Oslo"]);
    assert_eq!(texts("May\nid,text\n1,hello\n"), ["hello"]);
}

#[test]
fn after_a_spaced_separator_a_quote_opens_only_a_cell_that_it_closes() {
    let table = "label, text\na,  \"x, \"\"y\"\"\"\nb, z\nc, \"Good\" value\nd, \"open\ne, \"last\"";
    for end in ["\n", "\r\n", "\r"] {
        let rows = read(table.replace('\n', end).as_bytes(), Kind::Classify, 99).unwrap();
        let texts: Vec<_> = rows.iter().map(|row| row.text.as_str()).collect();
        assert_eq!(texts, ["x, \"y\"", "z", "\"Good\" value", "\"open", "last"]);
    }
}

#[test]
fn a_cell_spells_a_list_of_values_and_a_label_outranks_a_completion() {
    let fields = Some(["a", "b", "c"].map(String::from).into());
    let extract = Reading { kind: Some(Kind::Extract), fields, ..Reading::default() };
    let table = "text;a;b;c\nx y [1];\"[\"\"x\"\",\"\"y\"\"]\";[];[1]\n";
    assert_eq!(first_answer(table, &extract)["fields"], json!({"a": ["x", "y"], "c": "[1]"}));
    let classify = Reading { kind: Some(Kind::Classify), ..Reading::default() };
    let row = r#"{"prompt": "q", "completion": "a long reply", "label": "good"}"#;
    assert_eq!(first_answer(row, &classify)["label"], "good");
    let row = r#"{"prompt": "q", "completion": "refund", "category": "batch 3"}"#;
    assert_eq!(first_answer(row, &classify)["label"], "refund");
}

#[test]
fn a_file_is_scored_as_the_training_files_were_read() {
    let like = |columns: serde_json::Value| {
        let columns: Columns = serde_json::from_value(columns).unwrap();
        Reading { kind: Some(columns.kind), ..Reading::default() }.like(&columns)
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
fn a_survey_tells_of_broken_spans_and_makes_no_classifier_of_them() {
    for (row, message) in [
        (r#"{"tokens": ["a", "b"], "tags": [0, 1]}"#, ":1: the tag 0 has no name"),
        (r#"{"text": "ab", "spans": [[1, 9, "x"]]}"#, ":1: span"),
    ] {
        let error = format!("{:#}", in_file(row, |path| survey(path, &Reading::default())).err().unwrap());
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_survey_takes_neither_nested_details_nor_a_chance_length_for_spans() {
    let found = |rows: Vec<serde_json::Value>| {
        in_file(&json!(rows).to_string(), |path| survey(path, &Reading::default())).unwrap()
    };
    let post = |mood| json!({"text": "so it goes", "mood": mood, "entities": {"links": [{"at": 1}]}});
    assert_eq!(found(["up", "down", "up", "down"].map(post).into()).label.as_deref(), Some("mood"));
    let words = |count| json!({"tokens": vec!["w"; count], "labels": ["a", "b"]});
    assert!(found([3, 2, 4].map(words).into()).kind == Some(Kind::Classify));
}
