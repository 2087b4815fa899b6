//! A table of the recipe, for errors about its keys.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::Result;
use toml::Table;
use toolkit_store as store;

use super::source::Source;

pub struct Section<'a> {
    source: &'a Source,
    /// The keys that lead to it.
    path: Vec<String>,
    /// Absent if the recipe leaves the table out.
    written: Option<&'a Table>,
}

impl<'a> Section<'a> {
    pub fn root(source: &'a Source, written: &'a Table) -> Self {
        Self { source, path: Vec::new(), written: Some(written) }
    }

    pub fn inner(&self, key: &str) -> Self {
        let mut path = self.path.clone();
        path.push(key.to_owned());
        let written = self.written.and_then(|table| table.get(key)?.as_table());
        Self { source: self.source, path, written }
    }

    /// Names become folder names and parts of references.
    pub fn named(&self, name: &str) -> Result<Self> {
        self.require(store::is_name(name), name, "this cannot be a name", store::NAMES)?;
        Ok(self.inner(name))
    }

    pub fn written_keys(&self) -> BTreeSet<&'a str> {
        self.written.into_iter().flat_map(Table::keys).map(String::as_str).collect()
    }

    pub fn error(&self, key: &str, message: impl AsRef<str>, help: impl Into<String>) -> anyhow::Error {
        let keys: Vec<&str> = self.path.iter().map(String::as_str).chain([key]).collect();
        self.source.error(&keys, message, help)
    }

    /// The recipe's file, line and key.
    pub fn place(&self, key: &str) -> String {
        let keys: Vec<&str> = self.path.iter().map(String::as_str).chain([key]).collect();
        self.source.place(&keys)
    }

    pub fn require(
        &self,
        holds: bool,
        key: &str,
        message: impl AsRef<str>,
        help: impl Into<String>,
    ) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(key, message, help)) }
    }

    pub fn within(&self, key: &str, value: f64, range: RangeInclusive<f64>) -> Result<()> {
        let help = format!("give a value from {} to {}", range.start(), range.end());
        self.require(range.contains(&value), key, format!("{value} is out of range"), help)
    }

    pub fn within_if_set(&self, key: &str, value: Option<f64>, range: RangeInclusive<f64>) -> Result<()> {
        match value {
            Some(value) => self.within(key, value, range),
            None => Ok(()),
        }
    }

    pub fn positive(&self, key: &str, value: f64) -> Result<()> {
        let positive = value > 0.0 && value.is_finite();
        self.require(positive, key, format!("{value} is out of range"), "give a number above 0")
    }

    pub fn distinct<T: Ord>(&self, key: &str, items: &[T]) -> Result<()> {
        self.require(!items.is_empty(), key, "the list is empty", "name at least one, or remove the key")?;
        let distinct = items.iter().collect::<BTreeSet<_>>().len() == items.len();
        self.require(distinct, key, "the list holds the same entry twice", "name each once")
    }
}
