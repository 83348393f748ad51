//! The checker finds each fault in a kernel that is broken on purpose, and none in it as it was baked.

use tilebake_dispatch::CudaVersion;
use tilebake_dispatch::internal::OlderPtx;

use crate::corpus::{self, bake};
use crate::faults::{self, Fault};

fn faults_after(manifest: &str, target: &str, change: impl Fn(&str) -> String) -> Vec<Fault> {
    let ptx = bake(manifest)[0].ptx;
    let [own, broken] = faults::find(&[ptx, &change(ptx)], target).try_into().unwrap();
    assert_eq!(own, [], "{target}");
    broken
}

fn with_eviction_policy(ptx: &str) -> String {
    let hinted = |line: &str| match line.split_once(".L2::128B") {
        Some((copy, operands)) => format!(
            "{{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy,1.0;\n\
             {copy}.L2::cache_hint.L2::128B{} }}\n",
            operands.replace(';', ",policy;")
        ),
        None => format!("{line}\n"),
    };
    ptx.lines().map(hinted).collect()
}

#[test]
#[ignore = "needs ptxas 13.0 and nvdisasm"]
fn a_copy_with_an_eviction_policy_reads_a_register_that_nothing_writes() {
    let manifest = "gemm = { arch = 'sm80', dtype = 'bf16', layouts = 'nt', tiles = '32x64x128', split = true }";
    for target in ["sm_90", "sm_100", "sm_120"] {
        let faults = faults_after(manifest, target, with_eviction_policy);
        let is_copy = |fault: &Fault| matches!(fault, Fault::UnwrittenRegister { reader, .. } if reader.starts_with("LDGSTS"));
        assert!(!faults.is_empty() && faults.iter().all(is_copy), "{target}: {faults:?}");
    }
}

/// It takes the shortest kernels, which must still be enough to provoke a fault.
#[test]
#[ignore = "needs ptxas 13.0 and nvdisasm"]
fn the_sample_of_code_paths_would_show_that_fault() {
    let all = &corpus::EVERYTHING;
    let portable: Vec<_> = all.iter().filter(|own| own.ptx.contains(".target sm_80\n")).collect();
    let copying = corpus::cover(&portable).into_iter().filter(|own| own.ptx.contains("cp.async.c"));
    let texts: Vec<_> = copying.map(|module| with_eviction_policy(module.ptx)).collect();
    let faults = faults::find(&texts, "sm_90").concat();
    assert!(faults.iter().any(|fault| matches!(fault, Fault::UnwrittenRegister { .. })));
}

#[test]
#[ignore = "needs ptxas and nvdisasm"]
fn a_bulk_copy_to_the_cluster_calls_the_driver_on_sm120() {
    let manifest = "transform = { arch = 'sm90', expression = '|x| x', algorithm = 'bulk' }";
    let older = |ptx: &str| OlderPtx::new(ptx, CudaVersion::new(12, 0)).unwrap().to_string();
    for target in ["sm_120", "sm_121"] {
        let call = Fault::DriverCall("__cuda_syscall_cp_async_bulk_unicast".to_owned());
        assert_eq!(faults_after(manifest, target, older), [call]);
    }
    // The only GPU that is given that text.
    assert_eq!(faults_after(manifest, "sm_90", older), []);
}

const HOPPER: &str =
    "gemm = { arch = 'sm90a', dtype = 'bf16', layouts = 'nt', tiles = '64x32x64' }";

#[test]
#[ignore = "needs ptxas and nvdisasm"]
fn a_multiply_without_its_fence_is_slowed_down() {
    let faults = faults_after(HOPPER, "sm_90a", |ptx| ptx.replace("wgmma.fence.sync.aligned;", ""));
    let is_injected =
        |fault: &Fault| matches!(fault, Fault::Slowdown(line) if line.contains("injected"));
    assert!(faults.iter().any(is_injected), "{faults:?}");
}

#[test]
#[ignore = "needs ptxas and nvdisasm"]
fn a_module_that_does_not_assemble_is_a_fault() {
    let faults = faults_after(HOPPER, "sm_90a", |ptx| ptx.replace("sm_90a", "sm_90"));
    assert!(matches!(&faults[..], [Fault::Refused(log)] if log.contains("wgmma")), "{faults:?}");
}
