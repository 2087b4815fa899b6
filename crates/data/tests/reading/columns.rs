//! Which columns are read.

use serde_json::json;
use toolkit_data::ReadOptions;

use crate::files::*;

/// A short text, a long one, a queue and a channel for each row.
fn tickets(header: &str, row: impl Fn(usize, &str, &str, &str, &str) -> String) -> String {
    let mut table = format!("{header}\n");
    for number in 0..6 {
        let short = format!("lamp {number} is broken");
        let long = format!("it fell off the shelf on day {number}");
        table += &row(
            number,
            &short,
            &long,
            ["repair", "refund"][number % 2],
            ["mail", "chat", "phone"][number % 3],
        );
        table.push('\n');
    }
    table
}

#[test]
fn a_title_is_read_with_its_body_and_a_pair_in_its_order() {
    for header in [
        "id,body,Title,label",
        "id,Nachricht,Betreff,Queue",
        "key,Description,Summary,Type",
        "id,text,subject,label",
        "id,reviewText,reviewTitle,label",
        "id,hypothesis,premise,label",
        "id,text_b,text_a,label",
        "id,Frage2,Frage1,label",
    ] {
        let table =
            tickets(header, |number, short, long, queue, _| format!("{number},{long},{short},{queue}"));
        assert_eq!(
            inferred(table)[0],
            "lamp 0 is broken\nit fell off the shelf on day 0 => repair",
            "{header}"
        );
    }
}

#[test]
fn a_clean_file_keeps_its_one_text() {
    for header in [
        "summary,text,label",
        "job_title,text,label",
        "note,text,label",
        "question,text,label",
        "url,body,label",
    ] {
        let table = tickets(header, |_, short, long, queue, _| format!("{short},{long},{queue}"));
        assert_eq!(inferred(table)[0], "it fell off the shelf on day 0 => repair", "{header}");
    }
    let honorifics =
        tickets("title,text,label", |_, _, long, queue, channel| format!("{channel},{long},{queue}"));
    assert_eq!(inferred(honorifics)[0], "it fell off the shelf on day 0 => repair");
}

#[test]
fn what_is_stated_is_read_and_must_be_there() {
    let table = tickets("title,body,label,via", |_, short, long, queue, channel| {
        format!("{short},{long},{queue},{channel}")
    });
    let stated = ReadOptions { text: names(&["body"]), label: names(&["via"]), ..classify() };
    assert_eq!(rows(&table, &stated)[0], "it fell off the shelf on day 0 => mail");
    let template = ReadOptions { template: Some("{via}: {Title}".into()), ..classify() };
    assert_eq!(rows(&table, &template)[1], "chat: lamp 1 is broken => refund");
    refused(
        &table,
        &ReadOptions { text: names(&["nosuch"]), ..ReadOptions::default() },
        &["`nosuch`", "title, body"],
    );
    refused(&table, &ReadOptions { label: names(&["nosuch"]), ..ReadOptions::default() }, &["`nosuch`"]);
    refused(&table, &ReadOptions { text: names(&["body"]), ..template }, &["`text` and `template`"]);
}

#[test]
fn a_file_that_could_mean_two_things_is_refused_with_both_and_the_flag() {
    let texts = tickets("asked,reply,label", |_, short, long, queue, _| format!("{short},{long},{queue}"));
    refused(&texts, &classify(), &["`asked`", "`reply`", "--text"]);
    let labels =
        tickets("text,queue,via", |_, short, _, queue, channel| format!("{short},{queue},{channel}"));
    refused(&labels, &ReadOptions::default(), &["`queue`", "`via`", "--label"]);
    assert_eq!(
        rows(&labels, &ReadOptions { may_guess: true, ..classify() })[0],
        "lamp 0 is broken => repair"
    );
    let marks =
        tickets("text,queue,vip,solved", |at, short, _, queue, _| format!("{short},{queue},{},1", at % 2));
    refused(marks, &classify(), &["`queue`", "`vip` and `solved`"]);
}

