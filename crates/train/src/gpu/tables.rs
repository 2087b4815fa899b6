//! All that a pass's kernels need to know of its sequences, sent in one upload before the first launch. An upload
//! between launches would make the driver submit what is queued.

use std::collections::BTreeMap;

use toolkit_runtime::kernels::attention::Rotary;
use toolkit_runtime::model::architecture::{Architecture, Pooling};
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::model::param::Module;

use crate::gpu::buffer::{ALIGNMENT, Buffer};
use crate::gpu::kernels::mix::{self, Term};
use crate::gpu::kernels::{attention, loss};
use crate::gpu::transformer::Transformer;
use crate::model::dropout::{Dropout, Site};
use crate::model::layout::{Layout, Readout};
use crate::objective::Targets;

/// A sparse matrix, as `kernels::mix` takes it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mixture {
    /// The tokens' rows of a table.
    LookUp(Module),
    /// A token table's own rows, and then the twin tokens' words.
    Words,
    /// The opening, in each twin token's row.
    Opening,
    Wanted,
    Means,
    Readout,
}

/// Layers of the same kind share their tables.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LayerKind {
    is_last: bool,
    window: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Forward(Mixture),
    /// The mixture, transposed.
    Backward(Mixture),
    Slots(LayerKind),
    Queries(LayerKind),
    /// Sums slots into their tokens' rows. Absent where each token has one slot.
    Collect(LayerKind),
    /// By the bits of `rope_theta`.
    Angles(u64),
    Masks(Site),
    Classes,
    /// Each row's first class, and the one after its last.
    Among,
    Present,
    Absent,
}

/// What a pass in training has besides its layout.
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    pub targets: Option<&'a Targets>,
    pub dropout: Option<&'a Dropout>,
    pub backward: bool,
}

pub struct Tables(BTreeMap<Table, Buffer>);

struct Builder<'a> {
    arch: &'a Architecture,
    layout: &'a Layout,
    backward: bool,
    tables: BTreeMap<Table, Vec<u32>>,
}

impl LayerKind {
    pub fn of(arch: &Architecture, layer: usize) -> Self {
        Self { is_last: layer + 1 == arch.layers.len(), window: arch.layers[layer].window }
    }
}

impl Tables {
    pub fn upload(model: &Transformer, layout: &Layout, extras: Extras) -> Self {
        let arch = &model.architecture;
        let mut builder = Builder { arch, layout, backward: extras.backward, tables: BTreeMap::new() };
        builder.look_ups();
        builder.twins(&model.opened);
        builder.pooling();
        builder.readout();
        for layer in 0..arch.layers.len() {
            builder.attention(layer);
            builder.angles(layer);
        }
        if let Some(dropout) = extras.dropout {
            builder.masks(dropout);
        }
        if let Some(targets) = extras.targets {
            builder.targets(targets);
        }

        let mut words = Vec::new();
        let mut places = Vec::new();
        for (name, table) in builder.tables.into_iter().filter(|(_, table)| !table.is_empty()) {
            places.push((name, words.len(), table.len()));
            words.extend(table);
            words.resize(words.len().next_multiple_of(ALIGNMENT), 0);
        }
        let all = model.queue.upload_words(words);
        Self(places.into_iter().map(|(name, start, length)| (name, all.part(start, [1, length]))).collect())
    }

    pub fn find(&self, table: Table) -> Option<Buffer> {
        self.0.get(&table).cloned()
    }

    pub fn get(&self, table: Table) -> Buffer {
        self.find(table).expect("the tables are built for the operations of the pass")
    }

    pub fn targets(&self, targets: &Targets) -> loss::Targets {
        match targets {
            Targets::Softmax { smoothing, .. } => {
                let classes = self.get(Table::Classes);
                loss::Targets::Softmax { classes, among: self.get(Table::Among), smoothing: *smoothing }
            }
            Targets::Sigmoid { .. } => {
                loss::Targets::Sigmoid { present: self.get(Table::Present), absent: self.get(Table::Absent) }
            }
        }
    }
}

/// Row `i` of the output is row `rows[i]` of the source.
fn copies(rows: impl IntoIterator<Item = usize>) -> Vec<Term> {
    rows.into_iter().enumerate().map(|(output, source)| Term::copy(output, source)).collect()
}

fn bits<'a>(values: impl IntoIterator<Item = &'a f32>) -> Vec<u32> {
    values.into_iter().map(|value| value.to_bits()).collect()
}

