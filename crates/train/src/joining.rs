//! Joins short examples end to end. A tagger that has only seen one sentence at a time learns that spans of each kind
//! come once, and near a text's start or end.

use rand::prelude::*;
use toolkit_runtime::example::{Example, Target};
use toolkit_runtime::task::Task;

/// Each example joins the one before with this `chance`, if both fit in a window.
pub fn join_some(examples: &[Example], chance: f64, task: &Task, random: &mut impl Rng) -> Vec<Example> {
    let opening = usize::from(task.tokenizer.before.is_some());
    let closing = usize::from(task.tokenizer.after.is_some());
    let room = task.head.lengths().context + opening + closing;
    let mut batch: Vec<Example> = Vec::new();
    for next in examples {
        let fits = |last: &&mut Example| last.ids.len() + next.ids.len() <= room;
        let Some(last) = batch.last_mut().filter(fits).filter(|_| random.random_bool(chance)) else {
            batch.push(next.clone());
            continue;
        };
        last.ids.truncate(last.ids.len() - closing);
        let start = last.ids.len();
        last.ids.extend(&next.ids[opening..]);
        // Two texts have no one label.
        last.targets.retain(|target| target.position.is_some());
        let moved = |target: &Target| {
            Some(Target { position: Some(start + target.position? - opening), ..target.clone() })
        };
        last.targets.extend(next.targets.iter().filter_map(moved));
    }
    batch
}
