//! Each kind of file against its own reader's values, and the ways in which files are wrong.

mod samples;

use std::path::Path;

use half::{bf16, f16};
use tilebake_dispatch::internal::{PANEL_ROWS, Panel};
use tilebake_dispatch::{Group, Weights};
use tilebake_weights::internal::{BLOCK, PanelBlock, pack_for_gpu, pack_panel};
use tilebake_weights::{Floats, GlobalScale, Gptq, GptqVersion, InvalidWeights, Quantised};

const GGUF: [(Weights, usize); 10] = [
    (Weights::Q8_0, 272),
    (Weights::Q4_0, 144),
    (Weights::Q4_1, 160),
    (Weights::Q5_0, 176),
    (Weights::Q5_1, 192),
    (Weights::Q4K, 144),
    (Weights::Q5K, 176),
    (Weights::Q6K, 210),
    (Weights::Mxfp4, 136),
    (Weights::Nvfp4, 144),
];

#[test]
fn every_sample_decodes_to_the_values_of_its_own_reader() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/quantised");
    samples::for_each(&folder, |name, matrix, theirs| {
        // This one's reader rounds them.
        let round = |own| if name == "compressed-nvfp4" { bf16::from_f32(own).into() } else { own };
        let ours = (0..matrix.n()).flat_map(|row| matrix.row(row).unwrap()).map(round);
        assert_eq!(Vec::from_iter(ours), theirs, "{name}");
        assert_panels_hold(matrix);
        assert_eq!(matrix.order().is_some(), name == "gptq-act-order");
    });
}

/// Packing for the CPU loses nothing.
fn assert_panels_hold(matrix: &Quantised<'_>) {
    let (panel, blocks) = (&Panel::of(matrix.weights()), matrix.k() / BLOCK);
    for row in 0..matrix.n() {
        let bytes = &mut vec![0; panel.bytes(blocks)];
        pack_panel(matrix, row - row % PANEL_ROWS, bytes);
        let packed =
            (0..blocks).flat_map(|nth| PanelBlock { panel, bytes, nth }.values(row % PANEL_ROWS));
        let values = matrix.row(row).unwrap();
        let column = |place: usize| matrix.order().map_or(place, |order| order[place] as usize);
        assert!(packed.eq((0..matrix.k()).map(|place| values[column(place)])), "{matrix:?}");
    }
}

const ONES: [u8; 32] = *b"\0<\0<\0<\0<\0<\0<\0<\0<\0<\0<\0<\0<\0<\0<\0<\0<";

/// 8 rows of two groups of 32, in which every code is 5 and every scale 1.
fn gptq<'a>(
    qzeros: &'a [u8],
    g_idx: Option<&'a [u8]>,
    version: GptqVersion,
) -> Result<Quantised<'a>, InvalidWeights> {
    Quantised::gptq(
        Group::Of32,
        [8, 64],
        Gptq { qweight: &[0x55; 256], qzeros, scales: Floats::F16(&ONES), g_idx, version },
    )
}

#[test]
fn a_symmetric_gptq_checkpoint_under_the_wrong_version_is_refused() {
    for (zeros, right, wrong) in
        [(0x77, GptqVersion::V1, GptqVersion::V2), (0x88, GptqVersion::V2, GptqVersion::V1)]
    {
        assert_eq!(gptq(&[zeros; 8], None, right).unwrap().row(3).unwrap(), [-3.0; 64]);
        assert_eq!(
            gptq(&[zeros; 8], None, wrong).unwrap_err(),
            InvalidWeights::GptqVersion { likely: right }
        );
    }
}

#[test]
fn a_zero_point_of_0_wraps_back_and_leaves_its_neighbour_alone() {
    let matrix = gptq(&[0x2f; 8], None, GptqVersion::V1).unwrap();
    assert_eq!([0, 1].map(|row| matrix.row(row).unwrap()[0]), [5.0, 2.0]);
}

