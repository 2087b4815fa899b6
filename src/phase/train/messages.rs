//! What the log says of a model's rows and of its training.

use std::collections::BTreeSet;

use toolkit_runtime::row::lines;
use toolkit_store::log;
use toolkit_train::checkpoint::History;
use toolkit_train::few_shot::{FewShot, Findings};
use toolkit_train::start::Start;

/// `offers_texts` if the task has unlabelled texts that no teacher will answer.
pub fn tell_of_few_rows(name: &str, few_shot: Option<&FewShot>, offers_texts: bool) {
    let Some(FewShot { unlabelled, learnt: Some(learnt), .. }) = few_shot else {
        if offers_texts {
            log::warn(format_args!(
                "train {name}: the unlabelled texts are not used; that takes a `teacher`, or a sentence encoder and few \
                 rows of one label each"
            ));
        }
        return;
    };
    let Findings { accuracy, accuracy_with_unlabelled, names_used } = learnt.findings;
    let score = accuracy.map(|accuracy| format!("; cross-validated, the frozen base scores {accuracy:.4}"));
    log::info(format_args!(
        "train {name}: few rows: {} labelled, and {names_used} names and descriptions{}",
        learnt.labelled,
        score.unwrap_or_default()
    ));
    if !offers_texts {
        return;
    }
    let count = unlabelled.len();
    let used = learnt.pseudo_labelled;
    let told = match accuracy_with_unlabelled {
        Some(score) if used == 0 => format!(
            "with {count} unlabelled texts it scores {score:.4}, which is no clear gain, so they are not used"
        ),
        Some(score) => {
            format!("with {count} unlabelled texts it scores {score:.4}, so {used} of them are trained on")
        }
        None if used == 0 => {
            format!("{count} unlabelled texts are too few for these labels, and are not used")
        }
        None => format!(
            "{used} of {count} unlabelled texts are trained on, with the labels that they lie nearest to"
        ),
    };
    log::info(format_args!("train {name}: {told}"));
}

/// Returns how many texts are cut.
pub fn warn_of_rows(name: &str, start: &Start) -> usize {
    let Start { task, rows, set_aside, .. } = start;
    if let Some(first) = set_aside.first() {
        let count = set_aside.len();
        let lines = lines(set_aside.iter().map(|row| &row.line));
        let reason = &first.reason;
        log::warn(format_args!(
            "train {name}: {count} rows set aside, on {lines}; the first because {reason}"
        ));
    }
    let present: BTreeSet<&str> =
        rows.iter().flat_map(|row| row.answer.items()).map(|(name, _)| name).collect();
    let absent: Vec<&str> =
        task.head.schema().names().into_iter().filter(|name| !present.contains(name)).collect();
    if start.base.is_staged() && !absent.is_empty() && start.options.trains() {
        log::warn(format_args!(
            "train {name}: no row has {absent:?}, which will fade; to keep them, list the earlier files in `train` too"
        ));
    }
    let cut = rows.iter().filter(|row| task.head.cuts(&task.tokenizer, &row.text)).count();
    if cut > 0 {
        let tokens = task.head.lengths().max_length;
        log::warn(format_args!("train {name}: {cut} texts are cut to max_length, {tokens} tokens"));
    }
    cut
}

/// Says so if more epochs would likely have helped.
pub fn advise(name: &str, history: &History, has_budget: bool) {
    const NOTABLE_GAIN: f64 = 0.005;
    if let Some(gain) = history.last_gain().filter(|gain| *gain >= NOTABLE_GAIN) {
        let keys = if has_budget { "`minutes` or `epochs`" } else { "`epochs`" };
        log::info(format_args!(
            "train {name}: validation was still rising, by {gain:.4} in the last epoch; try more {keys}"
        ));
    }
}
