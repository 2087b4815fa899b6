//! The forward pass's operations on a GPU. Each launches its kernel, and records its backward pass on the tape.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::Result;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::activation::Activate;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::param::{Module, ParamId, ParamKind};

use crate::gpu::buffer::{Buffer, Queue};
use crate::gpu::kernels::attention::Attention;
use crate::gpu::kernels::mix::mix;
use crate::gpu::kernels::{Destination, Masks, activation, elementwise, norm};
use crate::gpu::tables::{Extras, LayerKind, Mixture, Table, Tables};
use crate::gpu::tape::{Gradients, Tape, Tensor};
use crate::gpu::transformer::Transformer;
use crate::model::dropout::Site;
use crate::model::forward::{Network, Operations};
use crate::model::layout::Layout;

pub struct Pass<'a> {
    model: &'a Transformer,
    queue: &'a Queue,
    layout: &'a Layout,
    pub tables: Tables,
    pub tape: Tape,
    /// Dropout's, if there is any.
    pub masks: Option<&'a Buffer>,
    /// Where each trained parameter's gradient is added, in a pass that takes them.
    pub gradients: Option<&'a BTreeMap<ParamId, Buffer>>,
    /// The token tables with their twin tokens' rows, each put together once.
    whole_tables: RefCell<BTreeMap<ParamId, Tensor>>,
}

impl Network for Transformer {
    type Tensor = Tensor;

    fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    fn batch_tokens(&self) -> usize {
        self.batch_tokens
    }

    fn pass<'a>(&'a self, layout: &'a Layout) -> impl Operations<Tensor = Tensor> {
        Pass::new(self, layout, Extras::default())
    }

    fn upload(&self, matrix: Matrix) -> Tensor {
        Tensor::constant(self.queue.upload(matrix))
    }

    fn download(&self, tensor: Tensor) -> Result<Matrix> {
        self.queue.download(&tensor.values)
    }
}

/// Hands a sum's gradient on to its branch, through the branch's dropout.
fn to_branch(
    queue: &Queue,
    gradients: &mut Gradients,
    branch: &Tensor,
    masks: Option<&Masks>,
    gradient: Buffer,
) {
    if masks.is_none() {
        gradients.set(branch, gradient);
    } else if let Some(to) = gradients.destination(queue, branch) {
        elementwise::add(queue, &gradient, masks, None, &to);
    }
}

impl<'a> Pass<'a> {
    pub fn new(model: &'a Transformer, layout: &'a Layout, extras: Extras) -> Self {
        Self {
            model,
            queue: &model.queue,
            layout,
            tables: Tables::upload(model, layout, extras),
            tape: Tape::default(),
            masks: None,
            gradients: None,
            whole_tables: RefCell::default(),
        }
    }

    fn find(&self, param: ParamId) -> Option<Tensor> {
        let values = self.model.buffers.get(&param)?.clone();
        Some(match self.gradients.and_then(|gradients| gradients.get(&param)) {
            Some(gradient) => self.tape.parameter(values, gradient.clone()),
            None => Tensor::constant(values),
        })
    }

    /// A token table comes with its twin tokens' rows.
    fn weight(&self, param: ParamId) -> Tensor {
        let weight = self.find(param).expect("the model has each weight of its architecture");
        let Some(opening) = self.find(param.with(ParamKind::Opening)) else { return weight };
        let tokens = self.model.architecture.vocab_size;
        let whole = || self.mixed(tokens, vec![(weight, Mixture::Words), (opening, Mixture::Opening)]);
        self.whole_tables.borrow_mut().entry(param).or_insert_with(whole).clone()
    }

    fn masks(&self, site: Site) -> Option<Masks> {
        Some(Masks { values: self.masks?.clone(), chosen: self.tables.get(Table::Masks(site)) })
    }

    /// The sum of each source's mixture.
    fn mixed(&self, rows: usize, sources: Vec<(Tensor, Mixture)>) -> Tensor {
        let buffer = self.queue.empty([rows, sources[0].0.values.columns]);
        let mut to = Destination::from(&buffer);
        let mut tracked = Vec::new();
        for (source, mixture) in sources {
            mix(self.queue, &source.values, &self.tables.get(Table::Forward(mixture)), &to);
            to.accumulate = true;
            if source.is_tracked() {
                tracked.push((source, self.tables.get(Table::Backward(mixture))));
            }
        }
        let output = self.tape.result(buffer, !tracked.is_empty());
        self.tape.record(&output, move |queue, gradients, gradient| {
            for (source, table) in tracked {
                if let Some(to) = gradients.destination(queue, &source) {
                    mix(queue, &gradient, &table, &to);
                }
            }
        });
        output
    }

