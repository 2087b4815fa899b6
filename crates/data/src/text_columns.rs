//! Which columns hold the text, and a record's text by them.

use anyhow::Result;
use serde_json::Value;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::text::rule::TextRule;

use crate::cells;
use crate::columns::{self, TEXT, TITLE};
use crate::notice::{self, quoted};
use crate::options::ReadOptions;
use crate::profile::Profile;
use crate::record::Record;

/// Columns that belong together, in the order in which they are read.
const PAIRS: [[&str; 2]; 12] = [
    ["premise", "hypothesis"],
    ["instruction", "input"],
    ["question", "sentence"],
    ["question", "passage"],
    ["question", "context"],
    ["question", "answer"],
    ["query", "passage"],
    ["query", "document"],
    ["claim", "evidence"],
    ["anchor", "positive"],
    ["prompt", "response"],
    ["context", "response"],
];
const NAME_THEM: &str =
    "name the text with `text` in the task, or with --text; to read several columns, name each";

/// The rule that is stated or was trained with, if the file has its columns, or else the one that its content shows.
/// `candidates` are the columns that are not known to hold the answer.
pub fn choose(
    file: &str,
    first: &Record,
    candidates: &[&Profile],
    options: &ReadOptions,
) -> Result<TextRule> {
    if let Some(rule) = known(options)? {
        return Ok(rule);
    }
    if let Some(Value::Object(texts)) = first.cells.get("texts")
        && !texts.is_empty()
    {
        return Ok(TextRule::of_columns(texts.keys().cloned().collect()));
    }
    let names: Vec<&str> = candidates.iter().map(|column| column.name).collect();
    let free: Vec<&Profile> = candidates
        .iter()
        .copied()
        .filter(|column| column.is_free_text() && !columns::is_bookkeeping(column.name))
        .collect();
    // An extractor's offsets count in one text.
    let several = if options.kind == Some(Kind::Classify) && options.other_parts.is_none() {
        pair(candidates).or(titled(candidates, &free))
    } else {
        None
    };
    // Beside free text, a usual name such as `query` may head a mere tag. doccano once called its text `data`.
    let is_outdone = |name: &&str| {
        let is_tag = |column: &&Profile| column.name == *name && !column.is_prose() && !column.holds_lists();
        !columns::is_named(name, "text") && !free.is_empty() && candidates.iter().any(is_tag)
    };
    let usual = columns::all_of(&names, TEXT).into_iter().find(|name| !is_outdone(name));
    let chosen = match (several, usual.or(free.iter().map(|column| column.name).find(|name| *name == "data")))
    {
        (Some(both), _) => both.to_vec(),
        (None, Some(usual)) => vec![usual],
        (None, None) => vec![wordiest(file, candidates, &free, options)?],
    };
    Ok(TextRule::of_columns(chosen.into_iter().map(str::to_owned).collect()))
}

/// The rule that is stated, or else that the model was trained with. Stated columns take the places of its own.
pub fn known(options: &ReadOptions) -> Result<Option<TextRule>> {
    let trained = options.trained.as_ref().map(|trained| trained.text_rule()).transpose()?;
    Ok(match (options.stated_text()?, trained) {
        (Some(stated), Some(mut trained))
            if options.template.is_none() && stated.columns.len() == trained.columns.len() =>
        {
            trained.columns = stated.columns;
            Some(trained)
        }
        (stated, trained) => stated.or(trained),
    })
}

/// Two columns whose names are a known pair, or differ only in a last 1 and 2, or a and b.
fn pair<'a>(candidates: &[&Profile<'a>]) -> Option<[&'a str; 2]> {
    let prose: Vec<&str> =
        candidates.iter().filter(|column| column.is_prose()).map(|column| column.name).collect();
    let numbered = prose.iter().find_map(|first| {
        let name = columns::folded(first);
        let endings = [("1", "2"), ("_a", "_b"), ("_left", "_right")];
        let second =
            endings.iter().find_map(|(one, two)| Some(format!("{}{two}", name.strip_suffix(one)?)))?;
        Some([*first, columns::find(&prose, &second)?]).filter(|_| name != "1")
    });
    let known =
        |[first, second]: &[&str; 2]| Some([columns::find(&prose, first)?, columns::find(&prose, second)?]);
    // Beside a column named `text`, such columns only describe it.
    numbered.or(PAIRS.iter().find_map(known)).filter(|_| columns::find(&prose, "text").is_none())
}

/// A title, and the one longer text below it.
fn titled<'a>(candidates: &[&Profile<'a>], free: &[&Profile<'a>]) -> Option<[&'a str; 2]> {
    let is_title = |column: &&&Profile| {
        let has_words =
            column.is_prose() || (column.words() >= column.filled.len() && !column.holds_labels());
        columns::ends_in(column.name, TITLE) && !columns::folded(column.name).starts_with("job") && has_words
    };
    let title = candidates.iter().find(is_title)?.name;
    let bodies: Vec<&str> = free.iter().map(|column| column.name).filter(|name| *name != title).collect();
    let named = columns::first_of(&bodies, TEXT).or(columns::find(&bodies, "description"));
    let body = named.or(bodies.first().copied().filter(|_| bodies.len() == 1))?;
    // A summary of a `text` is written afterwards, so new rows would lack it.
    Some([title, body]).filter(|_| !(columns::is_named(title, "summary") && columns::is_named(body, "text")))
}

