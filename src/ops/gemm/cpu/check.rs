//! The CPU's kernels against the reference that GPUs are checked against.

use std::io::Write;

use anyhow::{Result, ensure};
use tilebake::cpu::{Cpu, Inputs, Isa, Packed, Plan, RowIndices, Weights};
use tilebake::{DType, Gemm, Math, Operand, bf16, f16};
use tilebake_host::cpu::gemm::elements;
use tilebake_host::reference::gemm::{
    HostMatrix, HostOperands, Reference, THOROUGH, in_whole_blocks,
};

use crate::harness::cpu::Battery;
use crate::harness::verify::Tally;
use crate::kernels::Kernels;
use crate::ops::gemm::{Case, Fill, Verdict};
use crate::shapes::Shape;
use crate::stock;

/// Evaluates `$body` with `$T` as the element of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!($dtype, $T => $body; F16 f16, Bf16 bf16, F32 f32, F64 f64, I32 i32, I8 i8)
    };
    ($dtype:expr, $T:ident => $body:expr; $($name:ident $type:ty),*) => {
        match $dtype {
            $(DType::$name => {
                type $T = $type;
                $body
            })*
            other => anyhow::bail!("the CPU has no {other}"),
        }
    };
}

/// Runs `case` on a plan for it, and compares the result.
pub fn run(plan: &Plan, case: &Case) -> Result<Verdict> {
    let (operands, gemm) = (HostOperands::new(case)?, case.gemm);
    let table = operands
        .table(gemm.m())
        .map(|(indices, rows)| RowIndices::new(&indices, rows))
        .transpose()?;
    let factor = |operand| operands.matrix(operand);
    let mut d = operands.d.with_buffer(operands.d.buffer.clone());
    with_element!(gemm.dtype(), T => {
        let weights = |operand| -> Result<Box<dyn Weights + '_>> {
            Ok(match operands.checkpoint(operand) {
                Some(own) => Box::new(Packed::new(&stock::CPU_SET.load(), &own.quantised()?)?),
                None => Box::new(elements::<T>(factor(operand))?),
            })
        };
        let b = weights(Operand::B)?;
        let is_gated = gemm.epilogue().products() > 1;
        let second = is_gated.then(|| weights(Operand::SecondB)).transpose()?;
        let inputs = Inputs::new(elements::<T>(factor(Operand::A))?, &*b);
        let inputs = second.as_deref().map_or(inputs, |second| inputs.with_second(second));
        let inputs = table.as_ref().map_or(inputs, |table| inputs.with_rows(table));
        launch(plan, with_the_rest(inputs, &operands)?, &mut d)?;
    });
    operands.check_untouched(gemm.m(), &d)?;
    Reference { case, operands: &operands, budget: THOROUGH }.compare(&d)
}

fn with_the_rest<'a>(mut inputs: Inputs<'a>, operands: &'a HostOperands) -> Result<Inputs<'a>> {
    for (operand, matrix) in &operands.inputs {
        inputs = with_element!(matrix.placement.dtype, T => if let Operand::Extra(parameter) = operand {
            inputs.with(parameter.name(), elements::<T>(matrix)?)
        } else if *operand == Operand::C {
            inputs.with_c(elements::<T>(matrix)?)
        } else {
            inputs
        });
    }
    for &(operand, value) in &operands.scalars {
        if let Operand::Extra(parameter) = operand {
            inputs = inputs.with_scalar(parameter.name(), value);
        }
    }
    Ok(inputs)
}

fn launch(plan: &Plan, inputs: Inputs<'_>, d: &mut HostMatrix) -> Result<()> {
    with_element!(d.placement.dtype, T => {
        elements::<T>(d)?;
        // SAFETY: any bits are a valid element, and a valid byte.
        let (_, d, _) = unsafe { d.buffer[d.view.clone()].align_to_mut::<T>() };
        Ok(plan.run_with(&mut stock::CPU_SET.load().workspace(), inputs, d)?)
    })
}

/// Once activations have been rounded to int8, no sum is exact.
fn new_case(name: &'static str, gemm: Gemm, fill: Fill) -> Case {
    Case::new(name, gemm, if gemm.math() == Math::Int8 { Fill::Random } else { fill })
}

