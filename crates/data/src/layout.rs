//! How one file's columns are read, settled from a sample of its records.

use anyhow::{Context, Result};
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::text::rule::TextRule;

use crate::answer_columns::{self, AnswerColumns};
use crate::notice::{self, quoted};
use crate::options::ReadOptions;
use crate::profile::{Profile, profiles};
use crate::record::Record;
use crate::{columns, text_columns};

#[derive(Clone)]
pub struct Layout {
    pub text: TextRule,
    pub answer: AnswerColumns,
    /// Whether every cell of the answer is a list, so that `[1]` is one too, and no label.
    pub spells_lists: bool,
    /// Whether the answer was found by what its columns hold, so that only their names would find it again.
    pub answer_is_inferred: bool,
    /// The slices' columns as this file spells them. Empty unless it has them all.
    pub slices: Vec<String>,
    pub left_out: Vec<String>,
}

impl Layout {
    /// `sample` is not empty. `likely_answers` are the only columns that the file's tool can have put one in, if known.
    pub fn of(
        file: &str,
        sample: &[&Record],
        likely_answers: &[String],
        options: &ReadOptions,
    ) -> Result<Self> {
        let all = profiles(sample);
        let names: Vec<&str> = all.iter().map(|column| column.name).collect();
        let is_among = |column: &Profile, names: &[String]| {
            names.iter().any(|name| name == column.name)
                || names.iter().any(|name| columns::is_named(column.name, name))
        };
        let other_parts = options.other_parts.as_deref().unwrap_or_default();
        let open: Vec<&Profile> = all.iter().filter(|column| !is_among(column, other_parts)).collect();
        let first_place = || sample[0].position.within(file);
        let likely =
            |answer: &AnswerColumns| likely_answers.is_empty() || likely_answers.contains(&answer.names()[0]);
        let named = answer_columns::known(&names, options)
            .or_else(|| answer_columns::usual(file, &open, options).filter(likely));

        let taken = named.as_ref().map_or(&[][..], AnswerColumns::names);
        let candidates: Vec<&Profile> =
            open.iter().copied().filter(|column| !is_among(column, taken)).collect();
        let text = text_columns::choose(file, sample[0], &candidates, options)?;
        let is_stated = options.text.is_some() || options.template.is_some();
        for column in text.columns.iter().filter(|_| is_stated && !sample[0].has("texts")) {
            columns::require(&names, column).with_context(first_place)?;
        }

        let could_answer = |column: &&Profile| {
            !is_among(column, &text.columns)
                && (likely_answers.is_empty() || is_among(column, likely_answers))
        };
        let candidates: Vec<&Profile> = open.iter().copied().filter(could_answer).collect();
        let answer_is_inferred = named.is_none();
        let answer = match (named, likely_answers) {
            (Some(answer), [_, _, ..]) if options.named_label().is_none() => {
                answer_columns::warn_of_rivals(file, &answer, &candidates, options);
                answer
            }
            (Some(answer), _) => answer,
            (None, [only]) => AnswerColumns::One(only.clone()),
            (None, _) => answer_columns::by_content(file, &candidates, &text.columns[0], options)?,
        };
        for column in answer.names() {
            columns::require(&names, column).with_context(first_place)?;
            if text.columns.iter().any(|text| columns::is_named(text, column)) {
                let message = format!("{}: `{column}` is both the text and the label", first_place());
                return Err(bad_input(message, "set `text` and `label` in the task"));
            }
        }
        let answers = all
            .iter()
            .find(|column| is_among(column, answer.names()))
            .filter(|_| matches!(answer, AnswerColumns::One(_)));
        if options.kind == Some(Kind::Classify)
            && let Some(column) = answers.filter(|column| column.holds_spans())
        {
            let message = format!(
                "{}: `{}` holds tags, spans or fields, and no label for a whole text",
                first_place(),
                column.name
            );
            return Err(bad_input(
                message,
                "set kind = \"extract\", or pass --kind extract; or name a column of labels",
            ));
        }

        let unused: Vec<&Profile> = all
            .iter()
            .filter(|column| {
                column.name != "texts"
                    && !is_among(column, &text.columns)
                    && !is_among(column, answer.names())
                    && !is_among(column, &options.slices)
            })
            .collect();
        // A joint task's label is read first, before it is known which columns are fields.
        if options.other_parts.is_none() || options.kind == Some(Kind::Extract) {
            warn_of_unread_text(file, &unused, &text);
        }
        // Tokens are read with the text that they make up.
        let is_named_apart = |column: &&&Profile| {
            let are_tokens =
                columns::first_of(&[column.name], columns::TOKEN).is_some() && column.holds_lists();
            !column.name.is_empty() && !are_tokens
        };
        let own_spelling = |slice: &String| columns::find(&names, slice).map(str::to_owned);
        let slices: Option<Vec<String>> = options.slices.iter().map(own_spelling).collect();
        Ok(Self {
            spells_lists: answers.is_some_and(Profile::holds_lists),
            left_out: unused.iter().filter(is_named_apart).map(|column| column.name.to_owned()).collect(),
            slices: slices.unwrap_or_default(),
            text,
            answer,
            answer_is_inferred,
        })
    }

    /// For the log.
    pub fn describe(&self) -> String {
        let how = if self.text.is_pair() { ", as a pair" } else { "" };
        format!("the text is {}{how}; {}", quoted(&self.text.columns), self.answer.describe())
    }
}

fn warn_of_unread_text(file: &str, unused: &[&Profile], text: &TextRule) {
    let is_unread = |column: &&&Profile| {
        column.is_free_text() && !columns::is_bookkeeping(column.name) && column.name != "text"
    };
    let unread: Vec<&str> = unused.iter().filter(is_unread).map(|column| column.name).collect();
    if !unread.is_empty() {
        notice::warn(format!(
            "{file}: there is free text in {} too, which is not read; to read it beside {}, name each with `text` or --text",
            quoted(&unread),
            quoted(&text.columns)
        ));
    }
}
