//! Validating and running launches, and predicting their occupancy.

use super::abi::{Handle, In, LaunchConfig, Out, SharedForBlock, Untyped};
use super::context::{self, Context};
use super::module::{FUNCTIONS, Function};
use super::status::{Error, Result, refuse};
use super::stream;
use super::timeline::{self, Overlap};
use super::work::Work;
use crate::machine::Launch;
use crate::model::{MAX_BLOCK, MAX_GRID, REGISTERS_PER_SM};
use crate::program::Kernel;

/// What the attributes of `cuLaunchKernelEx` ask for.
#[derive(Clone, Copy, Default)]
pub(super) struct Attributes {
    pub cluster: Option<[u32; 3]>,
    /// Whether the launch may start before the preceding one in its stream has ended.
    is_programmatic: bool,
}

impl Attributes {
    pub fn of(config: &LaunchConfig) -> Result<Self> {
        let (mut found, list) = (Self::default(), config.attributes);
        for index in 0..config.attribute_count as usize {
            match list.at(index)?.id {
                // No attribute, an L2 access policy, a policy for placing clusters and a priority
                // cannot change a result.
                0 | 1 | 5 | 8 => {}
                4 => found.cluster = Some(list.value(index)?),
                6 => found.is_programmatic = list.value(index)? != [0],
                id => return refuse(&format!("launch attribute {id}")),
            }
        }
        Ok(found)
    }
}

/// What the three launch calls have in common.
struct Request {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    parameters: In<In<u8>>,
    extra: Option<In<Untyped>>,
}

/// A valid launch, with its own copy of the parameters.
pub(super) struct Prepared {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    attributes: Attributes,
    resident_clusters: u32,
    parameters: Vec<u8>,
}

#[expect(clippy::too_many_arguments, reason = "the signature is the driver API's")]
pub(super) fn kernel(
    function: Handle,
    gx: u32,
    gy: u32,
    gz: u32,
    bx: u32,
    by: u32,
    bz: u32,
    shared: u32,
    stream: Handle,
    parameters: In<In<u8>>,
    extra: In<Untyped>,
) -> Result {
    let (grid, block) = ([gx, gy, gz], [bx, by, bz]);
    let request = Request { function, grid, block, shared, parameters, extra: Some(extra) };
    stream::submit(stream, |context| request.prepare(context, Attributes::default()))
}

#[expect(clippy::too_many_arguments, reason = "the signature is the driver API's")]
pub(super) fn cooperative(
    function: Handle,
    gx: u32,
    gy: u32,
    gz: u32,
    bx: u32,
    by: u32,
    bz: u32,
    shared: u32,
    stream: Handle,
    parameters: In<In<u8>>,
) -> Result {
    let (grid, block) = ([gx, gy, gz], [bx, by, bz]);
    let request = Request { function, grid, block, shared, parameters, extra: None };
    stream::submit(stream, |context| {
        let (work, function) =
            (request.prepare(context, Attributes::default())?, FUNCTIONS.get(function)?.1);
        let resident =
            function.occupancy(bx * by * bz, shared as usize) * function.gpu.multiprocessors;
        if grid.into_iter().map(u64::from).product::<u64>() > resident.into() {
            return Err(Error::CooperativeLaunchTooLarge);
        }
        Ok(work)
    })
}

pub(super) fn configured(
    config: In<LaunchConfig>,
    function: Handle,
    parameters: In<In<u8>>,
    extra: In<Untyped>,
) -> Result {
    let config @ LaunchConfig { grid, block, shared_bytes: shared, stream, .. } = config.at(0)?;
    let request = Request { function, grid, block, shared, parameters, extra: Some(extra) };
    stream::submit(stream, |context| request.prepare(context, Attributes::of(&config)?))
}

impl Prepared {
    pub fn run(&self, context: &Context, stream: Handle) -> Result {
        let function = FUNCTIONS.get_in(context.handle, self.function).inspect_err(|_| {
            eprintln!("tilebake-emulator: the graph has a kernel whose module is unloaded");
        })?;
        let (memory, schedule, block_filter, forgives_unfenced_copies) = {
            let state = context.device.state();
            (
                state.memory.clone(),
                state.schedule,
                state.block_filter.clone(),
                state.forgives_unfenced_copies,
            )
        };
        let mut prerequisites = Vec::new();
        if self.attributes.is_programmatic && function.gpu.sm >= 90 {
            prerequisites = timeline::prerequisites(context, stream);
        }
        let launch = Launch {
            kernel: &function.kernel,
            grid: self.grid,
            block: self.block,
            cluster: self.attributes.cluster,
            resident_clusters: self.resident_clusters,
            dynamic_shared_bytes: self.shared,
            parameters: &self.parameters,
            variables: &function.variables,
            memory: &memory,
            gpu: function.gpu,
            schedule,
            block_filter: block_filter.as_deref(),
            prerequisites: &prerequisites,
            forgives_unfenced_copies,
        };
        let mut outcome = launch.run();
        outcome.counters.launches = 1;
        context.device.state().counters.add(&outcome.counters);
        if outcome.waits_first {
            prerequisites.clear();
        }
        match outcome.fault {
            Some(fault) => context.fault(fault),
            None => {
                timeline::record(context, stream, outcome.usage, Overlap::ThisAnd(prerequisites))
            }
        }
        Ok(())
    }
}

