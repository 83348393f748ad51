//! The cases that every SpMV kernel must pass.

use tilebake::SpmvKernel;
use tilebake_host::reference::spmv::{Case, Values};

pub fn battery(kernel: &SpmvKernel) -> Vec<Case> {
    cases(kernel.lanes().is_none())
}

/// With rows that it takes as bands, and random values in rows that several threads share.
pub(super) fn for_the_cpu() -> Vec<Case> {
    let mut cases = cases(true);
    cases.push(Case::new("a diagonal", Values::Poisoned, &[1; 70], 90, |row, _| row + 7));
    cases.push(Case::new("shared rows", Values::Random, &[900; 50], 999, |_, random| random));
    cases
}

fn cases(cuts_rows: bool) -> Vec<Case> {
    use Values::{Integers, Poisoned, Random};
    let (anywhere, diagonal) = (|_, random| random, |row, _| row);
    let ragged: Vec<_> = (0..150).map(|row| row * 37 % 53 * (row % 3) / 2).collect();
    // Rows that end on a task's last entry and on its first, cut rows side by side, and runs of rows
    // with one entry or none.
    let skewed =
        [&[256, 257, 255, 3, 700, 300, 0, 241, 17][..], &[0; 300], &[1; 300], &[1100]].concat();
    // Three bands far apart, as in a stencil.
    let banded = |row, random: usize| row + random % 3 * 40_000 + random % 97;

    let mut cases = vec![
        Case::new("identity", Integers, &[1; 4], 4, diagonal),
        Case::new("a row at an odd offset", Integers, &[1, 64], 64, anywhere),
        Case::new("no entries", Integers, &[0; 4], 4, anywhere).scaled(1.0, 2.0),
        Case::new("no columns", Integers, &[0; 3], 0, anywhere),
        Case::new("no rows", Integers, &[], 4, anywhere),
        Case::new("ragged rows", Integers, &ragged, 211, anywhere).scaled(-2.0, 3.0),
        Case::new("skewed rows", Integers, &skewed, 70_000, anywhere).scaled(1.0, -1.0),
        Case::new("infinity and NaN", Poisoned, &ragged[..70], 90_000, banded),
        Case::new("infinity times 0", Poisoned, &skewed[..9], 500, anywhere).scaled(0.0, 0.5),
        Case {
            graph: true,
            ..Case::new("random", Random, &skewed[..9], 500, anywhere).scaled(0.7, 0.3)
        },
    ];
    if cuts_rows {
        // So long that a task has several steps, and that its pieces take several rounds to gather.
        cases.push(Case::new(
            "a huge row",
            Integers,
            &[&ragged, &[270_000][..], &skewed].concat(),
            1000,
            anywhere,
        ));
        cases.push(Case::new("infinity in cut rows", Poisoned, &skewed, 1 << 17, anywhere));
    }
    cases
}
