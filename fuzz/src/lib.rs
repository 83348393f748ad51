//! What the targets share.

mod driver;

use tilebake_build::internal::{Attribute, KernelSet};

pub use driver::load;

/// One entry, as an attribute with these keys and strings declares it.
pub fn declare(operation: &'static str, keys: &[(&str, &str)]) -> Option<KernelSet> {
    let given: Vec<_> = keys.iter().copied().filter(|(_, text)| !text.is_empty()).collect();
    KernelSet::from_attributes(&[Attribute::of_texts(operation, &given)]).ok()
}

/// Generates a set's first kernel, which an H100 must load, and all of its code for the CPU.
pub fn generate(set: &KernelSet) {
    set.cpu_rust();
    if let Some((name, ptx)) = set.ptx(false).next() {
        assert!(ptx.is_ascii(), "{name}");
        match load(&ptx) {
            Err(log) if !log.contains("does not run on") => panic!("{name}: {log}"),
            _ => {}
        }
    }
}

/// Whether a message starts as `FILE:LINE:COLUMN: `.
pub fn is_placed(message: &str) -> bool {
    let parts: Vec<_> = message.splitn(4, ':').collect();
    let is_number = |part: &str| part.parse::<u32>().is_ok();
    matches!(parts[..], [_, line, column, _] if is_number(line) && is_number(column))
}