    /// With `onto`, the product is added to that tensor, which must have no other use.
    fn linear(&self, input: Tensor, param: ParamId, onto: Option<Tensor>) -> Tensor {
        let multiplier = self.model.multiplier;
        let weight =
            if param.kind == ParamKind::Weight { Some(self.weight(param)) } else { self.find(param) };
        let weight = weight.expect("an adapter has both of its matrices");
        let bias = self.find(param.with(ParamKind::Bias)).filter(|_| param.kind == ParamKind::Weight);
        let to = match &onto {
            Some(onto) => Destination { buffer: onto.values.clone(), accumulate: true },
            None => Destination::from(&self.queue.empty([input.values.rows, weight.values.rows])),
        };
        multiplier.linear(
            self.queue,
            &input.values,
            &weight.values,
            bias.as_ref().map(|bias| &bias.values),
            &to,
        );

        let is_tracked = [&input, &weight].into_iter().chain(&onto).any(Tensor::is_tracked);
        let output = self.tape.result(to.buffer, is_tracked);
        self.tape.record(&output, move |queue, gradients, gradient| {
            if let Some(to) = gradients.destination(queue, &input) {
                multiplier.input_gradient(queue, &gradient, &weight.values, &to);
            }
            // A bias is trained if its weight is.
            if let Some(to) = gradients.destination(queue, &weight) {
                let of_bias = bias.and_then(|bias| gradients.of_parameter(&bias));
                multiplier.weight_gradient(queue, &gradient, &input.values, of_bias.as_ref(), &to);
            }
            if let Some(onto) = onto {
                gradients.set(&onto, gradient);
            }
        });
        output
    }

    /// Gives the norm's input, which with a residual is the sum, and its output.
    fn normed(&self, input: Tensor, residual: Option<(Tensor, Site)>, param: ParamId) -> (Tensor, Tensor) {
        let norm = self.model.architecture.norm();
        let weight = self.weight(param);
        let bias = self.find(param.with(ParamKind::Bias));
        let masks = residual.as_ref().and_then(|(_, site)| self.masks(*site));
        let residual = residual.map(|(residual, _)| residual);
        let added = residual
            .as_ref()
            .map(|residual| norm::Residual { values: &residual.values, masks: masks.as_ref() });
        let bias_values = bias.as_ref().map(|bias| &bias.values);
        let normed = norm::forward(self.queue, norm, &input.values, added, &weight.values, bias_values);

        let sum = match &residual {
            Some(residual) => {
                self.tape.result(normed.input.clone(), residual.is_tracked() || input.is_tracked())
            }
            None => input.clone(),
        };
        let output = self.tape.result(normed.output.clone(), sum.is_tracked() || weight.is_tracked());
        let results = (sum.clone(), output.clone());
        self.tape.record(&output, move |queue, gradients, gradient| {
            let scratch = || queue.empty(gradient.shape());
            let of_sum = gradients.destination(queue, &sum).unwrap_or_else(|| Destination::from(&scratch()));
            let of_branch = masks.as_ref().map(|_| scratch());
            let of_weight = gradients.of_parameter(&weight);
            let of_bias = bias.and_then(|bias| gradients.of_parameter(&bias));
            let to = norm::Gradients {
                input: &of_sum,
                branch: masks.as_ref().zip(of_branch.as_ref()),
                weight: of_weight.as_ref(),
                bias: of_bias.as_ref(),
            };
            norm::backward(queue, norm, &normed, &weight.values, &gradient, to);
            if let Some(residual) = residual {
                gradients.forget(&sum);
                gradients.set(&input, of_branch.unwrap_or_else(|| of_sum.buffer.clone()));
                gradients.set(&residual, of_sum.buffer);
            }
        });
        results
    }

    fn dropped_and_added(&self, residual: Option<Tensor>, branch: Tensor, masks: Option<Masks>) -> Tensor {
        let sum = self.queue.empty(branch.values.shape());
        let added = residual.as_ref().map(|residual| &residual.values);
        elementwise::add(self.queue, &branch.values, masks.as_ref(), added, &Destination::from(&sum));
        let output = self.tape.result(sum, branch.is_tracked() || residual.iter().any(Tensor::is_tracked));
        self.tape.record(&output, move |queue, gradients, gradient| {
            to_branch(queue, gradients, &branch, masks.as_ref(), gradient.clone());
            if let Some(residual) = residual {
                gradients.set(&residual, gradient);
            }
        });
        output
    }
}

