//! Which columns hold the answer.

use anyhow::Result;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::bad_input;

use crate::columns;
use crate::notice::{self, quoted};
use crate::options::{ColumnNames, ReadOptions};
use crate::profile::Profile;

const NAME_IT: &str = "name the answer's column with `label` in the task, or with --label";

#[derive(Clone, Debug, PartialEq)]
pub enum AnswerColumns {
    One(String),
    /// Each says whether the label of its name applies.
    Marks(Vec<String>),
    /// Each holds one field.
    Fields(Vec<String>),
}

impl AnswerColumns {
    pub fn names(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Marks(names) | Self::Fields(names) => names,
        }
    }

    pub fn describe(&self) -> String {
        let what = match self {
            Self::One(_) => "the answer is",
            Self::Marks(_) => "the labels are the columns",
            Self::Fields(_) => "the fields are the columns",
        };
        format!("{what} {}", quoted(self.names()))
    }
}

/// The columns that are stated, or that the model was trained with if the file has them.
pub fn known(names: &[&str], options: &ReadOptions) -> Option<AnswerColumns> {
    let stated = match (&options.fields, &options.label) {
        (Some(fields), _) => Some(AnswerColumns::Fields(fields.clone())),
        (None, Some(ColumnNames::Several(marks))) if marks.len() > 1 => {
            Some(AnswerColumns::Marks(marks.clone()))
        }
        (None, _) => options.stated_label().map(|label| AnswerColumns::One(label.into())),
    };
    let trained = options.trained.iter().flat_map(|trained| {
        let fields = trained.fields.clone().map(AnswerColumns::Fields);
        [
            fields,
            trained.label_columns.clone().map(AnswerColumns::Marks),
            trained.label.clone().map(AnswerColumns::One),
        ]
    });
    let is_there =
        |answer: &AnswerColumns| answer.names().iter().any(|name| columns::find(names, name).is_some());
    stated.or_else(|| trained.flatten().find(is_there))
}

/// The first usual name. If others could be meant, and it is not the plainest name of all, that is said.
pub fn usual(file: &str, all: &[&Profile], options: &ReadOptions) -> Option<AnswerColumns> {
    let names: Vec<&str> = all.iter().map(|column| column.name).collect();
    let mut found = columns::all_of(&names, columns::usual_answers(options.kind));
    let profile = |name: &str| all.iter().copied().find(|column| column.name == name);
    // A column of labels beside one of spans is not an extractor's answer, nor the reverse.
    let suits = |name: &&str| {
        profile(name).is_some_and(|column| column.holds_spans() == (options.kind == Some(Kind::Extract)))
    };
    // In a joint task, a column such as `tags` may be one field among others.
    let are_empty =
        |name: &&str| profile(name).is_some_and(|column| column.filled.is_empty() || column.holds_lists());
    let are_fields =
        options.other_parts.is_some() && options.kind == Some(Kind::Extract) && !found.iter().any(are_empty);
    if found.iter().any(suits) || are_fields {
        found.retain(suits);
    }
    let first = *found.first()?;
    // It may be one of several columns of 0 and 1.
    if profile(first).is_some_and(Profile::holds_marks) {
        let others = all.iter().filter(|column| column.holds_marks() && !found.contains(&column.name));
        let others: Vec<&str> = others.map(|column| column.name).collect();
        found.extend(others);
    }
    if found.len() > 1
        && !["label", "labels", "fields", "spans"].iter().any(|plain| columns::is_named(first, plain))
    {
        notice::warn(format!(
            "{file}: the answer could be in {}; `{first}` is taken; {NAME_IT}",
            quoted(&found)
        ));
    }
    Some(AnswerColumns::One(first.into()))
}

/// `candidates` are the columns but for the text's.
pub fn by_content(
    file: &str,
    candidates: &[&Profile],
    text: &str,
    options: &ReadOptions,
) -> Result<AnswerColumns> {
    let mut choices = if options.kind == Some(Kind::Extract) {
        of_an_extractor(candidates, text, options)
    } else {
        of_a_classifier(candidates, text)
    };
    if choices.is_empty() {
        return Err(none_found(file, candidates, options));
    }
    if choices.len() > 1 {
        let described = choices.iter().map(|choice| match choice {
            AnswerColumns::One(name) => format!("`{name}`"),
            several => format!("the columns {}", quoted(several.names())),
        });
        let doubt = format!("{file}: the answer could be {}", described.collect::<Vec<_>>().join(", or "));
        let help = format!("{NAME_IT}; for columns of 0 and 1, name each");
        if !options.may_guess {
            return Err(bad_input(doubt, help));
        }
        notice::warn(format!("{doubt}; the first is taken; {help}"));
    }
    let chosen = choices.remove(0);
    if choices.is_empty() && options.other_parts.is_none() {
        warn_of_rivals(file, &chosen, candidates, options);
    }
    Ok(chosen)
}

