//! The instruction set: for each family, which forms are legal and what they mean.
//!
//! A family's decoder takes the modifiers and operands that it understands. Whatever is left over
//! refuses the instruction, so nothing is ever silently ignored.

mod bits;
mod bulk;
mod compare;
mod convert;
mod float;
mod integer;
mod matrix;
mod mbarrier;
mod memory;
mod moves;
mod operands;
mod sync;
mod warpgroup;

use crate::program::{Builder, Instruction, Op, Predicate, Reg, Row, RowFunction, WarpgroupOp};
use crate::ptx::{LoadError, Result, Type, Version, syntax};

pub(crate) fn instruction<'m>(
    builder: &mut Builder<'m>,
    instruction: &'m syntax::Instruction<'m>,
) -> Result<()> {
    let mut decoder = Decoder::new(builder, instruction)?;
    let d = &mut decoder;
    let is_float = is_float(instruction);
    match instruction.opcode {
        "add" | "sub" | "mul" | "mad" | "fma" if is_float => float::arithmetic(d),
        "div" | "rcp" | "sqrt" if is_float => float::divide_or_root(d),
        "min" | "max" if is_float => float::extremum(d),
        "abs" | "neg" | "copysign" if is_float => float::sign(d),
        "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" => float::approximation(d),
        "testp" => float::classify(d),

        "add" | "sub" | "addc" | "subc" => integer::add(d),
        "mul" | "mad" | "madc" | "mul24" | "mad24" => integer::multiply(d),
        "div" | "rem" => integer::divide(d),
        "min" | "max" => integer::extremum(d),
        "abs" | "neg" => integer::sign(d),
        "sad" => integer::absolute_difference(d),
        "dp2a" | "dp4a" => integer::dot_product(d),

        "and" | "or" | "xor" | "not" | "cnot" => bits::logic(d),
        "lop3" => bits::lookup_table(d),
        "shl" | "shr" => bits::shift(d),
        "shf" => bits::funnel_shift(d),
        "popc" | "clz" | "brev" => bits::count_or_reverse(d),
        "bfind" => bits::find_highest(d),
        "fns" => bits::find_nth(d),
        "bfe" => bits::extract(d),
        "bfi" => bits::insert(d),
        "bmsk" | "szext" => bits::mask_or_extend(d),
        "prmt" => bits::permute(d),

        "setp" => compare::set_predicate(d),
        "set" => compare::set(d),
        "selp" | "slct" => compare::select(d),
        "cvt" => convert::convert(d),
        "mov" => moves::mov(d),
        "cvta" => moves::convert_address(d),
        "isspacep" => moves::is_in_space(d),
        "mapa" | "getctarank" => moves::cluster_address(d),

        "st" | "red" if d.has("async") => mbarrier::peer_store(d),
        "ld" | "ldu" | "st" => memory::transfer(d),
        "atom" | "red" => memory::atomic(d),
        "cp" if d.has("bulk") => bulk::bulk(d),
        "cp" if d.has("mbarrier") => mbarrier::track_copies(d),
        "cp" => memory::copy_async(d),
        "prefetch" | "prefetchu" | "applypriority" => memory::prefetch(d),
        "createpolicy" => memory::create_policy(d),

        "barrier" if d.has("cluster") => sync::cluster_barrier(d),
        "bar" | "barrier" => sync::barrier(d),
        "mbarrier" => mbarrier::mbarrier(d),
        "fence" if d.has("proxy") => sync::proxy_fence(d),
        "membar" | "fence" => sync::fence(d),
        "griddepcontrol" => sync::dependent_launch(d),
        "shfl" | "vote" | "match" | "redux" | "elect" => sync::collective(d),
        "activemask" => sync::active_mask(d),
        "bra" | "ret" | "exit" | "trap" | "brkpt" | "nanosleep" => sync::control(d),
        "brx" => sync::indexed_branch(d),

        "mma" => matrix::multiply(d),
        "ldmatrix" | "stmatrix" => matrix::transfer(d),
        "movmatrix" => matrix::transpose(d),
        "wgmma" => warpgroup::wgmma(d),
        "setmaxnreg" => warpgroup::set_registers(d),
        _ => Err(d.error("the emulator does not implement this instruction")),
    }?;
    decoder.finish()
}

fn is_float(instruction: &syntax::Instruction<'_>) -> bool {
    instruction.modifiers.iter().filter_map(|name| Type::from_name(name)).any(Type::is_float)
}

