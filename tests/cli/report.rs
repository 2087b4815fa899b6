//! The page that `report` writes.

use serde_json::json;

use crate::project::{Project, jsonl, rows, with_spans};

fn page(project: &Project) -> String {
    project.ok("report");
    std::fs::read_to_string(project.path("artifacts/report.html")).unwrap()
}

/// What stands before the first task's heading.
fn verdict(page: &str) -> &str {
    page.split("<h2>").next().unwrap().split("<body>").nth(1).unwrap()
}

#[test]
fn the_report_opens_with_what_failed_and_keeps_users_text_as_text() {
    let project = Project::new();
    let mut test = rows(300..330);
    test.push(json!({"text": "<script>alert(1)</script>", "label": "<img src=x>"}));
    project.write("test.jsonl", jsonl(&test));
    project.edit_recipe("[measure]", "export.gguf-q8_0.gates.rows.min = 99\n[measure]");
    project.run("phase all").exits(1);
    let page = page(&project);
    assert!(verdict(&page).contains("<b>tiny.onnx-int8</b>"), "{page}");
    assert!(verdict(&page).contains("stage tiny.gguf-q8_0 failed"), "{page}");
    assert!(page.contains("&lt;script&gt;alert(1)"));
    assert!(page.contains("&lt;img"));
    assert!(!page.contains("<script"));
    assert!(!page.contains("<img"));
    assert!(page.contains("tok/s"));
    assert_eq!(page.matches("<svg").count(), 4);
}

#[test]
fn of_two_that_score_alike_it_ships_the_smaller_and_a_cell_of_the_matrix_opens_its_rows() {
    let project = Project::on("bert");
    project.edit_recipe("\"gguf-q8_0\"", "'onnx-f32'");
    project.ok("phase all");
    let sentence = "For <b>intent</b>, ship <b>tiny.onnx-int8</b>, which has accuracy 1.0000 on 30 test rows";
    let flawless = page(&project);
    assert!(verdict(&flawless).contains(sentence), "{flawless}");
    assert!(flawless.contains("No text was cut."));
    assert!(!flawless.contains("tok/s"));
    assert!(!flawless.contains("TTFT"));

    let mut test = rows(300..330);
    test[0]["label"] = "late".into();
    test.push(json!({"text": "my rug from Oslo slow ".repeat(80), "label": "late"}));
    project.write("test.jsonl", jsonl(&test));
    project.ok("phase all");
    let page = page(&project);
    assert!(verdict(&page).contains("do not ship yet"), "{page}");
    assert!(page.contains("1 texts or answers were cut"), "{page}");
    assert!(page.contains("<a href=\"#rows-0-0-2\">1</a>"), "{page}");
    let opened = page.split("id=\"rows-0-0-2\"").nth(1).unwrap().split("</table>").next().unwrap();
    assert!(opened.contains(test[0]["text"].as_str().unwrap()), "{opened}");
    assert!(page.contains("Likely label errors"));

    project.edit_recipe("kind =", "private = true\nkind =");
    project.ok("phase all");
    assert!(!self::page(&project).contains(test[0]["text"].as_str().unwrap()));
}

#[test]
fn an_extractors_wrong_spans_are_marked_though_it_failed_its_gate() {
    let project = Project::on("bert");
    project.reshape_rows(with_spans);
    let mut test: Vec<_> = rows(300..330).into_iter().map(with_spans).collect();
    test.push(
        json!({"text": "é🙂 my rug from Oslo slow 7", "spans": [{"start": 15, "end": 19, "label": "item"}]}),
    );
    project.write("test.jsonl", jsonl(&test));
    project.edit_recipe("kind = \"classify\"", "kind = 'extract'\ngates.micro_f1.min = 1");
    project.run("phase all").exits(1);
    let page = page(&project);
    assert!(verdict(&page).contains("nothing can be shipped yet"), "{page}");
    assert!(page.contains(r#"from <mark class="missed">Oslo<small>item</small></mark>"#), "{page}");
    assert!(page.contains(r#"from <mark class="spurious">Oslo<small>city (0."#), "{page}");
}
