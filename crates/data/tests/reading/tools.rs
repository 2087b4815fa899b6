//! Labelling tools' exports, and files for fine-tuning.

use serde_json::{Value, json};
use toolkit_data::ReadOptions;

use crate::files::*;

#[test]
fn argilla_gives_the_submitted_responses_that_agree_and_never_a_suggestion() {
    let flat = |text: &str, values: Value, statuses: Value| json!({"status": "completed", "post": text, "mood.responses": values, "mood.responses.status": statuses, "mood.suggestion": "odd"});
    let content = jsonl([
        flat("a fine day out", json!(["up", "down"]), json!(["submitted", "draft"])),
        flat("rain all day long", json!(["down", "down"]), json!(["submitted", "submitted"])),
        flat("hard to say really", json!(["up", "down"]), json!(["submitted", "submitted"])),
        flat("nobody has read this", Value::Null, Value::Null),
    ]);
    assert_eq!(
        inferred(content),
        ["a fine day out => up", "rain all day long => down", "aside 3", "aside 4"]
    );

    let city = json!([{"label": "city", "start": 3, "end": 7}]);
    let responses = json!({"mood": [{"value": "up"}], "size": [{"value": 3}], "places": [{"value": city}]});
    let nested =
        json!([{"fields": {"text": "to Oslo"}, "responses": responses, "status": "completed"}]).to_string();
    assert_eq!(rows(&nested, &extract()), ["to Oslo => city@3=Oslo"]);
    refused(&nested, &classify(), &["`mood` and `size`", "--label"]);
    assert_eq!(rows(&nested, &ReadOptions { label: names(&["size"]), ..classify() }), ["to Oslo => 3"]);
}

#[test]
fn label_studios_json_has_its_text_under_any_name_and_one_control_is_read() {
    let task = |mail: &str, results: Value| json!({"id": 1, "data": {"via": "web", "mail": mail, "label": "imported"}, "annotations": [{"result": results}]});
    let choice = |control: &str, label: &str| json!({"from_name": control, "value": {"choices": [label]}});
    let one = json!([
        task("where is my rug", json!([choice("queue", "late")])),
        task("this one is open", json!([]))
    ]);
    assert_eq!(inferred(one.to_string()), ["where is my rug => late", "aside 2"]);
    let two = json!([task("where is my rug", json!([choice("queue", "late"), choice("tone", "calm")]))])
        .to_string();
    refused(&two, &classify(), &["`queue` and `tone`"]);
    assert_eq!(
        rows(&two, &ReadOptions { label: names(&["tone"]), ..classify() }),
        ["where is my rug => calm"]
    );
}

#[test]
fn label_studios_flat_exports_have_a_row_for_each_annotation() {
    let table = "annotation_id,annotator,category,id,mail,queue\n\
        1,1,old,1,where is my rug,late\n2,2,old,1,where is my rug,late\n\
        3,1,new,2,the lamp is bent,broken\n4,2,new,2,the lamp is bent,late\n\
        ,,new,3,nobody has read this,\n5,1,old,4,late and also bent,\"{\"\"choices\"\": [\"\"late\"\", \"\"broken\"\"]}\"\n";
    assert_eq!(
        inferred(table),
        ["where is my rug => [late]", "late and also bent => [broken late]", "aside 4", "aside 6"]
    );

    let span = json!([{"start": 3, "end": 7, "text": "Oslo", "labels": ["city"]}]);
    let minimal = jsonl([
        json!({"text": "no city", "id": 1, "annotator": 1, "annotation_id": 1}),
        json!({"text": "to Oslo", "id": 2, "places": span, "annotator": 1, "annotation_id": 2}),
        json!({"text": "to Lima", "id": 3}),
    ]);
    assert_eq!(inferred(minimal), ["no city =>", "to Oslo => city@3=Oslo", "aside 3"]);
}

#[test]
fn prodigys_no_is_an_answer_only_where_one_label_is_asked_about() {
    let row = |text, label, answer| json!({"text": text, "label": label, "answer": answer, "_task_hash": 1});
    let one = jsonl([row("a", "HOT", "accept"), row("b", "HOT", "reject"), row("c", "HOT", "ignore")]);
    assert_eq!(inferred(one), ["a => [HOT]", "b => []", "aside 3"]);
    let two = jsonl([row("a", "HOT", "accept"), row("b", "HOT", "reject"), row("c", "COLD", "accept")]);
    assert_eq!(inferred(two), ["a => HOT", "c => COLD", "aside 2"]);
}

