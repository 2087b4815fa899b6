//! A model as an ONNX graph, under the input and output names that Optimum and transformers.js use. It is written
//! with ONNX Runtime's fused operators, so that it needs no optimizing when it is loaded.
//!
//! Each file adds to `Builder`, and calls only those after it in this order: `transformer`, `attention`, `norm`,
//! `matrices`, `builder`. Nodes are numbered as they are made, so the order of the calls decides the file's bytes.

mod attention;
mod builder;
mod graph;
mod matrices;
mod norm;
mod proto;
pub mod read;
mod transformer;

use std::path::Path;

use anyhow::Result;
use toolkit_runtime::model::trained::Model;

pub use builder::Precision;

/// In bytes. A protobuf message ends at 2 GB.
const INLINE_LIMIT: usize = 2_000_000_000;

pub fn write(model: &Model, precision: Precision, path: &Path) -> Result<()> {
    transformer::build(model, precision).write(path, INLINE_LIMIT)
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use tempfile::TempDir;
    use toolkit_runtime::model::output::Output;

    use super::*;
    use crate::export::scheme::QuantOverrides;

    fn written(model: &Model, precision: Precision, inline_limit: usize) -> (TempDir, proto::Graph) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.onnx");
        transformer::build(model, precision).write(&path, inline_limit).unwrap();
        let bytes = std::fs::read(path).unwrap();
        (folder, proto::Model::decode(bytes.as_slice()).unwrap().graph)
    }

    #[test]
    fn a_tied_table_is_stored_once_and_every_product_with_a_weight_is_int8_in_the_reduced_range() {
        let model = Model::sample("llama", Output::next_token(), true);
        let overrides = QuantOverrides::new();
        for (reduce_range, limit) in [(true, 64), (false, 127)] {
            let (_, graph) =
                written(&model, Precision::Int8 { reduce_range, overrides: &overrides }, usize::MAX);
            let matrices: Vec<_> = graph.initializer.iter().filter(|tensor| tensor.dims.len() == 2).collect();
            assert_eq!(matrices.len(), 1 + 2 * 4);
            for matrix in matrices {
                assert_eq!(matrix.raw_data.iter().map(|step| step.cast_signed().abs()).max(), Some(limit));
                let mut products = graph.node.iter().filter(|node| node.op_type == "DynamicQuantizeMatMul");
                assert!(products.any(|node| node.input[1] == matrix.name));
            }
        }
    }

    #[test]
    fn a_large_model_keeps_its_weights_in_a_side_file() {
        let model = Model::sample("llama", Output::next_token(), false);
        let (_, inline) = written(&model, Precision::F32, usize::MAX);
        let (folder, split) = written(&model, Precision::F32, 0);
        let pairs = inline.initializer.iter().zip(&split.initializer);
        let external: Vec<_> = pairs.filter(|(_, tensor)| tensor.data_location == 1).collect();
        assert_eq!(external.len(), 2 + 2 * 4);
        for (whole, moved) in external {
            let side = std::fs::read(folder.path().join(&moved.external_data[0].value)).unwrap();
            let offset: usize = moved.external_data[1].value.parse().unwrap();
            let length: usize = moved.external_data[2].value.parse().unwrap();
            assert_eq!(side[offset..offset + length], whole.raw_data[..]);
            assert!(moved.raw_data.is_empty());
        }
    }
}
