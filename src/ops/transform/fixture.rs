//! A transform's buffers on the device.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaStream;
use tilebake::{Gpu, RawArgument, Role, Transform, TransformKernel, TransformPlan, Workspace};
use tilebake_host::reference::number;
use tilebake_host::reference::transform::{Argument, Content, Items, Meaning, Operands};

use super::Case;
use crate::harness::timing::Enqueue;
use crate::harness::{Fixture, PeerVariant, Side};
use crate::peers::Peers;

/// At each end of a timed transform that has rows.
const COMPARED_ITEMS: usize = 1 << 15;

pub struct TransformFixture {
    case: Case,
    transform: Transform,
    stream: Arc<CudaStream>,
    /// The outputs are the first.
    buffers: Vec<Items>,
    /// For each parameter.
    arguments: Vec<Argument>,
    copies: usize,
    /// One for each plan. A graph may use it after its closure has been dropped.
    workspaces: RefCell<Vec<Rc<RefCell<Workspace>>>>,
}

impl TransformFixture {
    /// The transform has its shape, and the case gives it its spacing. A periodic case has all its values.
    /// Any other has none until [`Self::fill`] is called.
    pub fn new(
        stream: &Arc<CudaStream>,
        transform: Transform,
        case: Case,
        copies: usize,
    ) -> Result<Self> {
        let transform = case.spaced(transform);
        let pitch = |pitch| if transform.has_rows() { pitch } else { 1 };
        let output = |nth| {
            Some(Content {
                dtype: transform.output_dtype(nth)?,
                len: transform.output_len(nth),
                seed: None,
                is_whole: false,
                pitch: pitch(transform.output_pitch(nth)),
                meaning: Meaning::Numbers,
            })
        };
        let mut contents: Vec<_> = (0..).map_while(output).collect();
        let mut arguments = Vec::new();
        for (seed, parameter) in (0..).zip(transform.parameters()) {
            let dtype = transform.parameter_dtype(parameter);
            let role = parameter.role();
            if role == Role::Scalar {
                let whole = [2.0, -3.0, 5.0][seed as usize % 3];
                let is_whole = case.fill.is_exact() || number::is_integer(dtype);
                let value = match parameter.name() {
                    // A closure that reads rows of a table has to be told their length.
                    "columns" => transform.columns() as f64,
                    _ if is_whole => whole,
                    _ => 0.3 * whole,
                };
                arguments.push(Argument::Scalar(number::round(dtype, value)));
                continue;
            }
            let len = if role == Role::Table {
                case.table_len
            } else {
                transform.parameter_len(parameter)
            };
            let meaning = match transform.indexed_rows() {
                Some(rows) if transform.expression().row_indices == Some(seed as usize) => {
                    Meaning::RowIndices(rows)
                }
                _ if role == Role::PerRow && number::is_integer(dtype) => Meaning::PerRow(len),
                _ => Meaning::Numbers,
            };
            let content = Content {
                dtype,
                len,
                seed: Some(seed),
                is_whole: !matches!(role, Role::PerItem | Role::Matrix),
                pitch: pitch(transform.pitch(parameter)),
                meaning,
            };
            let is_free = |(nth, own): (usize, &Content)| {
                case.in_place
                    && (own.dtype, own.seed) == (dtype, None)
                    && transform.check_in_place(parameter, nth).is_ok()
            };
            let place = contents.iter().enumerate().position(is_free).unwrap_or(contents.len());
            contents.splice(place..contents.len().min(place + 1), [content]);
            arguments.push(Argument::Buffer(place, role));
        }
        let offsets = case.offsets.iter().cycle();
        let buffer = |(nth, (content, &offset))| {
            Items::new(stream, content, offset, nth < transform.outputs(), copies)
        };
        let buffers =
            contents.into_iter().zip(offsets).enumerate().map(buffer).collect::<Result<_>>()?;

        let mut fixture = Self {
            case,
            transform,
            stream: Arc::clone(stream),
            buffers,
            arguments,
            copies,
            workspaces: RefCell::default(),
        };
        if fixture.case.period.is_some() {
            fixture.fill(&(0..transform.len()))?;
            fixture.buffers.iter_mut().try_for_each(|items| items.buffer.replicate())?;
        }
        Ok(fixture)
    }

    /// Gives these items their values, and poison in an output. They are whole rows.
    pub fn fill(&mut self, items: &Range<usize>) -> Result<()> {
        let rows = self.rows_of(items);
        self.buffers.iter_mut().try_for_each(|buffer| buffer.fill(&self.case, &rows))
    }

    pub fn reset_outputs(&mut self) -> Result<()> {
        let rows = self.rows_of(&(0..self.transform.len()));
        let outputs = &mut self.buffers[..self.transform.outputs()];
        outputs.iter_mut().try_for_each(|output| output.fill(&self.case, &rows))
    }

    /// Without rows, each item counts as a row of its own.
    fn columns(&self) -> usize {
        if self.transform.has_rows() { self.transform.columns() } else { 1 }
    }

    fn rows_of(&self, items: &Range<usize>) -> Range<usize> {
        items.start / self.columns()..items.end.div_ceil(self.columns())
    }

    fn outputs(&self) -> &[Items] {
        &self.buffers[..self.transform.outputs()]
    }

