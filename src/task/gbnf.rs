//! The constraint as a grammar for a stock llama.cpp server. It cannot tie a value to the request's text.

use super::Schema;
use super::schema::{FieldRule, Listed, key, quoted};

pub fn grammar(schema: &Schema) -> String {
    // GBNF's literals take JSON's escapes, but for these two.
    let literal = |text: &str| {
        let escaped = text.chars().map(|c| match c {
            '\u{8}' | '\u{c}' => format!("\\x{:02x}", c as u8),
            _ => quoted(&c.to_string())[1..].strip_suffix('"').unwrap_or_default().to_owned(),
        });
        format!("\"{}\"", escaped.collect::<String>())
    };
    let any = |choices: Vec<String>| choices.join(" | ");
    match schema {
        Schema::Label { labels } => {
            format!("root ::= {}\n", any(labels.iter().map(|label| literal(label)).collect()))
        }
        Schema::Labels { labels } => format!(
            "root ::= \"[\" (label (\",\" label)*)? \"]\"\nlabel ::= {}\n",
            any(labels.iter().map(|label| literal(&quoted(label))).collect())
        ),
        Schema::Fields { fields } => {
            let member = |rule: &FieldRule| {
                let value = match rule.list {
                    Listed::Never => "string",
                    Listed::Several => "(string | list)",
                    Listed::Always => "list",
                };
                format!("{} {value}", literal(&key(&rule.name)))
            };
            format!(
                "root ::= \"{{\" (field (\",\" field)*)? \"}}\"\nfield ::= {}\n",
                any(fields.iter().map(member).collect())
            ) + r#"list ::= "[" string ("," string)* "]"
string ::= "\"" ([^"\\\x00-\x1f] | "\\" ["\\bfnrt] | "\\u" [0-9a-f]{4})+ "\""
"#
        }
    }
}
