//! MPNet: RoBERTa without token types, whose attention scores get a bias for the distance between two tokens.

use anyhow::Result;

use super::bert::ROBERTA;
use crate::kernels::distance_bias::BUCKETS;
use crate::model::architecture::{Architecture, Entry, Family};
use crate::model::config_keys::Config;
use crate::model::param::Module::*;

pub const MPNET: Family = Family {
    model_type: "mpnet",
    class: "MPNet",
    gguf: "mpnet",
    runs_in_llama: false,
    prefix: "mpnet.",
    body: &[
        Entry::new(Embedding, &["embeddings.word_embeddings"]),
        Entry::new(Positions, &["embeddings.position_embeddings"]),
        Entry::new(DistanceBias, &["encoder.relative_attention_bias"]),
        Entry::biased(EmbeddingNorm, &["embeddings.LayerNorm"]),
        Entry::biased(Qkv, &["attention.attn.q", "attention.attn.k", "attention.attn.v"]),
        Entry::biased(Output, &["attention.attn.o"]),
        Entry::biased(AttentionNorm, &["attention.LayerNorm"]),
        Entry::biased(Up, &["intermediate.dense"]),
        Entry::biased(Down, &["output.dense"]),
        Entry::biased(MlpNorm, &["output.LayerNorm"]),
    ],
    read,
    ..ROBERTA
};

/// Whatever the config says, Transformers takes 1 for the padding token's id, and counts the positions on from it.
fn read(config: &Config, arch: &mut Architecture) -> Result<()> {
    config.require("relative_attention_num_buckets", |count| count == BUCKETS)?;
    arch.position_offset = 2;
    let left = arch.positions.checked_sub(arch.position_offset);
    arch.positions = left.ok_or_else(|| config.invalid("max_position_embeddings"))?;
    Ok(())
}
