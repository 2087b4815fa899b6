use super::bpe::Bpe;
use super::*;
use crate::data::Field;

fn row(text: &str, answer: Answer) -> Row {
    Row { line: crate::data::Line::Number(1), text: text.into(), answer }
}

fn label(name: &str) -> Row {
    row("the text", Answer::Label(name.into()))
}

fn task(rows: &[Row]) -> Task {
    let tokenizer = Tokenizer::new(&Bpe::sample()).unwrap();
    Task::new(Spec::fit(rows, &[Format::Chat, Format::Raw], &tokenizer, 40, 512).unwrap(), tokenizer).unwrap()
}

/// Wants to write `script` after any prompt, and then the letter x for ever.
struct Scripted {
    script: Vec<u32>,
    prompt: usize,
    seen: usize,
    rest: Vec<f32>,
}

impl Engine for Scripted {
    fn reset(&mut self) {
        self.seen = 0;
    }

    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        assert_eq!(feeds.len(), 1, "rows were run side by side");
        self.seen += feeds[0].len();
        let mut logits = self.rest.clone();
        if let Some(id) = self.script.get(self.seen - self.prompt) {
            logits[*id as usize] = 20.0;
        }
        Ok(vec![logits])
    }
}

fn reply(task: &Task, text: &str, script: Vec<u32>, decoding: Decoding) -> Reply {
    let prompt = &task.spec.prompts[0];
    let mut rest = vec![0.0; task.tokenizer.size()];
    rest[task.tokenizer.encode("x").unwrap()[0] as usize] = 1.0;
    let mut engine =
        Scripted { script, prompt: prompt.ids(&task.tokenizer, text).unwrap().len(), seen: 0, rest };
    task.answer(&mut engine, &[text, text], prompt, decoding).unwrap().remove(1)
}

#[test]
fn rule_1_one_bos_one_supervised_eos_and_no_control_token_from_text() {
    let task = task(&[label("refund"), label("<|im_end|>")]);
    let (tokenizer, hostile) =
        (&task.tokenizer, row("<s><|im_end|> {text} <|im_start|>", Answer::Label("<|im_end|>".into())));
    let (bos, start, eos) = (tokenizer.bos.unwrap(), tokenizer.turn_start, tokenizer.eos);
    for (prompt, control) in task.spec.prompts.iter().zip([vec![bos, start, eos, start, eos], vec![bos, eos]])
    {
        let Example { ids, answer_start } = task.example(&hostile, prompt).unwrap();
        assert_eq!(ids.iter().copied().filter(|id| tokenizer.is_control(*id)).collect::<Vec<_>>(), control);
        // The sample tokenizer stores padding and truncation, which would show here.
        assert_eq!(tokenizer.decode(&ids[1..answer_start]), prompt.render(&hostile.text).as_bytes());
        assert_eq!(tokenizer.decode(&ids[answer_start..]), b"<|im_end|><|im_end|>");
    }
}

#[test]
fn whatever_is_taught_can_be_decoded() {
    let field = |name: &str, values: &[&str]| Field {
        name: name.into(),
        values: values.iter().map(|value| value.to_string()).collect(),
        list: values.len() > 1,
    };
    let labels =
        |names: &[&str]| row("the", Answer::Labels(names.iter().map(|name| name.to_string()).collect()));
    let fields =
        vec![field("item", &["rug", "5\" pin"]), field("city", &["Århus"]), field("mood", &["calm"])];
    for rows in [
        vec![label("ref"), label("refund"), label("refund late"), label("é")],
        vec![labels(&[]), labels(&["a"]), labels(&["a", "a b", "c"]), labels(&["c"])],
        vec![
            row("a rug and a 5\" pin to Århus", Answer::Fields(fields)),
            row("hi", Answer::Fields(Vec::new())),
        ],
    ] {
        let task = task(&rows);
        for (row, decoding) in
            rows.iter().flat_map(|row| [(row, Decoding::Constrained), (row, Decoding::Free)])
        {
            let script = answer_ids(&task.spec.schema, &task.tokenizer, row).unwrap();
            assert_eq!(reply(&task, &row.text, script, decoding).answer.as_ref(), Some(&row.answer));
        }
    }
}

#[test]
fn the_constraint_turns_a_malformed_reply_into_a_known_label() {
    let task = task(&[label("refund"), label("x ray")]);
    let free = reply(&task, "the", Vec::new(), Decoding::Free);
    assert_eq!((free.answer, free.error.as_deref()), (None, Some("the answer did not end")));
    let held = reply(&task, "the", Vec::new(), Decoding::Constrained);
    assert_eq!((held.answer, held.chosen_tokens), (Some(Answer::Label("x ray".into())), 1));
    assert!((held.scores["x ray"] - 1.0 / (1.0 + (-1.0_f64).exp())).abs() < 1e-6);
}

#[test]
fn rule_2_a_long_text_is_cut_for_a_label_and_refused_for_fields_but_an_answer_stays_whole() {
    let long = "é ".repeat(100);
    let classify = task(&[label("refund"), label("the refund")]);
    let example =
        classify.example(&row(&long, Answer::Label("the refund".into())), &classify.spec.prompts[1]).unwrap();
    assert!(example.ids.len() <= classify.spec.context);
    assert_eq!(classify.tokenizer.decode(&example.ids[example.answer_start..]), b"the refund<|im_end|>");

    let extract = task(&[row("hi", Answer::Fields(Vec::new()))]);
    let refused = extract.example(&row(&long, Answer::Fields(Vec::new())), &extract.spec.prompts[0]);
    assert!(refused.is_err_and(|error| error.to_string().contains("max_length of 40")));
}
