//! Takes out of a text what says nothing about its label: markup, comments, and the lines of a template.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pieces::MARKS;

/// Only HTML's own elements count as tags, so that `Vec<String>` and `<no subject>` stay.
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    let names = "a|abbr|article|aside|b|blockquote|body|br|caption|center|code|col|colgroup|dd|del|details|div|dl|dt|em|\
        figcaption|figure|font|footer|h[1-6]|head|header|hr|html|i|img|ins|kbd|li|link|main|mark|meta|nav|o:p|ol|p|pre|s|\
        section|small|span|strike|strong|sub|summary|sup|table|tbody|td|tfoot|th|thead|title|tr|tt|u|ul";
    let unseen = r"<script\b.*?</script\s*>|<style\b.*?</style\s*>|<!--.*?-->|<!doctype[^<>]*>";
    let tag = format!(r"</?({names})(\s+[\w:-]+\s*=[^<>]*)?\s*/?>");
    Regex::new(&format!("(?is){unseen}|{tag}")).expect("the pattern is valid")
});
const INLINE: &str = "a abbr b code del em font i ins kbd mark s small span strike strong sub sup tt u";

static COMMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s:<!--.*?-->)|(?m:^ *\[(?://|comment)\]: *(?:#|<>).*$)").expect("the pattern is valid")
});

/// Fewer rows cannot show that a line belongs to a template.
const FEWEST_ROWS: usize = 10;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Clean {
    /// Markdown's and HTML's comments.
    Comments,
    /// Tags, scripts and styles. Entities are decoded.
    Html,
    /// The lines that most training rows have.
    Boilerplate,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cleaning {
    #[serde(rename = "clean", default, skip_serializing_if = "BTreeSet::is_empty")]
    pub steps: BTreeSet<Clean>,
    /// Without the space around them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub boilerplate: BTreeSet<String>,
}

impl Cleaning {
    /// `texts` are the training rows'.
    pub fn learn(steps: &[Clean], texts: &[&str]) -> Self {
        let mut cleaning = Self { steps: steps.iter().copied().collect(), boilerplate: BTreeSet::new() };
        if !steps.contains(&Clean::Boilerplate) || texts.len() < FEWEST_ROWS {
            return cleaning;
        }
        let mut counts: HashMap<String, usize> = HashMap::new();
        for text in texts {
            let cleaned = cleaning.apply(text);
            // A piece of one line may be a column's value or a template's own words, which are no boilerplate.
            let pieces = cleaned.split(MARKS).filter(|piece| piece.trim().contains('\n'));
            let lines: HashSet<&str> = pieces.flat_map(str::lines).map(str::trim).collect();
            for line in lines.into_iter().filter(|line| !line.is_empty()) {
                *counts.entry(line.to_owned()).or_default() += 1;
            }
        }
        counts.retain(|_, count| 2 * *count > texts.len());
        cleaning.boilerplate = counts.into_keys().collect();
        cleaning
    }

    /// The steps that would change at least one in twenty of these texts.
    pub fn needed_by(texts: &[&str]) -> Vec<Clean> {
        let often =
            |has: &dyn Fn(&str) -> bool| 20 * texts.iter().filter(|text| has(text)).count() > texts.len();
        let has_tag = |text: &str| TAG.captures_iter(text).any(|found| found.get(1).is_some());
        let mut steps = Vec::new();
        if often(&|text| COMMENT.is_match(text)) {
            steps.push(Clean::Comments);
        }
        if often(&has_tag) {
            steps.push(Clean::Html);
        }
        steps.push(Clean::Boilerplate);
        if Self::learn(&steps, texts).boilerplate.is_empty() {
            steps.pop();
        }
        steps
    }

    /// Each of a row's texts is cleaned apart. A row that would be left empty stays as it is.
    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.steps.is_empty() {
            return text.into();
        }
        let mut marks = text.matches(MARKS);
        let mut cleaned = String::new();
        for piece in text.split(MARKS) {
            cleaned += &self.piece(piece);
            cleaned += marks.next().unwrap_or_default();
        }
        let is_empty = cleaned.chars().all(|c| c.is_whitespace() || MARKS.contains(&c));
        if is_empty { text.into() } else { cleaned.into() }
    }

    fn piece(&self, piece: &str) -> String {
        let mut text = piece.to_owned();
        if self.steps.contains(&Clean::Comments) {
            text = COMMENT.replace_all(&text, "").into_owned();
        }
        if self.steps.contains(&Clean::Html) {
            text = without_html(&text);
        }
        let has_boilerplate = text.lines().any(|line| self.boilerplate.contains(line.trim()));
        if text == piece && !has_boilerplate {
            return text;
        }
        let is_kept = |line: &&str| !line.trim().is_empty() && !self.boilerplate.contains(line.trim());
        text.lines().filter(is_kept).collect::<Vec<_>>().join("\n")
    }
}

fn without_html(text: &str) -> String {
    let replacement = |found: &regex::Captures| {
        let name = found.get(1).map_or("", |name| name.as_str());
        if INLINE.split(' ').any(|inline| inline.eq_ignore_ascii_case(name)) { "" } else { "\n" }
    };
    // An entity must not be able to spell a mark.
    html_escape::decode_html_entities(&TAG.replace_all(text, replacement)).replace(MARKS, "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::pieces::PAIR;

    #[test]
    fn markup_and_comments_go_and_what_only_looks_like_them_stays() {
        let cleaning = Cleaning::learn(&[Clean::Html, Clean::Comments], &[]);
        for (dirty, clean) in [
            ("<P class='a'>Tom &amp; <b>Ann</b>'s</P><style>p {}</style>lamp<br/>", "Tom & Ann's\nlamp"),
            ("<!-- say\nwhat broke -->\nit broke\n[//]: # (a hint)", "it broke"),
            ("Vec<String>, if a <b and c> d <!-- open", "Vec<String>, if a <b and c> d <!-- open"),
            ("<!-- nothing else -->", "<!-- nothing else -->"),
        ] {
            assert_eq!(cleaning.apply(dirty), clean);
        }
        assert_eq!(cleaning.apply(&format!("a <!--{PAIR}--> &#xfdd1;")), format!("a <!--{PAIR}--> \u{fffd}"));
    }

    #[test]
    fn only_lines_that_most_rows_have_are_boilerplate() {
        let heading = |number: usize| if number < 9 { "## Bug" } else { "## Idea" };
        let texts: Vec<String> =
            (0..18).map(|n| format!("Title{PAIR} I searched first \r\n{}\nnumber {n}", heading(n))).collect();
        let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
        assert_eq!(Cleaning::needed_by(&texts), [Clean::Boilerplate]);
        let cleaning = Cleaning::learn(&[Clean::Boilerplate], &texts);
        assert_eq!(cleaning.apply(texts[0]), format!("Title{PAIR}## Bug\nnumber 0"));
    }
}
