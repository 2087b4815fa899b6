//! The names that columns usually have.

use anyhow::Result;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::{bad_input, suggest};

use crate::options::{ColumnNames, ReadOptions};

/// In the order in which they are tried.
pub const TEXT: &str = "text sentence utterance query input message content body review prompt tokens words";
const LABEL: &str =
    "label labels category intent class target sentiment topic tags cats completion gold_label choice";
const EXTRACTED: &str = "fields spans entities slots ner_tags tags label labels completion ents";
/// What heads a longer text.
pub const TITLE: &str = "title subject headline heading summary betreff titel titre objet asunto título titulo \
    titolo oggetto assunto onderwerp";
/// What describes a row, and is seldom its text or its answer.
const BOOKKEEPING: &str = "id idx index uuid key ref url link date time timestamp created updated at by split \
    partition fold source lang language locale annotator author user username reviewer worker status version batch \
    score confidence prediction predicted suggestion";
pub const TOKEN: &str = "word token words tokens form wort mot palabra";
pub const TAG: &str = "tag tags ner ner_tag ner_tags label labels entity bio iob";

/// Case, and spaces against underscores, do not count.
pub fn folded(name: &str) -> String {
    name.trim_start_matches('\u{feff}').trim().to_lowercase().replace([' ', '-'], "_")
}

pub fn is_named(column: &str, wanted: &str) -> bool {
    folded(column) == folded(wanted)
}

/// Whether the name's last word is one of `words`, as in `created_at`, `Issue title` or `reviewTitle`.
pub fn ends_in(column: &str, words: &str) -> bool {
    let hump = column
        .as_bytes()
        .windows(2)
        .rposition(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    let name = folded(&column[hump.map_or(0, |at| at + 1)..]);
    let last = name.rsplit(['_', '.']).next().unwrap_or_default();
    words.split(' ').any(|word| word == last)
}

pub fn is_bookkeeping(column: &str) -> bool {
    let is_unnamed = column.is_empty() || column.starts_with("Unnamed: ");
    is_unnamed || column.starts_with('_') || ends_in(column, BOOKKEEPING)
}

/// A column's own spelling of a name.
pub fn find<'a>(names: &[&'a str], wanted: &str) -> Option<&'a str> {
    let exact = names.iter().find(|name| **name == wanted);
    exact.or_else(|| names.iter().find(|name| is_named(name, wanted))).copied()
}

pub fn require<'a>(names: &[&'a str], wanted: &str) -> Result<&'a str> {
    find(names, wanted).ok_or_else(|| bad_input(format!("the row has no `{wanted}`"), suggest(wanted, names)))
}

/// Those of the `usual` names that are there, in their order.
pub fn all_of<'a>(names: &[&'a str], usual: &str) -> Vec<&'a str> {
    usual.split(' ').filter_map(|wanted| find(names, wanted)).collect()
}

pub fn first_of<'a>(names: &[&'a str], usual: &str) -> Option<&'a str> {
    usual.split(' ').find_map(|wanted| find(names, wanted))
}

pub fn usual_answers(kind: Option<Kind>) -> &'static str {
    if kind == Some(Kind::Extract) { EXTRACTED } else { LABEL }
}

/// A text column that is named or usual.
pub fn text_among<'a>(names: &[&'a str], options: &ReadOptions) -> Option<&'a str> {
    if let Ok(Some(stated)) = options.stated_text() {
        return find(names, stated.columns.first()?);
    }
    let trained = options.trained.as_ref().and_then(|trained| find(names, &trained.text));
    trained.or_else(|| first_of(names, TEXT))
}

/// An answer's column that is named or usual.
pub fn answer_among<'a>(names: &[&'a str], options: &ReadOptions) -> Option<&'a str> {
    if let Some(stated) = options.fields.as_deref().or(options.label.as_ref().map(ColumnNames::all)) {
        return find(names, stated.first()?);
    }
    let trained = options.trained.as_ref().and_then(|trained| {
        let several = trained.fields.iter().chain(&trained.label_columns).flatten();
        several.chain(&trained.label).find_map(|name| find(names, name))
    });
    trained.or_else(|| first_of(names, usual_answers(options.kind)))
}

/// Whether they name a column of tokens and one of tags.
pub fn are_of_tokens(names: &[&str]) -> bool {
    first_of(names, TOKEN).is_some() && first_of(names, TAG).is_some()
}

/// Whether a row of cells names the columns that are needed.
pub fn are_enough(names: &[&str], options: &ReadOptions) -> bool {
    let has_answer = options.kind.is_none() || answer_among(names, options).is_some();
    (text_among(names, options).is_some() && has_answer)
        || names.contains(&"messages")
        || are_of_tokens(names)
}
