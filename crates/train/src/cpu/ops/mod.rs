//! The CPU's fused operations: each is a kernel of the runtime, with a backward pass for burn's autodiff.

pub mod activation;
pub mod attention;
pub mod cross_entropy;
pub mod linear;
pub mod norm;

use std::fmt::Debug;
use std::sync::Arc;

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::flex::FlexTensor;
use burn::backend::{Autodiff, Flex, TensorMetadata};
use burn::tensor::{Device, Int, Tensor, TensorData};
use toolkit_runtime::kernels::{Matrix, View};

pub trait Operation: Debug + Send + Sync + Sized + 'static {
    fn forward(&self, inputs: &[View]) -> Matrix;

    /// The gradient of each input that is `wanted`, given the output's.
    fn backward(&self, inputs: &[View], gradient: View, wanted: &[bool]) -> Vec<Option<Matrix>>;

    fn apply<const N: usize>(self, inputs: [Tensor<2>; N]) -> Tensor<2> {
        let values = inputs.each_ref().map(|input| on_host(input.clone()));
        let output = from_matrix(self.forward(&values.each_ref().map(view)));
        if !inputs.iter().any(Tensor::is_autodiff) {
            return Tensor::from_primitive::<Flex>(output);
        }
        let nodes = inputs.map(|input| {
            input.autodiff().try_into_primitive::<Autodiff<Flex>>().expect("the device is the CPU").node()
        });
        let step = Fused(Arc::new(self)).prepare::<NoCheckpointing>(nodes).compute_bound();
        Tensor::from_primitive::<Autodiff<Flex>>(match step.stateful() {
            OpsKind::Tracked(step) => step.finish(values, output),
            OpsKind::UnTracked(step) => step.finish(output),
        })
    }
}

#[derive(Debug)]
struct Fused<O>(Arc<O>);

impl<O: Operation, const N: usize> Backward<Flex, N> for Fused<O> {
    /// The inputs. Whatever else a backward pass needs is cheaper to compute again than to keep.
    type State = [FlexTensor; N];

    fn backward(self, step: Ops<Self::State, N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let gradient = contiguous(gradients.consume::<Flex>(&step.node));
        let wanted = step.parents.each_ref().map(Option::is_some);
        let found = self.0.backward(&step.state.each_ref().map(view), view(&gradient), &wanted);
        for (parent, found) in step.parents.into_iter().zip(found) {
            if let (Some(parent), Some(found)) = (parent, found) {
                gradients.register::<Flex>(parent.id, from_matrix(found));
            }
        }
    }
}

/// The values of a tensor that is on the CPU, without a copy.
pub fn on_host(tensor: Tensor<2>) -> FlexTensor {
    contiguous(tensor.inner().try_into_primitive::<Flex>().expect("the device is the CPU"))
}

fn contiguous(tensor: FlexTensor) -> FlexTensor {
    if tensor.as_slice::<f32>().is_some() { tensor } else { tensor.to_contiguous() }
}

pub fn view(tensor: &FlexTensor) -> View<'_> {
    let values = tensor.as_slice().expect("the tensor was made contiguous");
    View::from_shape(tensor.shape().dims::<2>(), values).expect("a tensor fills its shape")
}

fn data(matrix: Matrix) -> TensorData {
    let shape = [matrix.nrows(), matrix.ncols()];
    let whole = if matrix.is_standard_layout() { matrix } else { matrix.as_standard_layout().into_owned() };
    let (mut values, start) = whole.into_raw_vec_and_offset();
    values.drain(..start.unwrap_or(0));
    values.truncate(shape[0] * shape[1]);
    TensorData::new(values, shape)
}

fn from_matrix(matrix: Matrix) -> FlexTensor {
    FlexTensor::from_data(data(matrix))
}

pub fn upload(matrix: Matrix, device: &Device) -> Tensor<2> {
    Tensor::from_data(data(matrix), device)
}

pub fn download(tensor: Tensor<2>) -> anyhow::Result<Matrix> {
    let shape = tensor.dims();
    let values = tensor.try_into_vec_as().map_err(|error| anyhow::anyhow!("the device failed: {error}"))?;
    Ok(Matrix::from_shape_vec(shape, values)?)
}

pub fn indices(values: impl IntoIterator<Item = usize>, device: &Device) -> Tensor<1, Int> {
    let values: Vec<i32> = values.into_iter().map(|value| value as i32).collect();
    let length = values.len();
    Tensor::from_data(TensorData::new(values, [length]), device)
}

#[cfg(test)]
mod plain;
#[cfg(test)]
mod tests;