#[test]
fn a_bad_g_idx_is_named() {
    let with = |last: i32| {
        let g_idx: Vec<u8> =
            (0..63).map(|column| column % 2).chain([last]).flat_map(i32::to_le_bytes).collect();
        gptq(&[0x77; 8], Some(&g_idx), GptqVersion::V1)
            .map(|matrix| matrix.order().unwrap()[1])
            .map_err(|error| error.to_string())
    };
    assert_eq!(with(1), Ok(2));
    assert_eq!(with(2).unwrap_err(), "`g_idx[63]` is 2, and there are 2 groups");
    assert_eq!(with(-1).unwrap_err(), "`g_idx[63]` is -1, and there are 2 groups");
    assert_eq!(with(0).unwrap_err(), "`g_idx` puts 33 columns in group 0; each has 32");
}

#[test]
fn stacked_nvfp4_matrices_keep_their_own_global_scales_the_right_way_round() {
    // Codes of 1.0 under scales of 1.0.
    let matrix = |global| Quantised::nvfp4([1, 32], &[0x22; 16], &[0x38; 2], global).unwrap();
    let gate = matrix(GlobalScale::WeightScale2(4.0));
    let both = gate.stack(&[matrix(GlobalScale::WeightGlobalScale(4.0))]).unwrap();
    assert_eq!([0, 1].map(|row| both.row(row).unwrap()[7]), [4.0, 0.25]);
    assert_eq!(both.select([1]).unwrap().row(0).unwrap(), [0.25; 32]);
    assert_eq!(both.select([2]).unwrap_err(), InvalidWeights::NoSuchRow { row: 2, rows: 2 });
    let other = Quantised::mxfp4([1, 32], &[0; 16], &[127]).unwrap();
    assert!(gate.stack(&[other]).unwrap_err().to_string().ends_with("their format"));
}

#[test]
fn q4_0_and_q5_0_become_q8_0_with_the_same_values() {
    let mut random = fastrand::Rng::with_seed(1);
    for (weights, row_bytes) in GGUF {
        // No such byte makes a scale NaN or infinite.
        let bytes = Vec::from_iter((0..3 * row_bytes).map(|_| random.u8(..) & !4));
        let matrix = Quantised::gguf(weights, [3, 256], &bytes).unwrap();
        if ![Weights::Q4_0, Weights::Q5_0, Weights::Q8_0].contains(&weights) {
            assert_eq!(matrix.to_q8_0().unwrap_err(), InvalidWeights::NotQ8_0(weights));
            continue;
        }
        let wide = matrix.to_q8_0().unwrap();
        assert_eq!(wide.weights(), Weights::Q8_0);
        assert!((0..3).all(|row| wide.row(row) == matrix.row(row)), "{weights}");
        assert_panels_hold(&wide);
    }
}

#[test]
fn bytes_take_scales_by_row_by_tensor_and_by_block() {
    let scales: Vec<u8> = [1.0, 2.0, 3.0, 4.0]
        .into_iter()
        .flat_map(|scale| f16::from_f32(scale).to_le_bytes())
        .collect();
    let corners = |matrix: Result<Quantised<'_>, _>| {
        let matrix: Quantised<'_> = matrix.map_err(|error: InvalidWeights| error).unwrap();
        [(0, 0), (0, 63), (3, 0), (3, 63)].map(|(row, column)| matrix.row(row).unwrap()[column])
    };
    let (minus_one, all) = ([0xff; 256], Floats::F16(&scales));
    assert_eq!(
        corners(Quantised::i8(Group::Row, [4, 64], &minus_one, all, 1)),
        [-1.0, -1.0, -4.0, -4.0]
    );
    assert_eq!(
        corners(Quantised::i8(Group::Row, [4, 64], &minus_one, Floats::F16(&scales[2..4]), 4)),
        [-2.0; 4]
    );
    assert_eq!(
        corners(Quantised::e4m3(Group::Of32, [4, 64], &[0x3c; 256], all, 2)),
        [1.5, 3.0, 4.5, 6.0]
    );
    let nan = Quantised::e4m3(Group::Row, [4, 64], &minus_one, all, 1).unwrap_err();
    assert_eq!(nan, InvalidWeights::NotFinite { row: 0, column: 0 });
}

