//! The sizes behind `cublasLtMatmulTile_t`.

/// The tiles that are numbered from 1, in no order that a rule gives.
#[rustfmt::skip]
const EARLY: [[u32; 2]; 35] = [
    [8, 8], [8, 16], [16, 8], [8, 32], [16, 16], [32, 8], [8, 64], [16, 32], [32, 16], [64, 8], [32, 32], [32, 64],
    [64, 32], [32, 128], [64, 64], [128, 32], [64, 128], [128, 64], [64, 256], [128, 128], [256, 64], [64, 512],
    [128, 256], [256, 128], [512, 64], [64, 96], [96, 64], [96, 128], [128, 160], [160, 128], [192, 128], [128, 192],
    [128, 96], [32, 256], [256, 32],
];
const LONGEST_SIDE: u32 = 768;

/// The library's rows and columns, which are our columns and rows. Nothing for an id that is new.
pub fn sides(id: u32) -> Option<[u32; 2]> {
    // Hopper's follow: all that `wgmma` can build in either direction, without those named before.
    let grid = |steps: [u32; 2], most: u32| {
        let sides = |step: u32| (step..=LONGEST_SIDE).step_by(step as usize);
        let all = sides(steps[0]).flat_map(move |m| sides(steps[1]).map(move |n| [m, n]));
        all.filter(move |[m, n]| m * n <= most)
    };
    let mut tiles = EARLY.to_vec();
    for tile in grid([8, 64], 48 << 10).chain(grid([64, 8], 64 << 10)) {
        if !tiles.contains(&tile) {
            tiles.push(tile);
        }
    }
    tiles.get(id.checked_sub(1)? as usize).copied()
}

#[cfg(test)]
mod tests {
    #[test]
    fn ids_are_those_of_the_header() {
        let named = [(10, [64, 8]), (36, [8, 128]), (311, [768, 64]), (312, [64, 16])];
        for (id, sides) in named.into_iter().chain([(496, [256, 104]), (630, [768, 80])]) {
            assert_eq!(super::sides(id), Some(sides), "{id}");
        }
        assert_eq!([0, 631].map(super::sides), [None; 2]);
    }
}
