//! One step's loss, gradients and update on a GPU. A step only queues work, and its results are read later.

use std::collections::BTreeMap;

use anyhow::Result;
use ndarray::array;
use toolkit_runtime::example::Example;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::param::ParamId;

use crate::gpu::buffer::{Buffer, Queue};
use crate::gpu::kernels::adamw::{self, Arena, BLOCK};
use crate::gpu::kernels::elementwise::zeros;
use crate::gpu::kernels::loss;
use crate::gpu::kernels::product::Multiplier;
use crate::gpu::pass::Pass;
use crate::gpu::tables::Extras;
use crate::gpu::trace::{self, Event};
use crate::gpu::transformer::Transformer;
use crate::learner::{Learner, LossScale, Rates, Setup, Slot, StepResult};
use crate::model::forward::{self, BATCH_TOKENS, Cache};
use crate::model::inference::Inference;
use crate::objective::{MicroBatch, Objective, total_weight};

const FIRST_SCALE: f32 = 1024.0;
const LARGEST_SCALE: f32 = 65536.0;
/// The most bytes in one of an arena's buffers, unless one parameter has more.
const LARGEST_ARENA: u64 = 1 << 30;

pub struct GpuLearner {
    model: Transformer,
    objective: Objective,
    masks: Option<Buffer>,
    clip: f64,
    arenas: Vec<Arena>,
    /// The trained parameters' parts of the arenas. Those of the weights are the model's.
    gradients: BTreeMap<ParamId, Buffer>,
    first: BTreeMap<ParamId, Buffer>,
    second: BTreeMap<ParamId, Buffer>,
    /// The scale, and the steps since it changed. It stays 1 unless `scales_loss`.
    loss_scale: Buffer,
    scales_loss: bool,
    unread: Vec<Unread>,
}

/// A step's results, still on the device.
struct Unread {
    /// Each row's loss, by pass.
    losses: Vec<Buffer>,
    total_weight: f32,
    decision: Buffer,
}

/// A parameter on its way into an arena.
struct Member {
    param: ParamId,
    weight: Matrix,
    rates: Rates,
}

impl Member {
    fn blocks(&self) -> usize {
        self.weight.len().div_ceil(BLOCK)
    }
}

/// Fills as few arenas as the device's largest buffer allows.
fn group(queue: &Queue, members: Vec<Member>) -> Vec<Vec<Member>> {
    let bytes = queue.client.properties().memory.max_page_size.min(LARGEST_ARENA);
    let capacity = bytes as usize / size_of::<f32>() / BLOCK;
    let mut groups: Vec<Vec<Member>> = Vec::new();
    for member in members {
        let has_room = |group: &Vec<Member>| {
            group.iter().chain([&member]).map(Member::blocks).sum::<usize>() <= capacity
        };
        match groups.iter().position(has_room) {
            Some(at) => groups[at].push(member),
            None => groups.push(vec![member]),
        }
    }
    groups
}

impl GpuLearner {
    pub fn new(queue: &Queue, setup: Setup, multiplier: Multiplier, scales_loss: bool) -> Self {
        let Setup { architecture, mut weights, opened, objective, masks, trained, clip } = setup;
        let member = |(param, rates)| Some(Member { param, weight: weights.remove(&param)?, rates });
        let members = trained.into_iter().filter_map(member).collect();
        let mut learner = Self {
            model: Transformer {
                opened,
                batch_tokens: objective.pass_tokens.min(BATCH_TOKENS),
                ..Transformer::new(queue, &architecture, weights, multiplier)
            },
            objective,
            masks: masks.map(|masks| queue.upload(masks)),
            clip,
            arenas: Vec::new(),
            gradients: BTreeMap::new(),
            first: BTreeMap::new(),
            second: BTreeMap::new(),
            loss_scale: queue.upload(array![[if scales_loss { FIRST_SCALE } else { 1.0 }, 0.0]]),
            scales_loss,
            unread: Vec::new(),
        };
        for members in group(queue, members) {
            learner.add_arena(members);
        }
        learner
    }

    fn add_arena(&mut self, members: Vec<Member>) {
        let queue = &self.model.queue;
        let rates = members.iter().flat_map(|member| {
            let Rates { share, weight_decay } = member.rates;
            [share, weight_decay].map(|rate| (rate as f32).to_bits()).repeat(member.blocks())
        });
        let shape = [1, members.iter().map(Member::blocks).sum::<usize>() * BLOCK];
        let arena = Arena {
            rates: queue.upload_words(rates.collect()),
            weights: zeros(queue, shape),
            gradients: zeros(queue, shape),
            first: zeros(queue, shape),
            second: zeros(queue, shape),
        };
        let mut start = 0;
        for member in members {
            let part = |whole: &Buffer| whole.part(start, [member.weight.nrows(), member.weight.ncols()]);
            self.gradients.insert(member.param, part(&arena.gradients));
            self.first.insert(member.param, part(&arena.first));
            self.second.insert(member.param, part(&arena.second));
            let weight = part(&arena.weights);
            start += member.blocks() * BLOCK;
            queue.write(&weight, member.weight);
            self.model.buffers.insert(member.param, weight);
        }
        self.arenas.push(arena);
    }