impl Request {
    /// Checks the launch for a stream of `context`.
    fn prepare(&self, context: &Context, mut attributes: Attributes) -> Result<Work> {
        if context::current()?.handle != context.handle {
            return Err(Error::InvalidHandle);
        }
        let found = FUNCTIONS.get_in(context.handle, self.function)?;
        self.validate(&found)?;
        let parameters = self.parameter_bytes(&found.kernel)?;
        let Self { function, grid, block, shared, .. } = *self;
        if found.occupancy(block.iter().product(), shared as usize) == 0 {
            return Err(Error::LaunchOutOfResources);
        }
        attributes.cluster = found.cluster(attributes.cluster)?;
        let cluster = attributes.cluster.unwrap_or([1; 3]);
        let resident_clusters = found.resident_clusters(cluster, block, shared);
        if resident_clusters == 0
            || grid.into_iter().zip(cluster).any(|(grid, cluster)| grid % cluster != 0)
        {
            return Err(Error::InvalidClusterSize);
        }
        Ok(Work::Launch(Prepared {
            function,
            grid,
            block,
            shared,
            attributes,
            resident_clusters,
            parameters,
        }))
    }

    fn validate(&self, function: &Function) -> Result {
        let fits = |extents: [u32; 3], limits: [u32; 3]| {
            extents.into_iter().zip(limits).all(|(extent, limit)| (1..=limit).contains(&extent))
        };
        let is_valid = fits(self.grid, MAX_GRID)
            && fits(self.block, MAX_BLOCK)
            && self.block.iter().product::<u32>() <= function.max_threads()
            && function.kernel.bounds.required.is_none_or(|required| required == self.block)
            && self.shared <= function.max_dynamic_shared_bytes();
        if is_valid { Ok(()) } else { Err(Error::InvalidValue) }
    }

    /// The parameter space, from an array of pointers or from a buffer that `extra` describes.
    fn parameter_bytes(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        let mut bytes = vec![0; kernel.parameter_bytes()];
        match self.extra.filter(|extra| !extra.is_null()) {
            None => {
                for (index, place) in kernel.parameters.iter().enumerate() {
                    bytes[place.clone()]
                        .copy_from_slice(self.parameters.at(index)?.bytes(place.len())?);
                }
            }
            Some(_) if !self.parameters.is_null() => return Err(Error::InvalidValue),
            Some(extra) => match packed_buffer(extra)? {
                (buffer, len) if len >= bytes.len() => bytes = buffer.bytes(bytes.len())?.to_vec(),
                _ => return Err(Error::LaunchOutOfResources),
            },
        }
        Ok(bytes)
    }
}

/// Reads the keys and values of `extra`: 1 gives the buffer, 2 its size, and 0 ends the list.
fn packed_buffer(extra: In<Untyped>) -> Result<(In<u8>, usize)> {
    let (mut buffer, mut len) = (None, None);
    for index in (0..).step_by(2) {
        match extra.at(index)?.integer() {
            0 => break,
            1 => buffer = Some(extra.at(index + 1)?.input()),
            2 => len = Some(extra.at(index + 1)?.input().at(0)?),
            _ => return Err(Error::InvalidValue),
        }
    }
    buffer.zip(len).ok_or(Error::InvalidValue)
}

impl Function {
    /// The blocks that one multiprocessor holds, which is 0 if such a block cannot be launched.
    pub fn occupancy(&self, threads: u32, shared: usize) -> u32 {
        if threads > self.max_threads() || shared > self.max_dynamic_shared_bytes() as usize {
            return 0;
        }
        // Only of a kernel that uses `setmaxnreg` is it known how many registers ptxas gives it.
        let registers = self.kernel.entry_registers.unwrap_or(0) * threads.next_multiple_of(32);
        let blocks =
            self.gpu.occupancy(threads, u64::from(self.kernel.static_shared_bytes) + shared as u64);
        blocks.min(REGISTERS_PER_SM.checked_div(registers).unwrap_or(u32::MAX))
    }
}

fn positive(value: i32) -> Result<u32> {
    if value > 0 { Ok(value as u32) } else { Err(Error::InvalidValue) }
}

pub(super) fn occupancy(blocks: Out<u32>, function: Handle, threads: i32, shared: usize) -> Result {
    blocks.set(FUNCTIONS.get(function)?.1.occupancy(positive(threads)?, shared))
}

pub(super) fn available_shared(
    bytes: Out<usize>,
    function: Handle,
    blocks: i32,
    threads: i32,
) -> Result {
    let (function, blocks) = (FUNCTIONS.get(function)?.1, positive(blocks)?);
    if function.occupancy(positive(threads)?, 0) < blocks {
        return Err(Error::InvalidValue);
    }
    let share = function.gpu.shared_bytes_per_sm() / blocks / 128 * 128;
    let taken = function.gpu.reserved_shared_bytes() + function.kernel.static_shared_bytes;
    bytes.set((share - taken).min(function.max_dynamic_shared_bytes()) as usize)
}

pub(super) fn best_block(
    grid: Out<u32>,
    block: Out<u32>,
    function: Handle,
    shared_for: SharedForBlock,
    shared: usize,
    limit: i32,
) -> Result {
    let (_, function) = FUNCTIONS.get(function)?;
    let largest = function.max_threads().min(if limit == 0 { u32::MAX } else { positive(limit)? });
    let candidates = (1..=largest.div_ceil(32)).map(|warps| {
        let threads = largest.min(32 * warps);
        let shared = shared_for.map_or(shared, |shared_for| shared_for(threads as i32));
        (threads, function.occupancy(threads, shared))
    });
    let (threads, blocks) =
        candidates.max_by_key(|(threads, blocks)| threads * blocks).unwrap_or_default();
    grid.set(blocks * function.gpu.multiprocessors).and(block.set(threads))
}