    /// Compares the rows that these items are in.
    pub fn compare(&self, side: Side, window: &Range<usize>) -> Result<()> {
        let Self { case, transform, buffers, arguments, .. } = self;
        let (columns, is_peers) = (self.columns(), side == Side::Peer);
        Operands { case, transform: *transform, columns, buffers, arguments, is_peers }
            .compare(self.rows_of(window))
    }

    /// The arguments and the outputs of each turn.
    fn addresses(&self) -> Vec<(Vec<RawArgument>, Vec<u64>)> {
        let of_turn = |turn| {
            let raw = |&argument: &Argument| match argument {
                Argument::Buffer(place, Role::Table) => {
                    RawArgument::Table(self.buffers[place].address(turn), self.case.table_len)
                }
                Argument::Buffer(place, _) => {
                    RawArgument::Address(self.buffers[place].address(turn))
                }
                Argument::Scalar(value) => RawArgument::Float(value),
            };
            let outputs = self.outputs().iter().map(|output| output.address(turn));
            (self.arguments.iter().map(raw).collect(), outputs.collect())
        };
        (0..self.copies).map(of_turn).collect()
    }

    /// # Safety
    ///
    /// As for [`Fixture::ours`]. The plan is of this transform.
    pub unsafe fn enqueue(&self, plan: TransformPlan) -> Result<Enqueue<'static>> {
        let stream = Arc::clone(&self.stream);
        let addresses = self.addresses();
        let workspace = Rc::new(RefCell::new(plan.workspace(&stream)?));
        self.workspaces.borrow_mut().push(Rc::clone(&workspace));
        let has_workspace = self.case.has_workspace;
        Ok(Box::new(move |turn| {
            let (arguments, outputs) = &addresses[turn % addresses.len()];
            // SAFETY: each buffer has its parameter's type and length, and the caller keeps them.
            Ok(unsafe {
                if has_workspace {
                    plan.run_raw_with(&stream, &mut workspace.borrow_mut(), arguments, outputs)
                } else {
                    plan.run_raw(&stream, arguments, outputs)
                }
            }?)
        }))
    }

    /// The first period of each output, if the others repeat it. Rows do not repeat, so with rows it is
    /// all of each.
    pub fn repeated_outputs(&self) -> Result<Vec<Vec<u8>>> {
        let period = self.case.period.context("the inputs do not repeat")?;
        let period =
            |output: &Items| if self.transform.has_rows() { output.content.len } else { period };
        self.outputs().iter().map(|output| output.repeated_start(period(output))).collect()
    }

    pub fn check_guards(&self) -> Result<()> {
        self.buffers.iter().try_for_each(Items::check_guards)
    }
}

/// The name by which the benchmarks and `benchmarks/cub_transform.cu` know a transform.
pub fn benchmark_name(transform: Transform) -> String {
    format!("{}-{}", transform.name(), transform.output_dtype(0).unwrap_or(transform.dtype()))
}

impl Fixture for TransformFixture {
    type Variant = &'static TransformKernel;

    unsafe fn ours(&self, gpu: &Gpu, &kernel: &Self::Variant) -> Result<Enqueue<'static>> {
        let plan = gpu.plan_transform_with(kernel, self.transform)?;
        // SAFETY: it is such a plan, and the caller vouches for the rest.
        unsafe { self.enqueue(plan) }
    }

    unsafe fn peers<'a>(&self, peers: &'a Peers) -> Result<Vec<PeerVariant<'a>>> {
        ensure!(!self.transform.has_rows(), "CUB has no transform of rows");
        let cub = peers.cub()?;
        let mut scalar = 0.0;
        let mut inputs = vec![Vec::new(); self.copies];
        for &argument in &self.arguments {
            match argument {
                Argument::Scalar(value) => scalar = value,
                Argument::Buffer(place, _) => {
                    for (turn, inputs) in inputs.iter_mut().enumerate() {
                        inputs.push(self.buffers[place].address(turn));
                    }
                }
            }
        }
        let outputs = Vec::from_iter((0..self.copies).map(|turn| self.buffers[0].address(turn)));
        let stream = Arc::clone(&self.stream);
        let name = benchmark_name(self.transform);
        let len = self.transform.len();
        let enqueue = move |turn: usize| {
            let copy = turn % outputs.len();
            // SAFETY: these are the buffers of the benchmark of this name, and the caller keeps them.
            unsafe { cub.launch(&stream, &name, (&inputs[copy], outputs[copy]), len, scalar) }
        };
        Ok(vec![PeerVariant {
            name: "CUB".to_owned(),
            description: "DeviceTransform".to_owned(),
            enqueue: Ok(Box::new(enqueue)),
        }])
    }

    /// For a periodic case, whose outputs must repeat as its inputs do. Of rows, the first and the last
    /// are compared.
    fn check(&mut self, side: Side, run: impl FnOnce() -> Result<()>) -> Result<()> {
        self.reset_outputs()?;
        run()?;
        if self.transform.has_rows() {
            let (len, columns) = (self.transform.len(), self.columns());
            let some = len.min(COMPARED_ITEMS.next_multiple_of(columns));
            [0..some, len - some..len].iter().try_for_each(|window| self.compare(side, window))?;
        } else {
            self.repeated_outputs()?;
            self.compare(side, &(0..self.case.period.unwrap_or_default()))?;
        }
        self.check_guards()
    }
}