impl Operations for Pass<'_> {
    type Tensor = Tensor;

    fn architecture(&self) -> &Architecture {
        &self.model.architecture
    }

    fn layout(&self) -> &Layout {
        self.layout
    }

    fn look_up(&self) -> Tensor {
        let tables = [Module::Embedding, Module::Positions, Module::TokenTypes].into_iter();
        let held = tables.filter(|table| self.model.architecture.has(table.param()));
        self.mixed(
            self.layout.ids.len(),
            held.map(|table| (self.weight(table.param()), Mixture::LookUp(table))).collect(),
        )
    }

    fn project(&self, input: Tensor, param: ParamId) -> Tensor {
        let output = self.linear(input.clone(), param, None);
        if !self.model.buffers.contains_key(&param.with(ParamKind::LoraDown)) {
            return output;
        }
        let low_rank = self.linear(input, param.with(ParamKind::LoraDown), None);
        self.linear(low_rank, param.with(ParamKind::LoraUp), Some(output))
    }

    fn norm(&self, input: Tensor, param: ParamId) -> Tensor {
        let (_, output) = self.normed(input, None, param);
        output
    }

    fn norm_heads(&self, qkv: Tensor, layer: usize) -> Tensor {
        let norm = self.model.architecture.norm();
        let heads = self.model.architecture.heads(layer);
        let query = self.weight(Module::QueryNorm.of(layer));
        let key = self.weight(Module::KeyNorm.of(layer));
        let normed = norm::heads_forward(self.queue, norm, heads, &qkv.values, [&query.values, &key.values]);
        let output = self.tape.result(normed.output.clone(), qkv.is_tracked() || query.is_tracked());
        self.tape.record(&output, move |queue, gradients, gradient| {
            let both = gradients.of_parameter(&query).zip(gradients.of_parameter(&key));
            let of_weights = both.as_ref().map(|(query, key)| [query, key]);
            let weights = [&query.values, &key.values];
            gradients
                .set(&qkv, norm::heads_backward(queue, norm, heads, &normed, weights, &gradient, of_weights));
        });
        output
    }

    fn activate(&self, input: Tensor, activate: Activate) -> Tensor {
        let output =
            self.tape.result(activation::forward(self.queue, &input.values, activate), input.is_tracked());
        self.tape.record(&output, move |queue, gradients, gradient| {
            gradients.set(&input, activation::backward(queue, &input.values, &gradient, activate));
        });
        output
    }

    fn drop_out(&self, input: Tensor, site: Site) -> Tensor {
        match self.masks(site) {
            Some(masks) => self.dropped_and_added(None, input, Some(masks)),
            None => input,
        }
    }

    fn add(&self, residual: Tensor, branch: Tensor, site: Site) -> Tensor {
        self.dropped_and_added(Some(residual), branch, self.masks(site))
    }

    fn add_and_norm(&self, residual: Tensor, branch: Tensor, site: Site, param: ParamId) -> (Tensor, Tensor) {
        self.normed(branch, Some((residual, site)), param)
    }

    fn attend(&self, qkv: Tensor, layer: usize) -> Tensor {
        let arch = &self.model.architecture;
        let kind = LayerKind::of(arch, layer);
        let attention = Attention {
            heads: arch.heads(layer),
            slots: self.tables.get(Table::Slots(kind)),
            queries: self.tables.get(Table::Queries(kind)),
            angles: arch.layers[layer]
                .rope_theta
                .map(|theta| self.tables.get(Table::Angles(theta.to_bits()))),
            biases: self.model.buffers.get(&Module::DistanceBias.param()).cloned(),
        };
        let collect = self.tables.find(Table::Collect(kind));
        let attended = attention.forward(self.queue, &qkv.values);
        let output = self.tape.result(attended.output.clone(), qkv.is_tracked());
        self.tape.record(&output, move |queue, gradients, gradient| {
            let of_slots = attention.backward(queue, &qkv.values, &attended, &gradient);
            let Some(collect) = collect else { return gradients.set(&qkv, of_slots) };
            if let Some(to) = gradients.destination(queue, &qkv) {
                mix(queue, &of_slots, &collect, &to);
            }
        });
        output
    }

    /// Only decoding has a cache, and it takes no gradients.
    fn concatenate(&self, earlier: Tensor, later: Tensor) -> Tensor {
        Tensor::constant(elementwise::concatenate(self.queue, &earlier.values, &later.values))
    }

    fn take_wanted(&self, hidden: Tensor) -> Tensor {
        self.mixed(self.layout.wanted.rows.len(), vec![(hidden, Mixture::Wanted)])
    }

    fn mean_pool(&self, hidden: Tensor) -> Tensor {
        self.mixed(self.layout.wanted.groups.len(), vec![(hidden, Mixture::Means)])
    }

    fn read_out(&self, hidden: Tensor) -> Tensor {
        self.mixed(self.layout.readout.len(), vec![(hidden, Mixture::Readout)])
    }
}
