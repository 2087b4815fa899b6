//! BERT, and the encoders that are BERT under other names.

use anyhow::Result;

use crate::kernels::activation::Activation;
use crate::kernels::norm::NormKind;
use crate::model::architecture::{Architecture, Entry, Family, Keys, Pooling};
use crate::model::config_keys::Config;
use crate::model::param::Module::*;

pub const BERT: Family = Family {
    model_type: "bert",
    class: "Bert",
    gguf: "bert",
    runs_in_llama: true,
    decoder: false,
    norm: NormKind::Layer,
    norm_after: true,
    activation: Activation::Gelu,
    gated: false,
    dense_activation: Activation::Tanh,
    pooling: Pooling::First,
    prefix: "bert.",
    layers: "encoder.layer",
    body: &[
        Entry::new(Embedding, &["embeddings.word_embeddings"]),
        Entry::new(Positions, &["embeddings.position_embeddings"]),
        Entry::new(TokenTypes, &["embeddings.token_type_embeddings"]),
        Entry::biased(EmbeddingNorm, &["embeddings.LayerNorm"]),
        Entry::biased(Qkv, &["attention.self.query", "attention.self.key", "attention.self.value"]),
        Entry::biased(Output, &["attention.output.dense"]),
        Entry::biased(AttentionNorm, &["attention.output.LayerNorm"]),
        Entry::biased(Up, &["intermediate.dense"]),
        Entry::biased(Down, &["output.dense"]),
        Entry::biased(MlpNorm, &["output.LayerNorm"]),
    ],
    label_head: &[Entry::biased(Dense, &["bert.pooler.dense"]), Entry::biased(Head, &["classifier"])],
    tag_head: &[Entry::biased(Head, &["classifier"])],
    keys: Keys {
        hidden_size: "hidden_size",
        intermediate_size: "intermediate_size",
        layers: "num_hidden_layers",
        heads: "num_attention_heads",
        activation: "hidden_act",
        norm_eps: ("layer_norm_eps", 1e-12),
    },
    read,
    write: |_, _| {},
};

pub const DISTILBERT: Family = Family {
    model_type: "distilbert",
    class: "DistilBert",
    dense_activation: Activation::Relu,
    prefix: "distilbert.",
    layers: "transformer.layer",
    body: &[
        Entry::new(Embedding, &["embeddings.word_embeddings"]),
        Entry::new(Positions, &["embeddings.position_embeddings"]),
        Entry::biased(EmbeddingNorm, &["embeddings.LayerNorm"]),
        Entry::biased(Qkv, &["attention.q_lin", "attention.k_lin", "attention.v_lin"]),
        Entry::biased(Output, &["attention.out_lin"]),
        Entry::biased(AttentionNorm, &["sa_layer_norm"]),
        Entry::biased(Up, &["ffn.lin1"]),
        Entry::biased(Down, &["ffn.lin2"]),
        Entry::biased(MlpNorm, &["output_layer_norm"]),
    ],
    label_head: &[Entry::biased(Dense, &["pre_classifier"]), Entry::biased(Head, &["classifier"])],
    keys: Keys {
        hidden_size: "dim",
        intermediate_size: "hidden_dim",
        layers: "n_layers",
        heads: "n_heads",
        activation: "activation",
        ..BERT.keys
    },
    ..BERT
};

pub const ROBERTA: Family = Family {
    model_type: "roberta",
    class: "Roberta",
    prefix: "roberta.",
    label_head: &[Entry::biased(Dense, &["classifier.dense"]), Entry::biased(Head, &["classifier.out_proj"])],
    // Positions count on from the padding token's id.
    read: |config, arch| {
        arch.position_offset = config.size("pad_token_id", Some(1))? + 1;
        let left = arch.positions.checked_sub(arch.position_offset);
        arch.positions = left.ok_or_else(|| config.invalid("max_position_embeddings"))?;
        read(config, arch)
    },
    write: |arch, json| json["pad_token_id"] = (arch.position_offset - 1).into(),
    ..BERT
};

pub const XLM_ROBERTA: Family = Family { model_type: "xlm-roberta", class: "XLMRoberta", ..ROBERTA };

fn read(config: &Config, arch: &mut Architecture) -> Result<()> {
    config.require_off(&["is_decoder", "add_cross_attention"])?;
    config.require("position_embedding_type", |kind| kind == "absolute")?;
    arch.type_vocab_size = config.size("type_vocab_size", Some(2))?;
    Ok(())
}
