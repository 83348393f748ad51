//! What a call gives for each operand, matched against what its product takes.

use crate::{DType, Epilogue, Error, Gemm, Operand, Role, Scaling};

/// For one operand. `B` is a buffer or an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Given<B> {
    Buffer(B),
    Scalar(f64),
}

/// By [`Operand::index`].
pub(crate) type Matched<B> = [Option<Given<B>>; Operand::COUNT];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bindings<B> {
    /// All but the epilogue's parameters.
    fixed: Matched<B>,
    /// One more than an epilogue can take, so that if they run out, one of them is unknown.
    named: [Option<(&'static str, Given<B>)>; Epilogue::MAX_PARAMETERS + 1],
}

impl<B: Copy> Bindings<B> {
    pub(crate) const EMPTY: Self = Self { fixed: [None; _], named: [None; _] };

    pub(crate) const fn with(mut self, operand: Operand, buffer: B) -> Self {
        self.fixed[operand.index()] = Some(Given::Buffer(buffer));
        self
    }

    /// A name that is given again replaces its earlier value.
    pub(crate) fn with_named(mut self, name: &'static str, given: Given<B>) -> Self {
        let is_free = |slot: &&mut Option<_>| slot.is_none_or(|(taken, _)| taken == name);
        if let Some(slot) = self.named.iter_mut().find(is_free) {
            *slot = Some((name, given));
        }
        self
    }

    /// Everything that the product takes, and nothing else. Only C and D may be left out.
    pub(crate) fn matched(&self, gemm: &Gemm) -> Result<Matched<B>, Error> {
        let (mut matched, epilogue, scaling) = (self.fixed, gemm.epilogue(), gemm.scaling());
        for &(name, given) in self.named.iter().flatten() {
            let Some(operand @ Operand::Extra(parameter)) = epilogue.operand(name) else {
                return Err(Error::UnknownOperand { name, epilogue });
            };
            let suits = match (given, parameter.role(), parameter.dtype(gemm.output())) {
                (Given::Scalar(value), Role::Scalar, DType::I32) => {
                    f64::from(value as i32) == value
                }
                (given, role, _) => matches!(given, Given::Scalar(_)) == (role == Role::Scalar),
            };
            if !suits {
                return Err(Error::WrongRole { operand });
            }
            matched[operand.index()] = Some(given);
        }

        let has = |operand: Operand| matched[operand.index()].is_some();
        let optional = [
            (Operand::SecondB, epilogue.products() > 1),
            (Operand::RowIndices, gemm.indexed_rows().is_some()),
        ];
        let extras = epilogue.parameters().iter().map(|extra| (Operand::Extra(extra), true));
        for (operand, wanted) in optional.into_iter().chain(extras) {
            match (has(operand), wanted) {
                (false, true) => return Err(Error::MissingOperand { operand }),
                (true, false) => return Err(Error::NeedlessOperand { operand }),
                _ => {}
            }
        }
        for (operand, scales) in [
            (Operand::A, Operand::ScaleA),
            (Operand::B, Operand::ScaleB),
            (Operand::SecondB, Operand::SecondScaleB),
        ] {
            if has(operand) && has(scales) == (scaling == Scaling::None) {
                return Err(Error::Scales { operand, scaling });
            }
        }
        Ok(matched)
    }
}