fn wordiest<'a>(
    file: &str,
    all: &[&Profile<'a>],
    free: &[&Profile<'a>],
    options: &ReadOptions,
) -> Result<&'a str> {
    // A list of tokens has no words of its own.
    if let Some(tokens) = all.iter().find(|column| {
        free.is_empty()
            && !column.holds_spans()
            && column.share_is(8, |record, _| cells::tokens(record, column.name).is_some())
    }) && (options.kind == Some(Kind::Extract) || options.other_parts.is_some())
    {
        return Ok(tokens.name);
    }
    let mut ranked = if free.is_empty() { all.to_vec() } else { free.to_vec() };
    ranked.retain(|column| column.words() > 0);
    ranked.sort_by_cached_key(|column| std::cmp::Reverse(column.words()));
    let Some(first) = ranked.first() else {
        let names: Vec<&str> = all.iter().map(|column| column.name).collect();
        let message =
            format!("{file} has no `text`, nor another column of texts; it has: {}", names.join(", "));
        return Err(bad_input(message, NAME_THEM));
    };
    let rivals: Vec<&str> =
        ranked.iter().filter(|other| 3 * other.words() > first.words()).map(|other| other.name).collect();
    if rivals.len() > 1 && !free.is_empty() {
        let doubt = format!("{file}: the text could be in {}", quoted(&rivals));
        if !options.may_guess {
            return Err(bad_input(doubt, NAME_THEM));
        }
        notice::warn(format!("{doubt}; `{}` is taken; {NAME_THEM}", first.name));
    }
    Ok(first.name)
}

/// A row's text, and the columns that it was made of.
pub struct Text {
    pub joined: String,
    /// One for each column of the rule. Empty for a row that has only `text`.
    pub values: Vec<String>,
    /// The record's own name for the first.
    pub column: String,
}

/// A row may have its columns under `texts`, or have only `text`. `stated` columns must be there.
pub fn read(record: &mut Record, rule: &TextRule, options: &ReadOptions) -> Result<Text> {
    if let Some(Value::Object(texts)) = record.cells.get("texts").cloned() {
        record.cells.extend(texts);
    }
    let names = record.names();
    let may_be_cut = options.task_kind() == Some(Kind::Classify);
    let found: Vec<Option<&str>> = rule.columns.iter().map(|column| columns::find(&names, column)).collect();
    let is_stated = options.text.is_some() || options.template.is_some();
    // Where the columns are stated for a whole file, the file has been checked for them.
    let takes_plain = !is_stated || !rule.is_plain();
    let has_only_text = found.iter().flatten().all(|column| columns::is_named(column, "text"));
    if found.contains(&None)
        && has_only_text
        && takes_plain
        && let Some(column) = stand_in(record, options)
    {
        let joined =
            TextRule::of_columns(vec![column.into()]).join(&[cells::text(record, column)?], may_be_cut);
        return Ok(Text { joined, values: Vec::new(), column: column.into() });
    }
    let mut values = Vec::new();
    for (wanted, column) in rule.columns.iter().zip(&found) {
        values.push(match column {
            Some(column) if !rule.is_plain() && record.cells[*column].is_number() => {
                record.cells[*column].to_string()
            }
            Some(column) => cells::text(record, column)?,
            // JSON often leaves out a text that is empty. A row to answer must say so, since it may be a mistake.
            None if options.kind.is_some() && found.iter().any(Option::is_some) && !record.tabular => {
                String::new()
            }
            None => return Err(missing(wanted, &names, options)),
        });
    }
    let column = found.iter().flatten().next().map_or(String::new(), |column| (*column).into());
    Ok(Text { joined: rule.join(&values, may_be_cut), values, column })
}

/// The column that is read where the rule's are absent: `text`, or a list of tokens. Rows to train on may each take
/// another usual name.
fn stand_in<'a>(record: &'a Record, options: &ReadOptions) -> Option<&'a str> {
    let names = record.names();
    let tokens = || ["tokens", "words"].into_iter().find_map(|name| columns::find(&names, name));
    let usual = || columns::first_of(&names, TEXT).filter(|_| options.trained.is_none());
    columns::find(&names, "text")
        .or_else(usual)
        .or_else(|| tokens().filter(|column| cells::tokens(record, column).is_some()))
}

pub fn missing(wanted: &str, names: &[&str], options: &ReadOptions) -> anyhow::Error {
    if options.text.is_some() || options.template.is_some() || options.trained.is_none() {
        return bad_input(
            format!("the row has no `{wanted}`"),
            toolkit_runtime::error::suggest(wanted, names),
        );
    }
    let or_lines =
        if options.kind.is_none() { "; for one text a line with no header, pass --form lines" } else { "" };
    bad_input(
        format!("the row has no `{wanted}`, which the training rows have; it has {}", quoted(names)),
        format!("name the column to read in its place with --text{or_lines}"),
    )
}
