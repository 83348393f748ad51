//! The micro-kernels for quantised weights. They decode in registers, for every m.
//!
//! There is one kernel, `tile`, which `decode` tells how to read a format from its [`Panel`]. `stage`
//! lays out the activations for it.

mod decode;
mod stage;
mod tile;

use tilebake_dispatch::internal::{Panel, Signature, Staging, WeightCode};
use tilebake_dispatch::{DType, Weights};

use crate::cpu::lanes::{Dot, Lanes};
use crate::cpu::{Avx2, Avx512, Neon, routine};
use crate::operation::source;

/// What the kernels of one format and instruction set have in common.
#[derive(Clone, Copy)]
struct Recipe {
    panel: Panel,
    staging: Staging,
    /// For activations that are bytes.
    dot: Option<Dot>,
}

impl Recipe {
    /// Whether 8-bit codes go back to being signed, because the dot product cannot take them whole.
    fn restores_sign(&self) -> bool {
        self.panel.code == WeightCode::I8 && matches!(self.dot, Some(Dot::Signed | Dot::Pairs))
    }

    /// The code that stands for 0 where they are multiplied.
    fn zero(&self) -> u8 {
        if self.restores_sign() { 0 } else { self.panel.zero }
    }

    fn largest_code(&self) -> u32 {
        match self.panel.code {
            WeightCode::E2m1 => 2 * u32::from(self.panel.zero),
            code @ (WeightCode::Unsigned(_) | WeightCode::I8 | WeightCode::E4m3) => {
                (1 << code.bits()) - 1
            }
        }
    }

    /// What each of a word's four codes is multiplied by as it becomes a float. A mask is cheaper than
    /// a shift, so a code is converted where it lies, and staging divides the activation to match.
    fn place_values(&self) -> [f32; 4] {
        match self.panel.code {
            WeightCode::Unsigned(_) | WeightCode::E2m1 => [1.0, 256.0, 65_536.0, 16_777_216.0],
            // The last would reach the sign.
            WeightCode::I8 => [1.0, 256.0, 65_536.0, 1.0],
            WeightCode::E4m3 => [1.0; 4],
        }
    }
}

/// The lists for x86-64 and for AArch64, with each format once for each way of staging that it needs.
/// The runtime takes the first that the processor can run.
pub(super) fn decoders(signatures: &[Signature]) -> String {
    let (mut known, mut x86, mut arm) = (Vec::new(), String::new(), String::new());
    for &Signature { weights, math, .. } in signatures {
        let Some(weights) = weights else { continue };
        let staging = Staging::of(weights.encoding().code, math);
        if !known.contains(&(weights, staging)) {
            known.push((weights, staging));
            x86.extend([of_isa::<Avx512>(weights, staging), of_isa::<Avx2>(weights, staging)]);
            arm += &of_isa::<Neon>(weights, staging);
        }
    }
    format!("[\n{x86}] [\n{arm}]")
}

fn of_isa<I: Lanes>(weights: Weights, staging: Staging) -> String {
    let recipe = |dot| Recipe { panel: Panel::of(weights), staging, dot };
    match staging {
        Staging::Floats => decoder::<I>(weights, recipe(None), I::FLOAT_TILES),
        Staging::Bytes => {
            let with = |&dot| decoder::<I>(weights, recipe(Some(dot)), I::BYTE_TILES);
            I::DOTS.iter().map(with).collect()
        }
    }
}

/// One item of the runtime's `__decoder!`.
fn decoder<I: Lanes>(weights: Weights, recipe: Recipe, sizes: &[[usize; 2]]) -> String {
    let tile = |&size @ [rows, panels]: &[usize; 2]| {
        format!("({rows} {panels} {})", routine::<I>(DType::F32, |k| tile::write(k, recipe, size)))
    };
    let tiles: String = sizes.iter().map(tile).collect();
    let stage = routine::<I>(DType::F32, |k| stage::write(k, recipe));
    let (isa, weights, staging) = (I::NAME, source::weights(weights), recipe.staging);
    let has_dot_products = matches!(recipe.dot, Some(Dot::Unsigned | Dot::Signed));
    format!(
        "{{ {isa} {has_dot_products} ({weights}) {staging:?} stage: {stage} tiles: [{tiles}] }}\n"
    )
}
