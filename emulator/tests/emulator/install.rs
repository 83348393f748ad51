//! Installing the driver, and its process-wide settings.

use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use cudarc::driver::sys::{self, CUresult};
use tilebake_emulator::{__private, InstallError, Model, install, set_driver_version};

use crate::harness::{Gpu, module_for};

/// In a test run, runs the current test again in a process of its own and returns its stderr.
/// In that process, returns `None`.
fn in_own_process(variables: &[(&str, &str)]) -> Option<String> {
    const MARK: &str = "TILEBAKE_TEST_CHILD";
    if env::var_os(MARK).is_some() {
        return None;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    let output = command.env(MARK, "1").envs(variables.iter().copied()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{stderr}");
    Some(stderr)
}

#[test]
fn threads_share_one_device_of_each_model() {
    if in_own_process(&[]).is_none() {
        let threads = [(); 8].map(|()| thread::spawn(|| install(Model::L4).unwrap().ordinal()));
        assert_eq!(threads.map(|thread| thread.join().unwrap()), [0; 8]);
        assert_eq!(Gpu::new(Model::L4).device.ordinal(), 1);
        assert_eq!(install(Model::T4).unwrap().ordinal(), 2);
        assert_eq!(install(Model::L4).unwrap().ordinal(), 0);
        assert_eq!(cudarc::driver::CudaContext::device_count(), Ok(3));
    }
}

#[test]
fn a_late_install_is_an_error() {
    // Any library will do for the other driver.
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("other-driver");
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let library = maps.split_whitespace().find(|path| path.contains("/libgcc_s")).unwrap();
    fs::create_dir_all(&directory).unwrap();
    if !directory.join("libcuda.so").exists() {
        fs::copy(library, directory.join("libcuda.so")).unwrap();
    }
    if in_own_process(&[("LD_LIBRARY_PATH", directory.to_str().unwrap())]).is_none() {
        // SAFETY: the library's initialisers are harmless.
        unsafe { sys::culib() };
        assert!(matches!(install(Model::H100), Err(InstallError::DriverAlreadyLoaded)));
    }
}

#[test]
fn an_old_driver_refuses_newer_ptx() {
    if in_own_process(&[]).is_none() {
        let gpu = Gpu::new(Model::H100);
        for (driver, newest, next) in
            [(13000, "9.0", "9.1"), (12000, "8.0", "8.1"), (12080, "8.7", "8.8")]
        {
            set_driver_version(driver);
            let mut reported = 0;
            // SAFETY: `reported` is writable.
            unsafe { sys::cuDriverGetVersion(&mut reported) }.result().unwrap();
            assert_eq!(reported as u32, driver);
            gpu.function(&module_for(newest, "sm_80", "", ""));
            let (status, log) = gpu.load(&module_for(next, "sm_80", "", "")).unwrap_err();
            assert_eq!(status, CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
            assert!(log.contains(next) && log.contains(newest), "{log}");
        }
    }
}

#[test]
fn the_standalone_library_names_a_bad_device() {
    match in_own_process(&[("TILEBAKE_DEVICE", "h1000")]) {
        Some(stderr) => {
            assert!(stderr.contains("TILEBAKE_DEVICE=h1000: unknown device"), "{stderr}")
        }
        None => {
            __private::configure_from_environment();
            assert_eq!(__private::functions::cuInit(0), CUresult::CUDA_ERROR_NO_DEVICE as u32);
        }
    }
}
