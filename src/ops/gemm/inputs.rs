//! A case's inputs on the device, and the two calls that launch a plan on them.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::CudaStream;
use tilebake::{Element, Error, Gemm, Operand, Plan, Pointers, RowIndices, Scaled, Workspace};

use super::uploaded::Uploaded;
use crate::reference::gemm::host::HostMatrix;
use crate::reference::gemm::operands::HostOperands;
use crate::reference::number::for_type;

/// All that a kernel may only read.
pub struct Inputs<'a> {
    host: &'a HostOperands,
    buffers: Vec<(Operand, Uploaded<'a>)>,
    pub table: Option<RowIndices>,
}

impl<'a> Inputs<'a> {
    /// With each buffer put on the device by `upload`.
    pub fn new(
        stream: &Arc<CudaStream>,
        gemm: &Gemm,
        host: &'a HostOperands,
        upload: impl Fn(Operand, &'a HostMatrix) -> Result<Uploaded<'a>>,
    ) -> Result<Self> {
        let buffers = host.inputs.iter().map(|(own, matrix)| Ok((*own, upload(*own, matrix)?)));
        let table = |rows: &Vec<u32>| RowIndices::new(stream, &rows[..gemm.m()], rows.len());
        Ok(Self {
            host,
            buffers: buffers.collect::<Result<_>>()?,
            table: host.rows.as_ref().map(table).transpose()?,
        })
    }

    pub fn upload(stream: &Arc<CudaStream>, gemm: &Gemm, host: &'a HostOperands) -> Result<Self> {
        Self::new(stream, gemm, host, |_, matrix| Uploaded::new(stream, matrix))
    }

    /// That input, if it has a buffer.
    pub fn get(&self, operand: Operand) -> Option<&Uploaded<'a>> {
        self.buffers.iter().find(|(own, _)| *own == operand).map(|(_, buffer)| buffer)
    }

    pub fn get_mut(&mut self, operand: Operand) -> Option<&mut Uploaded<'a>> {
        self.buffers.iter_mut().find(|(own, _)| *own == operand).map(|(_, buffer)| buffer)
    }

    /// A or B.
    pub fn factor(&self, operand: Operand) -> &Uploaded<'a> {
        self.get(operand).expect("every product has its factors")
    }

    pub fn a_mut(&mut self) -> &mut Uploaded<'a> {
        self.get_mut(Operand::A).expect("every product has an A")
    }

    pub fn check_unchanged(&self, stream: &Arc<CudaStream>) -> Result<()> {
        for (operand, input) in &self.buffers {
            ensure!(input.is_unchanged(stream)?, "{operand} was written");
        }
        Ok(())
    }

    /// For the raw call. The stream waits for whatever has been done with the buffers so far.
    pub fn pointers(&self, stream: &CudaStream, d: &Uploaded<'_>) -> Pointers {
        let address = |operand| self.factor(operand).address(stream);
        let mut pointers =
            Pointers::new(address(Operand::A), address(Operand::B), d.address(stream));
        for &(operand, _) in &self.buffers {
            let own = address(operand);
            pointers = match operand {
                Operand::C => pointers.with_c(own),
                Operand::ScaleA => pointers.with_scales(own, address(Operand::ScaleB)),
                Operand::SecondB => pointers.with_second(own),
                Operand::SecondScaleB => pointers.with_second_scales(own),
                Operand::Extra(parameter) => pointers.with(parameter.name(), own),
                _ => pointers,
            };
        }
        let pointers = self.scalars().fold(pointers, |all, (name, x)| all.with_scalar(name, x));
        self.table.as_ref().map_or(pointers, |table| pointers.with_rows(table.address(stream)))
    }

    /// The safe call, on the workspace's stream.
    pub fn launch(
        &self,
        plan: &Plan,
        scratch: &mut Workspace,
        d: &mut Uploaded<'_>,
    ) -> Result<(), Error> {
        let gemm = plan.gemm();
        let run = for_type!(gemm.output(), run);
        for_type!(gemm.dtype(), with_factors)(self, &mut |inputs| {
            let inputs = self.scalars().fold(inputs, |all, (name, x)| all.with_scalar(name, x));
            let inputs = self.table.as_ref().map_or(inputs, |table| inputs.with_rows(table));
            with_others(&self.buffers, inputs, &mut |inputs| run(plan, scratch, inputs, d))
        })
    }

    fn scalars(&self) -> impl Iterator<Item = (&'static str, f64)> {
        self.host.scalars.iter().filter_map(|&(operand, value)| match operand {
            Operand::Extra(parameter) => Some((parameter.name(), value)),
            _ => None,
        })
    }
}

/// The rest of a call. A typed view lives in the frame that made it, so each goes on from there.
type Then<'a> = &'a mut dyn FnMut(tilebake::Inputs<'_>) -> Result<(), Error>;

/// Gives A and each B, with their scales.
fn with_factors<T: Element>(own: &Inputs<'_>, then: Then<'_>) -> Result<(), Error> {
    let (a, b) = (&own.factor(Operand::A).typed::<T>(), &own.factor(Operand::B).typed::<T>());
    let second = own.get(Operand::SecondB).map(Uploaded::typed::<T>);
    let scales = [Operand::ScaleA, Operand::ScaleB, Operand::SecondScaleB]
        .map(|operand| own.get(operand).map(Uploaded::typed::<f32>));
    let [Some(x), Some(y), z] = &scales else {
        let inputs = tilebake::Inputs::new(a, b);
        return then(second.as_ref().map_or(inputs, |second| inputs.with_second(second)));
    };
    let (a, b) = (Scaled(a, x), Scaled(b, y));
    let second = second.as_ref().zip(z.as_ref()).map(|(second, z)| Scaled(second, z));
    let inputs = tilebake::Inputs::new(&a, &b);
    then(second.as_ref().map_or(inputs, |second| inputs.with_second(second)))
}

/// Gives C and the epilogue's buffers, each of which has a type of its own.
fn with_others(
    buffers: &[(Operand, Uploaded<'_>)],
    inputs: tilebake::Inputs<'_>,
    then: Then<'_>,
) -> Result<(), Error> {
    let [(operand, buffer), rest @ ..] = buffers else { return then(inputs) };
    let give = for_type!(buffer.host.placement.dtype, with_other);
    give(*operand, buffer, inputs, &mut |inputs| with_others(rest, inputs, then))
}

fn with_other<T: Element>(
    operand: Operand,
    buffer: &Uploaded<'_>,
    inputs: tilebake::Inputs<'_>,
    then: Then<'_>,
) -> Result<(), Error> {
    match operand {
        Operand::C => then(inputs.with_c(&buffer.typed::<T>())),
        Operand::Extra(parameter) => then(inputs.with(parameter.name(), &buffer.typed::<T>())),
        _ => then(inputs),
    }
}

fn run<T: Element>(
    plan: &Plan,
    scratch: &mut Workspace,
    inputs: tilebake::Inputs<'_>,
    d: &mut Uploaded<'_>,
) -> Result<(), Error> {
    let stream = &Arc::clone(scratch.stream());
    d.with_typed_mut::<T, _>(|d| plan.run_with(stream, scratch, inputs, d))
}
