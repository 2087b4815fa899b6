//! Formats of files and of folders.

use std::io::{Cursor, Write};

use serde_json::json;
use toolkit_data::ReadOptions;

use crate::files::*;

#[test]
fn every_layout_of_tagged_tokens_gives_the_same_spans() {
    let universal =
        |id: &str, token: &str, notes: &str| format!("{id}\t{token}\t_\tX\t_\t_\t0\tdep\t_\t{notes}\n");
    let conllu = [
        ("1", "to", "_"),
        ("2", "New", "Chunk=B-NP|NE=B-LOC"),
        ("2.1", "gone", "_"),
        ("3", "York", "Foo=Bar|NE=I-LOC"),
    ];
    let conllu = conllu.map(|(id, token, notes)| universal(id, token, notes)).concat()
        + "\n"
        + &universal("1", "go", "_")
        + &universal("2", "home", "_");
    for content in [
        "to O\nNew LOC\nYork LOC\n\ngo O\nhome O\n",
        "to TO B-PP O\nNew NNP B-NP B-LOC\nYork NNP I-NP I-LOC\n\ngo VB B-VP O\nhome NN B-NP O\n",
        "1\tto\tO\t-\t-\n2\tNew\tB-LOC\t-\tx\n3\tYork\tI-LOC\t-\tx\n\n1\tgo\tO\t-\t-\n2\thome\tO\t-\t-\n",
        "d\t7\tto\tO\nd\t8\tNew\tB_LOC\nd\t9\tYork\tI_LOC\n\nd\t10\tgo\tO\nd\t11\thome\tO\n",
        "to O\nNew LOC-B\nYork LOC-I\n\ngo O\nhome O\n",
        "O\tto\nB-LOC\tNew\nI-LOC\tYork\n\nO\tgo\nO\thome\n",
        "Sentence #,Word,POS,Tag\nS 1,to,TO,O\n,New,NNP,B-LOC\n,York,NNP,I-LOC\nS 2,go,VB,O\n,home,NN,O\n",
        "ner;Wortform;doc\nO;to;7\nB-LOC;New;7\nI-LOC;York;7\nO;go;9\nO;home;9\n",
        "token\ttag\nto\tO\nNew\tB-LOC\nYork\tI-LOC\n\ngo\tO\nhome\tO\n",
        "n,words,labels\n0,to,O\n1,New,B-LOC\n2,York,I-LOC\n0,go,O\n1,home,O\n",
        &conllu,
    ] {
        assert_eq!(inferred(content), ["to New York => LOC@3=New York", "go home =>"], "{content}");
        refused(content, &classify(), &["--kind extract"]);
    }
    refused("word,tag\nto,O\nOslo,B-LOC\ngo,O\n", &extract(), &["where a sentence ends"]);
}

#[test]
fn conll_keeps_its_text_its_intents_its_nested_spans_and_its_script() {
    let commented = "# id = 1\n# text = Rain, Oslo?\n# intent = weather\n# slots: 6:10:city\n1\tRain\tweather\tO\n2\t,\tweather\tO\n3\tOslo\tweather\tB-city\n4\t?\tweather\tO\n";
    assert_eq!(inferred(commented), ["Rain, Oslo? => city@6=Oslo"]);
    assert_eq!(rows(commented, &classify()), ["Rain, Oslo? => weather"]);
    assert_eq!(
        rows(commented, &ReadOptions { label: names(&["intent"]), ..ReadOptions::default() }),
        ["Rain, Oslo? => weather"]
    );

    let nested = "1\tOslo\tB-ORG\tB-LOC\n2\tChoir\tI-ORG\tO\n3\tsings\tO\tO\n";
    assert_eq!(inferred(nested), ["Oslo Choir sings => LOC@0=Oslo, ORG@0=Oslo Choir"]);
    assert_eq!(
        rows(nested, &ReadOptions { label: names(&["4"]), ..extract() }),
        ["Oslo Choir sings => LOC@0=Oslo"]
    );
    assert_eq!(inferred("去 O\n石 B-LOC\n家 M-LOC\n庄 E-LOC\n"), ["去石家庄 => LOC@3=石家庄"]);

    let line =
        |id: &str, token: &str, notes: &str| format!("{id}\t{token}\t_\tX\t_\t_\t0\tdep\t_\t{notes}\n");
    let fused = [
        line("1-2", "Im", "_"),
        line("1", "In", "_"),
        line("2", "dem", "_"),
        line("3", "Harz", "SpaceAfter=No|name=B-LOC"),
        line("4", ".", "_"),
    ];
    assert_eq!(inferred(fused.concat()), ["Im Harz. => LOC@3=Harz"]);
}

#[test]
fn a_label_called_o_does_not_make_a_table_of_texts_one_of_tokens() {
    let table = "text\tdonor\tlabel\nthe first sample we drew\tAda\tO\nthe next one was clotted\tBo\tO\nthe last one was fine\tCy\tA\n";
    assert_eq!(inferred(table)[2], "the last one was fine => A");
}

