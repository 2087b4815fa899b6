//! What a head asks of the model. Forward passes, exporters and the loss go by this, and never by the head.

/// The hidden states that logits are computed from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reads {
    /// A position's, for the token that follows it. The classes are the vocabulary.
    NextToken,
    /// One for the whole text, pooled as the family pools.
    Pooled,
    /// Each token's own.
    EachToken,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// One class is right.
    Softmax,
    /// Each class is right or wrong by itself.
    Sigmoid,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    pub reads: Reads,
    /// The name of each logit. Empty for the next token.
    pub classes: Vec<String>,
    pub loss: Loss,
}

impl Output {
    pub fn next_token() -> Self {
        Self { reads: Reads::NextToken, classes: Vec::new(), loss: Loss::Softmax }
    }

    pub fn pooled(classes: Vec<String>, loss: Loss) -> Self {
        Self { reads: Reads::Pooled, classes, loss }
    }

    pub fn each_token(classes: Vec<String>) -> Self {
        Self { reads: Reads::EachToken, classes, loss: Loss::Softmax }
    }

    pub fn generates(&self) -> bool {
        self.reads == Reads::NextToken
    }
}
