//! A GPU as a target.
//!
//! All of a target's work is on one stream that nothing else knows, and its memory is allocated and
//! freed there too. That orders every use of a buffer, so launches need none of cudarc's events.

use std::sync::Arc;
use std::{array, fmt};

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaStream, DevicePtr, result};
use tilebake_dispatch::internal::{Bindings, Contents, Elements, Given, Packing, Place};

use super::{Doing, driver};
use crate::target::queue::{AttentionPlaces, Call, Memory, Queue};
use crate::target::{Backend, Error};
use crate::{
    Attention, AttentionPlan, AttentionPointers, Csr, CsrIndex, CsrValue, DType, Gemm, Gpu,
    LookupPlan, Operand, Packed, Plan, Pointers, Quantised, RawArgument, RawGroups, Role, Routing,
    RoutingPlan, Spmv, SpmvPlan, Transform, TransformPlan, Workspace, bf16,
};

impl Backend for Gpu {
    type Activation = bf16;
    type Queue = GpuQueue;
}

pub struct GpuQueue {
    gpu: Gpu,
    name: String,
    /// Where launches go: `workspace`'s own, but for a capture.
    stream: Arc<CudaStream>,
    /// Graphs are captured here, where no thread's drop of a buffer can land among their nodes.
    capturing: Arc<CudaStream>,
    workspace: Workspace,
}

pub struct Captured(Option<CudaGraph>);

// SAFETY: the driver takes a graph from any thread, but from one at a time. Only its queue launches it,
// which is borrowed exclusively for that.
unsafe impl Send for Captured {}
// SAFETY: as above.
unsafe impl Sync for Captured {}

impl fmt::Display for GpuQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl GpuQueue {
    fn swap_streams(&mut self) {
        self.stream = Arc::clone(&self.capturing);
        self.capturing = self.workspace.replace_stream(Arc::clone(&self.stream));
    }
}

/// For a place that holds a table.
fn raw_groups(Place { address, contents }: Place) -> RawGroups {
    let Contents::Groups(table) = contents else { unreachable!("only `Groups` are given as such") };
    RawGroups { address, table }
}

impl Queue for GpuQueue {
    type Kernels = Gpu;
    type Gemm = Plan;
    type Transform = TransformPlan;
    type Attention = AttentionPlan;
    type Lookup = LookupPlan;
    type Routing = RoutingPlan;
    type Spmv = SpmvPlan;
    type Graph = Captured;

    #[inline]
    fn new(gpu: Gpu) -> Result<Self, Error> {
        let name = gpu.context().name().doing("read the GPU's name")?;
        let new_stream = || gpu.context().new_stream().doing("create a stream");
        let (stream, capturing) = (new_stream()?, new_stream()?);
        Ok(Self { workspace: gpu.workspace(&stream)?, gpu, name, stream, capturing })
    }

    #[inline]
    fn allocate(&mut self, bytes: usize) -> Result<(u64, Memory), Error> {
        // The driver refuses to allocate nothing.
        let memory = self.stream.alloc_zeros::<u8>(bytes.max(1)).doing("allocate a buffer")?;
        let address = memory.device_ptr(&self.stream).0;
        Ok((address, Arc::new(memory)))
    }

    #[inline]
    fn pack(&mut self, matrices: &[Quantised<'_>]) -> Result<(u64, Packing, Memory), Error> {
        let packed = Packed::of_groups(&self.stream, matrices)?;
        Ok((packed.address(&self.stream), packed.packing, Arc::new(packed)))
    }

    #[inline]
    fn groups(&mut self, plan: &RoutingPlan) -> Result<(u64, Memory), Error> {
        let mut groups = plan.groups(&self.stream)?;
        Ok((groups.raw(&self.stream).address, Arc::new(groups)))
    }

    unsafe fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        if bytes.is_empty() {
            return Ok(());
        }
        driver::make_current(self.gpu.context())?;
        // SAFETY: the caller vouches for the address. The driver stages pageable bytes before it returns.
        let status = unsafe { result::memcpy_htod_async(address, bytes, self.stream.cu_stream()) };
        Ok(status.doing("write a buffer")?)
    }

    #[inline]
    unsafe fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Error> {
        driver::make_current(self.gpu.context())?;
        if !bytes.is_empty() {
            // SAFETY: the caller vouches for the address, and the copy is awaited while `bytes` is borrowed.
            unsafe { result::memcpy_dtoh_async(bytes, address, self.stream.cu_stream()) }
                .doing("read a buffer")?;
        }
        self.stream.synchronize().doing("wait for the GPU")?;
        Ok(self.workspace.check_batches()?)
    }

    fn plan_gemm(&self, gemm: Gemm) -> Result<Plan, Error> {
        Ok(self.gpu.plan(gemm)?)
    }

    fn plan_transform(&self, transform: Transform) -> Result<TransformPlan, Error> {
        Ok(self.gpu.plan_transform(transform)?)
    }

    fn plan_attention(&self, attention: Attention) -> Result<AttentionPlan, Error> {
        Ok(self.gpu.plan_attention(attention)?)
    }

    fn plan_lookup(&self, packing: Packing, dtype: DType) -> Result<LookupPlan, Error> {
        Ok(self.gpu.plan_lookup_in(packing, dtype)?)
    }

    fn plan_routing(&self, routing: Routing) -> Result<RoutingPlan, Error> {
        Ok(self.gpu.plan_routing(routing)?)
    }