fn cost(instruction: &syntax::Instruction<'_>, op: Option<&Op>) -> u32 {
    match (op, instruction.opcode) {
        (Some(Op::Branch { .. }), _) => 1,
        (Some(Op::Warpgroup(WarpgroupOp::Multiply(wgmma))), _) => 32 + wgmma.n as u32 / 2,
        (_, "div" | "rem" | "fns" | "sin" | "cos" | "lg2" | "ex2" | "tanh") => 32,
        (Some(Op::Compute { .. }), _) if is_float(instruction) => 12,
        (_, "mov" | "add" | "sub" | "and" | "or" | "xor" | "shl" | "shr" | "setp" | "selp") => 1,
        (Some(Op::Compute { .. }), _) => 4,
        _ => 32,
    }
}

/// One instruction, as its family takes it apart.
pub(crate) struct Decoder<'b, 'm> {
    builder: &'b mut Builder<'m>,
    instruction: &'m syntax::Instruction<'m>,
    opcode: &'m str,
    guard: Option<Predicate>,
    /// The modifiers and operands not yet taken.
    modifiers: Vec<&'m str>,
    operands: &'m [syntax::Operand<'m>],
    ops: Vec<Op>,
    written: Vec<Reg>,
    temporaries: usize,
}

impl<'b, 'm> Decoder<'b, 'm> {
    pub fn new(
        builder: &'b mut Builder<'m>,
        instruction: &'m syntax::Instruction<'m>,
    ) -> Result<Self> {
        let mut decoder = Self {
            builder,
            instruction,
            opcode: instruction.opcode,
            guard: None,
            modifiers: instruction.modifiers.clone(),
            operands: &instruction.operands,
            ops: Vec::new(),
            written: Vec::new(),
            temporaries: 0,
        };
        decoder.guard = instruction.guard.as_ref().map(|p| decoder.predicate(p)).transpose()?;
        Ok(decoder)
    }

    fn finish(mut self) -> Result<()> {
        self.check_modifiers()?;
        if !self.operands.is_empty() {
            return Err(self.error("too many operands"));
        }
        let (line, mut guard) = (self.instruction.line, self.guard);
        match &mut guard {
            None => self.written.iter().for_each(|&reg| self.builder.registers.note_write(reg)),
            // The later operations must see the guard as it was before the first.
            Some(guard) if self.ops.len() > 1 && self.written.contains(&guard.reg) => {
                let dst = self.temporary();
                let op = Op::Compute { dst, function: lanewise([guard.reg], |[p]| p) };
                self.builder.push(Instruction::new(op, None, line, 0));
                guard.reg = dst;
            }
            Some(_) => {}
        }
        let mut cost = cost(self.instruction, self.ops.last());
        let mut fragments = self.builder.registers.take_reads();
        match self.opcode {
            // It has rules of its own for the registers of other `wgmma`s.
            "wgmma" => fragments.clear(),
            _ => fragments.extend(&self.written),
        }
        for op in self.ops {
            let (cost, fragments) = (std::mem::take(&mut cost), std::mem::take(&mut fragments));
            self.builder.push(Instruction { op, guard, line, cost, fragments });
        }
        Ok(())
    }

    /// Finishes a call as a branch to `label` that the threads whose guard is false take.
    pub fn skip_unless_guard(self, label: usize) -> Result<()> {
        self.check_modifiers()?;
        let guard = self.guard.map(|guard| Predicate { negated: !guard.negated, ..guard });
        let op = guard.map_or(Op::Nothing, |_| Op::Branch { target: label, is_uniform: false });
        self.builder.push(Instruction::new(op, guard, self.instruction.line, 1));
        Ok(())
    }

    fn check_modifiers(&self) -> Result<()> {
        match self.modifiers.first() {
            Some(name) => Err(self.error(format!("`.{name}` is illegal here or not implemented"))),
            None => Ok(()),
        }
    }

    pub fn error(&self, why: impl std::fmt::Display) -> LoadError {
        LoadError::new(self.instruction.line, format!("`{}`: {why}", self.instruction.mnemonic()))
    }

    /// Requires a PTX version and a target, both written as `10 * major + minor`.
    fn needs(&self, version: u32, sm: u32) -> Result<()> {
        let (header, version) = (&self.builder.module.header, Version(version));
        if header.target.sm < sm {
            return Err(self.error(format!("needs .target sm_{sm}, not {}", header.target)));
        }
        if header.version < version {
            return Err(self.error(format!("needs .version {version}, not {}", header.version)));
        }
        Ok(())
    }

