//! A transform that is ready to launch.

use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{CudaContext, CudaStream};
use tilebake_dispatch::internal::{RowArgs, RowLaunch, TransformArgs};

use super::arguments::sealed::Value;
use super::{Arguments, Outputs, RawArgument, params};
use crate::cuda::memory::BufferMut;
use crate::cuda::memory::order::{self, Uses};
use crate::cuda::{Doing, LoadedKernel, driver};
use crate::{Error, Role, Transform, TransformKernel, Workspace};

/// A transform with its kernel selected and compiled. It borrows no buffer, and runs any number of
/// times, from any thread.
///
/// ```
/// use tilebake::InPlace;
///
/// #[tilebake::transform_kernels(
///     name = "axpy",
///     arch = "sm80",
///     dtype = "f32",
///     expression = |a: Scalar, x, y| a * x + y,
/// )]
/// mod kernels {}
///
/// fn main() -> Result<(), Box<dyn std::error::Error>> {
/// #   tilebake_emulator::install(tilebake_emulator::Model::A100)?;
///     let ctx = tilebake::context(0)?;
///     let stream = ctx.default_stream();
///     let axpy = kernels::SET.load(&ctx)?.plan_transform(kernels::AXPY.with_len(3))?;
///
///     let x = stream.clone_htod(&[1.0f32, 2.0, 3.0])?;
///     let mut y = stream.clone_htod(&[1.0f32; 3])?;
///     axpy.run(&stream, (10.0, &x, InPlace(0)), &mut y)?;
///     assert_eq!(stream.clone_dtoh(&y)?, [11.0, 21.0, 31.0]);
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct TransformPlan {
    pub(super) context: Arc<CudaContext>,
    pub(super) transform: Transform,
    pub(super) loaded: LoadedKernel<TransformKernel>,
    /// If it has rows: without a workspace, and with one.
    pub(super) row_launches: Option<[RowLaunch; 2]>,
}

impl TransformPlan {
    /// The transform.
    pub fn transform(&self) -> Transform {
        self.transform
    }

    plan_accessors!(TransformKernel, loaded);

    /// Enqueues the transform on the first [`Transform::len`] items of each buffer, and all of each table.
    ///
    /// `arguments` are the closure's, without the indices. The buffers can be dropped, or used on
    /// another stream, as soon as this returns: cudarc's events order that after the kernel.
    ///
    /// # Errors
    ///
    /// Before anything is launched, if the arguments or outputs are not those of the closure, if a
    /// buffer is too short, of another type or from another context, or if the stream is from another
    /// context or is being captured.
    pub fn run(
        &self,
        stream: &CudaStream,
        arguments: impl Arguments,
        mut outputs: impl Outputs,
    ) -> Result<(), Error> {
        self.run_buffers(stream, None, arguments.all(), outputs.all())
    }

    /// Scratch memory for [`Self::run_with`] on `stream`, of
    /// [`Estimate::workspace_bytes`](crate::Estimate::workspace_bytes).
    ///
    /// # Errors
    ///
    /// If the stream belongs to another context or is being captured, or memory has run out.
    pub fn workspace(&self, stream: &Arc<CudaStream>) -> Result<Workspace, Error> {
        Workspace::new(&self.context, stream, self.estimate().workspace_bytes(), false)
    }

    /// As [`Self::run`], with the scratch memory that lets several blocks reduce one long row. Without
    /// it each row has one block, which leaves most of the GPU idle if there are few.
    ///
    /// # Errors
    ///
    /// As for [`Self::run`], or if the workspace is too small or was made for another stream.
    pub fn run_with(
        &self,
        stream: &CudaStream,
        workspace: &mut Workspace,
        arguments: impl Arguments,
        mut outputs: impl Outputs,
    ) -> Result<(), Error> {
        self.run_buffers(stream, Some(workspace), arguments.all(), outputs.all())
    }

