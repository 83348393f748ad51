//! The trials of a transform's kernel.

use std::iter;
use std::ops::Range;

use anyhow::{Result, ensure};
use tilebake::__private::{Code, Cubin};
use tilebake::{
    Device, Gpu, Mismatch, Role, Transform, TransformAlgorithm, TransformChoice, TransformKernel,
};
use tilebake_host::reference::footprint;

use super::fixture::TransformFixture;
use super::{Case, battery};
use crate::harness::timing::run_once;
use crate::harness::verify::{AnyKernel, Check, Coverage, KernelFacts, Trial};
use crate::harness::{Fixture, Side};
use crate::target::{Scale, Target};

/// Of a longer case, only some windows are compared, and the emulator runs only their blocks.
const MOST_COMPARED: usize = 1 << 20;
/// For 2^32 items. It leaves out only kernels that differ from others in their types.
const MOST_BYTES: u64 = 35_000_000_000;

impl AnyKernel for TransformKernel {
    fn facts(&self) -> KernelFacts {
        KernelFacts {
            name: self.name(),
            ptx: self.ptx(),
            arch: self.arch(),
            is_specialised: false,
            form: format!("transform {}", self.algorithm()),
            class: format!("{} transform, {}", self.algorithm(), self.arch()),
        }
    }

    fn runs_on(&self, device: Device) -> Result<(), Mismatch> {
        self.estimate(device, self.transform()).map(drop)
    }

    fn takes(&self, trial: Trial, _: Scale) -> bool {
        let transform = self.transform();
        match trial {
            Trial::Battery | Trial::RealSize | Trial::Cubin => true,
            // With no input there is no copy to race with, and with an index or rows no output repeats.
            Trial::Streams if self.algorithm() == TransformAlgorithm::Split => true,
            Trial::Streams => {
                transform.parameters().iter().any(|parameter| parameter.role() != Role::Scalar)
                    && !transform.has_rows()
                    && !transform.source().contains("Index")
            }
            Trial::Wrap => Case::huge().bytes(self) <= MOST_BYTES,
            Trial::Races | Trial::Tall => false,
        }
    }

    fn checks(&'static self, trial: Trial, _: &Target, scale: Scale) -> Vec<Check> {
        let small = 2 * self.policy().tile() as usize + 5;
        let len = scale.pick(MOST_COMPARED, small);
        let cases = match trial {
            Trial::Battery | Trial::Cubin => battery(self),
            Trial::RealSize if self.transform().has_rows() => {
                let [long, model] = [128_256, 4096].map(|columns| scale.pick(columns, small - 5));
                let rows = |name, len: usize, columns| Case {
                    table_len: len,
                    permutes_rows: true,
                    ..Case::new(name, 0).in_rows(len.div_ceil(columns), columns)
                };
                vec![
                    Case { gap: 2048, ..rows("a model's rows", len - model, model) },
                    Case {
                        in_place: true,
                        ..rows("unaligned, in place", len - 203, 203).at(&[6, 1, 3])
                    },
                    rows("the longest rows that are held", len / 2, scale.pick(24_576, small)),
                    rows("a vocabulary", long, long),
                    rows("three odd vocabularies", 3 * (long + 1), long + 1),
                ]
            }
            Trial::RealSize => vec![
                Case::new("aligned", len),
                Case { in_place: true, ..Case::new("unaligned, in place", len - 3).at(&[6, 1, 3]) },
            ],
            Trial::Streams => {
                let (transform, rounds) = match self.transform() {
                    own if own.has_rows() => {
                        (own.with_shape(3, scale.pick(1 << 20, small)), scale.pick(32, 2))
                    }
                    own => (own.with_len(scale.pick((1 << 25) + 5, small)), scale.pick(4, 2)),
                };
                return Check::only(move |_, gpu| same_bits(gpu, self, transform, rounds));
            }
            Trial::Wrap => vec![Case::huge()],
            Trial::Races | Trial::Tall => Vec::new(),
        };
        let check = |case: Case| {
            Check::new(format!("{} ({} items)", case.name, case.len), move |target, _| {
                run(target, self, &case).map(|_| Coverage::Whole)
            })
        };
        cases.into_iter().map(check).collect()
    }