    fn needs_if(&self, condition: bool, version: u32, sm: u32) -> Result<()> {
        if condition { self.needs(version, sm) } else { Ok(()) }
    }

    fn has(&self, modifier: &str) -> bool {
        self.modifiers.contains(&modifier)
    }

    pub fn take(&mut self, modifier: &str) -> bool {
        self.take_any(&[modifier]).is_some()
    }

    /// Takes a modifier that needs a PTX version and a target.
    fn take_since(&mut self, modifier: &str, version: u32, sm: u32) -> Result<bool> {
        let found = self.take(modifier);
        self.needs_if(found, version, sm).map(|()| found)
    }

    /// Takes the first modifier that `recognise` knows.
    fn take_with<T>(&mut self, recognise: impl Fn(&'m str) -> Option<T>) -> Option<T> {
        let mut modifiers = self.modifiers.iter().enumerate();
        let (index, found) = modifiers.find_map(|(index, name)| Some((index, recognise(name)?)))?;
        self.modifiers.remove(index);
        Some(found)
    }

    fn take_any(&mut self, names: &[&str]) -> Option<&'m str> {
        self.take_with(|name| names.contains(&name).then_some(name))
    }

    fn take_from<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        self.take_with(|name| table.iter().find(|entry| entry.0 == name).map(|entry| entry.1))
    }

    fn require_from<T: Copy>(&mut self, table: &[(&str, T)]) -> Result<T> {
        self.take_from(table).ok_or_else(|| self.missing(table.iter().map(|entry| entry.0)))
    }

    fn require_any(&mut self, names: &[&str]) -> Result<&'m str> {
        self.take_any(names).ok_or_else(|| self.missing(names.iter().copied()))
    }

    fn require(&mut self, modifier: &str) -> Result<()> {
        self.require_any(&[modifier]).map(drop)
    }

    /// Takes the next type modifier, which must be one of `allowed`.
    fn ty(&mut self, allowed: &[Type]) -> Result<Type> {
        let found = self.take_with(Type::from_name).filter(|ty| allowed.contains(ty));
        found.ok_or_else(|| self.missing(allowed.iter().map(|ty| ty.name())))
    }

    fn missing<'a>(&self, names: impl Iterator<Item = &'a str>) -> LoadError {
        let names: Vec<_> = names.map(|name| format!(".{name}")).collect();
        self.error(format!("expected {}", names.join(" or ")))
    }

    fn temporary(&mut self) -> Reg {
        self.temporaries += 1;
        self.builder.registers.temporary(self.temporaries - 1)
    }

    fn constant(&mut self, value: u64) -> Reg {
        self.builder.registers.constant(value)
    }

    fn emit(&mut self, op: Op) -> Result<()> {
        self.ops.push(op);
        Ok(())
    }

    /// Emits `dst = f(sources)` in each lane. `f` also runs on whatever inactive lanes hold, so it
    /// must be defined for all inputs.
    fn assign<const N: usize>(&mut self, dst: Reg, sources: [Reg; N], f: impl LaneFunction<N>) {
        self.ops.push(Op::Compute { dst, function: lanewise(sources, f) });
    }

    /// Computes a value for a later operation of the same instruction.
    fn derive<const N: usize>(&mut self, sources: [Reg; N], f: impl LaneFunction<N>) -> Reg {
        let dst = self.temporary();
        self.assign(dst, sources, f);
        dst
    }

    /// Takes a destination and sources of these types, and emits `f` between them.
    fn compute<const N: usize>(
        &mut self,
        result: Type,
        sources: [Type; N],
        f: impl LaneFunction<N>,
    ) -> Result<()> {
        let (dst, sources) = (self.dst(result)?, self.sources(sources)?);
        self.assign(dst, sources, f);
        Ok(())
    }
}

trait LaneFunction<const N: usize>: Fn([u64; N]) -> u64 + Send + Sync + 'static {}

impl<const N: usize, F: Fn([u64; N]) -> u64 + Send + Sync + 'static> LaneFunction<N> for F {}

/// Compiles a loop over the lanes around `f`, so that an instruction costs one indirect call.
fn lanewise<const N: usize>(sources: [Reg; N], f: impl LaneFunction<N>) -> RowFunction {
    Box::new(move |rows| {
        let rows: [&Row; N] = sources.map(|reg| &rows[reg.0 as usize]);
        std::array::from_fn(|lane| f(rows.map(|row| row[lane])))
    })
}