    /// It has no type parameters, so a program has one copy of it.
    #[inline]
    fn run_buffers(
        &self,
        stream: &CudaStream,
        workspace: Option<&mut Workspace>,
        arguments: [Option<Value<'_>>; Transform::MAX_PARAMETERS],
        mut outputs: [Option<&mut dyn BufferMut>; Transform::MAX_OUTPUTS],
    ) -> Result<(), Error> {
        let parameters = self.transform().parameters();
        let counts = [arguments.iter().flatten().count(), outputs.iter().flatten().count()];
        self.check_stream(stream)?;
        params::check_buffers(&self.context, &self.transform, &arguments, &outputs)?;
        let input_homes = arguments.iter().flatten().filter_map(|value| match value {
            Value::Buffer(input) => Some(input.home()),
            Value::Output(_) | Value::Number(_) => None,
        });
        let output_homes = outputs.iter().flatten().map(|output| output.home());
        order::check_events(stream, input_homes.chain(output_homes))?;

        // Taking an address makes the stream wait for the buffer's earlier uses. Dropping the guard
        // that comes with it records this use, so the guards live until after the launch.
        let mut guards = Uses::new();
        let mut addresses = [0; Transform::MAX_OUTPUTS];
        for (address, output) in addresses.iter_mut().zip(outputs.iter_mut().flatten()) {
            *address = guards.keep(output.write_on(stream));
        }
        let mut raw = [RawArgument::Address(0); Transform::MAX_PARAMETERS];
        for (index, value) in arguments.into_iter().flatten().enumerate() {
            raw[index] = match value {
                Value::Buffer(input) => {
                    let address = guards.keep(input.read_on(stream));
                    if parameters[index].role() == Role::Table {
                        RawArgument::Table(address, input.elements())
                    } else {
                        RawArgument::Address(address)
                    }
                }
                Value::Output(number) => RawArgument::Address(addresses[number]),
                Value::Number(number) => number,
            };
        }
        stream.context().check_err().doing("wait for the operands")?;
        // SAFETY: each buffer is cudarc's own, on this context, and has the type and length that the
        // transform needs. The outputs are borrowed exclusively, and the events order any later use.
        unsafe { self.launch(stream, workspace, &raw[..counts[0]], &addresses[..counts[1]]) }
    }

    /// Enqueues the transform on raw addresses, without cudarc's events. This is the form to capture
    /// in a graph.
    ///
    /// An output may be at the address of an input whose items have its size and pitch, and its rows
    /// may lie between those of another buffer of the same pitch.
    ///
    /// # Errors
    ///
    /// Before anything is launched, if the arguments or outputs are not those of the closure, if an
    /// address is null or not aligned to its element, if an output overlaps a buffer in any other way,
    /// or if the stream belongs to another context.
    ///
    /// # Safety
    ///
    /// Each address must point to as many elements of its type as it is taken for, which this plan's context can
    /// access. Until the kernel has finished, and every replay of a graph that captured it, they must
    /// stay allocated, nothing else may write them, and nothing else may read the outputs.
    #[inline]
    pub unsafe fn run_raw(
        &self,
        stream: &CudaStream,
        arguments: &[RawArgument],
        outputs: &[CUdeviceptr],
    ) -> Result<(), Error> {
        // SAFETY: the caller vouches for it.
        unsafe { self.launch(stream, None, arguments, outputs) }
    }

    /// [`Self::run_raw`] with a workspace, as [`Self::run_with`] has.
    ///
    /// # Errors
    ///
    /// As for both of those.
    ///
    /// # Safety
    ///
    /// As for [`Self::run_raw`]. The workspace must stay alive as the buffers do, and a replay on another
    /// stream must not overlap any other use of it.
    #[inline]
    pub unsafe fn run_raw_with(
        &self,
        stream: &CudaStream,
        workspace: &mut Workspace,
        arguments: &[RawArgument],
        outputs: &[CUdeviceptr],
    ) -> Result<(), Error> {
        // SAFETY: the caller vouches for it.
        unsafe { self.launch(stream, Some(workspace), arguments, outputs) }
    }

    /// # Safety
    ///
    /// As for [`Self::run_raw_with`].
    #[inline]
    unsafe fn launch(
        &self,
        stream: &CudaStream,
        mut workspace: Option<&mut Workspace>,
        arguments: &[RawArgument],
        outputs: &[CUdeviceptr],
    ) -> Result<(), Error> {
        self.check_stream(stream)?;
        let mut args = params::pack(self.kernel(), &self.transform, arguments, outputs)?;
        if let Some(workspace) = &mut workspace {
            workspace.claim(&self.context, stream, self.estimate().workspace_bytes())?;
            args.workspace = workspace.address();
        }
        let TransformArgs { len, shift, .. } = args.items;
        if len == 0 {
            return Ok(());
        }
        let (blocks, shared_bytes) = match self.row_launches {
            Some(launches) => {
                let launch @ RowLaunch { parts, part_columns, held_columns, .. } =
                    launches[usize::from(workspace.is_some())];
                let stage_blocks = self.transform.rows() as u32 * parts;
                args = RowArgs { stage_blocks, parts, part_columns, held_columns, ..args };
                (launch.blocks, launch.shared_bytes)
            }
            None => {
                let tile = self.kernel().policy().tile();
                ((len + u64::from(shift)).div_ceil(tile.into()), self.kernel().code().shared_bytes)
            }
        };
        driver::make_current(&self.context)?;
        let parameters = &mut [(&raw mut args).cast()];
        // SAFETY: the function is this context's and takes these arguments, or their start. Its memory
        // is sized for this launch, and the caller vouches for the addresses.
        unsafe { self.loaded.enqueue_sized(stream, blocks as u32, shared_bytes, parameters) }
    }

    fn check_stream(&self, stream: &CudaStream) -> Result<(), Error> {
        if *stream.context() == self.context { Ok(()) } else { Err(Error::ForeignStream) }
    }
}
