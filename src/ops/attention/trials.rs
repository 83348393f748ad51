//! The trials of an attention kernel.

use anyhow::{Result, ensure};
use tilebake::__private::{Code, Cubin};
use tilebake::{AttentionKernel, Device, Gpu, Mismatch};
use tilebake_host::reference::attention::{Batch, Spacing};

use super::{AttentionFixture, Case, battery, run, run_spoiled};
use crate::harness::Fixture;
use crate::harness::verify::{AnyKernel, Check, Coverage, KernelFacts, Trial};
use crate::target::{Scale, Target};

impl AnyKernel for AttentionKernel {
    fn facts(&self) -> KernelFacts {
        let algorithm = self.algorithm();
        let cache = if self.attention().is_paged() { "paged" } else { "contiguous" };
        KernelFacts {
            name: self.name(),
            ptx: self.ptx(),
            arch: self.arch(),
            is_specialised: false,
            form: format!("attention {algorithm}"),
            class: format!("{algorithm} attention, {cache}"),
        }
    }

    fn runs_on(&self, device: Device) -> Result<(), Mismatch> {
        self.estimate(device, &self.smallest_attention()).map(drop)
    }

    fn takes(&self, trial: Trial, _: Scale) -> bool {
        match trial {
            Trial::Battery | Trial::RealSize | Trial::Races | Trial::Wrap | Trial::Cubin => true,
            // Only a split has a workspace to keep apart.
            Trial::Streams => self.blocking().splits(),
            Trial::Tall => false,
        }
    }

    fn checks(&'static self, trial: Trial, _: &Target, scale: Scale) -> Vec<Check> {
        let check = |case: Case| {
            Check::new(case.name.to_owned(), move |target, gpu| {
                run(target, gpu, self, &case).map(|()| Coverage::Whole)
            })
        };
        match trial {
            Trial::Battery | Trial::Cubin => {
                let spoiled = Check::new("bad lengths and pages".to_owned(), move |_, gpu| {
                    run_spoiled(gpu, self).map(|()| Coverage::Whole)
                });
                battery(self).into_iter().map(check).chain([spoiled]).collect()
            }
            Trial::RealSize => vec![check(busy(self, scale))],
            Trial::Races => {
                Check::only(move |_, gpu| same_bits(gpu, self, scale, 1, scale.pick(1000, 2)))
            }
            Trial::Streams => {
                Check::only(move |_, gpu| same_bits(gpu, self, scale, 2, scale.pick(100, 1)))
            }
            Trial::Wrap => {
                let batch = Batch::new([[1, self.blocking().keys as usize], [1, 3]]);
                vec![check(Case { is_far: true, ..Case::new("pages past 2^31 elements", batch) })]
            }
            Trial::Tall => Vec::new(),
        }
    }

    unsafe fn with_only(&self, cubins: &'static [Cubin]) -> &'static dyn AnyKernel {
        let code = Code { ptx: "", cubins, ..self.code() };
        // SAFETY: the caller vouches that it is the same kernel.
        Box::leak(Box::new(unsafe { self.with_code(code) }))
    }
}

/// Many waves of blocks and many turns of the ring, on sequences of all lengths.
fn busy(kernel: &AttentionKernel, scale: Scale) -> Case {
    let (sequences, longest) = scale.pick((12, 6000), (1, 200));
    let lengths = |nth: usize| {
        let keys = longest / (nth + 1) + 3 * nth;
        let is_prompt = !kernel.blocking().splits() && nth % 3 == 1;
        [if is_prompt { keys } else { 1 + nth % 2 }, keys]
    };
    let batch = Batch::new(Vec::from_iter((0..sequences).map(lengths))).spaced(Spacing::Padded);
    let case = Case::new("a busy GPU", batch);
    if kernel.blocking().splits() { case.in_parts(9) } else { case }
}

/// The same call over and over, on so many streams at once. Every run must give the same bits.
fn same_bits(
    gpu: &Gpu,
    kernel: &'static AttentionKernel,
    scale: Scale,
    streams: usize,
    runs: usize,
) -> Result<()> {
    /// A download takes far longer than a launch, so only the last of these many is compared.
    const AT_ONCE: usize = 20;
    let fixture = |_| {
        AttentionFixture::new(
            &gpu.context().new_stream()?,
            kernel.attention(),
            &busy(kernel, scale),
            1,
        )
    };
    let mut fixtures = (0..streams).map(fixture).collect::<Result<Vec<_>>>()?;
    // SAFETY: the closures are dropped before the fixtures.
    let mut launches =
        fixtures.iter().map(|own| unsafe { own.ours(gpu, &kernel) }).collect::<Result<Vec<_>>>()?;
    let first = fixtures[0].outputs_after(|| launches[0](0))?;
    fixtures[0].compare(&first)?;
    for done in (0..runs).step_by(AT_ONCE) {
        for _ in done..runs.min(done + AT_ONCE) {
            launches.iter_mut().try_for_each(|launch| launch(0))?;
        }
        for fixture in &mut fixtures {
            ensure!(fixture.outputs()? == first, "a run after number {done} gave other bits");
        }
    }
    Ok(())
}