/// Sizes that reach each form, with ragged edges, and operands in each layout.
fn battery(product: impl Fn([usize; 3]) -> Gemm) -> Vec<Case> {
    let case = |name, size, fill| new_case(name, in_whole_blocks(product(size)), fill);
    vec![
        case("one row", [1, 131, 203], Fill::Integers),
        case("a few rows", [7, 67, 1031], Fill::Random),
        case("ragged", [33, 65, 1001], Fill::Ones),
        case("several blocks", [77, 150, 530], Fill::Random),
        case("views", [19, 21, 70], Fill::Integers).padded(1, 3).offsets([1, 2, 3, 1]),
        case("scaled", [18, 35, 41], Fill::Integers).scaled(0.5, -2.0),
        case("a separate C", [5, 19, 9], Fill::Integers).scaled(2.0, 1.0).separate_c(),
        case("no terms", [3, 3, 0], Fill::Integers).scaled(1.0, 2.0),
        case("a batch", [9, 17, 33], Fill::Integers).batches([2, 3]).strides(Operand::A, [0, 0]),
    ]
}

/// Checks the pick for each shape, or else every entry whose name has `filter` on the battery, with
/// each instruction set and each candidate schedule.
pub fn verify(
    kernels: &Kernels,
    others: &[Battery],
    shapes: Option<&[Shape]>,
    filter: Option<&str>,
    out: &mut impl Write,
) -> Result<()> {
    let (best, signatures) = (stock::CPU_SET.load(), kernels.cpu_signatures());
    ensure!(
        signatures.len() + others.len() > 0,
        "{kernels} has no kernels for the CPU; add \"cpu\" to `arch`"
    );
    writeln!(out, "Verifying on {}", super::describe(&best))?;
    let mut work: Vec<(String, Cpu, Vec<Case>)> = Vec::new();
    for shape in shapes.unwrap_or_default() {
        let case = new_case("shape", shape.gemm(), Fill::Integers);
        work.push((shape.name.clone(), best.clone(), vec![case]));
    }
    let mut cpus = vec![best.clone(), best.with_isa(Isa::Portable)?];
    cpus.dedup_by_key(|cpu| cpu.isa());
    for cpu in cpus.iter().filter(|_| shapes.is_none()) {
        for own in &signatures {
            let weights = own.weights.map(|weights| format!("_{weights}_{}", own.math));
            let name = format!(
                "{}_{}_{}_{}_{}{}",
                cpu.isa(),
                own.dtype,
                own.output,
                own.layout,
                own.epilogue,
                weights.unwrap_or_default()
            );
            if name.contains(filter.unwrap_or_default()) {
                work.push((name, cpu.clone(), battery(|size| own.product(size))));
            }
        }
    }
    let others = cpus.iter().flat_map(|cpu| others.iter().map(move |battery| (cpu, battery)));
    let others = Vec::from_iter(others.filter(|(cpu, battery)| {
        shapes.is_none() && battery.name_on(cpu).contains(filter.unwrap_or_default())
    }));
    ensure!(work.len() + others.len() > 0, kernels.none_named(filter.unwrap_or_default()));

    let mut tally = Tally::new(out);
    let outcome = tally.out.counting(&work).try_for_each(|(name, cpu, cases)| {
        match kernels.lacks_on_cpu(cases[0].gemm) {
            Some(reason) => tally.skip(name, reason),
            // A row of a list gets only the schedule that a program would.
            None => check(&mut tally, name, cpu, cases, shapes.map_or(usize::MAX, |_| 1)),
        }
    });
    let outcome = outcome.and_then(|()| {
        tally.out.counting(&others).try_for_each(|(cpu, battery)| battery.run(cpu, &mut tally))
    });
    tally.finish(outcome)
}

/// Runs each case with up to so many of its schedules.
fn check(
    tally: &mut Tally<'_, impl Write>,
    name: &str,
    cpu: &Cpu,
    cases: &[Case],
    most_schedules: usize,
) -> Result<()> {
    let passed_before = tally.passed;
    let others_before = tally.failed + tally.skipped;
    for case in cases {
        let schedules = match cpu.candidates(case.gemm) {
            Ok(schedules) => schedules,
            Err(error @ tilebake::cpu::Error::NoKernel(_)) => {
                tally.skip(name, error)?;
                continue;
            }
            Err(error) => {
                tally.fail(name, error)?;
                continue;
            }
        };
        for schedule in schedules.into_iter().take(most_schedules) {
            match run(&cpu.plan_with(schedule, case.gemm)?, case) {
                Ok(_) => tally.passed += 1,
                Err(error) => {
                    tally.fail(
                        &format!("{name}, {} ({}; {schedule})", case.name, case.gemm),
                        error,
                    )?;
                }
            }
        }
    }
    if tally.failed + tally.skipped > others_before {
        return Ok(());
    }
    let runs = tally.passed - passed_before;
    tally.ok(name, format_args!("{runs} run{}", if runs == 1 { "" } else { "s" }))
}
