//! Graphs and their executable forms. Each is the work of one stream, in order.

use std::sync::Arc;

use super::abi::{Handle, Out};
use super::context::{self, Context};
use super::status::{Error, Result, refuse};
use super::work::Work;
use super::{Table, stream, timeline};

static GRAPHS: Table<Arc<[Work]>> = Table::new();
static EXECUTABLES: Table<Arc<[Work]>> = Table::new();

const AUTO_FREE_ON_LAUNCH: u64 = 1;
const DEVICE_LAUNCH: u64 = 4;
const USE_NODE_PRIORITY: u64 = 8;

pub(super) fn forget_context(context: Handle) {
    GRAPHS.remove_owned_by(context);
    EXECUTABLES.remove_owned_by(context);
}

pub(super) fn create(context: &Context, work: Vec<Work>) -> Handle {
    GRAPHS.insert(context.handle, work.into())
}

pub(super) fn destroy(graph: Handle) -> Result {
    GRAPHS.remove(graph).map(drop).or(Err(Error::InvalidValue))
}

pub(super) fn instantiate(executable: Out<Handle>, graph: Handle, flags: u64) -> Result {
    let (owner, work) = GRAPHS.get(graph).or(Err(Error::InvalidValue))?;
    context::find(owner)?;
    executable.set(0)?;
    match flags & !USE_NODE_PRIORITY {
        0 | AUTO_FREE_ON_LAUNCH => executable.set(EXECUTABLES.insert(owner, Arc::clone(&*work))),
        DEVICE_LAUNCH => refuse("graph launch from the device"),
        _ => Err(Error::InvalidValue),
    }
}

pub(super) fn destroy_executable(executable: Handle) -> Result {
    EXECUTABLES.remove(executable).map(drop).or(Err(Error::InvalidValue))
}

/// The work of an executable graph, and the context in which `stream` runs it.
fn find(executable: Handle, stream: Handle) -> Result<(Arc<Context>, Arc<[Work]>)> {
    let context = stream::uncaptured(stream, "launching or uploading a graph")?;
    let work = EXECUTABLES.get_in(context.handle, executable).or(Err(Error::InvalidValue))?;
    Ok((context, Arc::clone(&*work)))
}

pub(super) fn upload(executable: Handle, stream: Handle) -> Result {
    find(executable, stream).map(drop)
}

pub(super) fn launch(executable: Handle, stream: Handle) -> Result {
    let (context, work) = find(executable, stream)?;
    context.device.state().counters.graph_launches += 1;
    // A programmatic launch overlaps only a launch of the same graph.
    timeline::separate(&context, stream);
    for work in work.iter() {
        work.run(&context, stream)?;
        // A fault ends the replay, and the next call reports it.
        if context::find(context.handle).is_err() {
            break;
        }
    }
    timeline::separate(&context, stream);
    Ok(())
}
