//! Reverse-mode differentiation. A pass records how to undo each operation, and plays those in reverse.
//!
//! Each kernel adds to a gradient where it lies, so a tensor that is used twice costs no launch of its own.

use std::cell::RefCell;

use crate::gpu::buffer::{Buffer, Queue};
use crate::gpu::kernels::Destination;

#[derive(Clone)]
pub struct Tensor {
    pub values: Buffer,
    /// Its place among the tape's gradients, if it needs one.
    node: Option<usize>,
}

type Backward = Box<dyn FnOnce(&Queue, &mut Gradients)>;

#[derive(Default)]
pub struct Tape {
    gradients: RefCell<Gradients>,
    steps: RefCell<Vec<Backward>>,
}

/// `None` until a first gradient is written.
#[derive(Default)]
pub struct Gradients(Vec<Option<Buffer>>);

impl Tensor {
    pub fn constant(values: Buffer) -> Self {
        Self { values, node: None }
    }

    pub fn is_tracked(&self) -> bool {
        self.node.is_some()
    }
}

impl Tape {
    /// A tensor whose gradient is added to `gradient`.
    pub fn parameter(&self, values: Buffer, gradient: Buffer) -> Tensor {
        self.track(values, Some(gradient))
    }

    /// An operation's result. It needs a gradient if `is_tracked`, which says whether any input does.
    pub fn result(&self, values: Buffer, is_tracked: bool) -> Tensor {
        if is_tracked { self.track(values, None) } else { Tensor::constant(values) }
    }

    fn track(&self, values: Buffer, gradient: Option<Buffer>) -> Tensor {
        let gradients = &mut self.gradients.borrow_mut().0;
        gradients.push(gradient);
        Tensor { values, node: Some(gradients.len() - 1) }
    }

    /// `backward` is given the gradient of `output`, and hands it on to the operation's inputs.
    pub fn record(&self, output: &Tensor, backward: impl FnOnce(&Queue, &mut Gradients, Buffer) + 'static) {
        let Some(node) = output.node else { return };
        self.steps.borrow_mut().push(Box::new(move |queue, gradients| {
            if let Some(gradient) = gradients.0[node].take() {
                backward(queue, gradients, gradient);
            }
        }));
    }

    /// Each step frees what it held.
    pub fn backward(self, queue: &Queue, output: &Tensor, gradient: Buffer) {
        let mut gradients = self.gradients.into_inner();
        gradients.set(output, gradient);
        for step in self.steps.into_inner().into_iter().rev() {
            step(queue, &mut gradients);
        }
    }
}

impl Gradients {
    /// Where to write a part of the gradient of `tensor`. `None` if it needs none.
    pub fn destination(&mut self, queue: &Queue, tensor: &Tensor) -> Option<Destination> {
        let gradient = &mut self.0[tensor.node?];
        let accumulate = gradient.is_some();
        let buffer = gradient.get_or_insert_with(|| queue.empty(tensor.values.shape())).clone();
        Some(Destination { buffer, accumulate })
    }

    /// The buffer that a parameter's gradient is added to. `None` if it is frozen.
    pub fn of_parameter(&self, tensor: &Tensor) -> Option<Buffer> {
        self.0[tensor.node?].clone()
    }

    /// Frees a gradient that has been handed on.
    pub fn forget(&mut self, tensor: &Tensor) {
        if let Some(node) = tensor.node {
            self.0[node] = None;
        }
    }

    /// Gives a tensor its first gradient, without a copy.
    ///
    /// A residual and its branch get the same buffer. That is sound because the branch's own step comes next and
    /// takes it, before anything is added to the residual's.
    pub fn set(&mut self, tensor: &Tensor, gradient: Buffer) {
        if let Some(node) = tensor.node {
            let earlier = self.0[node].replace(gradient);
            assert!(earlier.is_none(), "an operation that sets a gradient is its input's last use");
        }
    }
}
