//! The constraint as a grammar for a stock llama.cpp server. It cannot tie a value to the request's text.

use crate::schema::{FieldRule, Listed, Schema, key, quoted};

/// The rules for a field's value.
const VALUE_RULES: &str = r#"list ::= "[" string ("," string)* "]"
string ::= "\"" ([^"\\\x00-\x1f] | "\\" ["\\bfnrt] | "\\u" [0-9a-f]{4})+ "\""
"#;

pub fn grammar(schema: &Schema) -> String {
    match schema {
        Schema::Label { labels } => {
            let label = any_of(labels.iter().map(|label| literal(label)));
            format!("root ::= {label}\n")
        }
        Schema::Labels { labels } => {
            let label = any_of(labels.iter().map(|label| literal(&quoted(label))));
            format!("root ::= \"[\" (label (\",\" label)*)? \"]\"\nlabel ::= {label}\n")
        }
        Schema::Fields { fields } | Schema::Record { fields, .. } => {
            let field = any_of(fields.iter().map(member));
            format!("root ::= \"{{\" (field (\",\" field)*)? \"}}\"\nfield ::= {field}\n{VALUE_RULES}")
        }
    }
}

fn any_of(choices: impl Iterator<Item = String>) -> String {
    choices.collect::<Vec<_>>().join(" | ")
}

fn member(rule: &FieldRule) -> String {
    let value = match rule.list {
        Listed::Never => "string",
        Listed::Several => "(string | list)",
        Listed::Always => "list",
    };
    format!("{} {value}", literal(&key(&rule.name)))
}

fn literal(text: &str) -> String {
    let escaped: String = text.chars().map(escape).collect();
    format!("\"{escaped}\"")
}

/// GBNF's literals take JSON's escapes, but for backspace and form feed.
fn escape(character: char) -> String {
    if matches!(character, '\u{8}' | '\u{c}') {
        return format!("\\x{:02x}", character as u8);
    }
    let json = quoted(&character.to_string());
    json[1..json.len() - 1].to_owned()
}
