//! What the log says of training on few rows.

use toolkit_store::log;
use toolkit_train::few_shot::{FewShot, Findings};

/// `offers_texts` if the task has unlabelled texts that no teacher will answer.
pub fn tell(name: &str, few_shot: Option<&FewShot>, offers_texts: bool) {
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