impl Builder<'_> {
    fn mixture(&mut self, name: Mixture, [outputs, sources]: [usize; 2], terms: Vec<Term>) {
        self.tables.insert(Table::Forward(name), mix::table(outputs, terms.iter().copied()));
        if self.backward {
            let transposed = terms.iter().copied().map(Term::transposed);
            self.tables.insert(Table::Backward(name), mix::table(sources, transposed));
        }
    }

    fn look_ups(&mut self) {
        let Self { arch, layout, .. } = *self;
        let tokens = layout.ids.len();
        let look_ups = [
            (Module::Embedding, copies(layout.ids.iter().copied())),
            (
                Module::Positions,
                copies(layout.positions.iter().map(|position| position + arch.position_offset)),
            ),
            (Module::TokenTypes, copies(layout.token_types(arch))),
        ];
        for (table, terms) in look_ups.into_iter().filter(|(table, _)| arch.has(table.param())) {
            self.mixture(Mixture::LookUp(table), [tokens, arch.shape(table.param())[0]], terms);
        }
    }

    fn twins(&mut self, opened: &[usize]) {
        if opened.is_empty() {
            return;
        }
        let tokens = self.arch.vocab_size;
        let words = tokens - opened.len();
        self.mixture(Mixture::Words, [tokens, words], copies((0..words).chain(opened.iter().copied())));
        self.mixture(
            Mixture::Opening,
            [tokens, 1],
            (words..tokens).map(|twin| Term::copy(twin, 0)).collect(),
        );
    }

    fn pooling(&mut self) {
        let wanted = &self.layout.wanted;
        let shape = [wanted.rows.len(), self.layout.ids.len()];
        self.mixture(Mixture::Wanted, shape, copies(wanted.rows.iter().copied()));
        if self.arch.output.reads == Reads::Pooled && self.arch.pooling == Pooling::Mean {
            let terms = wanted.means().map(|(output, source, weight)| Term { output, source, weight });
            self.mixture(Mixture::Means, [wanted.groups.len(), wanted.rows.len()], terms.collect());
        }
    }

    fn readout(&mut self) {
        let Layout { wanted, readout, .. } = self.layout;
        if readout.is_empty() {
            return;
        }
        let means: Vec<(usize, usize, f32)> = wanted.means().collect();
        let by_sequence: Vec<_> = means.chunk_by(|a, b| a.0 == b.0).collect();
        let mut terms = Vec::new();
        for (output, readout) in readout.iter().enumerate() {
            match *readout {
                Readout::Token(row) => terms.push(Term::copy(output, row)),
                Readout::Mean(sequence) => {
                    terms.extend(by_sequence[sequence].iter().map(|&(_, source, weight)| Term {
                        output,
                        source,
                        weight,
                    }));
                }
            }
        }
        self.mixture(Mixture::Readout, [readout.len(), wanted.rows.len()], terms);
    }

    fn attention(&mut self, layer: usize) {
        let kind = LayerKind::of(self.arch, layer);
        if self.tables.contains_key(&Table::Slots(kind)) {
            return;
        }
        let queries = self.layout.queries(self.arch, layer);
        let slots = attention::slots(self.arch.heads(layer), queries);
        self.tables.insert(Table::Slots(kind), slots.slots);
        self.tables.insert(Table::Queries(kind), slots.queries);

        let tokens = self.layout.ids.len();
        let rows = queries.groups.iter().flat_map(|group| &group.keys).copied();
        if self.backward && !rows.clone().eq(0..tokens) {
            let terms = rows.enumerate().map(|(slot, row)| Term::copy(row, slot));
            self.tables.insert(Table::Collect(kind), mix::table(tokens, terms));
        }
    }

    fn angles(&mut self, layer: usize) {
        let Some(theta) = self.arch.layers[layer].rope_theta else { return };
        self.tables.entry(Table::Angles(theta.to_bits())).or_insert_with(|| {
            let Rotary { cos, sin } = Rotary::new(&self.arch.frequencies(theta), 0..self.layout.longest);
            let positions = cos.rows().into_iter().zip(sin.rows());
            bits(positions.flat_map(|(cos, sin)| cos.into_iter().chain(sin)))
        });
    }

    fn masks(&mut self, dropout: &Dropout) {
        let in_layers =
            (0..self.arch.layers.len()).flat_map(|layer| [Site::Attention(layer), Site::Mlp(layer)]);
        for site in in_layers.chain([Site::Embedding]) {
            let chosen = dropout.chosen(site, self.arch, self.layout);
            self.tables.insert(Table::Masks(site), chosen.into_iter().map(|mask| mask as u32).collect());
        }
    }

    fn targets(&mut self, targets: &Targets) {
        match targets {
            Targets::Softmax { classes, among, .. } => {
                self.tables
                    .insert(Table::Among, among.iter().flat_map(|range| [range.start, range.end]).collect());
                let terms = classes.iter().enumerate().flat_map(|(output, classes)| {
                    classes.iter().map(move |&(class, weight)| Term {
                        output,
                        source: class as usize,
                        weight,
                    })
                });
                self.tables.insert(Table::Classes, mix::table(classes.len(), terms));
            }
            Targets::Sigmoid { present, absent } => {
                self.tables.insert(Table::Present, bits(present));
                self.tables.insert(Table::Absent, bits(absent));
            }
        }
    }
}