#[test]
fn rasa_gives_intents_or_entities() {
    let content = "nlu:\n- intent: go\n  examples: |\n    - to [Oslo](city:OSL) [now]\n    - [São Paulo]{\"entity\": \"city\"}: yes\n\
        - lookup: city\n  examples: |\n    - Lima\n- intent: stay\n  examples:\n  - text: |\n      in [Rome][{\"entity\": \"city\"}]\n";
    assert_eq!(
        rows(content, &classify()),
        ["to Oslo [now] => go", "São Paulo: yes => go", "in Rome => stay"]
    );
    assert_eq!(
        rows(content, &extract()),
        ["to Oslo [now] => city@3=Oslo", "São Paulo: yes => city@0=São Paulo", "in Rome => city@3=Rome"]
    );
    refused("nlu:\n- intent: [", &classify(), &["not Rasa's"]);
}

#[test]
fn a_data_frame_gives_its_rows_in_every_orientation() {
    let [a, b] = ["the rug is torn", "my lamp is late"];
    let records = json!([{"text": a, "label": "x"}, {"text": b, "label": "y"}]);
    for frame in [
        json!({"text": {"9": a, "10": b}, "label": {"9": "x", "10": "y"}}),
        json!({"mail": {"9": a, "10": b}, "queue": {"9": "x", "10": "y"}}),
        json!({"0": records[0], "1": records[1]}),
        json!({"columns": ["label", "text"], "index": [0, 1], "data": [["x", a], ["y", b]]}),
        json!({"schema": {"fields": []}, "data": records}),
        json!({"text": [a, b], "label": ["x", "y"]}),
        json!([[a, "x"], [b, "y"]]),
    ] {
        for content in [frame.to_string(), format!("{frame:#}")] {
            assert_eq!(inferred(&content), [format!("{a} => x"), format!("{b} => y")], "{content}");
        }
    }
}

#[test]
fn a_data_frame_may_be_larger_than_a_row() {
    let text = "word ".repeat(2 << 20);
    let frame = json!({"text": {"0": text, "1": text}, "label": {"0": "x", "1": "y"}}).to_string();
    let files = folder(&[("f", frame)]);
    assert_eq!(classify().read_file(&files.path().join("f")).unwrap().splits[0].rows.len(), 2);
}

#[test]
fn old_excel_and_libreoffice_workbooks_are_read() {
    let row = |cells: [&str; 2]| {
        let cell = |text| {
            format!(
                r#"<table:table-cell office:value-type="string"><text:p>{text}</text:p></table:table-cell>"#
            )
        };
        format!("<table:table-row>{}</table:table-row>", cells.map(cell).concat())
    };
    let table = [["text", "label"], ["Zoë’s rug", "a"], ["unread", ""], ["a lamp", "7"]].map(row).concat();
    let content = format!(
        r#"<office:document-content><office:body><office:spreadsheet><table:table table:name="May">{table}</table:table></office:spreadsheet></office:body></office:document-content>"#
    );
    let mut ods = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mimetype = "application/vnd.oasis.opendocument.spreadsheet";
    for (name, text) in
        [("mimetype", mimetype), ("META-INF/manifest.xml", "<manifest:manifest/>"), ("content.xml", &content)]
    {
        ods.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        ods.write_all(text.as_bytes()).unwrap();
    }
    let xls = include_bytes!("rows.xls").to_vec();
    for workbook in [ods.finish().unwrap().into_inner(), xls.clone()] {
        assert_eq!(inferred(workbook), ["Zoë’s rug => a", "a lamp => 7", "aside 3"]);
    }
    refused(&xls[..700], &classify(), &["cannot read"]);
}

#[test]
fn a_folder_is_read_as_labels_as_brat_or_as_sequences() {
    let by_label = folder(&[
        ("up/2.txt", "two\r\nlines\r\n"),
        ("down/1.txt", "one\n"),
        ("README", "x"),
        ("up/.DS_Store", "x"),
    ]);
    assert_eq!(rows_at(by_label.path(), &ReadOptions::default()), ["one => down", "two\nlines => up"]);
    let splits = folder(&[("train/up/1.txt", "a"), ("test/up/1.txt", "b")]);
    refused_at(splits.path(), &classify(), &["`test` and `train`", "splits"]);

    let spans = "T1\tcity 8 12\tOslo\r\nR1\tnear Arg1:T1 Arg2:T1\r\n";
    let brat = folder(&[
        ("a.txt", "é go\r\nto Oslo\r\n"),
        ("a.ann", spans),
        ("b.txt", "none\n"),
        ("b.ann", ""),
        ("c.txt", "unread"),
    ]);
    assert_eq!(
        rows_at(brat.path(), &ReadOptions::default()),
        ["é go\nto Oslo => city@9=Oslo", "none =>", "aside c.txt"]
    );

    let sequences =
        folder(&[("seq.in", "to  Oslo \nhello\n"), ("seq.out", "O B-city\nO\n"), ("label", "go\ngreet")]);
    assert_eq!(rows_at(sequences.path(), &classify()), ["to Oslo => go", "hello => greet"]);
    assert_eq!(rows_at(sequences.path(), &extract()), ["to Oslo => city@3=Oslo", "hello =>"]);
    let shifted = folder(&[("seq.in", "a\nb\n"), ("label", "x\n")]);
    refused_at(shifted.path(), &classify(), &["has 1 lines, and seq.in has 2"]);
}

#[test]
fn a_named_encoding_is_used_but_does_not_garble_a_file_in_utf8() {
    let options = ReadOptions { encoding: Some("windows-1251".into()), ..classify() };
    assert_eq!(rows(b"text,label\n\xe4\xe0 \xed\xe5\xf2,a\n", &options), ["да нет => a"]);
    assert_eq!(rows("text,label\nда нет,a\n", &options), ["да нет => a"]);
}
