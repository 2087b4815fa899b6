//! A GGUF bundle's weights, as the native engine holds them.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::engine::network::{Network, TokenTable};
use crate::kernels::int8::{Int8Matrix, Kernel};
use crate::model::architecture::Architecture;
use crate::model::gguf::GgufIndex;
use crate::model::param::Module;
use crate::model::weights::{Bytes, Weights};

/// `weights` are the head's, if that is stored apart. `map` gives the file anew for each matrix, so that no more of it
/// is in memory at a time.
pub fn load(
    architecture: Architecture,
    mut weights: Weights,
    map: impl Fn() -> Result<Bytes>,
) -> Result<Network> {
    let arch = &architecture;
    let index = GgufIndex::parse((*map()?).as_ref())?;
    let kernel = Kernel::fastest();
    let mut quantized = BTreeMap::new();
    let mut table = None;
    for param in arch.params().into_iter().filter(|param| !arch.is_classifier(*param)) {
        let bytes = map()?;
        let file = (*bytes).as_ref();
        if param.module == Module::Embedding {
            table = Some(TokenTable { tensor: index.parts(arch, param)?.remove(0).tensor, file: map()? });
            if param != arch.head() {
                continue;
            }
        }
        let is_multiplied = param.module > Module::TokenTypes || param == arch.head();
        if is_multiplied && let Some(rows) = index.q8_rows(file, arch, param)? {
            let rows: Vec<&[u8]> = rows.iter().map(AsRef::as_ref).collect();
            quantized.insert(param, Int8Matrix::new(&rows, kernel));
        } else {
            weights.insert(param, index.matrix(file, arch, param)?);
        }
    }
    Ok(Network { architecture, weights, quantized, table })
}
