//! Resolves operands to rows of the register file, checking their types as ptxas does.

use super::Decoder;
use crate::numeric::Integer;
use crate::program::{Address, Predicate, Reg, Symbol};
use crate::ptx::syntax::{Literal, Operand};
use crate::ptx::{Result, Space, Type};

/// The registers that an operand may be.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    ty: Type,
    or_wider: bool,
}

impl From<Type> for Wanted {
    fn from(ty: Type) -> Self {
        Self { ty, or_wider: false }
    }
}

impl Wanted {
    /// `ld`, `st` and `cvt` may keep a narrow value in a wider register.
    pub fn at_least(ty: Type) -> Self {
        Self { ty, or_wider: ty != Type::Bf16 }
    }

    fn accepts(self, register: Type) -> bool {
        let Self { ty, or_wider } = self;
        let is_wider = or_wider && register.bits() > ty.bits();
        if register.is_untyped() || ty.is_untyped() {
            register.bits() == ty.bits() || is_wider
        } else if ty.is_float() || register.is_float() {
            register == ty || (register, ty) == (Type::F32, Type::Tf32)
        } else {
            register.bits() == ty.bits() || is_wider
        }
    }
}

impl<'m> Decoder<'_, 'm> {
    pub(super) fn next(&mut self) -> Result<&'m Operand<'m>> {
        self.operands.split_off_first().ok_or_else(|| self.error("too few operands"))
    }

    pub fn resolve(&mut self, name: &'m str, component: Option<&'m str>) -> Result<Symbol> {
        self.builder.resolve(name, component).ok_or_else(|| {
            let name = component.map_or(name.to_owned(), |part| format!("{name}.{part}"));
            self.error(format!("`{name}` is not declared, or is not implemented by the emulator"))
        })
    }

    fn check(&self, name: &str, register: Type, wanted: Wanted) -> Result<()> {
        if wanted.accepts(register) {
            return Ok(());
        }
        Err(self.error(format!("`{name}` is {register}, where {} is needed", wanted.ty)))
    }

    pub fn read(&mut self, operand: &'m Operand<'m>, wanted: Wanted) -> Result<Reg> {
        match *operand {
            Operand::Literal(literal) => match literal.bits_as(wanted.ty) {
                Some(bits) => Ok(self.constant(bits)),
                None => Err(self.error(format!("this literal cannot be a {}", wanted.ty))),
            },
            Operand::Not(_) if wanted.ty == Type::Pred => {
                let Predicate { reg, .. } = self.predicate(operand)?;
                Ok(self.derive([reg], |[p]| !p))
            }
            Operand::Name(name, component) => match self.resolve(name, component)? {
                Symbol::Register(reg, ty) => {
                    self.builder.registers.note_read(reg);
                    self.check(name, ty, wanted).map(|()| reg)
                }
                Symbol::Special(reg, ty) if matches!(self.opcode, "mov" | "cvt") => {
                    self.check(name, ty, Wanted::at_least(wanted.ty)).map(|()| reg)
                }
                _ => Err(self.error(format!("`{name}` must first be moved to a register"))),
            },
            _ => Err(self.error(format!("expected a {} register or a literal", wanted.ty))),
        }
    }

    pub fn write(&mut self, operand: &'m Operand<'m>, wanted: Wanted) -> Result<Reg> {
        match *operand {
            Operand::Name("_", None) => Ok(self.temporary()),
            Operand::Name(name, component)
                if let Symbol::Register(reg, ty) = self.resolve(name, component)? =>
            {
                self.written.push(reg);
                self.check(name, ty, wanted).map(|()| reg)
            }
            _ => Err(self.error(format!("expected a {} register to write to", wanted.ty))),
        }
    }

    pub(super) fn predicate(&mut self, operand: &'m Operand<'m>) -> Result<Predicate> {
        if let Operand::Name(name, None) | Operand::Not(name) = *operand
            && let Symbol::Register(reg, Type::Pred) = self.resolve(name, None)?
        {
            self.builder.registers.note_read(reg);
            return Ok(Predicate { reg, negated: matches!(operand, Operand::Not(_)) });
        }
        Err(self.error("expected a predicate register"))
    }

    pub(super) fn src(&mut self, wanted: impl Into<Wanted>) -> Result<Reg> {
        let operand = self.next()?;
        self.read(operand, wanted.into())
    }

    /// A `.u32` source that, if it is a literal, must be in range.
    pub(super) fn src_where(&mut self, is_in_range: impl Fn(i64) -> bool) -> Result<Reg> {
        match self.operands.first() {
            Some(&Operand::Literal(Literal::Integer { value, .. })) if !is_in_range(value) => {
                Err(self.error(format!("{value} is out of range")))
            }
            _ => self.src(Type::U32),
        }
    }

    pub(super) fn sources<const N: usize>(&mut self, types: [Type; N]) -> Result<[Reg; N]> {
        let mut sources = [Reg(0); N];
        for (source, ty) in sources.iter_mut().zip(types) {
            *source = self.src(ty)?;
        }
        Ok(sources)
    }

    pub(super) fn dst(&mut self, wanted: impl Into<Wanted>) -> Result<Reg> {
        match self.next()? {
            Operand::Name("_", None) => Err(self.error("this result cannot be discarded")),
            operand => self.write(operand, wanted.into()),
        }
    }

    /// A destination of the form `d` or `d|p`.
    pub(super) fn dst_and_predicate(&mut self, ty: Type) -> Result<(Reg, Option<Reg>)> {
        match self.next()? {
            Operand::Pair(pair) => Ok((
                self.write(&pair[0], ty.into())?,
                Some(self.write(&pair[1], Type::Pred.into())?),
            )),
            operand => Ok((self.write(operand, ty.into())?, None)),
        }
    }

    pub(super) fn src_vector(&mut self, wanted: impl Into<Wanted>, len: usize) -> Result<Vec<Reg>> {
        let registers = self.vector(wanted.into(), len, Self::read)?;
        if let Some(Operand::Name(..)) = self.previous() {
            registers.iter().for_each(|&reg| self.builder.registers.note_read(reg));
        }
        Ok(registers)
    }

    pub(super) fn dst_vector(&mut self, wanted: impl Into<Wanted>, len: usize) -> Result<Vec<Reg>> {
        let registers = self.vector(wanted.into(), len, Self::write)?;
        self.written.extend(&registers);
        Ok(registers)
    }

    fn previous(&self) -> Option<&'m Operand<'m>> {
        self.instruction.operands.iter().rev().nth(self.operands.len())
    }

    fn vector(
        &mut self,
        wanted: Wanted,
        len: usize,
        element: fn(&mut Self, &'m Operand<'m>, Wanted) -> Result<Reg>,
    ) -> Result<Vec<Reg>> {
        let registers = match self.next()? {
            Operand::Vector(items) => {
                items.iter().map(|item| element(self, item, wanted)).collect::<Result<_>>()?
            }
            &Operand::Name(name, None)
                if let Some(Symbol::Vector(registers, ty)) = self.builder.resolve(name, None) =>
            {
                self.check(name, ty, wanted).map(|()| registers)?
            }
            scalar => vec![element(self, scalar, wanted)?],
        };
        if registers.len() != len {
            return Err(self.error(format!("expected {len} elements, found {}", registers.len())));
        }
        Ok(registers)
    }

    /// The length of the operand `ahead` places on, if it is a vector.
    pub(super) fn vector_len(&mut self, ahead: usize) -> Option<usize> {
        match *self.operands.get(ahead)? {
            Operand::Vector(ref items) => Some(items.len()),
            Operand::Name(name, None) => match self.builder.resolve(name, None)? {
                Symbol::Vector(registers, _) => Some(registers.len()),
                _ => None,
            },
            _ => None,
        }
    }

    pub(super) fn next_is_predicate(&mut self) -> bool {
        match self.operands.first() {
            Some(&(Operand::Name(name, None) | Operand::Not(name))) => {
                matches!(self.builder.resolve(name, None), Some(Symbol::Register(_, Type::Pred)))
            }
            _ => false,
        }
    }

    pub(super) fn immediate(&mut self) -> Result<i64> {
        match *self.next()? {
            Operand::Literal(Literal::Integer { value, .. }) => Ok(value),
            _ => Err(self.error("expected an integer constant")),
        }
    }

    /// The number of groups that a wait leaves pending.
    pub(super) fn group_count(&mut self) -> Result<u32> {
        u32::try_from(self.immediate()?).map_err(|_| self.error("expected a count"))
    }

    /// Takes an `[address]` in `space`.
    pub(super) fn address(&mut self, space: Space) -> Result<Address> {
        let operand = self.next()?;
        self.address_in(operand, space)
    }

    pub(super) fn address_in(&mut self, operand: &Operand<'m>, space: Space) -> Result<Address> {
        let &Operand::Address(base, offset) = operand else {
            return Err(self.error("expected an address in brackets"));
        };
        let width = Integer::of(Type::U64);
        let Some(name) = base else {
            return Ok(Address { space, base: self.constant(0), offset, width });
        };
        let is_wide = matches!(space, Space::Generic | Space::Global | Space::Const);
        match self.resolve(name, None)? {
            Symbol::Register(base, ty) if !ty.is_float() && ty.bits() >= 32 => {
                if is_wide && ty.bits() < 64 {
                    return Err(self.error(format!("a {space} address needs a 64-bit register")));
                }
                self.builder.registers.note_read(base);
                Ok(Address { space, base, offset, width: Integer::new(ty.bits(), false) })
            }
            Symbol::Variable { declared_in, space: actual, address: base }
                if [declared_in, Space::Generic].contains(&space)
                    || (declared_in, space) == (Space::Shared, Space::Cluster) =>
            {
                Ok(Address { space: actual, base, offset, width })
            }
            _ => Err(self.error(format!("`{name}` is not a {space} address"))),
        }
    }
}
