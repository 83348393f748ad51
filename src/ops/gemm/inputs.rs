//! A case's inputs on the device, and the two calls that launch a plan on them.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::CudaStream;
use tilebake::{
    Element, Error, Groups, Operand, Plan, Pointers, RawGroups, RowIndices, Scaled, Workspace,
};
use tilebake_host::reference::gemm::{HostGroups, HostMatrix, HostOperands, Table};

use super::uploaded::Uploaded;
use super::weights::UploadedWeights;

/// `function::<T>`, for the `T` that holds elements of a type.
macro_rules! for_type {
    ($dtype:expr, $function:ident) => {
        match $dtype {
            tilebake::DType::F16 => $function::<tilebake::f16>,
            tilebake::DType::Bf16 => $function::<tilebake::bf16>,
            tilebake::DType::F32 => $function::<f32>,
            tilebake::DType::F64 => $function::<f64>,
            tilebake::DType::E4m3 => $function::<tilebake::F8E4M3>,
            tilebake::DType::E5m2 => $function::<tilebake::F8E5M2>,
            tilebake::DType::I8 => $function::<i8>,
            tilebake::DType::I32 => $function::<i32>,
            other => unreachable!("{other} is missing from the harness"),
        }
    };
}

/// All that a kernel may only read.
pub struct Inputs {
    buffers: Vec<(Operand, Uploaded)>,
    /// Each B, if they are quantised.
    weights: Vec<UploadedWeights>,
    /// The epilogue's, by name.
    scalars: Vec<(&'static str, f64)>,
    pub table: Option<RowIndices>,
    /// Taken once: asking again would break a capture.
    table_address: Option<u64>,
    /// With its address, likewise.
    pub groups: Option<(Groups, RawGroups)>,
}

impl Inputs {
    /// For a product of `m` rows, with each buffer put on the device by `upload`.
    pub fn new(
        stream: &Arc<CudaStream>,
        m: usize,
        host: &HostOperands,
        upload: impl Fn(Operand, &HostMatrix) -> Result<Uploaded>,
    ) -> Result<Self> {
        let buffers = host.inputs.iter().map(|(own, matrix)| Ok((*own, upload(*own, matrix)?)));
        let buffers: Vec<_> = buffers.collect::<Result<_>>()?;
        let copies = buffers[0].1.buffer.copies();
        let factors = [Operand::B, Operand::SecondB].into_iter();
        let quantised = factors.filter(|&own| host.checkpoint(own).is_some());
        let weights = quantised.map(|own| UploadedWeights::new(stream, host, own, copies));
        let scalars = host.scalars.iter().filter_map(|&(operand, value)| {
            if let Operand::Extra(parameter) = operand {
                Some((parameter.name(), value))
            } else {
                None
            }
        });
        let table = host.table(m).map(|(indices, rows)| RowIndices::new(stream, &indices, rows));
        let table = table.transpose()?;
        Ok(Self {
            buffers,
            weights: weights.collect::<Result<_>>()?,
            scalars: scalars.collect(),
            table_address: table.as_ref().map(|table| table.address(stream)),
            table,
            groups: host.groups.as_ref().map(|own| upload_groups(stream, own)).transpose()?,
        })
    }

    /// That input, if it has a buffer.
    pub fn get(&self, operand: Operand) -> Option<&Uploaded> {
        self.buffers.iter().find(|(own, _)| *own == operand).map(|(_, buffer)| buffer)
    }

    pub fn get_mut(&mut self, operand: Operand) -> Option<&mut Uploaded> {
        self.buffers.iter_mut().find(|(own, _)| *own == operand).map(|(_, buffer)| buffer)
    }

    /// An input that the product cannot be without.
    pub fn matrix(&self, operand: Operand) -> &Uploaded {
        self.get(operand).expect("the case has that operand")
    }

    pub fn a_mut(&mut self) -> &mut Uploaded {
        self.get_mut(Operand::A).expect("every product has an A")
    }

