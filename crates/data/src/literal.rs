//! A list or an object that is spelled in a cell: as JSON, or as Python and NumPy print one.

use std::iter::Peekable;
use std::str::Chars;

use serde_json::Value;

pub fn parse(spelled: &str) -> Option<Value> {
    let spelled = spelled.trim();
    if !spelled.starts_with(['[', '{']) && !spelled.starts_with("('") && !spelled.starts_with("(\"") {
        return None;
    }
    serde_json::from_str(spelled).ok().or_else(|| {
        let json = to_json(spelled)?;
        let set = || serde_json::from_str(&format!("[{}]", json.strip_prefix('{')?.strip_suffix('}')?)).ok();
        serde_json::from_str(&json).ok().or_else(set)
    })
}

/// A tuple becomes a list, as does a whole cell that is a set. NumPy puts no commas between a list's items, and wraps a nested one in `array(...)`.
fn to_json(python: &str) -> Option<String> {
    let python = python.replace(", dtype=object)", ")");
    let mut json = String::new();
    let mut characters = python.chars().peekable();
    // For each open parenthesis, whether it is a tuple's rather than a call's.
    let mut parentheses = Vec::new();
    while let Some(character) = characters.next() {
        match character {
            '\'' | '"' => put_value(&mut json, &Value::from(string(character, &mut characters)?).to_string()),
            '[' | '{' => put_value(&mut json, &character.to_string()),
            '(' => {
                parentheses.push(true);
                put_value(&mut json, "[");
            }
            ')' if parentheses.pop()? => json.push(']'),
            ']' | '}' | ':' => json.push(character),
            ')' | ',' => {}
            _ if character.is_whitespace() => {}
            _ => {
                let mut word = character.to_string();
                word.extend(std::iter::from_fn(|| {
                    characters.next_if(|next| next.is_alphanumeric() || "._-+".contains(*next))
                }));
                if (word == "array" || word.starts_with("np.")) && characters.next_if_eq(&'(').is_some() {
                    parentheses.push(false);
                } else {
                    put_value(&mut json, &constant(&word)?);
                }
            }
        }
    }
    Some(json)
}

fn put_value(json: &mut String, start: &str) {
    if !json.is_empty() && !json.ends_with(['[', '{', ':']) {
        json.push(',');
    }
    json.push_str(start);
}

fn constant(word: &str) -> Option<String> {
    match word {
        "True" | "False" => Some(word.to_lowercase()),
        "None" => Some("null".into()),
        _ => word
            .parse::<f64>()
            .ok()
            .filter(|number| number.is_finite())
            .map(|_| word.trim_end_matches('.').into()),
    }
}

/// Reads up to the closing `quote`.
fn string(quote: char, characters: &mut Peekable<Chars>) -> Option<String> {
    let mut text = String::new();
    loop {
        let character = characters.next()?;
        if character == quote {
            return Some(text);
        }
        if character != '\\' {
            text.push(character);
            continue;
        }
        let escape = characters.next()?;
        let mut code = |digits: usize| {
            char::from_u32(u32::from_str_radix(&characters.take(digits).collect::<String>(), 16).ok()?)
        };
        text.push(match escape {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'x' => code(2)?,
            'u' => code(4)?,
            'U' => code(8)?,
            other => other,
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_python_and_numpy_print_is_read_and_other_text_is_not() {
        for (spelled, expected) in [
            (r#"['a', "it's", 'x\xa0\'\n']"#, json!(["a", "it's", "x\u{a0}'\n"])),
            ("['a' 'b'\n 'c']", json!(["a", "b", "c"])),
            ("('a', 'b')", json!(["a", "b"])),
            ("{'a', 'b'}", json!(["a", "b"])),
            ("[0. 1. 0.]", json!([0, 1, 0])),
            ("{'entities': [(0, 4, 'city')], 'ok': True}", json!({"entities": [[0, 4, "city"]], "ok": true})),
            ("[np.int64(3), array(['x'], dtype=object)]", json!([3, ["x"]])),
        ] {
            assert_eq!(parse(spelled), Some(expected), "{spelled}");
        }
        for text in ["[deleted]", "['open", "[a, b]", "[1] and [2]", "(1, 2)", "[nan]", "[)"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