#[test]
fn a_column_that_describes_the_row_is_not_taken_for_its_label() {
    let table =
        tickets("status,annotator,Beschwerde,created_at,Abteilung,stars", |at, short, _, queue, channel| {
            format!("{channel},{channel},{short},2026-03-0{at} 10:00,{queue},{}", at % 3)
        });
    assert_eq!(inferred(table)[1], "lamp 1 is broken => refund");
}

#[test]
fn columns_that_quote_the_text_are_its_fields() {
    let table = "mail;city;item\nsend a rug to Oslo;Oslo;rug\nis Lima far away;Lima;\n";
    assert_eq!(
        inferred(table),
        ["send a rug to Oslo => city=Oslo, item=rug", "is Lima far away => city=Lima"]
    );
}

#[test]
fn a_table_without_a_header_keeps_its_first_row_and_its_quotes() {
    let table = "up\tso \"good\" to see\ndown\t\"never again, I said\nup\tfine by me\ndown\tshe said no\"\n";
    let expected = [
        "so \"good\" to see => up",
        "\"never again, I said => down",
        "fine by me => up",
        "she said no\" => down",
    ];
    assert_eq!(inferred(table), expected);
    assert_eq!(inferred("it works well,5\nit broke at once,1\nit will do,1\n")[0], "it works well => 5");
    let survey = "How was your stay?;Mood\nthe bed was hard;down\nall was well;up\nthe tap was loud;down\n";
    assert_eq!(inferred(survey).len(), 3);
    assert_eq!(rows(survey, &ReadOptions { header: Some(false), ..classify() }).len(), 4);
}

#[test]
fn a_table_names_a_row_as_a_spreadsheet_counts_it() {
    assert_eq!(
        rows("text,label\n\"a\nb\nc\",x\n\nd,\ne,y\n", &classify()),
        ["a\nb\nc => x", "e => y", "aside 4"]
    );
    refused("text,label\n\"a\nb\nc\",x\nd,y,z\n", &classify(), &["f: row 3: 3 cells"]);
}

#[test]
fn rows_may_have_their_columns_under_texts() {
    let row = |title, label| json!({"texts": {"lead": title, "rest": "b"}, "label": label});
    assert_eq!(inferred(jsonl([row("a", "x"), row("c", "y")])), ["a\nb => x", "c\nb => y"]);
}

#[test]
fn a_later_split_is_read_by_the_training_files_columns_or_refused() {
    let both = tickets("title,body,Queue", |_, short, long, queue, _| format!("{short},{long},{queue}"));
    let one = tickets("body,Queue", |_, _, long, queue, _| format!("{long},{queue}"));
    let files = folder(&[("both", both), ("small", "Queue,body,title\nrepair,b,a\n".into()), ("one", one)]);
    let read = |test: &str| classify().read(&["both", test].map(|name| vec![files.path().join(name)]));
    assert_eq!(lines(&read("small").unwrap(), 1), ["a\nb => repair"]);
    assert!(format!("{:#}", read("one").err().unwrap()).contains("has no `title`"));
}

#[test]
fn a_first_row_that_is_a_sentence_is_kept_and_a_late_quote_cannot_join_rows() {
    assert_eq!(
        inferred("spam\tWin a cruise right now!\nham\tsee you at six\nham\tthe bus is late\n").len(),
        3
    );
    assert_eq!(
        inferred("text,0,1\nthe rug is torn,1,0\nthe lamp is late,0,1\n"),
        ["the rug is torn => 0", "the lamp is late => 1"]
    );
    let plain: String =
        (0..3000).map(|n| format!("ham\tsee you at {n}\nspam\twin {n} prizes now\n")).collect();
    let late = plain + "ham\t\"Running late\nham\the is 6 foot 2\"\n";
    refused(&late, &classify(), &["f:6001", "quotes = false"]);
    assert_eq!(rows(&late, &ReadOptions { quotes: Some(false), ..classify() }).len(), 6002);
}
