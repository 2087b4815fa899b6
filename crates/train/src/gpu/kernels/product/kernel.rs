//! The product's kernel, on tensor cores or without. While a stage of the factors is multiplied from shared memory,
//! the next is fetched into registers.

use cubecl::prelude::*;

use crate::gpu::kernels::product::plan::STAGE;
use crate::gpu::kernels::store;

#[derive(Clone, Copy, PartialEq)]
pub enum Bias {
    None,
    /// It is added to each row.
    Add,
    /// The sums of the left factor's rows are added to it. They come from one more column on the right, of ones.
    Sum,
}

const ADD_BIAS: u32 = Bias::Add as u32;

#[derive(CubeLaunch, CubeType)]
pub struct Sizes {
    rows: usize,
    columns: usize,
    /// `columns`, and the column of ones if there is one.
    computed: usize,
    depth: usize,
    parts: usize,
    part_depth: usize,
    bias: u32,
    accumulate: u32,
}

/// What a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub tile: usize,
    pub threads: usize,
    pub left_transposed: bool,
    pub right_transposed: bool,
    pub fragment: Option<[usize; 3]>,
}

/// One factor's stage in shared memory, which keeps the order of its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Stage {
    tiling: Tiling,
    transposed: bool,
}

impl Stage {
    /// The values that lie side by side.
    fn run(self) -> usize {
        if self.transposed { self.tiling.tile } else { STAGE }
    }

    /// A run and its padding, which spreads a column over the memory's banks. Tensor cores need 16 bytes of it.
    fn stride(self) -> usize {
        self.run() + if self.tiling.fragment.is_some() { 8 } else { 1 }
    }

    fn length(self) -> usize {
        self.tiling.tile * STAGE / self.run() * self.stride()
    }

    fn per_thread(self) -> usize {
        self.tiling.tile * STAGE / self.tiling.threads
    }
}

impl Tiling {
    fn left(self) -> Stage {
        Stage { tiling: self, transposed: self.left_transposed }
    }

    fn right(self) -> Stage {
        Stage { tiling: self, transposed: self.right_transposed }
    }
}

/// A cube's share of the work.
#[derive(CubeType)]
struct Share {
    part: usize,
    row: usize,
    column: usize,
    start: usize,
    end: usize,
}

/// Both factors' next stage, as far as one thread holds it.
#[derive(CubeType)]
struct Fetched {
    left: Array<f32>,
    right: Array<f32>,
}

/// Past the factor's edge there are zeros, but for ones up to `padded`.
#[cube]
fn fetch_factor(
    source: &[f32],
    held: &mut Array<f32>,
    corner: usize,
    outer: usize,
    padded: usize,
    start: usize,
    end: usize,
    depth: usize,
    #[comptime] stage: Stage,
) {
    let run = comptime!(stage.run());
    #[unroll]
    for number in 0..comptime!(stage.per_thread()) {
        let at = UNIT_POS as usize + comptime!(number * stage.tiling.threads);
        let line = corner + if comptime!(stage.transposed) { at % run } else { at / run };
        let level = start + if comptime!(stage.transposed) { at / run } else { at % run };
        let index = if comptime!(stage.transposed) { level * outer + line } else { line * depth + level };
        let inside = line < outer && level < end;
        let value = source[select(inside, index, 0usize)];
        held[number] = select(inside, value, f32::cast_from(line < padded && level < end));
    }
}

#[cube]
fn fetch(
    left: &[f32],
    right: &[f32],
    fetched: &mut Fetched,
    sizes: &Sizes,
    share: &Share,
    start: usize,
    #[comptime] tiling: Tiling,
) {
    let end = share.end;
    let depth = sizes.depth;
    let rows = sizes.rows;
    fetch_factor(left, &mut fetched.left, share.row, rows, rows, start, end, depth, comptime!(tiling.left()));
    let columns = sizes.columns;
    let stage = comptime!(tiling.right());
    fetch_factor(right, &mut fetched.right, share.column, columns, sizes.computed, start, end, depth, stage);
}

#[cube]
fn publish<E: Float>(held: &Array<f32>, shared: &mut [E], #[comptime] stage: Stage) {
    let run = comptime!(stage.run());
    #[unroll]
    for number in 0..comptime!(stage.per_thread()) {
        let at = UNIT_POS as usize + comptime!(number * stage.tiling.threads);
        shared[at / run * comptime!(stage.stride()) + at % run] = E::cast_from(held[number]);
    }
}

/// Where a value of a stage lies.
#[cube]
fn staged(line: usize, level: usize, #[comptime] stage: Stage) -> usize {
    let stride = comptime!(stage.stride());
    if comptime!(stage.transposed) { level * stride + line } else { line * stride + level }
}

