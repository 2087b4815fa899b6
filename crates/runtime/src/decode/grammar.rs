//! The JSON that constrained decoding may write, as an automaton over bytes, so that it holds for any way of
//! cutting the answer into tokens. Every state that it can reach can still be completed.

use crate::schema::{FieldRule, Listed, Values, key, quoted};
use crate::text::offsets::{ends_word, starts_word};

/// The fields of a task, and one text to copy from.
pub struct Grammar<'a> {
    rules: &'a [FieldRule],
    /// `"name":` for each rule.
    keys: Vec<Vec<u8>>,
    /// Each rule's choices, in quotes.
    choices: Vec<Vec<Vec<u8>>>,
    /// The text as it would stand inside a JSON string.
    escaped: Vec<u8>,
    /// For each offset into `escaped`: the narrowest rule under which a value may start there, and end there.
    starts: Vec<Values>,
    ends: Vec<Values>,
}

#[derive(Clone)]
pub struct Cursor {
    pub state: State,
    /// The fields not yet written.
    open: Vec<usize>,
    field: usize,
    pub in_list: bool,
}

#[derive(Clone)]
pub enum State {
    Start,
    Key {
        typed: Vec<u8>,
        may_close: bool,
    },
    Value,
    /// The offsets that the value so far ends at; `None` before its first byte.
    Copying(Option<Vec<usize>>),
    /// Holds the bytes of an unfinished character or escape.
    Writing {
        partial: Vec<u8>,
        empty: bool,
    },
    /// Holds the bytes so far of a value from the field's list, with its opening quote.
    Choosing(Vec<u8>),
    AfterValue,
    Done,
}

impl<'a> Grammar<'a> {
    pub fn new(rules: &'a [FieldRule], text: &str) -> Self {
        let mut escaped = Vec::new();
        let mut starts = Vec::new();
        let mut ends = vec![Values::Free];
        let narrowest = |at_edge| if at_edge { Values::Words } else { Values::Characters };
        for (at, character) in text.char_indices() {
            let spelled = quoted(character.encode_utf8(&mut [0; 4]));
            escaped.extend(&spelled.as_bytes()[1..spelled.len() - 1]);
            starts.push(narrowest(starts_word(text, at)));
            starts.resize(escaped.len(), Values::Free);
            ends.resize(escaped.len(), Values::Free);
            ends.push(narrowest(ends_word(text, at + character.len_utf8())));
        }
        let keys = rules.iter().map(|rule| key(&rule.name).into_bytes()).collect();
        let spelled =
            |rule: &FieldRule| rule.choices.iter().map(|choice| quoted(choice).into_bytes()).collect();
        Self { rules, keys, choices: rules.iter().map(spelled).collect(), escaped, starts, ends }
    }

    pub fn start(&self) -> Cursor {
        let writable =
            |rule: &FieldRule| rule.values == Values::Free || self.starts.iter().any(|s| *s <= rule.values);
        let open = (0..self.rules.len()).filter(|field| writable(&self.rules[*field])).collect();
        Cursor { state: State::Start, open, field: 0, in_list: false }
    }

    /// Where `bytes` lead, if they are allowed.
    pub fn follow(&self, from: &Cursor, bytes: &[u8]) -> Option<Cursor> {
        let mut cursor = from.clone();
        for byte in bytes {
            let state = std::mem::replace(&mut cursor.state, State::Done);
            cursor.state = self.step(&mut cursor, state, *byte)?;
        }
        Some(cursor)
    }

    /// Where a key must come or has been begun: the fields that it can be, and how many of its bytes are written.
    pub fn keys_ahead(&self, cursor: &Cursor) -> Option<(Vec<usize>, usize)> {
        let State::Key { typed, may_close: false } = &cursor.state else { return None };
        let fields =
            cursor.open.iter().copied().filter(|field| self.keys[*field].starts_with(typed)).collect();
        Some((fields, typed.len()))
    }

    /// A short way to the end, for an answer that has run out of room.
    pub fn closing(&self, from: &Cursor) -> Vec<u8> {
        let mut cursor = from.clone();
        let mut bytes = Vec::new();
        while let Some((byte, next)) = self.closing_step(&cursor) {
            bytes.push(byte);
            cursor = next;
        }
        bytes
    }

    /// A byte that closes something, or else the lowest that is allowed, and where it leads.
    fn closing_step(&self, cursor: &Cursor) -> Option<(u8, Cursor)> {
        let mut candidates = b"\"]}".iter().copied().chain(0..=255);
        candidates.find_map(|byte| Some((byte, self.follow(cursor, &[byte])?)))
    }

    fn step(&self, cursor: &mut Cursor, state: State, byte: u8) -> Option<State> {
        let rule = self.rules.get(cursor.field);
        Some(match (state, byte) {
            (State::Start, b'{') => State::Key { typed: Vec::new(), may_close: true },
            (State::Key { may_close: true, .. }, b'}') => State::Done,
            (State::Key { mut typed, .. }, _) => {
                typed.push(byte);
                let at = cursor.open.iter().position(|field| self.keys[*field].starts_with(&typed))?;
                if self.keys[cursor.open[at]] != typed {
                    return Some(State::Key { typed, may_close: false });
                }
                cursor.field = cursor.open.remove(at);
                State::Value
            }
            (State::Value, b'[') if !cursor.in_list && rule?.list != Listed::Never => {
                cursor.in_list = true;
                State::Value
            }
            (State::Value, b'"') if cursor.in_list || rule?.list != Listed::Always => match rule?.values {
                _ if rule?.is_chosen() => State::Choosing(vec![byte]),
                Values::Free => State::Writing { partial: Vec::new(), empty: true },
                _ => State::Copying(None),
            },
            (State::Copying(so_far), _) => self.copy(so_far, rule?.values, byte)?,
            (State::Choosing(mut typed), _) => {
                typed.push(byte);
                let choice = self.choices[cursor.field].iter().find(|choice| choice.starts_with(&typed))?;
                if *choice == typed { State::AfterValue } else { State::Choosing(typed) }
            }
            (State::Writing { partial, empty }, b'"') if partial.is_empty() => {
                if empty {
                    return None;
                }
                State::AfterValue
            }
            (State::Writing { partial, .. }, _) => {
                State::Writing { partial: write(partial, byte)?, empty: false }
            }
            (State::AfterValue, b']') if cursor.in_list => {
                cursor.in_list = false;
                State::AfterValue
            }
            (State::AfterValue, b'}') if !cursor.in_list => State::Done,
            (State::AfterValue, b',') if cursor.in_list => State::Value,
            (State::AfterValue, b',') if !cursor.open.is_empty() => {
                State::Key { typed: Vec::new(), may_close: false }
            }
            _ => return None,
        })
    }

