//! Loads and launches test kernels, each on a device of its own.

use std::ffi::{CString, c_void};
use std::io::Write;
use std::process::{Command, Stdio};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUjit_option, CUresult};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr};
use tilebake_emulator::{Device, Fault, Model, Schedule};

pub fn schedules() -> impl Iterator<Item = Schedule> {
    std::iter::once(Schedule::default()).chain((0..6).map(Schedule::seeded))
}

/// A module for sm_90 around [`kernel`].
pub fn module(body: &str) -> String {
    module_for("8.7", "sm_90", "", body)
}

pub fn module_for(version: &str, target: &str, declarations: &str, body: &str) -> String {
    format!(
        ".version {version}\n.target {target}\n.address_size 64\n{declarations}\n{}",
        kernel(body)
    )
}

/// A kernel `k` of one buffer. `%t` is the thread's index, `%out` the buffer and `%mine` its
/// `%t`th word; `%tile` is 4 KiB of shared memory and `%slot` its `%t`th word.
fn kernel(body: &str) -> String {
    format!(
        ".visible .entry k(.param .u64 buffer)
        {{
            .reg .pred %p<8>;
            .reg .b16 %h<8>;
            .reg .b32 %r<40>, %t, %tile, %slot;
            .reg .b64 %d<40>, %out, %mine;
            .shared .align 128 .b8 tile[4096];
            ld.param.u64 %out, [buffer];
            mov.u32 %t, %tid.x;
            mov.u32 %tile, tile;
            mad.wide.u32 %mine, %t, 4, %out;
            mad.lo.u32 %slot, %t, 4, %tile;
            {body}
            ret;
        }}\n"
    )
}

/// The number of the line that contains `marker`.
pub fn line_of(ptx: &str, marker: &str) -> u32 {
    1 + ptx.lines().position(|line| line.contains(marker)).expect("the marker is there") as u32
}

/// Runs `body` as one block over `words`, and returns them. Every schedule must give the same.
pub fn run(body: &str, threads: u32, words: &[u32]) -> Vec<u32> {
    run_module(&module(body), 1, threads, words)
}

pub fn run_module(ptx: &str, blocks: u32, threads: u32, words: &[u32]) -> Vec<u32> {
    let gpu = Gpu::new(Model::H100);
    let function = gpu.function(ptx);
    let results = schedules().map(|schedule| {
        gpu.device.set_schedule(schedule);
        gpu.run(function, blocks, threads, words).unwrap_or_else(|fault| panic!("{fault}"))
    });
    results.reduce(|a, b| if a == b { a } else { panic!("{a:?} != {b:?} for\n{ptx}") }).unwrap()
}

pub struct Gpu {
    pub device: Device,
    pub context: Arc<CudaContext>,
    pub stream: Arc<CudaStream>,
}

impl Gpu {
    pub fn new(model: Model) -> Self {
        Self::scheduled(model, Schedule::default())
    }

    pub fn scheduled(model: Model, schedule: Schedule) -> Self {
        let device = Device::builder(model).schedule(schedule).install().unwrap();
        let context = CudaContext::new(device.ordinal()).unwrap();
        Self { device, stream: context.default_stream(), context }
    }

    /// The module, or the status and the JIT error log.
    pub fn load(&self, ptx: &str) -> Result<sys::CUmodule, (CUresult, String)> {
        self.context.bind_to_thread().unwrap();
        let (image, mut module, mut log) = (CString::new(ptx).unwrap(), null_mut(), [0u8; 1024]);
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), log.len() as *mut c_void];
        let (image, options) = (image.as_ptr().cast(), options.as_mut_ptr());
        // SAFETY: the image is a C string, and the two options describe `log`.
        match unsafe {
            sys::cuModuleLoadDataEx(&mut module, image, 2, options, values.as_mut_ptr())
        } {
            CUresult::CUDA_SUCCESS => Ok(module),
            status => Err((status, String::from_utf8_lossy(&log[..values[1] as usize]).into())),
        }
    }

    /// The kernel `k` of a module that must load.
    pub fn function(&self, ptx: &str) -> sys::CUfunction {
        check_with_ptxas(ptx, true);
        let module = self.load(ptx).unwrap_or_else(|(_, log)| panic!("{log}\n{ptx}"));
        // SAFETY: the module is loaded.
        unsafe { cudarc::driver::result::module::get_function(module, c"k".into()) }.unwrap()
    }

    pub fn address<T>(&self, buffer: &CudaSlice<T>) -> u64 {
        buffer.device_ptr(&self.stream).0
    }

    pub fn launch(
        &self,
        function: sys::CUfunction,
        [gx, gy, gz]: [u32; 3],
        [bx, by, bz]: [u32; 3],
        shared: u32,
        arguments: &[u64],
    ) -> CUresult {
        self.context.bind_to_thread().unwrap();
        let mut pointers: Vec<_> =
            arguments.iter().map(|a| (&raw const *a).cast_mut().cast()).collect();
        let (stream, pointers) = (self.stream.cu_stream(), pointers.as_mut_ptr());
        // SAFETY: no test kernel has more parameters than it is given, or one wider than 8 bytes.
        unsafe {
            sys::cuLaunchKernel(
                function,
                gx,
                gy,
                gz,
                bx,
                by,
                bz,
                shared,
                stream,
                pointers,
                null_mut(),
            )
        }
    }

    /// Launches a kernel of one buffer, and returns the buffer or the fault.
    pub fn run(
        &self,
        function: sys::CUfunction,
        blocks: u32,
        threads: u32,
        words: &[u32],
    ) -> Result<Vec<u32>, Fault> {
        let buffer = self.stream.clone_htod(words).unwrap();
        let status =
            self.launch(function, [blocks, 1, 1], [threads, 1, 1], 0, &[self.address(&buffer)]);
        assert_eq!(status, CUresult::CUDA_SUCCESS);
        self.stream.clone_dtoh(&buffer).map_err(|_| self.device.fault().expect("a fault"))
    }
}

/// If asked to by the environment, checks that ptxas also finds `ptx` legal, or illegal.
pub fn check_with_ptxas(ptx: &str, is_legal: bool) {
    if std::env::var_os("TILEBAKE_CHECK_PTXAS").is_none() {
        return;
    }
    let target = ptx.split_whitespace().skip_while(|word| *word != ".target").nth(1).unwrap();
    let arch = if ["sm_70", "sm_72"].contains(&target) { "sm_75" } else { target };
    let mut command = Command::new("ptxas");
    command.args(["-O0", "-arch", arch, "-o", "/dev/null", "-"]);
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(ptx.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.success(), is_legal, "ptxas disagrees: {log}\n{ptx}");
}
