//! The native engine against Transformers' logits, for each family and head.

use std::fs;
use std::path::Path;

use serde::Deserialize;
use toolkit_runtime::engine::Engine;
use toolkit_runtime::engine::native::Native;
use toolkit_runtime::model::trained::Model;

const FAMILIES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/families");
const TOLERANCE: f32 = 1e-4;

#[derive(Deserialize)]
struct Expected {
    ids: Vec<u32>,
    /// A row for the text, for each token or, from a generator, for each of the last few tokens.
    logits: Vec<Vec<f32>>,
}

/// The checkpoints whose names end in `-{head}`.
fn checkpoints(head: &str) -> Vec<String> {
    let names =
        fs::read_dir(FAMILIES).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names: Vec<String> = names.filter(|name| name.ends_with(&format!("-{head}"))).collect();
    assert!(!names.is_empty(), "no checkpoint has a {head} head");
    names
}

fn load(name: &str) -> (Native, Expected) {
    let folder = Path::new(FAMILIES).join(name);
    let model = Model::load(&folder).unwrap();
    let expected = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    (Native::new(model.architecture, model.weights), expected)
}

#[track_caller]
fn assert_close(name: &str, found: &[f32], expected: &[f32]) {
    assert_eq!(found.len(), expected.len(), "{name}");
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() < TOLERANCE, "{name}: logit {at} is {found}, not {expected}");
    }
}

#[test]
fn a_prompt_fed_at_once_gives_the_logits_of_transformers() {
    for name in checkpoints("generate") {
        let (mut engine, expected) = load(&name);
        engine.begin(&[]).unwrap();
        let logits = engine.forward(&[expected.ids]).unwrap();
        assert_close(&name, &logits.concat(), expected.logits.last().unwrap());
    }
}

#[test]
fn tokens_fed_one_by_one_after_a_cached_start_give_the_logits_of_transformers() {
    for name in checkpoints("generate") {
        let (mut engine, expected) = load(&name);
        let (start, last_ids) = expected.ids.split_at(expected.ids.len() - expected.logits.len());
        // The second round finds the start computed, and must have forgotten what followed it.
        for _ in 0..2 {
            engine.begin(start).unwrap();
            for (id, row) in last_ids.iter().zip(&expected.logits) {
                let logits = engine.forward(&[vec![*id]]).unwrap();
                assert_close(&name, &logits.concat(), row);
            }
        }
    }
}

#[test]
fn label_and_tag_heads_give_the_logits_of_transformers() {
    for name in ["label", "labels", "tags"].into_iter().flat_map(checkpoints) {
        let (mut engine, expected) = load(&name);
        let alone = engine.score(&[&expected.ids]).unwrap();
        assert_close(&name, &alone.concat(), &expected.logits.concat());
        let after_another = engine.score(&[&expected.ids[..5], &expected.ids]).unwrap();
        assert_close(&name, &after_another[1], &expected.logits.concat());
    }
}
