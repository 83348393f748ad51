//! Gives out rows of the register file, and works out which need a value before a warp starts.
//!
//! Register files are recycled between blocks and not cleared, since a large kernel has thousands
//! of rows. Only a register that might be read before it is written is filled with poison.

use std::collections::HashMap;

use super::{POISON, Reg, Special};

/// A value that a row holds when a warp starts.
#[derive(Clone, Copy)]
pub(crate) enum Preset {
    Constant(u64),
    Special(Special),
    /// The address of one of the module's variables.
    Variable(usize),
    /// The address of this offset in the block's shared memory.
    Shared(usize),
    /// The address of the dynamic shared memory.
    DynamicShared,
}

/// Where a row is certain to hold a value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Defined {
    Nowhere,
    /// In the rest of this run of code, which has no label to enter it by.
    InRun(u32),
    Everywhere,
}

#[derive(Default)]
pub(crate) struct Registers {
    rows: Vec<Defined>,
    presets: Vec<(Reg, Preset)>,
    constants: HashMap<u64, Reg>,
    temporaries: Vec<Reg>,
    carry: Option<Reg>,
    /// The current run of code. Run 0 is the start of the kernel, which every thread executes.
    run: u32,
    /// What has been read since [`Self::take_reads`].
    reads: Vec<Reg>,
}

impl Registers {
    pub(super) fn fresh(&mut self) -> Reg {
        self.rows.push(Defined::Nowhere);
        Reg(self.rows.len() as u32 - 1)
    }

    pub fn preset(&mut self, preset: Preset) -> Reg {
        let reg = self.fresh();
        self.rows[reg.0 as usize] = Defined::Everywhere;
        self.presets.push((reg, preset));
        reg
    }

    pub fn constant(&mut self, value: u64) -> Reg {
        if let Some(&reg) = self.constants.get(&value) {
            return reg;
        }
        let reg = self.preset(Preset::Constant(value));
        self.constants.insert(value, reg);
        reg
    }

    /// The `index`th of the rows that carry values within one instruction.
    pub fn temporary(&mut self, index: usize) -> Reg {
        while self.temporaries.len() <= index {
            let reg = self.fresh();
            self.temporaries.push(reg);
        }
        self.temporaries[index]
    }

    /// The carry flag of extended-precision arithmetic.
    pub fn carry(&mut self) -> Reg {
        let reg = self.carry.unwrap_or_else(|| self.preset(Preset::Constant(0)));
        *self.carry.insert(reg)
    }

    pub fn take_reads(&mut self) -> Vec<Reg> {
        std::mem::take(&mut self.reads)
    }

    pub fn note_read(&mut self, reg: Reg) {
        self.reads.push(reg);
        let defined = &mut self.rows[reg.0 as usize];
        if ![Defined::Everywhere, Defined::InRun(self.run)].contains(defined) {
            *defined = Defined::Everywhere;
            self.presets.push((reg, Preset::Constant(POISON)));
        }
    }

    /// Notes a write that has no guard.
    pub fn note_write(&mut self, reg: Reg) {
        let defined = &mut self.rows[reg.0 as usize];
        if *defined != Defined::Everywhere {
            *defined = if self.run == 0 { Defined::Everywhere } else { Defined::InRun(self.run) };
        }
    }

    pub(super) fn note_label(&mut self) {
        self.run += 1;
    }

    pub(super) fn note_branch(&mut self) {
        self.run = self.run.max(1);
    }

    /// The number of rows, and the values that they start with.
    pub(super) fn finish(self) -> (usize, Vec<(Reg, Preset)>) {
        (self.rows.len(), self.presets)
    }
}
