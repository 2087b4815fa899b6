//! The one reader of labelled rows, for `inspect`, `init`, `prepare` and `score`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use toolkit_runtime::columns::{Columns, Kind};
use toolkit_runtime::error::{bad_input, suggest};
use toolkit_runtime::row::SetAside;
use toolkit_runtime::schema::Schema;
use toolkit_runtime::text::rule::TextRule;
use toolkit_runtime::typed::Types;

use crate::answer_columns::AnswerColumns;
use crate::answers::Given;
use crate::columns::is_named;
use crate::entries::{Collector, Entry, line, settle_offsets};
use crate::formats::{Openable, Source};
use crate::joint::{self, Part};
use crate::labelled::{Labelled, no_rows};
use crate::layout::Layout;
use crate::options::{ColumnNames, ReadOptions};
use crate::record::Record;
use crate::{importers, labels, notice};

/// The columns are chosen by this many of a file's first records.
pub const SAMPLE_ROWS: usize = 2000;

/// A task's rows, and how they were read.
pub struct Dataset {
    pub splits: Vec<Labelled>,
    /// What a bundle records, so that new files are read in the same way.
    pub columns: Columns,
    /// Each file, the first training file first.
    pub files: Vec<FileReading>,
}

/// How one file was read.
pub struct FileReading {
    pub name: String,
    /// Its format, and the tool that wrote it if that is known.
    pub form: String,
    pub left_out: Vec<String>,
    /// The settings that would have it read in this way with nothing inferred.
    pub settings: ReadOptions,
    pub(crate) layout: Layout,
    /// In a joint task, those of the fields and the spans.
    further: Vec<Layout>,
}

impl FileReading {
    pub fn text_columns(&self) -> &[String] {
        &self.layout.text.columns
    }

    pub fn answer_columns(&self) -> Vec<String> {
        std::iter::once(&self.layout)
            .chain(&self.further)
            .flat_map(|layout| layout.answer.names())
            .cloned()
            .collect()
    }

    /// What was chosen, and what was left out.
    pub fn describe(&self) -> String {
        let mut text = format!("{}: {}; {}", self.name, self.form, self.layout.describe());
        for layout in &self.further {
            text += &format!("; {}", layout.answer.describe());
        }
        if !self.left_out.is_empty() {
            text += &format!("; left out: {}", notice::quoted(&self.left_out));
        }
        text
    }
}

struct FileRows {
    reading: FileReading,
    entries: Vec<Entry>,
    model_labelled: BTreeMap<String, usize>,
    is_table: bool,
}

impl ReadOptions {
    /// `splits` has each split's files, training's first. What that shows about the columns holds for the others.
    pub fn read(&self, splits: &[Vec<PathBuf>]) -> Result<Dataset> {
        self.read_some(splits, usize::MAX)
    }

    pub fn read_file(&self, path: &Path) -> Result<Dataset> {
        self.read(&[vec![path.into()]])
    }

    /// Takes the first `most` records of each file.
    pub(crate) fn read_some(&self, splits: &[Vec<PathBuf>], most: usize) -> Result<Dataset> {
        let mut files: Vec<Vec<FileRows>> = Vec::new();
        let mut first: Option<Columns> = None;
        let types = self.field_types()?;
        for paths in splits {
            let mut split = Vec::new();
            for path in paths {
                let prefix =
                    (paths.len() > 1).then(|| path.file_name().unwrap_or_default().display().to_string());
                let file = if self.kind == Some(Kind::Joint) {
                    self.joint_rows(&Openable::repeatedly(path)?, prefix.as_deref(), first.as_ref(), most)?
                } else {
                    self.file_rows(&Openable::once(path), prefix.as_deref(), first.as_ref(), most)?
                };
                first.get_or_insert_with(|| self.columns(&file.reading, &types));
                split.push(file);
            }
            files.push(split);
        }
        let mut columns = first.context("a task has a training file")?;
        if matches!(self.kind, Some(Kind::Classify | Kind::Joint)) {
            let name = files[0][0].reading.name.clone();
            let entries = files.iter_mut().flatten().flat_map(|file| &mut file.entries);
            let mut answers: Vec<&mut Given> =
                entries.filter_map(|entry| entry.given.as_mut().ok()).collect();
            if let Some(separator) = labels::settle(&name, &mut answers, self)? {
                columns.label_separator = Some(separator);
            }
        }

        let mut dataset = Dataset { splits: Vec::new(), columns, files: Vec::new() };
        for split in files {
            let mut labelled =
                Labelled { is_table: split.iter().all(|file| file.is_table), ..Labelled::default() };
            for FileRows { mut reading, entries, model_labelled, .. } in split {
                for (model, rows) in model_labelled {
                    *labelled.model_labelled.entry(model).or_default() += rows;
                }
                labelled.add(&reading.name, entries, self, &types)?;
                reading.settings.label_separator.clone_from(&dataset.columns.label_separator);
                dataset.files.push(reading);
            }
            dataset.splits.push(labelled);
        }
        if self.kind != Some(Kind::Classify) {
            let schema = Schema::learn_typed(&dataset.splits[0].rows, &types.fields);
            self.check_types(&dataset.files[0].name, &schema)?;
            for split in &mut dataset.splits {
                schema.respell_choices(&mut split.rows);
            }
        }
        Ok(dataset)
    }