#[test]
fn spans_of_spacy_gliner_and_doccano_are_the_same() {
    let text = "fly to São Paulo now";
    let pair = json!([text, {"entities": [[7, 16, "city"]]}]);
    for content in [
        json!([pair]).to_string(),
        jsonl([pair]),
        json!({"tokenized_text": ["fly", "to", "São", "Paulo", "now"], "ner": [[2, 3, "city"]]}).to_string(),
        json!({"id": 1, "data": text, "label": [[7, 16, "city"]]}).to_string(),
        json!({"text": text, "spans": [{"start": 6, "end": 17, "label": "city"}]}).to_string(),
        json!({"text": text, "ents": {"start": [7], "end": [16], "label": ["city"]}}).to_string(),
        format!("text;marks\n{text};[(7, 16, 'city')]\n"),
        format!("text;tags\n{text};O O B-city I-city O\n"),
        "toks;ner\n['fly', 'to', 'São', 'Paulo', 'now'];['O', 'O', 'B-city', 'I-city', 'O']\n".into(),
    ] {
        assert_eq!(inferred(&content), ["fly to São Paulo now => city@7=São Paulo"], "{content}");
    }
}

#[test]
fn offsets_count_utf16_units_only_where_the_spans_show_it() {
    let marked = |start: usize| {
        json!({"text": "🚆 to Oslo by night", "label": [[start, start + 4, "city"]]}).to_string()
    };
    for start in [5, 6] {
        assert_eq!(inferred(marked(start)), ["🚆 to Oslo by night => city@8=Oslo"]);
    }
    let stated = ReadOptions { offsets: Some(Default::default()), ..extract() };
    assert_eq!(rows(marked(6), &stated), ["🚆 to Oslo by night => city@9=slo"]);
}

#[test]
fn files_for_fine_tuning_give_the_text_and_the_answer_alone() {
    let forms: [fn(&str, &str) -> Value; 5] = [
        |text, answer| json!({"instruction": "Answer this as told.", "input": text, "output": answer}),
        |text, answer| json!({"instruction": text, "input": "", "output": answer}),
        |text, answer| json!({"prompt": format!("{text}\n\nQueue:"), "completion": format!(" {answer} END")}),
        |text, answer| json!({"prompt": format!("{text} ->"), "completion": answer}),
        |text, answer| json!({"conversations": [{"from": "human", "value": text}, {"from": "gpt", "value": answer}]}),
    ];
    for form in forms {
        let labels = jsonl([form("is it in Oslo?", "late"), form("is Lima far off?", "other")]);
        assert_eq!(inferred(&labels), ["is it in Oslo? => late", "is Lima far off? => other"], "{labels}");
        let fields = jsonl([form("is it in Oslo?", r#"{"city": "Oslo"}"#), form("is it far off?", "{}")]);
        assert_eq!(inferred(&fields), ["is it in Oslo? => city=Oslo", "is it far off? =>"], "{fields}");
    }
    let call =
        json!({"role": "assistant", "tool_calls": [{"function": {"arguments": "{\"city\": \"Oslo\"}"}}]});
    assert_eq!(
        inferred(json!({"messages": [{"role": "user", "content": "to Oslo"}, call]}).to_string()),
        ["to Oslo => city=Oslo"]
    );
    let asked = |instruction, input| json!({"instruction": instruction, "input": input, "output": "x"});
    let varying = jsonl([
        asked("name the colour here", "a red rug here"),
        asked("name the item here", "a blue lamp here"),
    ]);
    assert_eq!(inferred(varying)[0], "name the colour here\na red rug here => x");
}

#[test]
fn offsets_that_count_tokens_or_include_their_end_are_refused() {
    let span = |start: usize, end: usize| json!({"start": start, "end": end, "type": "city"});
    let tokens = json!({"tokens": ["Oslo", "to", "Lima"], "entities": [span(0, 1), span(2, 3)]});
    refused(tokens.to_string(), &extract(), &["cut a word", "count tokens"]);
    let inclusive = json!({"text": "Oslo to Lima", "entities": [span(0, 3), span(8, 11)]});
    refused(inclusive.to_string(), &extract(), &["\"Osl\"", "include their end"]);
}

#[test]
fn what_only_describes_an_answer_is_never_read_as_one() {
    let reply = json!({"input": "where is it", "output": "Sure, one moment.", "intent": "late"});
    assert_eq!(inferred(reply.to_string()), ["where is it => late"]);
    let whole = |input: &str, output: &str| json!({"instruction": "Sort it.", "input": input, "output": output, "text": format!("Sort it. {input} {output}")});
    assert_eq!(
        inferred(jsonl([whole("where is it", "late"), whole("it is bent", "broken")]))[0],
        "where is it => late"
    );
    let suggested = json!({"text": "where is it", "label.suggestion": "late", "label.suggestion.agent": "m"});
    refused(suggested.to_string(), &classify(), &["never annotated"]);
}
