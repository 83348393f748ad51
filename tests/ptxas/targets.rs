//! A driver compiles PTX for the GPU that it has, so each kernel is assembled for later GPUs too.

use std::env;

use rayon::prelude::*;
use tilebake_dispatch::PtxVersion;
use tilebake_dispatch::internal::OlderPtx;

use crate::corpus::{self, Module};
use crate::tools::{PTXAS, directive, known_gpus};
use crate::{faults, integers};

/// The text that this release's driver would compile for `target`, if it could be given the module.
fn text_for(module: &Module, target: &str) -> Option<String> {
    let (own, number) = (directive(module.ptx, ".target "), |name: &str| name[3..].parse::<u32>());
    let reaches =
        own == target || number(own).is_ok_and(|own| number(target).is_ok_and(|gpu| own <= gpu));
    let older = OlderPtx::new(module.ptx, PTXAS.release()).filter(|_| reaches);
    let ptx = older.map(|older| older.to_string()).or(reaches.then(|| module.ptx.to_owned()))?;
    let (major, minor) = directive(&ptx, ".version ").split_once('.').unwrap();
    let version = PtxVersion::new(major.parse().unwrap(), minor.parse().unwrap());
    (version.oldest_driver() <= PTXAS.release()).then_some(ptx)
}

/// On every target that ptxas knows, checks what `choose` takes of the modules that could get there.
fn check(modules: &[Module], choose: impl for<'a> Fn(&[&'a Module]) -> Vec<&'a Module> + Sync) {
    let mut targets: Vec<_> = known_gpus().iter().map(|gpu| format!("sm_{gpu}")).collect();
    targets.push("sm_90a".to_owned());
    let on_target = |target: &String| {
        let given: Vec<_> = modules.iter().filter(|own| text_for(own, target).is_some()).collect();
        let chosen = choose(&given);
        let texts: Vec<_> = chosen.iter().filter_map(|module| text_for(module, target)).collect();
        let found = faults::find(&texts, target);
        let mut report = Vec::new();
        for (module, faults) in chosen.iter().zip(found) {
            report.extend(
                faults.iter().map(|fault| format!("{} on {target}: {fault:?}", module.name)),
            );
        }
        println!(
            "ptxas {} for {target}: {} of {} kernels checked, {} faults",
            PTXAS.release(),
            chosen.len(),
            given.len(),
            report.len()
        );
        (chosen.len(), report)
    };
    let (counts, reports): (Vec<_>, Vec<_>) = targets.par_iter().map(on_target).unzip();
    assert!(counts.iter().any(|&count| count > 0), "no kernel was checked");
    let report = reports.concat();
    assert!(report.is_empty(), "{}", report.join("\n"));
}

/// A kernel of each code path. scripts/check-machine-code sets the variable, to check instead every stock
/// kernel that has one of these texts in its name.
#[test]
#[ignore = "needs ptxas and nvdisasm"]
fn machine_code_is_sound_on_every_gpu_that_can_be_given_it() {
    let Ok(parts) = env::var("TILEBAKE_EVERY_KERNEL_WITH") else {
        return check(&corpus::EVERYTHING, corpus::cover);
    };
    let mut modules = corpus::bake(corpus::STOCK);
    modules.extend(integers::kernels());
    modules.retain(|module| parts.split(',').any(|part| module.name.contains(part)));
    assert!(!modules.is_empty(), "no kernel has `{parts}` in its name");
    check(&modules, |all| all.to_vec());
}