/// Writes a whole sum.
#[cube]
fn finish(value: f32, row: usize, column: usize, bias: &mut [f32], output: &mut [f32], sizes: &Sizes) {
    if column < sizes.columns {
        let mut biased = value;
        if sizes.bias == ADD_BIAS {
            biased += bias[column];
        }
        store(output, row * sizes.columns + column, biased, sizes.accumulate);
    } else {
        bias[row] += value;
    }
}

/// Writes the sum at a place in the cube's tile.
#[cube]
fn emit(
    value: f32,
    down: usize,
    across: usize,
    bias: &mut [f32],
    output: &mut [f32],
    sizes: &Sizes,
    share: &Share,
) {
    let row = share.row + down;
    let column = share.column + across;
    if row < sizes.rows && column < sizes.computed {
        if sizes.parts > 1 {
            output[(share.part * sizes.rows + row) * sizes.computed + column] = value;
        } else {
            finish(value, row, column, bias, output, sizes);
        }
    }
}

/// With several parts, `output` takes their sums as [parts, rows, computed].
#[cube(launch)]
pub fn product_kernel<E: Float>(
    left: &[f32],
    right: &[f32],
    bias: &mut [f32],
    output: &mut [f32],
    sizes: Sizes,
    #[comptime] tiling: Tiling,
    #[define(E)] _element: ElemType,
) {
    let tile = comptime!(tiling.tile);
    let across = sizes.computed.div_ceil(tile);
    let down = sizes.rows.div_ceil(tile);
    let part = CUBE_POS / (across * down);
    if part >= sizes.parts {
        terminate!();
    }
    let start = part * sizes.part_depth;
    let share = Share {
        part,
        row: CUBE_POS / across % down * tile,
        column: CUBE_POS % across * tile,
        start,
        end: usize::min(start + sizes.part_depth, sizes.depth),
    };
    let per_thread = comptime!(tiling.left().per_thread());
    let mut fetched = Fetched { left: Array::new(per_thread), right: Array::new(per_thread) };
    fetch(left, right, &mut fetched, &sizes, &share, start, tiling);
    if comptime!(tiling.fragment.is_some()) {
        on_tensor_cores::<E>(left, right, bias, output, &mut fetched, &sizes, &share, tiling);
    } else {
        on_threads::<E>(left, right, bias, output, &mut fetched, &sizes, &share, tiling);
    }
}

/// The threads stand in a square of 16, and each takes every sixteenth row and column.
#[cube]
fn on_threads<E: Float>(
    left: &[f32],
    right: &[f32],
    bias: &mut [f32],
    output: &mut [f32],
    fetched: &mut Fetched,
    sizes: &Sizes,
    share: &Share,
    #[comptime] tiling: Tiling,
) {
    let side = comptime!(tiling.tile / 16);
    let left_stage = comptime!(tiling.left());
    let right_stage = comptime!(tiling.right());
    let mut lefts = Shared::<[E]>::new_slice(comptime!(left_stage.length()));
    let mut rights = Shared::<[E]>::new_slice(comptime!(right_stage.length()));
    let down = UNIT_POS as usize / 16;
    let across = UNIT_POS as usize % 16;
    let mut sums = Array::<f32>::new(comptime!(side * side));
    #[unroll]
    for at in 0..comptime!(side * side) {
        sums[at] = 0.0;
    }
    for start in range_stepped(share.start, share.end, STAGE) {
        publish::<E>(&fetched.left, &mut lefts, left_stage);
        publish::<E>(&fetched.right, &mut rights, right_stage);
        sync_cube();
        fetch(left, right, fetched, sizes, share, start + STAGE, tiling);
        for level in 0..STAGE {
            let mut factors = Array::<f32>::new(side);
            #[unroll]
            for column in 0..side {
                factors[column] = f32::cast_from(rights[staged(across + 16 * column, level, right_stage)]);
            }
            #[unroll]
            for row in 0..side {
                let factor = f32::cast_from(lefts[staged(down + 16 * row, level, left_stage)]);
                #[unroll]
                for column in 0..side {
                    sums[row * side + column] += factor * factors[column];
                }
            }
        }
        sync_cube();
    }
    #[unroll]
    for at in 0..comptime!(side * side) {
        emit(sums[at], down + 16 * (at / side), across + 16 * (at % side), bias, output, sizes, share);
    }
}

