//! Gives a trained model back tokens that trimming took out, with their rows from the pretrained base.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use ndarray::Axis;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::text::tokenizer::Tokenizer;
use toolkit_runtime::text::vocab::Token;

use crate::base::Base;

/// More than any head reads of a text at once.
const MOST_TOKENS: usize = 8192;

/// Adds the tokens that `pretrained` cuts these texts into, and returns how many. The others keep their ids.
pub fn restore_tokens(model: &mut Model, pretrained: &Base, texts: &[&str]) -> Result<usize> {
    let tokenizer = Tokenizer::new(&pretrained.vocab)?;
    let mut used = BTreeSet::new();
    for text in texts {
        let text = tokenizer.truncate_middle(text, MOST_TOKENS)?;
        used.extend(tokenizer.encode(&text)?);
        // In a prompt, a space may come first.
        if model.architecture.output.generates() {
            used.extend(tokenizer.encode(&format!(" {text}"))?);
        }
    }
    let mut needed = pretrained.vocab.clone();
    needed.trim_to(used, &[], 0);
    let mut known: HashSet<String> = model.vocab.tokens.iter().map(|token| token.text.clone()).collect();
    let missing: Vec<Token> = needed
        .tokens
        .into_iter()
        .filter(|token| !token.is_control() && known.insert(token.text.clone()))
        .collect();
    if missing.is_empty() {
        return Ok(0);
    }
    for (param, table) in model.weights.iter_mut().filter(|(param, _)| model.architecture.is_table(**param)) {
        table.append(Axis(0), pretrained.table(*param, &missing)?.view())?;
    }
    let count = missing.len();
    for token in missing {
        model.vocab.tokens.push(Token { sources: vec![model.architecture.vocab_size], ..token });
        model.architecture.vocab_size += 1;
    }
    let merges: HashSet<&(String, String)> = model.vocab.merges.iter().chain(&needed.merges).collect();
    model.vocab.merges =
        pretrained.vocab.merges.iter().filter(|merge| merges.contains(merge)).cloned().collect();
    Ok(count)
}
