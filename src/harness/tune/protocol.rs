//! What the tuner and its child say to each other, as one line of JSON at a time.

use serde::{Deserialize, Serialize};

use super::device_info::DeviceInfo;
use super::log::Parts;
use crate::harness::Planted;
use crate::matrices::MatrixSource;

/// The child's first line.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    /// The device, for a person to read.
    pub label: String,
    pub info: DeviceInfo,
}

/// A contender in the words of `tuning.toml`, so that what is timed is what a build will make.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ContenderSpec {
    pub kernel: String,
    pub parts: Parts,
    pub fault: Option<Planted>,
}

/// A problem and its contenders.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ProblemSpec {
    pub operation: String,
    /// As in `tuning.toml`.
    pub workload: String,
    pub matrix: Option<MatrixSource>,
    pub contenders: Vec<ContenderSpec>,
    /// About what one launch takes.
    pub modelled_us: f64,
}

/// All but the first two are about the contenders of the last `Load`.
#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    /// Puts a problem's operands on the device.
    Load(ProblemSpec),
    /// Starts on the operands and kernels of the next problem, on other threads, and answers at once.
    Prepare(ProblemSpec),
    /// Compiles all the kernels side by side, which the other requests would do one at a time.
    Compile,
    /// Compares the problem that is timed with the reference.
    Check(usize),
    /// The same for the smallest, or for other kernels than a GEMM's the whole battery.
    Confirm(usize),
    Time(usize),
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub why: String,
    /// Whether the context has faulted, after which only a new process can use the GPU.
    pub is_fatal: bool,
}

/// For `Time` on a GPU, the microseconds of one launch.
pub type Answer<T = Option<f64>> = Result<T, Failure>;
