//! How a product is shared out, so that a small one still fills a large card.

/// The streaming multiprocessors of an H100. Vulkan does not tell a card's own number.
const UNITS: usize = 132;
/// A shallower product is over sooner than the launch that would sum its parts.
const SHALLOWEST_SPLIT: usize = 1024;
const SHALLOWEST_PART: usize = 128;
/// How much of the depth is in shared memory at a time.
pub const STAGE: usize = 32;

#[derive(Debug, PartialEq)]
pub struct Plan {
    /// The side of a cube's square of the output.
    pub tile: usize,
    /// Cubes that share a tile, each taking `part_depth` of the depth.
    pub parts: usize,
    pub part_depth: usize,
    pub cubes: usize,
}

impl Plan {
    pub fn new(rows: usize, columns: usize, depth: usize) -> Self {
        let tiles = |tile: usize| rows.div_ceil(tile) * columns.div_ceil(tile);
        let tile = if tiles(64) >= UNITS { 64 } else { 32 };
        let wanted = if depth >= SHALLOWEST_SPLIT { UNITS.div_ceil(tiles(tile)) } else { 1 };
        let part_depth =
            if wanted == 1 { depth } else { (depth / wanted / STAGE * STAGE).max(SHALLOWEST_PART) };
        let parts = depth.div_ceil(part_depth);
        Self { tile, parts, part_depth, cubes: parts * tiles(tile) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_products_of_a_small_encoder_fill_132_units() {
        for tokens in [352, 450, 1000, 4096] {
            for [outputs, inputs] in [[1152, 384], [384, 384], [1536, 384], [384, 1536]] {
                let products =
                    [[tokens, outputs, inputs], [tokens, inputs, outputs], [outputs, inputs, tokens]];
                for [rows, columns, depth] in products {
                    assert!(Plan::new(rows, columns, depth).cubes >= UNITS, "{rows} x {columns} x {depth}");
                }
            }
        }
    }

    #[test]
    fn a_deep_product_with_few_tiles_is_split() {
        assert_eq!(Plan::new(32, 384, 1536), Plan { tile: 32, parts: 12, part_depth: 128, cubes: 144 });
        assert_eq!(Plan::new(64, 576, 49152), Plan { tile: 32, parts: 4, part_depth: 12288, cubes: 144 });
        assert_eq!(Plan::new(32, 384, 384), Plan { tile: 32, parts: 1, part_depth: 384, cubes: 12 });
    }
}
