//! One interface to a GPU and to the CPU, so that a model is written once.
//!
//! A [`Target`] has the kernels, the memory and the scratch of one [`Backend`]. It runs calls in the
//! order in which they are made, and can record some as a [`Graph`] to replay.
//!
//! ```
//! use tilebake::InPlace;
//! use tilebake::target::{Backend, Error, Target};
//!
//! #[tilebake::transform_kernels(name = "double", arch = "sm80", dtype = "f32", expression = |x| 2.0 * x)]
//! mod kernels {}
//!
//! fn times_eight<B: Backend>(target: &mut Target<B>) -> Result<Vec<f32>, Error> {
//!     let mut x = target.upload(&[1.0f32, 2.0])?;
//!     let double = target.plan(kernels::DOUBLE.with_len(2))?;
//!     let graph = target.record(|target| double.run(target, InPlace(0), &mut x))?;
//!     target.replay(&graph)?;
//!     target.replay(&graph)?;
//!     target.read(&x)
//! }
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//! #   tilebake_emulator::install(tilebake_emulator::Model::A100)?;
//!     let mut gpu = Target::new(kernels::SET.load(&tilebake::context(0)?)?)?;
//!     assert_eq!(times_eight(&mut gpu)?, [8.0, 16.0]);
//!     Ok(())
//! }
//! ```

mod arguments;
#[cfg(feature = "cpu")]
mod cpu;
mod error;
mod graph;
mod inputs;
mod memory;
mod plan;
pub(crate) mod queue;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, slice};

pub use self::arguments::{Argument, Arguments, Outputs};
pub use self::error::Error;
pub use self::graph::Graph;
use self::graph::Recording;
pub use self::inputs::{AttentionInputs, Factor, Inputs};
pub use self::memory::{Buffer, Element, Groups, Packed};
use self::memory::{Handle, Owner};
pub use self::plan::{Lookup, Operation, Plan};
use self::queue::Queue;
use crate::Quantised;

/// What a [`Target`] can run on: a set of kernels that has been loaded on a GPU, or on the CPU.
pub trait Backend: Sized + 'static {
    /// The type that activations are fastest in: `bf16` on a GPU, and `f32` on the CPU.
    type Activation: Element;

    #[doc(hidden)]
    type Queue: Queue<Kernels = Self>;
}

/// A GPU or the CPU, with a set of kernels and the scratch memory that they need.
///
/// Its buffers, plans and graphs serve no other target. On a GPU it has a stream of its own, and a
/// call only enqueues its kernel: [`Self::read`] is what waits.
pub struct Target<B: Backend> {
    owner: Owner,
    queue: B::Queue,
    recording: Option<Recording<B::Queue>>,
}

impl<B: Backend> Target<B> {
    /// Takes the result of `SET.load(&context)` or of `CPU_SET.load()`.
    ///
    /// # Errors
    ///
    /// If a GPU cannot give it a stream or a workspace.
    pub fn new(kernels: B) -> Result<Self, Error> {
        static TARGETS: AtomicUsize = AtomicUsize::new(0);
        let owner = Owner(TARGETS.fetch_add(1, Ordering::Relaxed));
        Ok(Self { owner, queue: Queue::new(kernels)?, recording: None })
    }

    /// A buffer of zeros.
    ///
    /// # Errors
    ///
    /// If memory has run out, or a graph is being recorded.
    pub fn zeros<E: Element>(&mut self, len: usize) -> Result<Buffer<E>, Error> {
        self.check_idle("allocate")?;
        let bytes = len.checked_mul(size_of::<E>()).filter(|&bytes| bytes <= isize::MAX as usize);
        let (address, memory) = self.queue.allocate(bytes.ok_or(Error::OutOfMemory)?)?;
        Ok(Buffer::new(self.owner, address, len, memory))
    }

    /// A buffer of these values.
    ///
    /// # Errors
    ///
    /// As for [`Self::zeros`].
    pub fn upload<E: Element>(&mut self, values: &[E]) -> Result<Buffer<E>, Error> {
        let mut buffer = self.zeros(values.len())?;
        self.write(&mut buffer, values).map(|()| buffer)
    }

    /// Replaces the start of a buffer, after all earlier calls and before all later ones.
    ///
    /// # Errors
    ///
    /// If the buffer is too short or another target's, or a graph is being recorded.
    pub fn write<E: Element>(&mut self, buffer: &mut Buffer<E>, values: &[E]) -> Result<(), Error> {
        self.check_idle("write from the host")?;
        let place = buffer.slice(..values.len())?.handle.place_on(self.owner)?;
        // SAFETY: an element has no padding.
        let bytes = unsafe { slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) };
        // SAFETY: the place is this target's, and has so many bytes.
        unsafe { self.queue.write(place.address, bytes) }
    }

    /// Waits for all earlier calls, and returns what a buffer then holds.
    ///
    /// # Errors
    ///
    /// If the buffer is another target's, if a graph is being recorded, or if an earlier call has failed
    /// on the GPU, as an attention does that meets a bad length.
    pub fn read<E: Element>(&mut self, buffer: &Buffer<E>) -> Result<Vec<E>, Error> {
        self.check_idle("read")?;
        let place = buffer.handle.place_on(self.owner)?;
        let mut values = vec![E::default(); buffer.len()];
        // SAFETY: any bits are an element, and the place is this target's and has so many.
        unsafe {
            let bytes =
                slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(&*values));
            self.queue.read(place.address, bytes)?;
        }
        Ok(values)
    }

    /// Rearranges a checkpoint's weights for this target's kernels, without loss.
    ///
    /// # Errors
    ///
    /// As for [`Self::zeros`].
    pub fn pack(&mut self, weights: &Quantised<'_>) -> Result<Packed, Error> {
        self.pack_groups(slice::from_ref(weights))
    }

    /// The same for a grouped product, from one matrix for each group.
    ///
    /// # Errors
    ///
    /// Also if there are none, or they differ in their format or their sides.
    pub fn pack_groups(&mut self, matrices: &[Quantised<'_>]) -> Result<Packed, Error> {
        self.check_idle("allocate")?;
        let (address, packing, memory) = self.queue.pack(matrices)?;
        Ok(Packed::new(self.owner, address, packing, memory))
    }

    /// Makes one call, and adds it to the graph that is being recorded.
    ///
    /// `call` runs only while its handles are this target's and alive, and no output shares memory with
    /// another of them. The queue is borrowed exclusively, so nothing else uses any of them meanwhile.
    fn submit(
        &mut self,
        [inputs, outputs]: [&[&Handle]; 2],
        call: impl Fn(&mut B::Queue) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let all = || outputs.iter().chain(inputs).copied();
        all().try_for_each(|handle| handle.place_on(self.owner).map(drop))?;
        for (number, output) in outputs.iter().enumerate() {
            if all().skip(number + 1).any(|other| output.overlaps(other)) {
                return Err(Error::Overlap);
            }
        }
        call(&mut self.queue)?;
        if let Some(recording) = &mut self.recording {
            recording.add(all(), call);
        }
        Ok(())
    }

    fn check_idle(&self, action: &'static str) -> Result<(), Error> {
        if self.recording.is_some() { Err(Error::Recording { action }) } else { Ok(()) }
    }
}

/// The device's name, or the CPU's instructions and threads.
impl<B: Backend> fmt::Display for Target<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.queue, f)
    }
}

impl<B: Backend> fmt::Debug for Target<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Target({self})")
    }
}
