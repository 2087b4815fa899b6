//! llama.cpp gives every token the type 0. For a model that reads pairs, the file therefore holds each token
//! twice: id + vocab_size is the token in a pair's second text, whose row has the difference of the two types added.

use anyhow::Result;
use ndarray::{Axis, concatenate};
use toolkit_runtime::model::param::Module;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::text::vocab::Token;

/// `None` for a model that needs no such tokens.
pub fn with_second_texts(model: &Model) -> Result<Option<Model>> {
    if !model.architecture.marks_second_text() {
        return Ok(None);
    }
    let types = &model.weights[&Module::TokenTypes.param()];
    let first = &model.weights[&Module::Embedding.param()];
    let second = first + &(&types.row(1) - &types.row(0));
    let mut doubled = Model {
        architecture: model.architecture.clone(),
        weights: model.weights.clone(),
        vocab: model.vocab.clone(),
    };
    doubled.weights.insert(Module::Embedding.param(), concatenate(Axis(0), &[first.view(), second.view()])?);
    doubled.architecture.vocab_size *= 2;
    // With a space inside, such a token is never found in a text.
    let copies = (0..first.nrows()).map(|id| Token { text: format!("second {id}"), ..Token::default() });
    doubled.vocab.tokens.extend(copies);
    Ok(Some(doubled))
}
