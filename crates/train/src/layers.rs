//! Which layers `layers = N` keeps. A few likely cuts are each trained briefly, and validation picks one.

use anyhow::Result;
use toolkit_runtime::schema::{Schema, Values};
use toolkit_store::log;

use crate::device::TrainDevice;
use crate::probe::{self, Finding};
use crate::start::Start;

const PROBED_TEXTS: usize = 12;

/// `trial` gives a cut's validation loss.
pub fn choose(
    name: &str,
    start: &Start,
    device: &TrainDevice,
    count: usize,
    trial: impl Fn(&[usize]) -> Result<f32>,
) -> Result<Vec<usize>> {
    let task = &start.task;
    let rows = start.rows.iter().step_by(start.rows.len().div_ceil(PROBED_TEXTS));
    let texts: Vec<Vec<u32>> = rows.map(|row| task.tokenizer.encode(&row.text)).collect::<Result<_>>()?;
    let copies = match task.head.schema() {
        Schema::Fields { fields } if task.head.generates() => {
            fields.iter().any(|rule| rule.values != Values::Free)
        }
        _ => false,
    };
    let mut findings = probe::layers(&start.base, &texts, device)?;
    // A decoder's last layers turn what the others found into a token. That wins a brief trial, and loses in the end.
    if start.base.architecture.family.decoder {
        findings.truncate((findings.len() - findings.len() / 4).max(count));
    }
    let mut cuts = candidates(&findings, count, copies);
    if cuts.len() == 1 {
        return Ok(cuts.remove(0));
    }
    let tried: Vec<(f32, Vec<usize>)> =
        cuts.into_iter().map(|cut| Ok((trial(&cut)?, cut))).collect::<Result<_>>()?;
    let told: Vec<String> = tried.iter().map(|(loss, cut)| format!("{cut:?} {loss:.3}")).collect();
    log::info(format_args!("train {name}: validation loss after a trial of layers {}", told.join(", ")));
    // A loss that is not a number ranks last.
    let best = tried.into_iter().min_by(|a, b| a.0.abs().total_cmp(&b.0.abs()));
    Ok(best.map(|(_, cut)| cut).unwrap_or_default())
}

/// The first layer turns a token's row into what the others read, so every cut has it.
fn candidates(findings: &[Finding], count: usize, copies: bool) -> Vec<Vec<usize>> {
    let depth = findings.len();
    let with = |favoured: Vec<usize>| {
        let mut cut = Vec::new();
        for layer in [0].into_iter().chain(favoured).chain(1..depth) {
            if cut.len() < count && layer < depth && !cut.contains(&layer) {
                cut.push(layer);
            }
        }
        cut.sort_unstable();
        cut
    };
    let ranked = |by: fn(&Finding) -> f32| {
        let mut layers: Vec<usize> = (0..depth).collect();
        layers.sort_by(|a, b| by(&findings[*b]).total_cmp(&by(&findings[*a])));
        layers
    };
    let mut cuts = vec![with(Vec::new())];
    if copies {
        // A head that copies reads what the layer before it wrote, so it is the first strong one that can be cut out.
        let strongest = findings.iter().map(|finding| finding.copying).fold(0.0, f32::max);
        let copier =
            findings.iter().position(|finding| finding.copying >= 0.7 * strongest).unwrap_or(0).max(1);
        cuts.extend([with(vec![copier, copier - 1]), with(vec![copier, copier - 1, copier + 1])]);
    } else {
        cuts.push(with((1..count).map(|step| step * (depth - 1) / (count - 1)).collect()));
        cuts.push(with(ranked(|finding| finding.influence)));
    }
    cuts.sort();
    cuts.dedup();
    cuts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_copies_is_offered_the_copying_layer_with_its_feeder() {
        let finding = |layer| Finding {
            influence: if layer == 4 { 0.5 } else { 0.1 },
            copying: [(6, 0.8), (8, 0.9)].iter().find(|one| one.0 == layer).map_or(0.05, |one| one.1),
        };
        let findings: Vec<Finding> = (0..10).map(finding).collect();
        assert_eq!(candidates(&findings, 4, true), [[0, 1, 2, 3], [0, 1, 5, 6], [0, 5, 6, 7]]);
        assert_eq!(candidates(&findings, 2, false), [[0, 1], [0, 4], [0, 9]]);
        assert_eq!(candidates(&findings, 1, true), [[0]]);
    }
}
