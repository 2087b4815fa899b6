//! `--fallback`: a large model answers where ours abstains.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Map, Value};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use toolkit_data::LABELLED_BY;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::row::Answer;
use toolkit_runtime::schema::Schema;
use toolkit_store::log;

use super::served::Served;
use crate::label::{Endpoint, Labeller, Question};
use crate::registry::Bundle;

/// Requests to the large model at a time.
const CONCURRENCY: usize = 16;
const TOO_LATE: &str = "it took too long";

pub struct Fallback {
    endpoint: Arc<Endpoint>,
    pub model: String,
    parameters: Map<String, Value>,
    log: Option<File>,
    turns: Arc<Semaphore>,
    last_failure: Mutex<String>,
}

impl Fallback {
    pub fn new(
        endpoint: Endpoint,
        model: Option<String>,
        parameters: Map<String, Value>,
        log: Option<&Path>,
        bundle: &Bundle,
    ) -> Result<Self> {
        let manifest = &bundle.manifest;
        if !matches!(manifest.head.schema(), Schema::Label { .. }) {
            let message = format!("{} cannot abstain, so no row would reach the fallback", manifest.name);
            return Err(bad_input(
                message,
                "serve a model that gives one label a row, or leave --fallback out",
            ));
        }
        if manifest.head.abstain().is_none() && manifest.abstain_novelty.is_none() {
            log::warn(format_args!(
                "{} has no `abstain`, so none of its rows will reach the fallback",
                manifest.name
            ));
        }
        let open = |path: &Path| {
            let opened = File::options().create(true).append(true).open(path);
            opened.map_err(|error| {
                bad_input(format!("cannot open {}: {error}", path.display()), "name another log")
            })
        };
        Ok(Self {
            model: model.map_or_else(|| only_model(&endpoint, bundle), Ok)?,
            endpoint: Arc::new(endpoint),
            parameters,
            log: log.map(open).transpose()?,
            turns: Arc::new(Semaphore::new(CONCURRENCY)),
            last_failure: Mutex::default(),
        })
    }

    /// The large model's label among those of `served`. `row` has the text as a training row would, for the log.
    pub async fn label(
        &self,
        served: &Served,
        text: &str,
        row: Map<String, Value>,
        deadline: Instant,
    ) -> Result<String> {
        let asking = async {
            let turn = self.turns.clone().acquire_owned().await?;
            ensure!(Instant::now() < deadline, TOO_LATE);
            let Bundle { manifest, evidence, .. } = &served.bundle;
            let question = Question {
                schema: manifest.head.schema().clone(),
                descriptions: evidence.descriptions.clone(),
            };
            let labeller =
                Labeller::new(self.endpoint.clone(), question, &self.model, self.parameters.clone(), None);
            let text = text.to_owned();
            tokio::task::spawn_blocking(move || {
                let _turn = turn;
                labeller.answer(&text)
            })
            .await?
        };
        let answer = tokio::time::timeout_at(deadline, asking).await.context(TOO_LATE)??;
        let Answer::Label(label) = answer else { return Err(anyhow!("it gave no label")) };
        self.keep(served, row, &label);
        Ok(label)
    }

    /// The cause is for the operator alone. One that repeats is logged once.
    pub fn log_failure(&self, error: &anyhow::Error) {
        let cause = format!("{error:#}");
        let mut last = self.last_failure.lock().unwrap_or_else(PoisonError::into_inner);
        if *last != cause {
            log::warn(format_args!("the fallback failed: {cause}"));
            *last = cause;
        }
    }

    /// One write a line, so that servers can share a log.
    fn keep(&self, served: &Served, mut row: Map<String, Value>, label: &str) {
        let Some(mut file) = self.log.as_ref() else { return };
        let columns = &served.bundle.manifest.columns;
        match &columns.label_columns {
            Some(marks) => row.extend(marks.iter().map(|mark| (mark.clone(), (mark == label).into()))),
            None => row.extend([(columns.label.clone().unwrap_or("label".into()), label.into())]),
        }
        row.insert(LABELLED_BY.into(), self.model.as_str().into());
        if let Err(error) = file.write_all(format!("{}\n", Value::from(row)).as_bytes()) {
            log::warn(format_args!("a row is missing from --fallback-log: {error}"));
        }
    }
}

/// The one that labelled the training rows, or else the one that the server has.
fn only_model(endpoint: &Endpoint, bundle: &Bundle) -> Result<String> {
    let labellers: Vec<&String> =
        bundle.evidence.model_labelled.get("train").into_iter().flatten().map(|(name, _)| name).collect();
    if let [only] = labellers[..] {
        return Ok(only.clone());
    }
    let models = endpoint.models().inspect_err(|error| log::warn(format_args!("--fallback: {error:#}")));
    match models.unwrap_or_default().as_slice() {
        [only] => Ok(only.clone()),
        [] => {
            log::warn(format_args!(
                "{} lists no model, so `default` is asked for; --fallback-model names one",
                endpoint.url
            ));
            Ok("default".into())
        }
        several => {
            let message = format!("{} has {} models, such as {}", endpoint.url, several.len(), several[0]);
            Err(bad_input(message, "name one with --fallback-model"))
        }
    }
}
