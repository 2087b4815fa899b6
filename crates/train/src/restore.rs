//! Gives a trained model back tokens that trimming took out, with their rows from the pretrained base.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use ndarray::Axis;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::linear::linear;
use toolkit_runtime::model::param::Module;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::text::tokenizer::Tokenizer;
use toolkit_runtime::text::vocab::{Token, Vocab};

use crate::base::Base;
use crate::least_squares::{Affine, ridge};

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
        let mut rows = pretrained.table(*param, &missing)?;
        if rows.ncols() != table.ncols() {
            rows = narrowed(&rows, table, &model.vocab, pretrained)?;
        }
        table.append(Axis(0), rows.view())?;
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

/// Pretrained `rows` for a narrow student's `table`, by the map that best gives the rows that it has.
fn narrowed(rows: &Matrix, table: &Matrix, vocab: &Vocab, pretrained: &Base) -> Result<Matrix> {
    let by_text: HashMap<&str, &Token> =
        pretrained.vocab.tokens.iter().map(|token| (token.text.as_str(), token)).collect();
    let shared = |(id, token): (usize, &Token)| Some((id, (*by_text.get(token.text.as_str())?).clone()));
    let (ids, tokens): (Vec<usize>, Vec<Token>) = vocab.tokens.iter().enumerate().filter_map(shared).unzip();
    let wide = pretrained.table(Module::Embedding.param(), &tokens)?;
    let Affine { weight, bias } = ridge(&wide, &table.select(Axis(0), &ids));
    Ok(linear(rows.view(), weight.view(), Some(bias.view())))
}
