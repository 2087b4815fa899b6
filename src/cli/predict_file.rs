//! `predict --output`: a whole file on all cores, written out with its own columns and the answers'.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolkit_data::Unlabelled;
use toolkit_data::output::{AnsweredFile, Cells, Spool, field_column};
use toolkit_runtime::error::{Exit, bad_input, describe};
use toolkit_runtime::predictor::Predictor;
use toolkit_runtime::schema::Schema;
use toolkit_store::log;

use super::args::{Options, PredictArgs};
use super::output::present;
use crate::registry::Bundle;
use crate::registry::signature::Trust;
use crate::runtime;

/// For each worker. So many are in memory at a time.
const ROWS_TOGETHER: usize = 512;

#[derive(Serialize, Deserialize)]
struct Job {
    place: String,
    cells: Cells,
    /// Absent where the row has failed.
    text: Option<String>,
    answer: Cells,
}

/// The rows that got no answer.
struct Failures {
    count: usize,
    exit: Exit,
}

impl Failures {
    /// Returns the row's answer.
    fn note(&mut self, error: &anyhow::Error) -> Cells {
        if self.count == 0 {
            log::error(describe(error));
        }
        self.count += 1;
        self.exit = self.exit.max(Exit::of(error));
        Cells::from_iter([("error".into(), format!("{error:#}").into())])
    }
}

pub fn run(options: &Options, bundle: &Bundle, args: PredictArgs, output: &Path) -> Result<Exit> {
    if output.canonicalize().is_ok_and(|output| args.file.canonicalize().is_ok_and(|input| input == output)) {
        return Err(bad_input(format!("{} is the input too", output.display()), "write to another file"));
    }
    let columns = answer_columns(bundle.manifest.head.schema());
    let mut file = AnsweredFile::new(output, &columns.iter().map(String::as_str).collect::<Vec<_>>())?;
    let mut failures = Failures { count: 0, exit: Exit::Done };
    let read_options = bundle.read_options(args.read.into());
    let mut jobs = Spool::new()?;
    for read in read_options.unlabelled_with_cells(&args.file)? {
        let (cells, Unlabelled { place, text, .. }) = read.context("nothing was written")?;
        file.check_fits(jobs.length + 1, &cells).with_context(|| place.clone())?;
        let answer = text.as_ref().err().map(|error| failures.note(error)).unwrap_or_default();
        jobs.push(&Job { place, cells, text: text.ok(), answer })?;
    }
    let total = jobs.length;
    if total > 0 && failures.count == total {
        return Err(bad_input(
            format!("no row of {} can be read", args.file.display()),
            "nothing was written",
        ));
    }

    let workers = options.threads().min(toolkit_runtime::host::cores()).min(total.max(1));
    let mut predictors = load(bundle, &Trust::of(&args.trust.key)?, workers)?;
    let bar = log::bar("answering", total);
    let failures = Mutex::new(failures);
    let mut jobs = jobs.read()?;
    for _ in 0..total.div_ceil(ROWS_TOGETHER * workers) {
        let mut together: Vec<Job> = jobs.by_ref().take(ROWS_TOGETHER * workers).collect::<Result<_>>()?;
        answer_all(&mut predictors, &mut together, args.top, &failures, &bar);
        together.into_iter().try_for_each(|job| file.push(job.cells, job.answer))?;
    }
    file.finish(&args.file)?;
    drop(bar);
    let Failures { count, exit } = failures.into_inner().unwrap_or_else(PoisonError::into_inner);
    let failed =
        if count > 0 { format!("; {count} have an error in place of an answer") } else { String::new() };
    let json = json!({"path": output, "rows": total, "failed": count});
    present(options, &json, || format!("wrote {total} rows to {}{failed}\n", output.display()))?;
    Ok(exit)
}

fn answer_columns(schema: &Schema) -> Vec<String> {
    let mut columns = match schema {
        Schema::Label { .. } | Schema::Record { .. } => vec!["label".into()],
        Schema::Labels { .. } => vec!["labels".into()],
        Schema::Fields { .. } => Vec::new(),
    };
    columns.extend(schema.rules().iter().map(|rule| field_column(&rule.name, !schema.labels().is_empty())));
    columns.push("score".into());
    columns
}

/// Each for one thread: rows are small, so that does more than several threads for one row.
fn load(bundle: &Bundle, trust: &Trust, workers: usize) -> Result<Vec<Predictor>> {
    let mut predictors = vec![bundle.load(trust, 1)?];
    while predictors.len() < workers {
        let next =
            predictors[0].share().map_or_else(|| runtime::load(&bundle.path, &bundle.manifest, 1), Ok)?;
        predictors.push(next);
    }
    Ok(predictors)
}

fn answer_all(
    predictors: &mut [Predictor],
    jobs: &mut [Job],
    top: usize,
    failures: &Mutex<Failures>,
    bar: &ProgressBar,
) {
    let waiting = Mutex::new(jobs.iter_mut());
    let next = || waiting.lock().ok()?.next();
    let work = |predictor: &mut Predictor| {
        while let Some(job) = next() {
            if let Some(text) = &job.text {
                let answer = answer(predictor, text, top).with_context(|| job.place.clone());
                job.answer = answer.unwrap_or_else(|error| {
                    failures.lock().unwrap_or_else(PoisonError::into_inner).note(&error)
                });
            }
            bar.inc(1);
        }
    };
    std::thread::scope(|scope| {
        for predictor in predictors {
            scope.spawn(|| work(predictor));
        }
    });
}

/// An answer of several parts has the score of the least certain.
fn answer(predictor: &mut Predictor, text: &str, top: usize) -> Result<Cells> {
    let prediction = predictor.answered(text)?;
    let mut answer: Cells = serde_json::from_value(predictor.describe(text, &prediction, top)?)?;
    answer.entry("score").or_insert(Value::from(prediction.confidence));
    Ok(answer)
}