    fn plan_spmv<I: CsrIndex, V: CsrValue>(
        &self,
        spmv: Spmv,
        matrix: &Csr<'_, I, V>,
    ) -> Result<SpmvPlan, Error> {
        Ok(self.gpu.plan_spmv(spmv, &self.stream, matrix)?)
    }

    #[inline]
    unsafe fn multiply(
        &mut self,
        plan: &Plan,
        inputs: &Bindings<Place>,
        d: Place,
    ) -> Result<(), Error> {
        let checked = inputs.check(&plan.gemm(), d.contents, |_, input| input.contents)?;
        let addresses = inputs.map(|input| input.address).with(Operand::D, d.address);
        let pointers = Pointers(addresses.with_sorted_weights(checked.has_sorted_weights));
        // SAFETY: each place has been checked against its operand, and the caller vouches for them.
        Ok(unsafe { plan.run_raw(&self.stream, &mut self.workspace, pointers) }?)
    }

    #[inline]
    unsafe fn transform(
        &mut self,
        plan: &TransformPlan,
        arguments: &[(Given, u64)],
        outputs: &[(Elements, u64)],
    ) -> Result<(), Error> {
        let written: [_; Transform::MAX_OUTPUTS] =
            array::from_fn(|nth| outputs.get(nth).map_or(0, |&(_, address)| address));
        let mut raw = [RawArgument::Address(0); Transform::MAX_PARAMETERS];
        let parameters = plan.transform().parameters();
        for ((raw, &(given, address)), parameter) in raw.iter_mut().zip(arguments).zip(parameters) {
            *raw = match given {
                Given::Buffer(table) if parameter.role() == Role::Table => {
                    RawArgument::Table(address, table.len)
                }
                Given::Buffer(_) => RawArgument::Address(address),
                Given::InPlace(output) => RawArgument::Address(written[output]),
                Given::Float(number) => RawArgument::Float(number),
                Given::Integer(number) => RawArgument::Integer(number),
            };
        }
        let (raw, written) = (&raw[..arguments.len()], &written[..outputs.len()]);
        // SAFETY: the caller has checked the call, and vouches for the addresses.
        Ok(unsafe { plan.run_raw_with(&self.stream, &mut self.workspace, raw, written) }?)
    }

    #[inline]
    unsafe fn attend(
        &mut self,
        plan: &AttentionPlan,
        places: &AttentionPlaces,
    ) -> Result<(), Error> {
        plan.attention().check_operands(|operand| places[operand as usize].map(Place::elements))?;
        let pointers = AttentionPointers(places.map(|place| place.map(|place| place.address)));
        // SAFETY: each place has been checked against its operand, and the caller vouches for them.
        Ok(unsafe { plan.run_raw(&self.stream, &mut self.workspace, pointers) }?)
    }

    #[inline]
    unsafe fn look_up(&mut self, plan: &LookupPlan, places: [Place; 3]) -> Result<(), Error> {
        let [weights, rows, output] = places.map(|place| place.address);
        // SAFETY: the caller has checked them. As a u32, a negative number is past every row.
        Ok(unsafe { plan.run_raw(&self.stream, weights, rows, places[1].elements().1, output) }?)
    }

    unsafe fn route(
        &mut self,
        plan: &RoutingPlan,
        logits: Place,
        groups: Place,
    ) -> Result<(), Error> {
        plan.logits().check_elements(logits.elements())?;
        // SAFETY: the logits have been checked, and the caller vouches for the places.
        Ok(unsafe { plan.route_raw(&self.stream, logits.address, raw_groups(groups)) }?)
    }

    unsafe fn combine(
        &mut self,
        plan: &RoutingPlan,
        [groups, results, sums]: [Place; 3],
        adds: bool,
    ) -> Result<(), Error> {
        plan.results().check_elements(results.elements())?;
        plan.sums().check_elements(sums.elements())?;
        let groups = raw_groups(groups);
        // SAFETY: both have been checked, and the caller vouches for the places.
        Ok(unsafe { plan.combine_raw(&self.stream, groups, results.address, sums.address, adds) }?)
    }

    #[inline]
    unsafe fn multiply_sparse(&mut self, plan: &SpmvPlan, [x, y]: [Place; 2]) -> Result<(), Error> {
        for (spec, place) in plan.specs().into_iter().zip([x, y]) {
            spec.check_elements(place.elements())?;
        }
        // SAFETY: both have been checked, and the caller vouches for them. The matrix waits as it is dropped.
        Ok(unsafe { plan.run_raw(&self.stream, &mut self.workspace, x.address, y.address) }?)
    }

    #[inline]
    unsafe fn capture(&mut self, calls: &[Call<Self>]) -> Result<Captured, Error> {
        let action = "capture a graph";
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        self.capturing.begin_capture(mode).doing(action)?;
        self.swap_streams();
        let launched = calls.iter().try_for_each(|call| call(self));
        self.swap_streams();
        let graph = self.capturing.end_capture(CUgraphInstantiate_flags(0));
        launched?;
        Ok(Captured(graph.doing(action)?))
    }

    unsafe fn replay(&mut self, graph: &Captured, _: &[Call<Self>]) -> Result<(), Error> {
        let Some(graph) = &graph.0 else { return Ok(()) };
        driver::make_current(self.gpu.context())?;
        // SAFETY: the graph is alive, and the caller vouches for its memory. On this stream it is ordered
        // with every other use of that and of the workspace.
        let status =
            unsafe { result::graph::launch(graph.cu_graph_exec(), self.stream.cu_stream()) };
        Ok(status.doing("replay a graph")?)
    }
}