    unsafe fn with_only(&self, cubins: &'static [Cubin]) -> &'static dyn AnyKernel {
        let code = Code { ptx: "", cubins, ..self.code() };
        // SAFETY: the caller vouches that it is the same kernel.
        Box::leak(Box::new(unsafe { self.with_code(code) }))
    }
}

/// Runs `case` on `kernel`, and gives the number of items that were compared.
pub fn run(target: &Target, kernel: &'static TransformKernel, case: &Case) -> Result<usize> {
    let (columns, tile) = match kernel.policy().rows_per_block() {
        Some(rows) => (case.columns, rows as usize * case.columns),
        None => (1, kernel.policy().tile() as usize),
    };
    let transform = kernel.transform().with_shape(case.len / columns, columns);
    let context = &target.context;
    let choice =
        TransformChoice::new(kernel, tilebake::describe(context)?, case.spaced(transform))?;
    let plan = choice.load(context)?;
    let stream = &context.new_stream()?;
    let mut fixture = TransformFixture::new(stream, transform, case.clone(), 1)?;

    let len = transform.len();
    let windows = windows(len, tile);
    // The blocks that reach into a window read a little way around it. Those of split rows all run.
    let is_split = plan.estimate().blocks() > len.div_ceil(tile) as u64 + 1;
    let around = |window: &Range<usize>| {
        window.start.saturating_sub(2 * tile)..len.min(window.end + 2 * tile)
    };
    let filled: Vec<_> =
        if is_split { iter::once(0..len).collect() } else { windows.iter().map(around).collect() };
    footprint::ensure_room_for_transform(transform, len.min(filled.iter().map(Range::len).sum()))?;
    filled.iter().try_for_each(|items| fixture.fill(items))?;
    let blocks = windows
        .iter()
        .flat_map(|window| (window.start / tile) as u64..=(window.end / tile + 1) as u64);

    // SAFETY: the plan is of this transform, and the closure is dropped before the fixture.
    let mut enqueue = unsafe { fixture.enqueue(plan) }?;
    let blocks = (len > MOST_COMPARED && !is_split).then(|| blocks.collect());
    target.on_blocks(blocks, || run_once(stream, case.graph, &mut enqueue))?;
    windows.iter().try_for_each(|window| fixture.compare(Side::Ours, window))?;
    fixture.check_guards()?;
    Ok(windows.iter().map(Range::len).sum())
}

/// All the items, or those at the ends and wherever a 32-bit count of items or of bytes would wrap.
fn windows(len: usize, tile: usize) -> Vec<Range<usize>> {
    let around =
        |place: usize| (place / tile).saturating_sub(1) * tile..len.min((place / tile + 2) * tile);
    match len {
        0 => Vec::new(),
        1..=MOST_COMPARED => iter::once(0..len).collect(),
        _ => {
            let wraps = (29..=32).map(|power| 1 << power).filter(|&place| place + 8 * tile < len);
            [0, len].into_iter().chain(wraps).map(around).collect()
        }
    }
}

/// Two streams at once, on inputs that repeat. So must the outputs, hundreds of times over many
/// waves of blocks, with the same bits on both streams and in every round. Split rows use their
/// workspace again and again.
fn same_bits(
    gpu: &Gpu,
    kernel: &'static TransformKernel,
    transform: Transform,
    rounds: usize,
) -> Result<()> {
    let len = transform.len();
    let case = Case { table_len: len, ..Case::periodic(len) };
    let fixture =
        || TransformFixture::new(&gpu.context().new_stream()?, transform, case.clone(), 1);
    let mut fixtures = [fixture()?, fixture()?];
    // SAFETY: the closures are dropped before the fixtures.
    let enqueues = fixtures.iter().map(|fixture| unsafe { fixture.ours(gpu, &kernel) });
    let mut enqueues = enqueues.collect::<Result<Vec<_>>>()?;
    let mut first = None;
    for round in 1..=rounds {
        fixtures.iter_mut().try_for_each(TransformFixture::reset_outputs)?;
        gpu.context().synchronize()?;
        enqueues.iter_mut().try_for_each(|enqueue| enqueue(0))?;
        for fixture in &fixtures {
            let outputs = fixture.repeated_outputs()?;
            let is_same = *first.get_or_insert_with(|| outputs.clone()) == outputs;
            ensure!(is_same, "round {round} gave other bits");
        }
    }
    Ok(())
}
