//! A small random model, for tests.

use rand::prelude::*;
use serde_json::json;

use crate::kernels::Matrix;
use crate::model::architecture::Architecture;
use crate::model::config;
use crate::model::output::Output;
use crate::model::param::ParamKind;
use crate::model::trained::Model;
use crate::model::weights::Weights;
use crate::text::vocab::Vocab;

impl Model {
    /// Two random layers. A decoder has grouped keys, and heads whose size is not width / heads.
    pub fn sample(model_type: &str, output: Output, tie_word_embeddings: bool) -> Self {
        let vocab = Vocab::sample();
        let json = json!({
            "model_type": model_type, "vocab_size": vocab.tokens.len(), "hidden_size": 32, "intermediate_size": 48,
            "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16,
            "max_position_embeddings": 64, "rope_theta": 500, "local_attention": 4, "classifier_pooling": "mean",
            "tie_word_embeddings": tie_word_embeddings,
        });
        let architecture =
            Architecture { output, ..config::parse(json).expect("the family takes these keys") };
        let mut random = StdRng::seed_from_u64(0);
        let mut weights = Weights::new();
        for param in architecture.params() {
            let centre = if param.module.is_norm() && param.kind == ParamKind::Weight { 1.0 } else { 0.0 };
            let draw = || centre + random.random_range(-0.3..0.3);
            weights.insert(param, Matrix::from_shape_simple_fn(architecture.shape(param), draw));
        }
        Self { architecture, weights, vocab }
    }
}