#[test]
fn odd_depths_are_taken_if_the_blocks_divide_them_and_named_if_not() {
    for k in [576, 896, 2880, 10944] {
        let bytes = vec![0; k / 32 * 18];
        assert_eq!(Quantised::gguf(Weights::Q4_0, [1, k], &bytes).unwrap().k(), k);
        let error = Quantised::gguf(Weights::Q4K, [1, k], &bytes).unwrap_err().to_string();
        assert_eq!(
            error,
            format!("q4_k weights come in blocks of 256, which do not divide k = {k}")
        );
    }
}

#[test]
fn packing_for_a_gpu_adds_little() {
    let packed = |matrix: Result<Quantised<'_>, InvalidWeights>| {
        pack_for_gpu(&[matrix.unwrap()]).bytes.len() as f64
    };
    for (weights, bytes_of_256) in GGUF {
        let stored = vec![0; 16 * 3 * bytes_of_256];
        let ratio = packed(Quantised::gguf(weights, [16, 768], &stored)) / stored.len() as f64;
        assert!((1.0..=1.06).contains(&ratio), "{weights}: {ratio}");
    }
    for (group, groups) in
        [(Group::Of32, 24), (Group::Of64, 12), (Group::Of128, 6), (Group::Row, 1)]
    {
        let (codes, scales) = (vec![0; 16 * 768], vec![0; 16 * groups * 2]);
        let int4 = Quantised::compressed_int4(
            group,
            [16, 768],
            &codes[..16 * 384],
            Floats::F16(&scales),
            None,
        );
        assert!(packed(int4) <= 1.15 * (16 * 384 + scales.len()) as f64, "{group:?}");
        let i8 = Quantised::i8(group, [16, 768], &codes, Floats::F16(&scales), 1);
        assert!(packed(i8) <= 1.15 * (codes.len() + scales.len()) as f64, "{group:?}");
    }
}

#[test]
fn any_bytes_and_sizes_give_weights_or_an_error() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = (0..4096).map(|_| random.u8(..0x7c)).collect();
    let mut read = 0;
    for _ in 0..100_000 {
        let mut size = || random.choice([0, 1, 8, 32, 64, 256, 1 << 40, usize::MAX]).unwrap();
        let sides @ [n, k] = [size(), size()];
        let group = random.choice([Group::Row, Group::Of64, Group::Of32]).unwrap();
        let (weights, bytes_of_256) = random.choice(GGUF).unwrap();
        let mut tensor = || {
            let eighths = random.choice([0, 4 * 32, 8 * 32, 4, 8, 16, bytes_of_256]).unwrap();
            &noise[..(n.saturating_mul(k).saturating_mul(eighths) / 256).min(noise.len())]
        };
        let [a, b, c] = [tensor(), tensor(), tensor()];
        let matrices = [
            Quantised::gguf(weights, sides, a),
            Quantised::awq(group, sides, a, b, Floats::F16(c)),
            Quantised::gptq(
                group,
                sides,
                Gptq {
                    qweight: a,
                    qzeros: b,
                    scales: Floats::F16(c),
                    g_idx: None,
                    version: GptqVersion::V1,
                },
            ),
            Quantised::compressed_int4(group, sides, a, Floats::Bf16(b), Some(c)),
            Quantised::mxfp4(sides, a, b),
            Quantised::e4m3(group, sides, a, Floats::F16(b), 1),
        ];
        for matrix in matrices.into_iter().flatten().filter(|_| n > 0 && k > 0) {
            assert_eq!(matrix.row(n - 1).unwrap().len(), k);
            read += 1;
        }
    }
    assert!(read > 100, "only {read} were read");
}
