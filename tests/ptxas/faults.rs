//! The signs that ptxas has turned legal PTX into wrong or slow machine code.
//!
//! docs/maintainers/machine-code.md says what provokes each.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use rayon::prelude::*;

use crate::tools::{Assembly, Sass, assemble, disassemble};

/// Enough to repay the start of nvdisasm, and few enough to keep every core busy.
const KERNELS_AT_ONCE: usize = 160;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// ptxas failed, with this log.
    Refused(String),
    /// An instruction reads a uniform register that nothing in the kernel writes.
    UnwrittenRegister { register: u32, reader: String },
    /// An instruction became a call of this function of the driver.
    DriverCall(String),
    /// A C75xx, which ptxas prints as mere information.
    Slowdown(String),
    /// A signed minimum or maximum of three, from which a negation may be missing.
    JoinedExtrema(String),
    /// A right shift and add that is to negate first, which it does not do.
    NegatedShift(String),
}

/// The faults of each module on a target.
pub fn find(modules: &[impl AsRef<str>], target: &str) -> Vec<Vec<Fault>> {
    let of_batch = |batch: &[&str]| {
        let outcomes: Vec<_> = batch.par_iter().map(|ptx| assemble(ptx, target)).collect();
        let assembled: Vec<_> = outcomes.iter().flatten().collect();
        let mut codes = disassemble(&assembled, target).into_iter();
        let faults = |outcome: &Result<Assembly, String>| match outcome {
            Ok(assembly) => of_kernel(assembly, &codes.next().unwrap()),
            Err(log) => vec![Fault::Refused(log.clone())],
        };
        outcomes.iter().map(faults).collect::<Vec<_>>()
    };
    let modules: Vec<_> = modules.iter().map(AsRef::as_ref).collect();
    modules.par_chunks(KERNELS_AT_ONCE).flat_map_iter(of_batch).collect()
}

fn of_kernel(assembly: &Assembly, code: &Sass) -> Vec<Fault> {
    let slowdowns = assembly.log.lines().filter(|line| line.contains("(C75"));
    let texts = || code.iter().map(|(_, text)| text.as_str());
    let misjoined = texts().find_map(|text| match parts(text) {
        (opcode, _) if opcode.contains("IMNMX3") && !opcode.contains(".U") => {
            Some(Fault::JoinedExtrema(text.to_owned()))
        }
        ("LEA.HI" | "LEA.HI.SX32" | "ULEA.HI" | "ULEA.HI.SX32", operands)
            if operands[1].starts_with('-') =>
        {
            Some(Fault::NegatedShift(text.to_owned()))
        }
        _ => None,
    });
    unwritten_registers(texts())
        .chain(assembly.imports.iter().cloned().map(Fault::DriverCall))
        .chain(slowdowns.map(|line| Fault::Slowdown(line.to_owned())))
        .chain(misjoined)
        .collect()
}

/// The opcode, and the operands from the first that is no predicate.
fn parts(instruction: &str) -> (&str, Vec<&str>) {
    let (opcode, operands) = instruction.split_once(' ').unwrap_or((instruction, ""));
    let is_predicate = |operand: &&str| operand.trim_start_matches(['!', 'U']).starts_with('P');
    (opcode, operands.split(", ").skip_while(is_predicate).collect())
}

fn unwritten_registers<'a>(code: impl Iterator<Item = &'a str>) -> impl Iterator<Item = Fault> {
    let (mut written, mut first_readers) = (HashSet::new(), BTreeMap::new());
    for instruction in code {
        let (opcode, operands) = parts(instruction);
        let result = operands.first().and_then(|operand| result(opcode, operand));
        for register in operands[usize::from(result.is_some())..].iter().copied().flat_map(reads) {
            first_readers.entry(register).or_insert(instruction);
        }
        written.extend(result.into_iter().flatten());
    }
    first_readers
        .into_iter()
        .filter(move |(register, _)| !written.contains(register))
        .map(|(register, reader)| Fault::UnwrittenRegister { register, reader: reader.to_owned() })
}

/// The uniform registers that an instruction writes, given its first operand.
///
/// An opcode that is not known to write counts as reading, so a new one raises an alarm and hides none.
fn result(opcode: &str, operand: &str) -> Option<Range<u32>> {
    const FROM_ELSEWHERE: [&str; 9] =
        ["S2UR", "CS2UR", "R2UR", "LDCU", "VOTEU", "REDUX", "CREDUX", "ELECT", "SYNCS"];
    const ONLY_READING: [&str; 3] = ["UTMA", "UBLK", "UCGA"];

    let first = operand.strip_prefix("UR")?.parse().ok()?;
    let words: Vec<_> = opcode.split('.').collect();
    let stem = words[0];
    let is_uniform_arithmetic = stem.starts_with('U')
        && !stem.ends_with("SETP")
        && !ONLY_READING.iter().any(|start| stem.starts_with(start));
    let count = match stem {
        _ if !is_uniform_arithmetic && !FROM_ELSEWHERE.contains(&stem) => return None,
        _ if words.contains(&"128") => 4,
        _ if words.contains(&"64") || words.contains(&"WIDE") => 2,
        "CS2UR" if !words.contains(&"32") => 2,
        "UIMNMX" | "UI2F" if words[1].ends_with("64") => 2,
        _ => 1,
    };
    Some(first..first + count)
}

/// The uniform registers in an operand. A descriptor names the first of two.
fn reads(operand: &str) -> impl Iterator<Item = u32> {
    operand.match_indices("UR").flat_map(|(at, _)| {
        let digits = operand[at + 2..].split(|c: char| !c.is_ascii_digit()).next().unwrap();
        let count = if operand[..at].ends_with("desc[") { 2 } else { 1 };
        digits.parse::<u32>().into_iter().flat_map(move |first| first..first + count)
    })
}

#[test]
fn a_register_counts_as_written_only_by_what_writes_it() {
    let unwritten = |code: &[&str]| -> Vec<_> {
        let register = |fault| match fault {
            Fault::UnwrittenRegister { register, .. } => register,
            other => panic!("{other:?}"),
        };
        unwritten_registers(code.iter().copied()).map(register).collect()
    };
    let load = "LDG.E R0, desc[UR4][R2.64+UR7]";
    assert_eq!(unwritten(&[load]), [4, 5, 7]);
    assert_eq!(unwritten(&["ULDC UR4, c[0x0][0x208]", load]), [5, 7]);
    assert_eq!(unwritten(&["ULDC.64 UR4, c[0x0][0x208]", "UMOV UR7, URZ", load]), [0; 0]);
    assert_eq!(unwritten(&["LDCU.128 UR4, c[0x0][0x400]", load]), [0; 0]);
    assert_eq!(unwritten(&["R2UR P0, UR6, R1", "UIADD3 UR7, UP0, UPT, -UR6, ~UR8, URZ"]), [8]);
    assert_eq!(unwritten(&["UISETP.GE.AND UP0, UPT, UR4, UR5, UPT"]), [4, 5]);
    assert_eq!(unwritten(&["WARPSYNC UR4", "UBLKCP.S.G [UR6], [UR8], UR9", "EXIT"]), [4, 6, 8, 9]);
}