    fn copy(&self, so_far: Option<Vec<usize>>, values: Values, byte: u8) -> Option<State> {
        if byte == b'"' && so_far.iter().flatten().any(|at| self.ends[*at] <= values) {
            return Some(State::AfterValue);
        }
        let last_end = self.ends.iter().rposition(|end| *end <= values)?;
        let before =
            so_far.unwrap_or_else(|| (0..last_end).filter(|at| self.starts[*at] <= values).collect());
        let matching = before.into_iter().filter(|at| *at < last_end && self.escaped[*at] == byte);
        let offsets: Vec<usize> = matching.map(|at| at + 1).collect();
        if offsets.is_empty() { None } else { Some(State::Copying(Some(offsets))) }
    }
}

impl Cursor {
    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Done)
    }

    pub fn is_copying(&self) -> bool {
        matches!(self.state, State::Copying(_))
    }
}

/// Adds a byte to a free string, and returns what is still unfinished.
fn write(mut partial: Vec<u8>, byte: u8) -> Option<Vec<u8>> {
    partial.push(byte);
    let finished = match partial[..] {
        [0..0x20] => return None,
        [b'\\'] | [b'\\', b'u'] | [b'\\', b'u', b'0'] | [b'\\', b'u', b'0', b'0'] => false,
        [b'\\', b'u', b'0', b'0', b'0' | b'1'] => false,
        [b'\\', b'u', _, _, _, b'0'..=b'9' | b'a'..=b'f'] => true,
        [b'\\', b'"' | b'\\' | b'n' | b'r' | b't' | b'b' | b'f'] => true,
        [b'\\', ..] => return None,
        _ => match std::str::from_utf8(&partial) {
            Ok(_) => true,
            // The character is valid so far, and needs more bytes.
            Err(error) if error.error_len().is_none() => false,
            Err(_) => return None,
        },
    };
    Some(if finished { Vec::new() } else { partial })
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::schema::Schema;

    const TEXT: &str = "Send \"lamp\\2\" and a rug to São Paulo 🙂\n ";

    fn rules() -> Vec<FieldRule> {
        let rule = |name: &str, values, list| FieldRule { list, ..FieldRule::copied(name, values) };
        vec![
            rule("city", Values::Words, Listed::Never),
            rule("city2", Values::Characters, Listed::Always),
            rule("item", Values::Words, Listed::Several),
            rule("note", Values::Free, Listed::Never),
            FieldRule {
                choices: vec!["lo".into(), "lo\"w".into()],
                ..rule("risk", Values::Free, Listed::Never)
            },
        ]
    }

    #[test]
    fn only_known_fields_and_stretches_of_the_text_are_allowed() {
        let rules = rules();
        let grammar = Grammar::new(&rules, TEXT);
        let allowed =
            |json: &str| grammar.follow(&grammar.start(), json.as_bytes()).is_some_and(|end| end.is_done());
        for json in [
            "{}",
            r#"{"risk":"lo\"w"}"#,
            r#"{"item":["\"lamp\\2\"","rug"],"city":"São Paulo"}"#,
            r#"{"city2":["ão P"],"note":"any \"thing\"\u001f é"}"#,
        ] {
            assert!(allowed(json), "{json}");
        }
        for json in [
            r#"{"town":"São Paulo"}"#,
            r#"{"city":"Oslo"}"#,
            r#"{"risk":"low"}"#,
            r#"{"city":"São P"}"#,
            r#"{"city":""}"#,
            r#"{"city":["São"]}"#,
            r#"{"city2":"São"}"#,
            r#"{"city":"São","city":"Paulo"}"#,
            r#"{"city":"São",}"#,
        ] {
            assert!(!allowed(json), "{json}");
        }
    }

    #[test]
    fn every_walk_closes_to_a_valid_answer() {
        let rules = rules();
        let mut random = StdRng::seed_from_u64(0);
        let schema = Schema::Fields { fields: rules.clone() };
        for text in [TEXT, "", " "].into_iter().cycle().take(600) {
            let grammar = Grammar::new(&rules, text);
            let mut cursor = grammar.start();
            let mut json = Vec::new();
            for _ in 0..random.random_range(0..60) {
                let moves = (0..=255).filter_map(|byte| Some((byte, grammar.follow(&cursor, &[byte])?)));
                let Some((byte, next)) = moves.choose(&mut random) else { break };
                json.push(byte);
                cursor = next;
            }
            json.extend(grammar.closing(&cursor));
            let json = String::from_utf8(json).unwrap();
            let answer = schema.parse(&json).expect(&json);
            for (name, value) in answer.items() {
                if name != "note" && name != "risk" {
                    assert!(text.contains(value), "{json}");
                }
            }
        }
    }
}
