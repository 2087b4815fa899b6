//! What can be learnt from a base's embeddings without training it: in seconds, so it can be cross-validated.

pub mod audit;
pub mod embedding;
pub mod folds;
pub mod logistic;
pub mod neighbours;
pub mod suggest;
#[cfg(test)]
pub mod tests;