    fn buffer(&self, slot: Slot, param: ParamId) -> &Buffer {
        match slot {
            Slot::Weight => &self.model.buffers[&param],
            Slot::FirstMoment => &self.first[&param],
            Slot::SecondMoment => &self.second[&param],
        }
    }

    /// Queues a batch's passes, and gives each row's loss, by pass. With a `step`, it adds up their gradients too.
    fn run(&self, batch: &[Example], step: Option<usize>) -> Vec<Buffer> {
        let arch = &self.model.architecture;
        let weight = total_weight(arch, batch).recip();
        let micro_batches = self.objective.micro_batches(arch, batch, step);
        // Each pass uploads its tables as it is made, so all are made before the first launch.
        let passes: Vec<Pass> = micro_batches.iter().map(|micro_batch| self.pass(micro_batch)).collect();
        let mut by_pass = Vec::new();
        for (pass, micro_batch) in passes.into_iter().zip(&micro_batches) {
            let Some(logits) = forward::logits(&pass, &mut Cache::new()) else { continue };
            let queue = &self.model.queue;
            let targets = pass.tables.targets(&micro_batch.targets);
            let losses = loss::losses(queue, &logits.values, &targets, weight, &self.loss_scale);
            pass.tape.backward(queue, &logits, losses.of_logits);
            by_pass.push(losses.by_row);
        }
        by_pass
    }

    fn pass<'a>(&'a self, micro_batch: &'a MicroBatch) -> Pass<'a> {
        // A micro-batch has its choice of masks exactly when it is learnt from.
        let backward = micro_batch.dropout.is_some();
        let masks = self.masks.as_ref().filter(|_| backward);
        let dropout = masks.and(micro_batch.dropout.as_ref());
        let extras = Extras { targets: Some(&micro_batch.targets), dropout, backward };
        let mut pass = Pass::new(&self.model, &micro_batch.layout, extras);
        pass.masks = masks;
        pass.gradients = backward.then_some(&self.gradients);
        pass
    }
}

impl Learner for GpuLearner {
    fn step(&mut self, batch: &[Example], step: usize, learning_rate: f64) -> Result<()> {
        trace::note(Event::StepBegins);
        let losses = self.run(batch, Some(step));
        let largest_scale = if self.scales_loss { LARGEST_SCALE } else { 1.0 };
        let update = adamw::Step { number: step, learning_rate, clip: self.clip, largest_scale };
        let decision = adamw::step(&self.model.queue, &self.arenas, &self.loss_scale, update);
        self.unread.push(Unread {
            losses,
            total_weight: total_weight(&self.model.architecture, batch),
            decision,
        });
        trace::note(Event::StepEnds);
        Ok(())
    }

    fn read_steps(&mut self) -> Result<Vec<StepResult>> {
        let steps = std::mem::take(&mut self.unread);
        let buffers: Vec<Buffer> =
            steps.iter().flat_map(|step| [&step.decision].into_iter().chain(&step.losses)).cloned().collect();
        let found = self.model.queue.read(&buffers)?;
        let mut results = Vec::new();
        let mut rest = found.as_slice();
        for step in steps {
            let (own, later) = rest.split_at(1 + step.losses.len());
            let loss = own[1..].iter().map(|rows| rows.sum()).sum::<f32>() / step.total_weight;
            results.push(StepResult { loss, gradient_norm: own[0][(0, 0)] });
            rest = later;
        }
        Ok(results)
    }

    fn loss(&self, batch: &[Example]) -> Result<f32> {
        let losses = self.model.queue.read(&self.run(batch, None))?;
        Ok(losses.iter().map(|rows| rows.sum()).sum::<f32>() / total_weight(&self.model.architecture, batch))
    }

    fn model(&self) -> &dyn Inference {
        &self.model
    }

    fn read(&self, slot: Slot, param: ParamId) -> Result<Matrix> {
        self.model.queue.download(self.buffer(slot, param))
    }

    fn write(&mut self, slot: Slot, param: ParamId, matrix: Matrix) {
        self.model.queue.write(self.buffer(slot, param), matrix);
    }

    fn loss_scale(&self) -> Result<Option<LossScale>> {
        if !self.scales_loss {
            return Ok(None);
        }
        let state = self.model.queue.download(&self.loss_scale)?;
        Ok(Some(LossScale { factor: state[(0, 0)], steady_steps: state[(0, 1)] as u32 }))
    }

    fn set_loss_scale(&mut self, scale: LossScale) {
        if self.scales_loss {
            self.model.queue.write(&self.loss_scale, array![[scale.factor, scale.steady_steps as f32]]);
        }
    }
}
