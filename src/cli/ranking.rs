//! `audit` and `suggest`: the rows that most deserve a person's time.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anyhow::Result;
use ndarray::s;
use serde_json::{Value, json};
use toolkit_data::output::{AnsweredFile, Cells};
use toolkit_runtime::columns::{Columns, Kind};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::row::{Answer, Row, folded};
use toolkit_runtime::schema::Schema;
use toolkit_store::log;
use toolkit_train::device;
use toolkit_train::few_shot::names;
use toolkit_train::frozen::logistic::Labelled;
use toolkit_train::frozen::suggest::Known;
use toolkit_train::frozen::{audit, embedding, suggest};
use toolkit_train::options::{DeviceChoice, Precision};

use super::args::Options;
use super::label_args::{AuditArgs, RankingArgs, SuggestArgs};
use super::output::{present, print};
use super::texts::{Text, Texts};
use crate::phase::TaskReader;
use crate::recipe::Recipe;

/// Finding neighbours grows with the square.
const MOST_POOL: usize = 50_000;
/// Of texts times labels, for each of which a probability is in memory.
const MOST_PROBABILITIES: usize = 200_000_000;
const FEWEST_AUDITED: usize = 10;

pub fn audit(options: &Options, args: &AuditArgs) -> Result<()> {
    let recipe = Recipe::load(&options.recipe, &[])?;
    let reader = TaskReader::new(&recipe, &args.task, &options.artifacts)?;
    let output = Output::new(&args.ranking)?;
    let rows = reader.rows()?.train.rows;
    if rows.len() < FEWEST_AUDITED {
        let message =
            format!("`{}` has {} training rows, and an audit needs {FEWEST_AUDITED}", args.task, rows.len());
        return Err(bad_input(message, "name more in `train`"));
    }
    let mut findings = match Schema::learn(&rows) {
        Schema::Label { labels } => {
            let texts: Vec<&str> = rows.iter().map(|row| row.text.as_str()).collect();
            audit::by_embeddings(&rows, &embed(&reader, &args.ranking, &texts, labels.len())?)
        }
        _ => audit::by_baseline(&rows),
    };
    let differs = |finding: &&audit::Finding| finding.suggested.items() != rows[finding.row].answer.items();
    let differing = findings.iter().filter(differs).count();
    log::info(format_args!(
        "{differing} of {} rows would get another answer; the most doubtful come first",
        rows.len()
    ));
    findings.truncate(args.count.unwrap_or(usize::MAX));
    let lines = findings.into_iter().map(|finding| {
        let row = &rows[finding.row];
        let (key, given) = spelled(&row.answer, &row.text);
        let (_, suggested) = spelled(&finding.suggested, &row.text);
        let doubt = (finding.doubt * 1e6).round() / 1e6;
        json!({"line": row.line, "text": row.shown_text(), key: given, "suggested": suggested, "doubt": doubt})
    });
    output.write(options, lines)
}

/// The key that a labelled row has the answer under, and the answer.
fn spelled(answer: &Answer, text: &str) -> (String, Value) {
    let Value::Object(mut members) = answer.to_json(text) else { return Default::default() };
    if let Answer::Record { .. } = answer {
        members.shift_remove("spans");
        return ("record".into(), members.into());
    }
    members.into_iter().next().unwrap_or_default()
}

