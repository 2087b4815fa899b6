//! What `inspect` and `init` say of a file.

use std::fs;

use serde_json::json;

use crate::project::{Project, read_json};

/// An issue tracker's export, whose third row has no label yet.
fn issues(numbers: std::ops::Range<usize>) -> String {
    let mut table = String::from("No;Subject;Description;Remark;Type\n");
    for number in numbers {
        let kind = if number == 2 { "" } else { ["bug", "wish|bug", "wish"][number % 3] };
        table += &format!(
            "{number};Export {number} fails;\"It stops\nat page {number} here\";seen in round {number} again;{kind}\n"
        );
    }
    table
}

#[test]
fn inspect_shows_how_a_file_is_read_and_with_rows_prints_them_all() {
    let project = Project::empty();
    project.write("issues.csv", issues(0..12));
    let run =
        project.run("inspect issues.csv").exits(0).says("free text in `Remark` too").says("several labels");
    for fact in
        ["a table", "any number of labels", "Subject, Description", "No, Remark", "12 used", "8      bug"]
    {
        assert!(run.stdout.contains(fact), "no {fact} in {}", run.stdout);
    }
    let json = project.ok("inspect issues.csv --label-separator none").json();
    assert_eq!(json["labels"], json!({"bug": 4, "wish": 3, "wish|bug": 4}));
    assert_eq!(json["set_aside"][0]["line"], 4);

    let rows = project.run("inspect issues.csv --rows").exits(0).lines();
    let texts = json!({"Subject": "Export 1 fails", "Description": "It stops\nat page 1 here"});
    assert_eq!((rows.len(), &rows[1]), (12, &json!({"texts": texts, "labels": ["bug", "wish"]})));
    project.write("marked.conll", "Oslo B-ORG B-LOC\nChoir I-ORG O\n\nhello O O\n");
    let span = |end: usize, label: &str| json!({"start": 0, "end": end, "label": label});
    let expected = [
        json!({"text": "Oslo Choir", "spans": [span(4, "LOC"), span(10, "ORG")]}),
        json!({"text": "hello", "spans": []}),
    ];
    assert_eq!(project.run("inspect marked.conll --kind extract --rows").exits(0).lines(), expected);
    assert!(!project.path("artifacts").exists());
}

#[test]
fn init_says_and_writes_what_it_inferred_and_takes_the_other_splits() {
    let project = Project::empty();
    for (name, numbers) in [("issues.csv", 0..30), ("dev.csv", 30..36), ("later.csv", 36..45)] {
        project.write(name, issues(numbers));
    }
    project.run("init --data issues.csv --text nosuch").exits(2).says("`nosuch`");
    project
        .ok("init --data issues.csv --validation dev.csv --test later.csv")
        .says("left out: `No` and `Remark`");
    let recipe = fs::read_to_string(project.path("recipes/default.toml")).unwrap();
    for line in [
        "text = [\"Subject\", \"Description\"]",
        "label = \"Type\"",
        "label_separator = \"|\"",
        "test = \"../later.csv\"",
    ] {
        assert!(recipe.contains(line), "no {line} in {recipe}");
    }
    let report = read_json(project.ok("phase prepare").folder("prepare issues").join("report.json"));
    let rows = ["train", "validation", "test"].map(|split| report["splits"][split]["rows"].clone());
    assert_eq!(rows, [30, 6, 9]);
}

#[test]
fn a_folder_is_a_split_and_a_moved_file_makes_it_stale() {
    let project = Project::empty();
    for number in 0..24 {
        project
            .write(&format!("mail/{}/{number}.txt", ["up", "down"][number % 2]), format!("text {number}\n"));
    }
    project.ok("init --data mail");
    assert_eq!(project.ok("phase prepare").with_outcome("ran").len(), 1);
    assert_eq!(project.ok("phase prepare").with_outcome("fresh").len(), 1);
    fs::rename(project.path("mail/up/0.txt"), project.path("mail/down/0.txt")).unwrap();
    assert_eq!(project.ok("phase prepare").with_outcome("ran").len(), 1);
}
