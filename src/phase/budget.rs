//! `train.minutes`: the plan that fits it, which is kept under `budgets/` so that a rerun repeats it.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use toolkit_store::{self as store, atomic, log};
use toolkit_train::budget::Forecast;
use toolkit_train::plan::Plan;
use toolkit_train::schedule::Cut;
use toolkit_train::training::Clock;

/// The share of the time that is kept for saving the model.
const SAVING: f64 = 0.02;

pub struct Budget {
    pub plan: Plan,
    file: PathBuf,
    began: Instant,
    /// From `began` to the end of the last step.
    seconds: f64,
}

/// What a step knows of its budget before it has a plan.
pub struct Allowance<'a> {
    pub name: &'a str,
    pub minutes: f64,
    pub began: Instant,
    /// Whether the recipe names the epochs.
    pub keeps_epochs: bool,
}

impl Allowance<'_> {
    /// `key` is the step's.
    pub fn plan(&self, artifacts: &Path, key: &str, forecast: &Forecast) -> Result<Budget> {
        let Self { name, minutes, began, keeps_epochs } = *self;
        let file = artifacts.join("budgets").join(name).join(format!("{key}.json"));
        let seconds = 60.0 * minutes * (1.0 - SAVING);
        let plan = if file.exists() {
            let plan: Plan = store::read_input_json(&file, "remove it to fit the budget afresh")?;
            log::info(format_args!(
                "train {name}: as before, {plan}; remove {} to choose again",
                file.display()
            ));
            plan
        } else {
            let plan = forecast.fit(seconds - began.elapsed().as_secs_f64(), keeps_epochs);
            log::info(format_args!("train {name}: {}", describe(forecast, &plan, minutes)));
            atomic::write_json(&file, &plan)?;
            plan
        };
        Ok(Budget { seconds: seconds - forecast.closing_seconds(&plan), plan, file, began })
    }
}

/// How long a plan takes, and what it gives up.
pub fn describe(forecast: &Forecast, plan: &Plan, minutes: f64) -> String {
    let whole = forecast.whole();
    let expected = log::roughly(forecast.seconds(plan));
    if *plan == whole {
        return format!("expected to take about {expected}, within minutes = {minutes}");
    }
    let unlimited = log::roughly(forecast.seconds(&whole));
    format!(
        "expected to take about {expected}, with {plan} to fit minutes = {minutes}; \
         without a budget, about {unlimited}, with {whole}"
    )
}

impl Budget {
    pub fn clock(&self) -> Clock {
        match &self.plan.cuts {
            Some(cuts) => Clock::Replay(cuts.clone()),
            None => Clock::Budget { began: self.began, seconds: self.seconds },
        }
    }

    /// Notes where the finished run cut its schedule.
    pub fn close(mut self, cuts: &[Cut]) -> Result<Plan> {
        self.plan.cuts = Some(cuts.into());
        atomic::write_json(&self.file, &self.plan)?;
        Ok(self.plan)
    }
}
