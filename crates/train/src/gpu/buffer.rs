//! A device's memory, and the shapes of launches on it.

use anyhow::{Result, anyhow};
use cubecl::bytes::Bytes;
use cubecl::prelude::*;
use cubecl::server::Handle;
use toolkit_runtime::kernels::Matrix;

use crate::gpu::trace::{self, Event};

/// Threads in a cube of a kernel that has one for each value.
const THREADS: usize = 256;
/// A grid may have no more than 65,535 cubes along an axis.
const CUBES_IN_A_ROW: usize = 1 << 15;
/// A part of a buffer starts at a multiple of this many values: 256 bytes, the most that Vulkan may ask for.
pub const ALIGNMENT: usize = 64;

/// A row-major matrix of 32-bit values. A clone shares them.
#[derive(Clone)]
pub struct Buffer {
    handle: Handle,
    pub rows: usize,
    pub columns: usize,
}

/// An open device. Work is queued, and a failure shows when its result is read.
#[derive(Clone)]
pub struct Queue {
    pub client: Client,
}

impl Buffer {
    pub fn len(&self) -> usize {
        self.rows * self.columns
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    pub fn arg(&self) -> BufferArg {
        // SAFETY: `Queue` and `part` make every buffer, and give its handle at least `len` values.
        unsafe { BufferArg::from_raw_parts(self.handle.clone(), self.len()) }
    }

    /// Shares the values from `start` on.
    pub fn part(&self, start: usize, [rows, columns]: [usize; 2]) -> Self {
        let end = start + rows * columns;
        assert!(start.is_multiple_of(ALIGNMENT) && end <= self.len(), "a part is aligned, and lies inside");
        let bytes = |values: usize| (values * size_of::<f32>()) as u64;
        let handle = self.handle.clone().offset_start(bytes(start)).offset_end(bytes(self.len() - end));
        Self { handle, rows, columns }
    }
}

impl Queue {
    /// Its values are undefined.
    pub fn empty(&self, [rows, columns]: [usize; 2]) -> Buffer {
        Buffer { handle: self.client.empty((rows * columns).max(1) * size_of::<f32>()), rows, columns }
    }

    /// Stands in for a buffer that is absent, which the kernel is told not to touch.
    pub fn optional(&self, buffer: Option<&Buffer>) -> BufferArg {
        match buffer {
            Some(buffer) => buffer.arg(),
            None => self.empty([1, 1]).arg(),
        }
    }

    pub fn upload(&self, matrix: Matrix) -> Buffer {
        let buffer = self.empty([matrix.nrows(), matrix.ncols()]);
        self.write(&buffer, matrix);
        buffer
    }

    pub fn upload_words(&self, words: Vec<u32>) -> Buffer {
        trace::note(Event::Upload);
        Buffer { rows: 1, columns: words.len(), handle: self.client.create(Bytes::from_elems(words)) }
    }

    pub fn write(&self, buffer: &Buffer, matrix: Matrix) {
        trace::note(Event::Upload);
        let values: Vec<f32> = matrix.iter().copied().collect();
        self.client.write(&buffer.handle, Bytes::from_elems(values));
    }

    /// Waits for the device once, for all of them.
    pub fn read(&self, buffers: &[Buffer]) -> Result<Vec<Matrix>> {
        let handles = buffers.iter().map(|buffer| buffer.handle.clone()).collect();
        let found = self.client.read(handles).map_err(|error| anyhow!("the GPU failed: {error}"))?;
        trace::note(Event::Read);
        let matrix = |(buffer, bytes): (&Buffer, Bytes)| {
            Ok(Matrix::from_shape_vec(buffer.shape(), f32::from_bytes(&bytes)[..buffer.len()].to_vec())?)
        };
        buffers.iter().zip(found).map(matrix).collect()
    }

    pub fn download(&self, buffer: &Buffer) -> Result<Matrix> {
        Ok(self.read(std::slice::from_ref(buffer))?.remove(0))
    }

    /// A cube that lies within one plane, so that its threads can sum without shared memory.
    pub fn plane(&self) -> CubeDim {
        CubeDim::new_1d(self.client.properties().hardware.plane_size_min)
    }
}

/// At least `count` cubes. A kernel leaves the rest idle.
pub fn cubes(count: usize) -> CubeCount {
    let rows = count.div_ceil(CUBES_IN_A_ROW).max(1);
    CubeCount::Static(count.div_ceil(rows) as u32, rows as u32, 1)
}

/// At least `count` threads.
pub fn threads(count: usize) -> (CubeCount, CubeDim) {
    (cubes(count.div_ceil(THREADS)), CubeDim::new_1d(THREADS as u32))
}
