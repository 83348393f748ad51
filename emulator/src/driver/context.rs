//! Contexts, and each thread's stack of current ones.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::abi::{Handle, Out, Untyped};
use super::status::{Error, Result, refuse};
use super::{capture, device, event, graph, module, new_handle, stream, timeline};
use crate::{Device, Fault, lock};

static CONTEXTS: Mutex<BTreeMap<Handle, Arc<Context>>> = Mutex::new(BTreeMap::new());
/// The primary context of each device, by ordinal. It keeps its handle when it is reset.
static PRIMARIES: Mutex<BTreeMap<usize, Arc<Context>>> = Mutex::new(BTreeMap::new());

thread_local! {
    static STACK: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Context {
    pub handle: Handle,
    pub device: Device,
    is_primary: bool,
    state: Mutex<State>,
}

struct State {
    /// Differs for each life of a primary context.
    id: u64,
    /// The context is usable while this is not 0.
    references: usize,
    /// The error of a faulted launch, which every later call returns.
    failure: Option<Error>,
    flags: u32,
    cache_config: u32,
    /// The values of `CUlimit`, which are kept but affect nothing.
    limits: [usize; 7],
}

impl State {
    fn new(references: usize) -> Self {
        let (id, limits) = (new_handle() as u64, [1 << 10, 1 << 20, 8 << 20, 2, 2048, 64, 0]);
        Self { id, references, failure: None, flags: 0, cache_config: 0, limits }
    }
}

impl Context {
    fn register(device: Device, is_primary: bool) -> Arc<Self> {
        let state = Mutex::new(State::new(usize::from(!is_primary)));
        let context = Arc::new(Self { handle: new_handle(), device, is_primary, state });
        lock(&CONTEXTS).insert(context.handle, context.clone());
        context
    }

    /// Reports a fault. As on a GPU, the call that caused it succeeds and later ones fail.
    pub fn fault(&self, fault: Fault) {
        eprintln!("tilebake-emulator: {fault}");
        let error = fault.kind().into();
        self.device.state().fault = Some(fault);
        lock(&self.state).failure.get_or_insert(error);
    }

    /// Counts a call in which the host waits for this context's device.
    pub fn count_wait(&self) {
        self.device.state().counters.synchronizations += 1;
    }

    /// Destroys everything in the context, and forgets its failure.
    fn clear(&self, state: &mut State) {
        *state = State::new(state.references);
        module::forget_context(self.handle);
        stream::forget_context(self.handle);
        event::forget_context(self.handle);
        capture::forget_context(self.handle);
        graph::forget_context(self.handle);
        timeline::forget_context(self.handle);
        Arc::make_mut(&mut self.device.state().memory).remove_owned_by(self.handle);
    }
}

pub(super) fn find_even_if_failed(handle: Handle) -> Result<Arc<Context>> {
    device::check_initialized()?;
    let context = lock(&CONTEXTS).get(&handle).cloned().ok_or(Error::InvalidContext)?;
    let is_alive = lock(&context.state).references > 0;
    if is_alive { Ok(context) } else { Err(Error::ContextIsDestroyed) }
}

pub(super) fn find(handle: Handle) -> Result<Arc<Context>> {
    let context = find_even_if_failed(handle)?;
    let failure = lock(&context.state).failure;
    failure.map_or(Ok(context), Err)
}

/// Acts on this thread's stack, which is empty once the thread has begun to exit.
fn with_stack<T>(act: impl Fn(&mut Vec<Handle>) -> T) -> T {
    STACK.try_with(|stack| act(&mut stack.borrow_mut())).unwrap_or_else(|_| act(&mut Vec::new()))
}

fn current_handle() -> Handle {
    with_stack(|stack| stack.last().copied().unwrap_or(0))
}

pub(super) fn current() -> Result<Arc<Context>> {
    find(current_handle())
}

pub(super) fn current_even_if_failed() -> Result<Arc<Context>> {
    find_even_if_failed(current_handle())
}

fn primary(ordinal: i32) -> Result<Arc<Context>> {
    let device = device::find(ordinal)?;
    let mut primaries = lock(&PRIMARIES);
    Ok(primaries.entry(device.ordinal()).or_insert_with(|| Context::register(device, true)).clone())
}

pub(super) fn retain_primary(handle: Out<Handle>, device: i32) -> Result {
    let context = primary(device)?;
    handle.set(context.handle)?;
    lock(&context.state).references += 1;
    Ok(())
}

pub(super) fn release_primary(device: i32) -> Result {
    let context = primary(device)?;
    let mut state = lock(&context.state);
    state.references = state.references.checked_sub(1).ok_or(Error::InvalidContext)?;
    if state.references == 0 {
        context.clear(&mut state);
    }
    Ok(())
}

pub(super) fn reset_primary(device: i32) -> Result {
    let context = primary(device)?;
    context.clear(&mut lock(&context.state));
    Ok(())
}

pub(super) fn create(handle: Out<Handle>, flags: u32, device: i32) -> Result {
    let device = device::find(device)?;
    handle.set(0)?;
    let context = Context::register(device, false);
    lock(&context.state).flags = flags;
    push(context.handle)?;
    handle.set(context.handle)
}

pub(super) fn create_v3(
    handle: Out<Handle>,
    _: Untyped,
    count: i32,
    flags: u32,
    device: i32,
) -> Result {
    if count == 0 { create(handle, flags, device) } else { refuse("execution affinity") }
}

pub(super) fn create_v4(
    handle: Out<Handle>,
    parameters: Untyped,
    flags: u32,
    device: i32,
) -> Result {
    match parameters.integer() {
        0 => create(handle, flags, device),
        _ => refuse("context creation parameters"),
    }
}

pub(super) fn destroy(handle: Handle) -> Result {
    let context = find_even_if_failed(handle)?;
    if context.is_primary {
        return Err(Error::InvalidContext);
    }
    lock(&CONTEXTS).remove(&handle);
    context.clear(&mut lock(&context.state));
    with_stack(|stack| stack.pop_if(|top| *top == handle));
    Ok(())
}

pub(super) fn get_current(handle: Out<Handle>) -> Result {
    device::check_initialized()?;
    handle.set(current_handle())
}

pub(super) fn set_current(handle: Handle) -> Result {
    device::check_initialized()?;
    if handle != 0 && !lock(&CONTEXTS).contains_key(&handle) {
        return Err(Error::InvalidContext);
    }
    with_stack(|stack| {
        stack.pop();
        stack.extend((handle != 0).then_some(handle));
    });
    Ok(())
}

pub(super) fn push(handle: Handle) -> Result {
    find_even_if_failed(handle)?;
    with_stack(|stack| stack.push(handle));
    Ok(())
}

pub(super) fn pop(handle: Out<Handle>) -> Result {
    handle.offer(with_stack(Vec::pop).ok_or(Error::InvalidContext)?)
}

pub(super) fn device(ordinal: Out<i32>) -> Result {
    ordinal.set(current_even_if_failed()?.device.ordinal() as i32)
}

pub(super) fn id(handle: Handle, id: Out<u64>) -> Result {
    let context = find_even_if_failed(if handle == 0 { current_handle() } else { handle })?;
    id.set(lock(&context.state).id)
}

pub(super) fn synchronize() -> Result {
    let context = current()?;
    capture::check_whole_context(&context)?;
    capture::check_unsafe_call(&context)?;
    timeline::retire_context(context.handle);
    context.count_wait();
    Ok(())
}

fn with_state(act: impl FnOnce(&mut State) -> Result) -> Result {
    act(&mut lock(&current()?.state))
}

pub(super) fn flags(flags: Out<u32>) -> Result {
    with_state(|state| flags.set(state.flags))
}

pub(super) fn set_flags(flags: u32) -> Result {
    with_state(|state| (flags <= 0xff).then(|| state.flags = flags).ok_or(Error::InvalidValue))
}

pub(super) fn limit(value: Out<usize>, limit: u32) -> Result {
    with_state(|state| value.set(*state.limits.get(limit as usize).ok_or(Error::UnsupportedLimit)?))
}

pub(super) fn set_limit(limit: u32, value: usize) -> Result {
    with_state(|state| {
        state
            .limits
            .get_mut(limit as usize)
            .map(|kept| *kept = value)
            .ok_or(Error::UnsupportedLimit)
    })
}

pub(super) fn cache_config(config: Out<u32>) -> Result {
    with_state(|state| config.set(state.cache_config))
}

pub(super) fn set_cache_config(config: u32) -> Result {
    with_state(|state| {
        (config <= 3).then(|| state.cache_config = config).ok_or(Error::InvalidValue)
    })
}