    fn check_types(&self, file: &str, schema: &Schema) -> Result<()> {
        let is_known = |name: &&String| {
            schema.rule(name).is_some() || self.fields.iter().flatten().any(|own| own == *name)
        };
        let Some(unknown) = self.types.keys().find(|name| !is_known(name)) else { return Ok(()) };
        let message = format!("{file}: `{unknown}` has a type, but no row has that field");
        Err(bad_input(message, suggest(unknown, schema.rules().iter().map(|rule| &rule.name))))
    }

    /// For a task that has no labelled file.
    pub fn stated_columns(&self) -> Result<Columns> {
        let text = self.stated_text()?.unwrap_or_else(|| TextRule::of_columns(vec!["text".into()]));
        Ok(self.columns_of(&text, self.field_types()?))
    }

    fn columns_of(&self, text: &TextRule, types: Types) -> Columns {
        Columns {
            kind: self.kind.unwrap_or(Kind::Classify),
            text: text.columns[0].clone(),
            texts: (!text.is_plain()).then(|| text.columns.clone()),
            template: self.template.clone(),
            label: self.stated_label().map(str::to_owned),
            label_columns: None,
            fields: None,
            label_separator: self.label_separator.clone(),
            tags: self.tags.clone(),
            offsets: self.offsets,
            spans: self.spans.clone(),
            types,
        }
    }

    /// A bundle names the answer's column only where the usual names would not find it.
    fn columns(&self, reading: &FileReading, types: &Types) -> Columns {
        let layout = &reading.layout;
        let mut columns = self.columns_of(&layout.text, types.clone());
        for further in &reading.further {
            match &further.answer {
                AnswerColumns::One(name) if further.answer_is_inferred => columns.spans = Some(name.clone()),
                AnswerColumns::Fields(names) => columns.fields = Some(names.clone()),
                AnswerColumns::One(_) | AnswerColumns::Marks(_) => {}
            }
        }
        match &layout.answer {
            AnswerColumns::One(name) if layout.answer_is_inferred => columns.label = Some(name.clone()),
            AnswerColumns::One(_) => {}
            AnswerColumns::Marks(names) => columns.label_columns = Some(names.clone()),
            AnswerColumns::Fields(names) => columns.fields = Some(names.clone()),
        }
        columns
    }

    /// As [`Self::file_rows`], with each row's label and its fields.
    fn joint_rows(
        &self,
        file: &Openable,
        prefix: Option<&str>,
        first: Option<&Columns>,
        most: usize,
    ) -> Result<FileRows> {
        let read = |part: Part, taken: &[String]| {
            part.options(self, taken).file_rows(
                file,
                prefix,
                first.map(|first| part.columns(first)).as_ref(),
                most,
            )
        };
        let mut rows = read(Part::Label, &[])?;
        for part in [Part::Fields, Part::Spans] {
            let reading = &mut rows.reading;
            let spans = self.spans.as_deref().or(self.trained.as_ref().and_then(|own| own.spans.as_deref()));
            let has_more_spans = reading.left_out.iter().any(|name| is_named(name, spans.unwrap_or("spans")));
            let names_both = self.spans.is_some() && self.fields.is_some();
            if part == Part::Spans && !has_more_spans && !names_both {
                break;
            }
            let FileRows { reading: further, entries, .. } = read(part, &reading.answer_columns())?;
            joint::merge(&reading.name, &mut rows.entries, entries)?;
            if let AnswerColumns::Fields(names) = &further.layout.answer {
                reading.settings.fields = Some(names.clone());
            }
            reading.settings.offsets = further.settings.offsets;
            reading.settings.kind = self.kind;
            reading.left_out.retain(|name| further.left_out.contains(name));
            reading.further.push(further.layout);
        }
        let reading = &rows.reading;
        if !reading.left_out.is_empty()
            || std::iter::once(&reading.layout).chain(&reading.further).any(|layout| self.leaves_open(layout))
        {
            notice::tell(reading.describe());
        }
        Ok(rows)
    }

