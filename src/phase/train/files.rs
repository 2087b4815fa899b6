//! The files of a `train` step, and the model and task that later steps load from them.

use std::path::Path;

use anyhow::Result;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::head::Head;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::novelty::Novelty;
use toolkit_runtime::task::Task;
use toolkit_runtime::text::tokenizer::Tokenizer;
use toolkit_store::{atomic, checkpoint};

use crate::pipeline::{Context, Phase};
use crate::recipe::Abstain;

pub const MODEL: &str = "model";
pub const HEAD: &str = "model/task.json";
const NOVELTY: &str = "model/novelty.json";
pub const ORIGIN: &str = "origin.json";
pub const REPORT: &str = "report.json";
pub const HISTORY: &str = "history.json";
pub const ANSWERS: &str = "answers.json";

pub const CANNOT_ABSTAIN: &str = "a generator gives its values no scores, and so cannot abstain";

pub fn can_abstain(head: &Head) -> bool {
    !head.generates() || head.schema().kind() == Kind::Classify
}

/// A finished `train` step's model and its task.
pub fn load(context: &Context, name: &str, abstain: Option<Abstain>) -> Result<(Model, Task)> {
    let step = Phase::Train.of(name);
    let model = Model::load(&context.path(&step, MODEL))?;
    let mut head: Head = context.read(&step, HEAD)?;
    if abstain.is_some() && !can_abstain(&head) {
        return Err(bad_input(
            format!("`{name}`: {CANNOT_ABSTAIN}"),
            "set head = \"spans\", or remove `abstain`",
        ));
    }
    head.set_abstain(abstain.and_then(Abstain::score));
    let mut task = Task::new(head, Tokenizer::new(&model.vocab)?)?;
    if context.path(&step, NOVELTY).exists() {
        task.novelty = Some(context.read::<Novelty>(&step, NOVELTY)?);
        task.most_novelty = abstain.and_then(Abstain::novelty);
    }
    Ok((model, task))
}

/// What [`load`] reads, into a step's `folder`.
pub fn save(folder: &Path, model: &Model, head: &Head, novelty: Option<&Novelty>) -> Result<()> {
    checkpoint::save(model, &folder.join(MODEL), head.lengths().max_answer)?;
    if let Some(novelty) = novelty {
        atomic::write(&folder.join(NOVELTY), serde_json::to_vec(novelty)?)?;
    }
    atomic::write_json(&folder.join(HEAD), head)
}
