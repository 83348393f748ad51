//! Live objects, behind handles that are never reused, so that a stale or mistaken one is caught.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::status::{Result, Status};

/// Any of the API's opaque pointers.
pub type Handle = usize;

static NEXT: AtomicUsize = AtomicUsize::new(0x100);

pub struct Table<T> {
    objects: Mutex<BTreeMap<Handle, T>>,
    missing: (Status, &'static str),
}

impl<T: Clone> Table<T> {
    pub const fn new(status: Status, reason: &'static str) -> Self {
        Self { objects: Mutex::new(BTreeMap::new()), missing: (status, reason) }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Handle, T>> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn create(&self, result: Option<&mut Handle>, object: T) -> Result {
        let result = result.ok_or((Status::InvalidValue, "the place for the handle is null"))?;
        *result = NEXT.fetch_add(0x10, Ordering::Relaxed);
        self.lock().insert(*result, object);
        Ok(())
    }

    pub fn get(&self, handle: Handle) -> Result<T> {
        self.lock().get(&handle).cloned().ok_or(self.missing)
    }

    pub fn change(&self, handle: Handle, change: impl FnOnce(&mut T) -> Result) -> Result {
        change(self.lock().get_mut(&handle).ok_or(self.missing)?)
    }

    /// Destroying null does nothing.
    pub fn destroy(&self, handle: Handle) -> Result {
        (handle == 0 || self.lock().remove(&handle).is_some()).then_some(()).ok_or(self.missing)
    }
}