/// Four planes take a quarter of the tile each.
#[cube]
fn on_tensor_cores<E: Float>(
    left: &[f32],
    right: &[f32],
    bias: &mut [f32],
    output: &mut [f32],
    fetched: &mut Fetched,
    sizes: &Sizes,
    share: &Share,
    #[comptime] tiling: Tiling,
) {
    let tile = comptime!(tiling.tile);
    let fragment = comptime!(tiling.fragment.unwrap_or_default());
    let m = comptime!(fragment[0]);
    let n = comptime!(fragment[1]);
    let k = comptime!(fragment[2]);
    let rows = comptime!(tile / 2 / m);
    let columns = comptime!(tile / 2 / n);
    let left_stage = comptime!(tiling.left());
    let right_stage = comptime!(tiling.right());
    let mut lefts = Shared::<[E]>::new_aligned_slice(comptime!(left_stage.length()), 32usize);
    let mut rights = Shared::<[E]>::new_aligned_slice(comptime!(right_stage.length()), 32usize);
    let down = PLANE_POS as usize / 2 * comptime!(tile / 2);
    let across = PLANE_POS as usize % 2 * comptime!(tile / 2);

    let mut sums = Sequence::<cmma::Matrix<f32>>::new();
    #[unroll]
    for _ in 0..comptime!(rows * columns) {
        let undefined = cmma::MatrixLayout::Undefined;
        sums.push(cmma::Matrix::<f32>::from_value(cmma::MatrixIdent::Accumulator, m, n, k, undefined, 0.0));
    }
    for start in range_stepped(share.start, share.end, STAGE) {
        publish::<E>(&fetched.left, &mut lefts, left_stage);
        publish::<E>(&fetched.right, &mut rights, right_stage);
        sync_cube();
        fetch(left, right, fetched, sizes, share, start + STAGE, tiling);
        if PLANE_POS < 4 {
            for level in range_stepped(0usize, STAGE, k) {
                let mut factors = Sequence::<cmma::Matrix<E>>::new();
                #[unroll]
                for column in 0..columns {
                    let ident = comptime!(cmma::MatrixIdent::B);
                    factors.push(load_fragment::<E>(&rights, across + column * n, level, ident, right_stage));
                }
                #[unroll]
                for row in 0..rows {
                    let ident = comptime!(cmma::MatrixIdent::A);
                    let factor = load_fragment::<E>(&lefts, down + row * m, level, ident, left_stage);
                    #[unroll]
                    for column in 0..columns {
                        let sum = sums.index(comptime!(row * columns + column));
                        cmma::execute(&factor, factors.index(column), sum, sum);
                    }
                }
            }
        }
        sync_cube();
    }

    // Which thread holds which value of a fragment is the driver's secret, so they pass through shared memory.
    let mut results = Shared::<[f32]>::new_aligned_slice(comptime!(tile * tile), 32usize);
    if PLANE_POS < 4 {
        #[unroll]
        for at in 0..comptime!(rows * columns) {
            let corner = (down + comptime!(at / columns * m)) * tile + across + comptime!(at % columns * n);
            cmma::store(
                &mut results[corner..],
                sums.index(at),
                comptime!(tile as u32),
                cmma::MatrixLayout::RowMajor,
            );
        }
    }
    sync_cube();
    for at in range_stepped(UNIT_POS as usize, comptime!(tile * tile), comptime!(tiling.threads)) {
        emit(results[at], at / tile, at % tile, bias, output, sizes, share);
    }
}

#[cube]
fn load_fragment<E: Float>(
    shared: &[E],
    line: usize,
    level: usize,
    #[comptime] ident: cmma::MatrixIdent,
    #[comptime] stage: Stage,
) -> cmma::Matrix<E> {
    let fragment = comptime!(stage.tiling.fragment.unwrap_or_default());
    // Tensor cores take the right factor as [depth, outer].
    let layout = comptime!(if stage.transposed == (ident == cmma::MatrixIdent::B) {
        cmma::MatrixLayout::RowMajor
    } else {
        cmma::MatrixLayout::ColMajor
    });
    cmma::Matrix::<E>::from_slice(
        ident,
        comptime!(fragment[0]),
        comptime!(fragment[1]),
        comptime!(fragment[2]),
        layout,
        &shared[staged(line, level, stage)..],
        comptime!(stage.stride() as u32),
    )
}

#[cube(launch)]
pub fn sum_parts_kernel(parts: &[f32], bias: &mut [f32], output: &mut [f32], sizes: Sizes) {
    let length = sizes.rows * sizes.computed;
    if ABSOLUTE_POS < length {
        let mut sum = 0.0f32;
        for part in 0..sizes.parts {
            sum += parts[part * length + ABSOLUTE_POS];
        }
        finish(sum, ABSOLUTE_POS / sizes.computed, ABSOLUTE_POS % sizes.computed, bias, output, &sizes);
    }
}
