//! What a call gives for each operand, matched against what its product takes.

use super::{CallError, Contents, GroupTable};
use crate::{Epilogue, Gemm, Operand, Role, Scaling};

/// What is given for one operand. `B` is a buffer or an address.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Binding<B> {
    Buffer(B),
    Scalar(f64),
}

impl<B> Binding<B> {
    fn map<C>(self, convert: impl FnOnce(B) -> C) -> Binding<C> {
        match self {
            Self::Buffer(buffer) => Binding::Buffer(convert(buffer)),
            Self::Scalar(value) => Binding::Scalar(value),
        }
    }
}

/// What a call gives, before it has been checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bindings<B> {
    /// All but the epilogue's parameters.
    fixed: Operands<B>,
    /// One more than an epilogue can take, so that if they run out, one of them is unknown.
    named: [Option<(&'static str, Binding<B>)>; Epilogue::MAX_PARAMETERS + 1],
}

impl<B: Copy> Bindings<B> {
    /// With nothing given.
    pub const EMPTY: Self = Self {
        fixed: Operands { bindings: [None; _], has_sorted_weights: false, groups: None },
        named: [None; _],
    };

    /// Gives an operand that is not one of the epilogue's parameters.
    #[must_use]
    pub const fn with(mut self, operand: Operand, buffer: B) -> Self {
        self.fixed.set(operand, buffer);
        self
    }

    /// Gives one of the epilogue's parameters. A name that is given again replaces its earlier value.
    #[must_use]
    pub fn with_named(mut self, name: &'static str, binding: Binding<B>) -> Self {
        let is_free = |slot: &&mut Option<_>| slot.is_none_or(|(taken, _)| taken == name);
        if let Some(slot) = self.named.iter_mut().find(is_free) {
            *slot = Some((name, binding));
        }
        self
    }

    /// As [`Self::resolve`], and each buffer has the type and length of its operand. D is given apart,
    /// since a call borrows it exclusively.
    pub fn check(
        &self,
        gemm: &Gemm,
        d: Contents,
        contents: impl Fn(Operand, B) -> Contents,
    ) -> Result<Operands<B>, CallError> {
        let mut operands = self.resolve(gemm)?;
        for operand in gemm.operands() {
            if operand == Operand::D {
                d.check(gemm, operand)?;
            } else if let Some(buffer) = operands.buffer(operand) {
                contents(operand, buffer).check(gemm, operand)?;
            }
        }
        let order = |operand| match contents(operand, operands.buffer(operand)?) {
            Contents::Quantised(packing) => Some(packing.order),
            Contents::Elements { .. }
            | Contents::Converted { .. }
            | Contents::Packed { .. }
            | Contents::Groups(_)
            | Contents::RowIndices { .. } => None,
        };
        let [first, second] = [Operand::B, Operand::SecondB].map(order);
        if second.is_some() && first != second {
            return Err(CallError::ColumnOrders {});
        }
        operands.has_sorted_weights = first.flatten().is_some();
        Ok(operands)
    }

    /// Gives the table of a grouped product.
    #[must_use]
    pub const fn with_groups(mut self, buffer: B, table: GroupTable) -> Self {
        self.fixed.groups = Some(table);
        self.with(Operand::Groups, buffer)
    }

    /// Replaces each buffer.
    pub fn map<C>(&self, mut convert: impl FnMut(B) -> C) -> Bindings<C> {
        let fixed = self.fixed.map(&mut convert);
        let named = self.named.map(|own| own.map(|(name, given)| (name, given.map(&mut convert))));
        Bindings { fixed, named }
    }

    /// What was given for an operand that is not one of the epilogue's parameters.
    pub const fn buffer(&self, operand: Operand) -> Option<B> {
        self.fixed.buffer(operand)
    }

    /// For addresses, which say nothing of what they hold.
    #[must_use]
    pub const fn with_sorted_weights(mut self, are_sorted: bool) -> Self {
        self.fixed.has_sorted_weights = are_sorted;
        self
    }

    /// Everything that the product takes, and nothing else. Only C and D may be left out.
    pub fn resolve(&self, gemm: &Gemm) -> Result<Operands<B>, CallError> {
        let epilogue = gemm.epilogue();
        let mut operands = self.fixed;
        for &(name, binding) in self.named.iter().flatten() {
            let Some(operand @ Operand::Extra(parameter)) = epilogue.operand(name) else {
                return Err(CallError::UnknownOperand { name, epilogue });
            };
            let is_scalar = parameter.role() == Role::Scalar;
            let suits = match binding {
                Binding::Buffer(_) => !is_scalar,
                Binding::Scalar(value) => {
                    is_scalar && gemm.format(operand).dtype().bits_of_float(value).is_some()
                }
            };
            if !suits {
                return Err(CallError::WrongRole { operand });
            }
            operands.bindings[operand.index()] = Some(binding);
        }
        check_presence(gemm, &|operand| operands.bindings[operand.index()].is_some())?;
        operands.groups.map_or(Ok(()), |table| table.check(gemm))?;
        Ok(operands)
    }
}

fn check_presence(gemm: &Gemm, has: &dyn Fn(Operand) -> bool) -> Result<(), CallError> {
    let expect = |operand, is_wanted| match (has(operand), is_wanted) {
        (false, true) => Err(CallError::MissingOperand { operand }),
        (true, false) => Err(CallError::NeedlessOperand { operand }),
        (true, true) | (false, false) => Ok(()),
    };
    expect(Operand::SecondB, gemm.epilogue().products() > 1)?;
    expect(Operand::Groups, gemm.groups().is_some())?;
    expect(Operand::RowIndices, gemm.indexed_rows().is_some())?;
    for parameter in gemm.epilogue().parameters() {
        expect(Operand::Extra(parameter), true)?;
    }
    let scaling = gemm.scaling();
    for &(operand, scales) in &[
        (Operand::A, Operand::ScaleA),
        (Operand::B, Operand::ScaleB),
        (Operand::SecondB, Operand::SecondScaleB),
    ] {
        if has(operand) && has(scales) == (scaling == Scaling::None) {
            return Err(CallError::Scales { operand, scaling });
        }
    }
    Ok(())
}

/// A binding for each operand of a product, by [`Operand::index`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operands<B> {
    bindings: [Option<Binding<B>>; Operand::COUNT],
    /// Whether A's columns have to be gathered in the order of the weights'.
    pub has_sorted_weights: bool,
    /// That of a grouped product.
    pub groups: Option<GroupTable>,
}

impl<B: Copy> Operands<B> {
    /// What was given for this operand.
    pub const fn get(&self, operand: Operand) -> Option<Binding<B>> {
        self.bindings[operand.index()]
    }

    /// The same, if it is a buffer.
    pub const fn buffer(&self, operand: Operand) -> Option<B> {
        if let Some(Binding::Buffer(buffer)) = self.get(operand) { Some(buffer) } else { None }
    }

    /// Gives an operand this buffer.
    pub const fn set(&mut self, operand: Operand, buffer: B) {
        self.bindings[operand.index()] = Some(Binding::Buffer(buffer));
    }

    /// Replaces each buffer, such as by its address.
    pub fn map<C>(&self, mut convert: impl FnMut(B) -> C) -> Operands<C> {
        let bindings = self.bindings.map(|own| own.map(|binding| binding.map(&mut convert)));
        Operands { bindings, has_sorted_weights: self.has_sorted_weights, groups: self.groups }
    }
}