    /// `first` is how the task's first file was read. `prefix` goes before each row's number.
    fn file_rows(
        &self,
        file: &Openable,
        prefix: Option<&str>,
        first: Option<&Columns>,
        most: usize,
    ) -> Result<FileRows> {
        let mut options = Self { trained: self.trained.clone().or(first.cloned()), ..self.clone() };
        let Source { name, mut form, records, settings } = file.open(&options)?;
        let mut records = records.take(most);
        let mut sample: Vec<Record> = records.by_ref().take(SAMPLE_ROWS).collect::<Result<_>>()?;
        let is_table = sample.first().is_some_and(|record| record.tabular);
        let importers = importers::detect(&sample, &options).with_context(|| name.clone())?;
        for record in &mut sample {
            importers.convert(record, &options).with_context(|| record.position.within(&name))?;
        }
        let usable: Vec<&Record> = sample.iter().filter(|record| record.skipped.is_none()).collect();
        let Some(example) = usable.first().copied().or(sample.first()) else {
            return Err(no_rows(&name, None));
        };
        if usable.is_empty() && sample.len() < SAMPLE_ROWS {
            let reason = example.skipped.clone().unwrap_or_default();
            return Err(no_rows(&name, Some(&SetAside { line: line(&example.position, prefix), reason })));
        }
        // Another split may have other usual names than training has, but not fewer texts.
        if self.trained.is_none()
            && first.is_some_and(|first| first.texts.is_none() && !example.has(&first.text))
        {
            options.trained = None;
        }
        let usable = if usable.is_empty() { sample.iter().collect() } else { usable };
        let layout = Layout::of(&name, &usable, &importers.likely_answers(), &options)?;
        if let Some(tool) = importers.tool() {
            form = format!("{tool}, as {form}");
        }

        let mut rows = Collector::new(&layout, &options, prefix);
        for record in sample {
            let place = record.position.clone();
            rows.add(record).with_context(|| place.within(&name))?;
        }
        for record in records {
            let mut record = record?;
            let place = record.position.clone();
            importers
                .convert(&mut record, &options)
                .and_then(|()| rows.add(record))
                .with_context(|| place.within(&name))?;
        }
        let Collector { mut entries, model_labelled, .. } = rows;
        let offsets = settle_offsets(&name, &mut entries, self.offsets.is_some())?;
        let settings = Self {
            offsets: self.offsets.or(offsets),
            ..self.stated_as(&layout, settings, importers.tool().is_some())
        };
        let reading = FileReading {
            name,
            form,
            left_out: layout.left_out.clone(),
            settings,
            layout,
            further: Vec::new(),
        };
        if self.other_parts.is_none() && (importers.tool().is_some() || self.leaves_open(&reading.layout)) {
            notice::tell(reading.describe());
        }
        Ok(FileRows { reading, entries, model_labelled, is_table })
    }

    /// Whether anything about the columns was chosen that a user could doubt.
    fn leaves_open(&self, layout: &Layout) -> bool {
        let is_obvious =
            |name: &String| ["text", "label", "labels", "fields", "spans"].contains(&name.as_str());
        let text_is_open =
            self.text.is_none() && self.template.is_none() && !layout.text.columns.iter().all(is_obvious);
        let is_stated = match layout.answer {
            AnswerColumns::Fields(_) => self.fields.is_some(),
            AnswerColumns::One(_) | AnswerColumns::Marks(_) => self.label.is_some(),
        };
        let answer_is_open = !is_stated && !layout.answer.names().iter().all(is_obvious);
        text_is_open || answer_is_open || self.may_guess
    }

    /// `found` is what the format inferred. A column that an importer has made cannot be named.
    fn stated_as(&self, layout: &Layout, found: Self, is_imported: bool) -> Self {
        let mut settings = Self {
            kind: self.kind,
            quotes: self.quotes.or(found.quotes),
            header: self.header.or(found.header),
            ..self.clone()
        };
        if settings.template.is_none() && !(is_imported && layout.text.columns == ["text"]) {
            settings.text = ColumnNames::of(layout.text.columns.clone());
        }
        match &layout.answer {
            AnswerColumns::One(_) if is_imported && !layout.answer_is_inferred => {}
            AnswerColumns::One(name) => {
                settings.label = settings.label.or(Some(ColumnNames::One(name.clone())))
            }
            AnswerColumns::Marks(names) => settings.label = ColumnNames::of(names.clone()),
            AnswerColumns::Fields(names) => settings.fields = Some(names.clone()),
        }
        settings
    }
}
