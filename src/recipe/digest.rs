//! The digest of an artifact's settings, which tells whether the recipe has changed since it was staged.
//!
//! Unset keys are left out, so a new key disturbs no stored digest as long as it is an `Option` or a table.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use toolkit_runtime::digest::Digest;

use super::settings::{ExportSettings, ModelSettings, TaskSettings};

// The keys that a version 1 digest covers, in the order that it hashes them. Stored digests depend on these lists,
// so a new key is never added to them.
const V1_TASK: &[&str] = &[
    "kind",
    "train",
    "validation",
    "test",
    "text",
    "label",
    "fields",
    "label_separator",
    "tags",
    "offsets",
    "form",
    "encoding",
    "separator",
    "quotes",
    "sheet",
    "seed",
    "gates",
    "sets",
    "private",
];
const V1_SET: &[&str] = &["file", "gates"];
const V1_MODEL: &[&str] = &[
    "task",
    "base",
    "layers",
    "tolerance",
    "head",
    "formats",
    "vocabulary",
    "vocabulary_budget",
    "max_length",
    "decoding",
    "abstain",
    "labels",
    "teacher",
    "unlabelled",
    "exports",
    "export",
    "train",
    "gates",
];
const V1_TRAIN: &[&str] = &[
    "epochs",
    "learning_rate",
    "embedding_rate",
    "batch_size",
    "micro_batch",
    "weight_decay",
    "warmup",
    "clip",
    "dropout",
    "label_smoothing",
    "class_weights",
    "swap_values",
    "freeze",
    "lora",
    "seed",
    "device",
    "precision",
];
const V1_EXPORT: &[&str] = &["reduce_range", "lane", "gates"];

/// What the recipe says of one artifact.
pub struct SettingsJson {
    task: Value,
    model: Value,
    /// Null if the export has no table of its own.
    export: Value,
}

impl SettingsJson {
    pub fn new(task: &TaskSettings, model: &ModelSettings, export: Option<&ExportSettings>) -> Self {
        let model = ModelSettings { exports: Vec::new(), export: BTreeMap::new(), ..model.clone() };
        Self { task: json!(task), model: json!(model), export: json!(export) }
    }

    pub fn digest(&self) -> Digest {
        let settings = json!({"task": self.task, "model": self.model, "export": self.export});
        Digest::of_json(&without_unset(&settings))
    }

    /// Version 1 hashes its unset keys too. It has no digest for settings that use a later key.
    pub fn v1_digest(&self) -> Option<Digest> {
        let mut task = v1_table(&self.task, V1_TASK)?;
        for set in task["sets"].as_object_mut()?.values_mut() {
            *set = v1_table(set, V1_SET)?;
        }
        let mut model = v1_table(&self.model, V1_MODEL)?;
        model["train"] = v1_table(&model["train"], V1_TRAIN)?;
        let export = if self.export.is_null() { Value::Null } else { v1_table(&self.export, V1_EXPORT)? };
        Some(Digest::of_json(&[task, model, export]))
    }
}

/// Without its nulls and empty tables, or nothing if that leaves nothing. Keys are sorted, so that the order of a
/// struct's fields does not count.
fn without_unset(value: &Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Object(table) => {
            let mut set = BTreeMap::new();
            for (key, value) in table {
                if let Some(value) = without_unset(value) {
                    set.insert(key, value);
                }
            }
            if set.is_empty() { None } else { Some(json!(set)) }
        }
        _ => Some(value.clone()),
    }
}

/// Exactly `keys`, in their order, or nothing if another key is set.
fn v1_table(table: &Value, keys: &[&str]) -> Option<Value> {
    for (key, value) in table.as_object()? {
        if !keys.contains(&key.as_str()) && without_unset(value).is_some() {
            return None;
        }
    }
    let kept: Map<String, Value> = keys.iter().map(|&key| (key.to_owned(), table[key].clone())).collect();
    Some(Value::Object(kept))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With `value` under a later key in the table at `pointer`.
    fn settings(pointer: &str, value: Option<Value>) -> SettingsJson {
        let mut all = json!({
            "task": {"kind": "classify", "sets": {"safety": {"file": "safety.jsonl"}}},
            "model": {"base": "base", "train": {"epochs": 1}},
            "export": {"lane": "quality"},
        });
        if let Some(value) = value {
            all.pointer_mut(pointer).unwrap()["later"] = value;
        }
        SettingsJson { task: all["task"].take(), model: all["model"].take(), export: all["export"].take() }
    }

    #[test]
    fn a_later_key_counts_only_if_it_is_set() {
        for pointer in ["/task", "/task/sets/safety", "/model", "/model/train", "/export"] {
            let before = settings(pointer, None);
            assert!(before.v1_digest().is_some());
            for unset in [json!(null), json!({}), json!({"inner": null})] {
                let after = settings(pointer, Some(unset));
                assert_eq!(after.digest(), before.digest(), "{pointer}");
                assert_eq!(after.v1_digest(), before.v1_digest(), "{pointer}");
            }
            let set = settings(pointer, Some(json!(false)));
            assert_ne!(set.digest(), before.digest(), "{pointer}");
            assert_eq!(set.v1_digest(), None, "{pointer}");
        }
    }
}
