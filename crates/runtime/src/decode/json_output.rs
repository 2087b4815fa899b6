//! The JSON that is given out, field by field. A model that has begun a field must finish it with some stretch of
//! the text, even where none fits. Such a value is left out here.

use super::grammar::{Cursor, Grammar, State};

/// A copied value stays if it is at least this likely among the values allowed.
const MIN_PROBABILITY: f64 = 0.5;

#[derive(Default)]
pub struct JsonOutput {
    /// The finished fields. It only grows, so it can be streamed.
    pub said: Vec<u8>,
    /// The field that is being written.
    field: Vec<u8>,
    /// Where in `field` the last value starts.
    value_start: usize,
    /// The last value's probability so far, among the values allowed.
    probability: f64,
}

impl JsonOutput {
    /// `bytes` follow `from` in the grammar, and had `share` of the probability of all that could.
    pub fn read(&mut self, grammar: &Grammar, from: &Cursor, bytes: &[u8], share: f64) {
        self.probability *= share;
        let mut before = from.clone();
        for &byte in bytes {
            let Some(after) = grammar.follow(&before, &[byte]) else { return };
            match (&before.state, &after.state) {
                (State::Start, _) | (_, State::Done) => self.said.push(byte),
                (State::AfterValue, State::Key { .. }) => {}
                (State::AfterValue, State::Value) if self.field.ends_with(b"[") => {}
                (State::Copying(_), State::AfterValue) if self.probability < MIN_PROBABILITY => {
                    self.field.truncate(self.value_start);
                    self.field.pop_if(|last| *last == b',');
                }
                _ => self.field.push(byte),
            }
            if matches!(after.state, State::Value) {
                self.value_start = self.field.len();
                self.probability = 1.0;
            }
            if matches!(after.state, State::AfterValue) && !after.in_list {
                self.end_field();
            }
            before = after;
        }
    }

    fn end_field(&mut self) {
        let field = std::mem::take(&mut self.field);
        let has_no_value = field.ends_with(b":") || field.ends_with(b"[]");
        if has_no_value {
            return;
        }
        // The first byte is the opening brace.
        if self.said.len() > 1 {
            self.said.push(b',');
        }
        self.said.extend(field);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::{FieldRule, Values};

    #[test]
    fn a_doubted_value_goes_with_its_comma_and_an_emptied_field_with_its_key() {
        let rule = |name: &str, values| FieldRule::copied(name, values);
        let rules = [rule("a", Values::Words), rule("b", Values::Words), rule("note", Values::Free)];
        let grammar = Grammar::new(&rules, "sure X, [");
        // Each X is doubted.
        for (written, said) in [
            ("{}", "{}"),
            (r#"{"a":"X"}"#, "{}"),
            (r#"{"a":"X","b":"sure"}"#, r#"{"b":"sure"}"#),
            (r#"{"a":"[","b":"X,"}"#, r#"{"a":"["}"#),
            (r#"{"a":["X","X","sure","X","[","X"]}"#, r#"{"a":["sure","["]}"#),
            (r#"{"a":"sure","b":["X","X"],"note":"X"}"#, r#"{"a":"sure","note":"X"}"#),
        ] {
            let mut output = JsonOutput::default();
            let mut cursor = grammar.start();
            for byte in written.bytes() {
                let share = if byte == b'X' { 0.4 } else { 0.99 };
                output.read(&grammar, &cursor, &[byte], share);
                cursor = grammar.follow(&cursor, &[byte]).unwrap();
                assert!(said.as_bytes().starts_with(&output.said), "{written}");
            }
            assert_eq!(output.said, said.as_bytes());
        }
    }
}
