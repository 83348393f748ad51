//! The trials of a lookup's kernel. It has nothing to time or to tune.

use anyhow::{Result, ensure};
use tilebake::__private::{Code, Cubin, Lookup};
use tilebake::{Device, Gpu, LookupKernel, Mismatch, Packed, Weights};
use tilebake_host::Buffer;
use tilebake_host::reference::quantised::{Checkpoint, Contents, WeightRow};
use tilebake_host::reference::{Fill, number};

use crate::harness::timing::Replay;
use crate::harness::verify::{AnyKernel, Check, Coverage, KernelFacts, Trial};
use crate::target::{Scale, Target};

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    contents: Contents,
    /// How many elements past an aligned address the output starts.
    offset: usize,
}

impl AnyKernel for LookupKernel {
    fn facts(&self) -> KernelFacts {
        KernelFacts {
            name: self.name(),
            ptx: self.ptx(),
            arch: self.arch(),
            is_specialised: false,
            form: "lookup".to_owned(),
            class: format!("lookup of {:?} as {}", self.weights().encoding(), self.dtype()),
        }
    }

    fn runs_on(&self, device: Device) -> Result<(), Mismatch> {
        self.estimate(device, Lookup { weights: self.weights(), dtype: self.dtype() }).map(drop)
    }

    fn takes(&self, trial: Trial, _: Scale) -> bool {
        matches!(trial, Trial::Battery | Trial::Cubin)
    }

    fn checks(&'static self, _: Trial, _: &Target, _: Scale) -> Vec<Check> {
        let check = |case: Case| {
            Check::new(case.name.to_owned(), move |_, gpu| {
                run(gpu, self, case).map(|()| Coverage::Whole)
            })
        };
        battery(self.weights()).into_iter().map(check).collect()
    }

    unsafe fn with_only(&self, cubins: &'static [Cubin]) -> &'static dyn AnyKernel {
        // SAFETY: the caller vouches that it is the same kernel.
        Box::leak(Box::new(unsafe { self.with_code(Code { ptx: "", cubins, ..self.code() }) }))
    }
}

fn battery(weights: Weights) -> Vec<Case> {
    let case = |name, n, k: usize, fill, offset| {
        let sides = [n, k.next_multiple_of(weights.block() as usize)];
        let contents =
            Contents { weights, sides, fill, given: None, seed: 1, has_act_order: false };
        Case { name, contents, offset }
    };
    let mut cases = vec![
        case("two bands and a part, ending in half a record", 35, 288, Fill::Integers, 0),
        case("random, unaligned", 17, 96, Fill::Random, 1),
        case("more records than threads", 2, 8224, Fill::Integers, 0),
        case("no rows", 0, 32, Fill::Ones, 0),
    ];
    if matches!(weights, Weights::Int4(_)) {
        let contents = Contents { has_act_order: true, ..cases[0].contents };
        cases.push(Case { name: "act-order", contents, offset: 0 });
    }
    cases
}

/// Looks up every row, one twice, and some that do not exist. The numbers are written after the launch
/// has been captured.
fn run(gpu: &Gpu, kernel: &'static LookupKernel, case: Case) -> Result<()> {
    let ([n, k], dtype) = (case.contents.sides, kernel.dtype());
    let rows = Vec::from_iter((0..=n as u32).rev().chain([0, 1 << 31, u32::MAX]));
    let stream = gpu.context().new_stream()?;
    let checkpoint = Checkpoint::new(case.contents)?;
    let packed = Packed::new(&stream, &checkpoint.quantised()?)?;
    let plan = gpu.plan_lookup_with(kernel, &packed)?;

    let start = case.offset * dtype.bytes();
    let blank = vec![number::poison(dtype); start + rows.len() * k * dtype.bytes()];
    let output = Buffer::new(&stream, &blank, 1)?;
    let mut numbers = Buffer::new(&stream, &vec![0; size_of_val(&rows[..])], 1)?;
    let (weights, from, to) =
        (packed.address(&stream), numbers.address(0), output.address(0) + start as u64);
    // SAFETY: the buffers have these sizes, and outlive the graph.
    let enqueue = |_| Ok(unsafe { plan.run_raw(&stream, weights, from, rows.len(), to) }?);
    let graph = Replay::new(&stream, 1, Box::new(enqueue))?;
    numbers.write(0, &Vec::from_iter(rows.iter().flat_map(|row| row.to_le_bytes())))?;
    graph.launch()?;

    let bytes = output.read(0..blank.len())?;
    ensure!(bytes[..start] == blank[..start], "it wrote before its output");
    for (&row, bytes) in rows.iter().zip(bytes[start..].chunks(k * dtype.bytes())) {
        if row as usize >= n {
            ensure!(bytes.iter().all(|&byte| byte == 0), "row {row}, past the last, is not zeros");
            continue;
        }
        let WeightRow { values, slack, scale } = checkpoint.row(row as usize, dtype);
        for (column, got) in number::values_of(dtype, bytes).into_iter().enumerate() {
            let slack =
                if case.contents.fill.is_exact() { 0.0 } else { slack[column] * scale.abs() };
            let right = values[column] * scale;
            let [low, high] = [right - slack, right + slack].map(|end| number::round(dtype, end));
            ensure!(
                (low..=high).contains(&got),
                "weight {column} of row {row} is {got}, but should be {right}"
            );
        }
    }
    Ok(())
}
