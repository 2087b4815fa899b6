//! A task's `labels`, held against its rows.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::row::{Answer, Row};
use toolkit_runtime::schema::Schema;
use toolkit_store::log;
use toolkit_train::few_shot::names::{self, Descriptions};

#[derive(Serialize)]
pub struct ListedLabels {
    pub descriptions: Descriptions,
    /// Only for a message: the recipe's file, line and key.
    #[serde(skip)]
    pub place: String,
}

impl ListedLabels {
    /// Fails if the rows spell a listed label in another way, since the model would get both.
    pub fn check_spelling(&self, rows: &[Row]) -> Result<()> {
        let folded = |name: &str| name.trim().to_lowercase().replace([' ', '-'], "_");
        let listed: BTreeMap<String, &String> =
            self.descriptions.keys().map(|name| (folded(name), name)).collect();
        let schema = Schema::learn(rows);
        let mut unlisted = schema.names();
        // A joint task may list its labels alone, or its fields.
        let lists_any = |names: &[&str]| names.iter().any(|name| listed.contains_key(&folded(name)));
        if schema.kind() == Kind::Joint {
            let (labels, fields) = unlisted.split_at(schema.labels().len());
            unlisted =
                [labels, fields].into_iter().filter(|names| lists_any(names)).flatten().copied().collect();
        }
        unlisted.retain(|name| !self.descriptions.contains_key(*name));
        for name in &unlisted {
            if let Some(own) = listed.get(&folded(name)) {
                let message = format!("{}: it has `{own}`, and the rows have `{name}`", self.place);
                return Err(bad_input(message, "spell the two alike"));
            }
        }
        if let Some(first) = unlisted.first() {
            let count = unlisted.len();
            log::warn(format_args!(
                "{}: the rows have {count} that it does not list, such as `{first}`",
                self.place
            ));
        }
        Ok(())
    }

    /// Rows made of the names and descriptions of the labels that `train` lacks. `several` if a row has a list.
    pub fn missing_rows(&self, train: &[Row], several: bool) -> Result<Vec<Row>> {
        let present: BTreeSet<&str> =
            train.iter().flat_map(|row| row.answer.items()).map(|(name, _)| name).collect();
        let mut rows = Vec::new();
        for label in self.descriptions.keys().filter(|label| !present.contains(label.as_str())) {
            let own = self.rows_of(label, several);
            if own.is_empty() {
                let message = format!("{}: `{label}` has no rows, and its name says nothing", self.place);
                return Err(bad_input(
                    message,
                    format!("describe it, as in labels = {{ {label:?} = \"...\" }}"),
                ));
            }
            rows.extend(own);
        }
        Ok(rows)
    }

    pub fn all_rows(&self, several: bool) -> Vec<Row> {
        self.descriptions.keys().flat_map(|label| self.rows_of(label, several)).collect()
    }

    fn rows_of(&self, label: &str, several: bool) -> Vec<Row> {
        let mut rows = names::rows_of(label, &self.descriptions);
        for row in rows.iter_mut().filter(|_| several) {
            row.answer = Answer::Labels(vec![label.into()]);
        }
        rows
    }
}
