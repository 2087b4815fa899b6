//! Rows or columns taken from a tensor, nearly all of them once. On a GPU, burn's gradient of `select` adds them
//! up one after another, with a thread for each column. Here it is a `select` too, and only repeats are added.

#![cfg_attr(not(feature = "gpu"), allow(dead_code, reason = "only a GPU takes this gradient"))]

use std::sync::{Arc, OnceLock};

use burn::tensor::{Device, IndexingUpdateOp, Int, Tensor};
use toolkit_runtime::kernels::Matrix;

use crate::model::ops::{indices, upload};

/// All tensors that it is taken from have the same length along `axis`.
#[derive(Debug)]
pub struct Gather {
    axis: usize,
    /// `None` is padding, whose gradient is zero.
    sources: Vec<Option<usize>>,
    uploaded: Tensor<1, Int>,
    inverse: OnceLock<Inverse>,
}

#[derive(Debug)]
struct Inverse {
    /// For each source: its first pick, and 1 if it has any.
    first: Tensor<1, Int>,
    picked: Tensor<2>,
    /// The further picks, and their sources.
    repeats: Option<[Tensor<1, Int>; 2]>,
}

impl Gather {
    pub fn new(axis: usize, sources: impl IntoIterator<Item = Option<usize>>, device: &Device) -> Arc<Self> {
        let sources: Vec<_> = sources.into_iter().collect();
        let uploaded = indices(sources.iter().map(|source| source.unwrap_or(0)), device);
        Arc::new(Self { axis, sources, uploaded, inverse: OnceLock::new() })
    }

    pub fn take(self: &Arc<Self>, tensor: Tensor<2>) -> Tensor<2> {
        #[cfg(feature = "gpu")]
        if tensor.is_autodiff() && !crate::model::ops::is_cpu(&tensor.device()) {
            return on_gpu::take(self, tensor);
        }
        tensor.select(self.axis, self.uploaded.clone())
    }

    /// The gradient of a tensor with `length` sources, given that of the picks.
    fn gradient(&self, of_picks: Tensor<2>, length: usize) -> Tensor<2> {
        let Inverse { first, picked, repeats } =
            self.inverse.get_or_init(|| self.invert(length, &of_picks.device()));
        let once = of_picks.clone().select(self.axis, first.clone()) * picked.clone();
        let Some([picks, sources]) = repeats.clone() else { return once };
        once.select_assign(self.axis, sources, of_picks.select(self.axis, picks), IndexingUpdateOp::Add)
    }

    fn invert(&self, length: usize, device: &Device) -> Inverse {
        let mut first = vec![None; length];
        let mut picks = Vec::new();
        let mut sources = Vec::new();
        for (pick, source) in self.sources.iter().enumerate() {
            let Some(source) = *source else { continue };
            if *first[source].get_or_insert(pick) != pick {
                picks.push(pick);
                sources.push(source);
            }
        }
        let shape = if self.axis == 0 { (length, 1) } else { (1, length) };
        Inverse {
            picked: upload(
                Matrix::from_shape_fn(shape, |(row, column)| f32::from(first[row + column].is_some())),
                device,
            ),
            first: indices(first.into_iter().map(Option::unwrap_or_default), device),
            repeats: (!picks.is_empty()).then(|| [picks, sources].map(|each| indices(each, device))),
        }
    }
}

#[cfg(feature = "gpu")]
mod on_gpu {
    use burn::backend::autodiff::checkpoint::base::Checkpointer;
    use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
    use burn::backend::autodiff::grads::Gradients;
    use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
    use burn::backend::{Autodiff, Cube};

    use super::*;

    const ON_GPU: &str = "every device but the CPU is CubeCL's";

    pub fn take(gather: &Arc<Gather>, tensor: Tensor<2>) -> Tensor<2> {
        let length = tensor.dims()[gather.axis];
        let output = tensor.clone().inner().select(gather.axis, gather.uploaded.clone().inner());
        let node = tensor.try_into_primitive::<Autodiff<Cube>>().expect(ON_GPU).node();
        let output = output.try_into_primitive::<Cube>().expect(ON_GPU);
        let step = Scatter.prepare::<NoCheckpointing>([node]).compute_bound();
        Tensor::from_primitive::<Autodiff<Cube>>(match step.stateful() {
            OpsKind::Tracked(step) => step.finish((gather.clone(), length), output),
            OpsKind::UnTracked(step) => step.finish(output),
        })
    }

    #[derive(Debug)]
    struct Scatter;

    impl Backward<Cube, 1> for Scatter {
        type State = (Arc<Gather>, usize);

        fn backward(self, step: Ops<Self::State, 1>, gradients: &mut Gradients, _: &mut Checkpointer) {
            let (gather, length) = step.state;
            let of_picks = gradients.consume::<Cube>(&step.node);
            if let [Some(parent)] = step.parents {
                let found = gather.gradient(Tensor::from_primitive::<Cube>(of_picks), length);
                gradients.register::<Cube>(parent.id, found.try_into_primitive::<Cube>().expect(ON_GPU));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ops::download;

    #[test]
    fn a_source_gets_the_gradients_of_all_its_picks_and_none_from_padding() {
        let device = Device::flex();
        let sources = [Some(2), None, Some(0), Some(2), Some(2)];
        for (axis, shape) in [(0, (5, 1)), (1, (1, 5))] {
            let of_picks = Matrix::from_shape_vec(shape, vec![1.0, 2.0, 4.0, 8.0, 16.0]).unwrap();
            let found = Gather::new(axis, sources, &device).gradient(upload(of_picks, &device), 4);
            assert_eq!(Vec::from_iter(download(found).unwrap()), [4.0, 0.0, 25.0, 0.0]);
        }
    }
}