    /// For the raw call, on the copies that this turn takes.
    pub fn pointers(&self, turn: usize, d: u64) -> Pointers {
        let address = |operand| self.matrix(operand).address(turn);
        let mut pointers = match self.weights.first() {
            Some(weights) => weights.pointers(turn, address(Operand::A), d),
            None => Pointers::new(address(Operand::A), address(Operand::B), d),
        };
        if let Some(second) = self.weights.get(1) {
            pointers = pointers.with_second(second.address(turn));
        }
        for &(operand, _) in &self.buffers {
            let own = address(operand);
            pointers = match operand {
                Operand::C => pointers.with_c(own),
                Operand::ScaleA => pointers.with_scales(own, address(Operand::ScaleB)),
                Operand::SecondB => pointers.with_second(own),
                Operand::SecondScaleB => pointers.with_second_scales(own),
                Operand::Extra(parameter) => pointers.with(parameter.name(), own),
                Operand::A | Operand::B | Operand::ScaleB | Operand::D => pointers,
                Operand::RowIndices | Operand::Groups => pointers,
                other => unreachable!("{other} is missing from the fixture"),
            };
        }
        let pointers =
            self.scalars.iter().fold(pointers, |all, &(name, x)| all.with_scalar(name, x));
        let pointers = self.groups.iter().fold(pointers, |all, &(_, raw)| all.with_groups(raw));
        self.table_address.map_or(pointers, |address| pointers.with_rows(address))
    }

    /// The safe call, on the workspace's stream.
    pub fn launch(
        &self,
        plan: &Plan,
        scratch: &mut Workspace,
        d: &mut Uploaded,
    ) -> Result<(), Error> {
        let gemm = plan.gemm();
        let run = for_type!(gemm.output(), run);
        for_type!(gemm.dtype(), with_factors)(self, &mut |inputs| {
            let inputs =
                self.scalars.iter().fold(inputs, |all, &(name, x)| all.with_scalar(name, x));
            let inputs = self.table.as_ref().map_or(inputs, |table| inputs.with_rows(table));
            let inputs = self.groups.iter().fold(inputs, |all, (own, _)| all.with_groups(own));
            with_others(&self.buffers, inputs, &mut |inputs| run(plan, scratch, inputs, d))
        })
    }
}

fn upload_groups(stream: &Arc<CudaStream>, host: &HostGroups) -> Result<(Groups, RawGroups)> {
    let mut groups = match &host.table {
        Table::Offsets(offsets) => Groups::from_offsets(stream, offsets)?,
        Table::Routing { top_k, ids } => Groups::from_ids(stream, host.count(), *top_k, ids)?,
    };
    let raw = groups.raw(stream);
    Ok((groups, raw))
}

/// The rest of a call. A typed view lives in the frame that made it, so each goes on from there.
type Then<'a> = &'a mut dyn FnMut(tilebake::Inputs<'_>) -> Result<(), Error>;

/// Gives A and each B, with their scales.
fn with_factors<T: Element>(own: &Inputs, then: Then<'_>) -> Result<(), Error> {
    let a = &own.matrix(Operand::A).typed::<T>();
    if let [first, others @ ..] = &own.weights[..] {
        let inputs = tilebake::Inputs::new::<T>(a, first.packed(0));
        return then(others.iter().fold(inputs, |all, second| all.with_second(second.packed(0))));
    }
    let b = &own.matrix(Operand::B).typed::<T>();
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
    buffers: &[(Operand, Uploaded)],
    inputs: tilebake::Inputs<'_>,
    then: Then<'_>,
) -> Result<(), Error> {
    let [(operand, buffer), rest @ ..] = buffers else { return then(inputs) };
    let give = for_type!(buffer.dtype, with_other);
    give(*operand, buffer, inputs, &mut |inputs| with_others(rest, inputs, then))
}

fn with_other<T: Element>(
    operand: Operand,
    buffer: &Uploaded,
    inputs: tilebake::Inputs<'_>,
    then: Then<'_>,
) -> Result<(), Error> {
    if let Operand::Extra(parameter) = operand {
        then(inputs.with(parameter.name(), &buffer.typed::<T>()))
    } else if operand == Operand::C {
        then(inputs.with_c(&buffer.typed::<T>()))
    } else {
        then(inputs)
    }
}

fn run<T: Element>(
    plan: &Plan,
    scratch: &mut Workspace,
    inputs: tilebake::Inputs<'_>,
    d: &mut Uploaded,
) -> Result<(), Error> {
    let stream = &Arc::clone(scratch.stream());
    d.with_typed_mut::<T, _>(|d| plan.run_with(stream, scratch, inputs, d))
}