/// Names the `candidates` that could have been meant, though they are less likely.
pub fn warn_of_rivals(file: &str, chosen: &AnswerColumns, candidates: &[&Profile], options: &ReadOptions) {
    let is_rival = |column: &&Profile| {
        let suits =
            if options.kind == Some(Kind::Extract) { column.holds_spans() } else { column.holds_labels() };
        let may_be_meant =
            !columns::is_bookkeeping(column.name) || columns::ends_in(column.name, "score language lang");
        suits && may_be_meant && !chosen.names().iter().any(|name| name == column.name)
    };
    let rivals: Vec<&Profile> = candidates.iter().copied().filter(is_rival).collect();
    if !rivals.is_empty() {
        let taken = quoted(chosen.names());
        notice::warn(format!(
            "{file}: the answer is taken from {taken}, but could be in {}; {NAME_IT}",
            quoted(&owned(&rivals))
        ));
    }
}

fn owned(columns: &[&Profile]) -> Vec<String> {
    columns.iter().map(|column| column.name.to_owned()).collect()
}

fn of_an_extractor(candidates: &[&Profile], text: &str, options: &ReadOptions) -> Vec<AnswerColumns> {
    let (structured, plain): (Vec<&Profile>, Vec<&Profile>) = candidates
        .iter()
        .filter(|column| !column.name.is_empty() && !columns::ends_in(column.name, "meta metadata tokens"))
        .partition(|column| column.holds_spans());
    if !structured.is_empty() {
        return owned(&structured).into_iter().map(AnswerColumns::One).collect();
    }
    let typed = |column: &Profile| options.types.keys().find(|name| columns::is_named(column.name, name));
    let is_field = |column: &&Profile| {
        let is_choice =
            options.other_parts.is_some() && column.holds_labels() && !columns::is_bookkeeping(column.name);
        is_choice || column.quotes(text) || typed(column).is_some()
    };
    let name = |column: &Profile| typed(column).map_or(column.name, String::as_str).to_owned();
    let fields: Vec<String> = plain.into_iter().filter(is_field).map(name).collect();
    if fields.is_empty() { Vec::new() } else { vec![AnswerColumns::Fields(fields)] }
}

/// Names go before bare numbers and dates, and either before a column that only describes its row.
fn of_a_classifier(candidates: &[&Profile], text: &str) -> Vec<AnswerColumns> {
    let (describing, others): (Vec<&Profile>, Vec<&Profile>) = candidates
        .iter()
        .filter(|column| !column.name.is_empty())
        .partition(|column| columns::is_bookkeeping(column.name));
    // A label may be called anything, but a split or a number is none.
    let is_mark = |column: &&Profile| {
        column.holds_marks()
            && !column.name.is_empty()
            && !columns::ends_in(column.name, "id idx index split fold")
    };
    let mut marks: Vec<&Profile> = candidates.iter().copied().filter(is_mark).collect();
    if !others.iter().any(is_mark) {
        marks.clear();
    }
    let are_marks = marks.len() > 1;
    let could_be = |column: &&Profile| {
        column.holds_labels() && !column.quotes(text) && !(are_marks && column.holds_marks())
    };
    let (mut named, numbered): (Vec<&Profile>, Vec<&Profile>) =
        others.iter().copied().filter(could_be).partition(|column| column.has_letters());
    // A column that is seldom filled is a note.
    if named.iter().any(|column| !column.has_gaps()) {
        named.retain(|column| 2 * column.filled.len() > column.rows);
    }
    let each = |columns: &[&Profile]| owned(columns).into_iter().map(AnswerColumns::One).collect::<Vec<_>>();
    let mut choices = each(&named);
    if are_marks {
        choices.push(AnswerColumns::Marks(owned(&marks)));
    } else if named.is_empty() {
        choices = each(&numbered);
    } else {
        choices.extend(each(&marks).into_iter().filter(|mark| !each(&named).contains(mark)));
    }
    if choices.is_empty() {
        // In a table of two columns, the one that is not the text needs no other sign.
        let last_resort = match others[..] {
            [only] if !only.filled.is_empty() && !only.is_prose() && !only.holds_spans() => vec![only],
            _ => describing
                .into_iter()
                .filter(|column| column.holds_labels() && column.has_letters())
                .collect(),
        };
        choices = each(&last_resort);
    }
    choices
}

fn none_found(file: &str, candidates: &[&Profile], options: &ReadOptions) -> anyhow::Error {
    let (usual, or_fields) = match options.kind {
        Some(Kind::Extract) => ("fields", "; or name one column a field with `fields` or --fields"),
        _ => ("label", ""),
    };
    let others = if candidates.is_empty() { "none".into() } else { quoted(&owned(candidates)) };
    bad_input(
        format!(
            "{file} has no `{usual}`, nor another column that looks like answers; beside the text it has {others}"
        ),
        format!("{NAME_IT}{or_fields}; a table starts with its header"),
    )
}