pub fn suggest(options: &Options, args: SuggestArgs) -> Result<()> {
    let recipe = Recipe::load(&options.recipe, &[])?;
    let reader = TaskReader::new(&recipe, &args.task, &options.artifacts)?;
    let output = Output::new(&args.ranking)?;
    let task = reader.rows()?;
    let texts = Texts::read(&args.file, args.read.into(), &task.columns)?;
    let labelled = task.held_out.iter().chain([&task.train]).flat_map(|part| &part.rows);
    let pool = pool(&texts.rows, labelled.map(Row::folded).collect());

    let mut rows = task.train.rows;
    let own_rows = rows.len();
    let mut labels = BTreeSet::new();
    if task.columns.kind == Kind::Classify && matches!(Schema::learn(&rows), Schema::Label { .. }) {
        let descriptions = reader.settings().descriptions().unwrap_or_default();
        labels.extend(
            Schema::learn(&rows).names().into_iter().map(String::from).chain(descriptions.keys().cloned()),
        );
        rows.extend(labels.iter().flat_map(|label| names::rows_of(label, &descriptions)));
    }
    let labels: Vec<String> = labels.into_iter().collect();
    let with_class = |(number, row): (usize, &Row)| match &row.answer {
        Answer::Label(label) => Some(Labelled::new(number, labels.binary_search(label).ok()?)),
        _ => None,
    };
    let labelled: Vec<Labelled> = rows.iter().enumerate().filter_map(with_class).collect();
    let all: Vec<&str> =
        rows.iter().map(|row| &*row.text).chain(pool.iter().map(|text| &*text.joined)).collect();
    let vectors = embed(&reader, &args.ranking, &all, labels.len())?;
    let known = Known { vectors: &vectors, texts: own_rows, labelled: &labelled, classes: labels.len() };
    let picks = suggest::pick(&vectors.slice(s![rows.len().., ..]).to_owned(), &known, args.count);
    log::info(format_args!("picked {} of the {} texts that have no label yet", picks.len(), pool.len()));

    let blank = if args.ranking.output.is_some() { columns_to_fill_in(&task.columns) } else { Vec::new() };
    let lines = picks.into_iter().map(|pick| {
        let Text { line, cells, .. } = pool[pick.text];
        let mut row =
            Value::from([("line".into(), json!(line))].into_iter().chain(cells.clone()).collect::<Cells>());
        for column in &blank {
            row[column] = Value::Null;
        }
        if let Some(class) = pick.guess {
            row["suggested"] = labels[class].as_str().into();
        }
        row
    });
    output.write(options, lines)
}

/// None for spans, which are not typed into a sheet.
fn columns_to_fill_in(columns: &Columns) -> Vec<String> {
    let label = (columns.kind != Kind::Extract).then(|| columns.label.clone().unwrap_or("label".into()));
    let labels = columns.label_columns.clone().unwrap_or(Vec::from_iter(label));
    [labels, columns.fields.clone().unwrap_or_default()].concat()
}

/// One of each text that is not among those `seen`, or a sample of them.
fn pool(texts: &[Text], mut seen: HashSet<String>) -> Vec<&Text> {
    let mut pool: Vec<&Text> = texts.iter().filter(|text| seen.insert(folded(&text.joined))).collect();
    if pool.len() > MOST_POOL {
        log::info(format_args!("the choice is made among {MOST_POOL} of the {} texts", pool.len()));
        pool.sort_by_cached_key(|text| Digest::of(&text.joined));
        pool.truncate(MOST_POOL);
    }
    pool
}

fn embed(reader: &TaskReader, args: &RankingArgs, texts: &[&str], labels: usize) -> Result<Matrix> {
    if texts.len().saturating_mul(labels) > MOST_PROBABILITIES {
        let message =
            format!("{} texts times {labels} labels are over the limit of {MOST_PROBABILITIES}", texts.len());
        return Err(bad_input(message, "take the rows in parts"));
    }
    let base = reader.encoder(args.base.as_deref(), texts)?;
    log::info(format_args!("embedding {} texts with {}", texts.len(), base.name));
    embedding::of_base(base, texts, &device::choose(DeviceChoice::Auto, Precision::Auto)?)
}

/// A file, or else standard output.
struct Output<'a>(Option<(AnsweredFile, &'a Path)>);

impl<'a> Output<'a> {
    /// Fails before any work is done. The file may hold a person's labels by now.
    fn new(args: &'a RankingArgs) -> Result<Self> {
        let Some(path) = &args.output else { return Ok(Self(None)) };
        if path.metadata().is_ok_and(|file| file.len() > 0) {
            return Err(bad_input(
                format!("{} is already there", path.display()),
                "remove it, or name another file",
            ));
        }
        Ok(Self(Some((AnsweredFile::new(path, &[])?, path))))
    }

    fn write(self, options: &Options, rows: impl Iterator<Item = Value>) -> Result<()> {
        let Some((mut file, path)) = self.0 else {
            return print(&rows.map(|row| format!("{row}\n")).collect::<String>()).map(drop);
        };
        let mut count = 0;
        for row in rows {
            count += 1;
            let cells: Cells = serde_json::from_value(row)?;
            file.check_fits(count, &cells)?;
            file.push(cells, Cells::new())?;
        }
        file.finish(path)?;
        present(options, &json!({"path": path, "rows": count}), || {
            format!("wrote {count} rows to {}\n", path.display())
        })
    }
}
