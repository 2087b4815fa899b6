//! How a row's text columns become the text that a model reads.

use anyhow::Result;

use crate::error::bad_input;
use crate::text::pieces::{BOUNDARY, PAIR, without_marks};

#[derive(Clone, Debug, PartialEq)]
pub struct TextRule {
    pub columns: Vec<String>,
    template: Option<Vec<Part>>,
}

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Literal(String),
    /// An index into the columns.
    Column(usize),
}

impl TextRule {
    pub fn of_columns(columns: Vec<String>) -> Self {
        Self { columns, template: None }
    }

    /// `{NAME}` stands for a column, and `{{` and `}}` for braces.
    pub fn of_template(template: &str) -> Result<Self> {
        let fault = |what: &str| {
            bad_input(
                format!("the template {what}"),
                "write a column as {NAME}, and a brace itself as {{ or }}",
            )
        };
        let mut columns: Vec<String> = Vec::new();
        let mut parts = Vec::new();
        let mut literal = String::new();
        let mut rest = template;
        while let Some(at) = rest.find(['{', '}']) {
            literal += &without_marks(&rest[..at]);
            rest = &rest[at..];
            if rest.starts_with("{{") || rest.starts_with("}}") {
                literal += &rest[..1];
                rest = &rest[2..];
                continue;
            }
            let named = rest.strip_prefix('{').and_then(|open| open.split_once('}'));
            let Some((name, later)) = named.filter(|(name, _)| !name.is_empty() && !name.contains('{'))
            else {
                return Err(fault("has a brace that names no column"));
            };
            if !columns.iter().any(|column| column == name) {
                columns.push(name.into());
            }
            parts.push(Part::Literal(std::mem::take(&mut literal)));
            parts.extend(columns.iter().position(|column| column == name).map(Part::Column));
            rest = later;
        }
        parts.push(Part::Literal(literal + &without_marks(rest)));
        if columns.is_empty() {
            return Err(fault("names no column"));
        }
        Ok(Self { columns, template: Some(parts) })
    }

    /// Whether the text is one column as it stands.
    pub fn is_plain(&self) -> bool {
        self.columns.len() == 1 && self.template.is_none()
    }

    /// Whether a classifier reads the columns as a pair.
    pub fn is_pair(&self) -> bool {
        self.columns.len() == 2 && self.template.is_none()
    }

    /// `values` has one text for each column. Without a template, each takes a line. `may_be_cut` marks the pieces
    /// for a classifier; an extractor reads all of a text, and its offsets count in it. Blank values give "".
    pub fn join(&self, values: &[String], may_be_cut: bool) -> String {
        let values: Vec<_> = values.iter().map(|value| without_marks(value)).collect();
        if self.is_plain() {
            return values.concat();
        }
        if values.iter().all(|value| value.trim().is_empty()) {
            return String::new();
        }
        let boundary = if may_be_cut { BOUNDARY.to_string() } else { String::new() };
        let Some(template) = &self.template else {
            let between = if may_be_cut && self.is_pair() {
                PAIR.to_string()
            } else {
                format!("{boundary}\n{boundary}")
            };
            return values.join(&between);
        };
        let pieces = template.iter().map(|part| match part {
            Part::Literal(text) => text.as_str(),
            Part::Column(column) => &values[*column],
        });
        pieces.collect::<Vec<_>>().join(&boundary)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::pieces::shown;

    #[test]
    fn a_template_names_its_columns_and_a_value_is_never_read_as_part_of_it() {
        let rule = TextRule::of_template("{{{a b}}}: {c}\n{a b}").unwrap();
        assert_eq!(rule.columns, ["a b", "c"]);
        let values = ["{c}".to_owned(), format!("x{PAIR}")];
        assert_eq!(rule.join(&values, false), "{{c}}: x\u{fffd}\n{c}");
        assert_eq!(shown(&rule.join(&values, true)), rule.join(&values, false));
        assert_eq!(rule.join(&[" ".into(), String::new()], true), "");
        for broken in ["{a", "a}", "{}", "{a{b}", "plain"] {
            assert!(TextRule::of_template(broken).is_err(), "{broken}");
        }
    }
}
