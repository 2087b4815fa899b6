//! What a bundle states for a client that is not ours.

use std::fs;

use serde_json::Value;
use tokenizers::Tokenizer;

use crate::project::{Project, number, read_json};
use crate::registry::bundle_of;

fn softmax_peak(logits: &Value, temperature: f64) -> f64 {
    let weights: Vec<f64> =
        logits.as_array().unwrap().iter().map(|logit| (number(logit) / temperature).exp()).collect();
    weights.iter().copied().fold(0.0, f64::max) / weights.iter().sum::<f64>()
}

#[test]
fn a_stock_tokenizer_and_a_softmax_give_the_bundles_own_checks() {
    let project = Project::on("bert");
    project.ok("phase all --set models.tiny.max_length=24");
    let mut first_scores = Vec::new();
    for export in ["onnx-int8", "gguf-q8_0"] {
        let bundle = bundle_of(&project, &format!("tiny.{export}"));
        let manifest = read_json(bundle.join("manifest.json"));
        let temperature = number(&manifest["temperature"]);
        assert_eq!(temperature == 1.0, export == "onnx-int8");
        let tokenizer = Tokenizer::from_file(bundle.join("tokenizer.json")).unwrap();
        let checks = read_json(bundle.join("evidence.json"))["checks"].take();
        let checks = checks.as_array().unwrap();
        assert_eq!(checks.len(), 4);
        for check in checks {
            let text = check["row"]["text"].as_str().unwrap();
            let pass = &check["passes"][0];
            let printed =
                project.feed(&format!("predict tiny.{export}"), check["row"].to_string()).exits(0).json();
            assert_eq!(printed, check["answer"]);
            assert!((softmax_peak(&pass["logits"], temperature) - number(&printed["score"])).abs() < 2e-3);
            // The card says that a stock client takes a control token in a text for the token.
            if !text.contains("[SEP]") {
                assert_eq!(pass["ids"], Value::from(tokenizer.encode(text, true).unwrap().get_ids()));
            }
        }
        let longest = checks[3]["passes"][0]["ids"].as_array().unwrap().len();
        assert_eq!(longest, 24 + 2);
        assert_eq!(read_json(bundle.join("tokenizer_config.json"))["model_max_length"], longest);
        let card = fs::read_to_string(bundle.join("README.md")).unwrap();
        assert!(card.contains("Read at most 26 tokens") && card.contains("Where a stock client differs"));
        assert_eq!(card.contains("not calibrated"), export == "gguf-q8_0");
        first_scores.push(number(&checks[0]["answer"]["score"]));
    }
    assert!((first_scores[0] - first_scores[1]).abs() < 0.1, "{first_scores:?}");
}
