//! Kernels that are broken on purpose, which show in a rehearsal that the other work goes on.

use tilebake::__private::Code;
use tilebake::Kernel;

/// Copies of `kernel`: one that never ends, one that faults, and one with wrong results.
pub fn kernels(kernel: &Kernel) -> [&'static Kernel; 3] {
    [
        ("planted_hang", "\tret;", "$forever:\n\tbra $forever;"),
        ("planted_fault", "\tret;", "\ttrap;"),
        ("planted_wrong", "mul.rn.f32", "add.rn.f32"),
    ]
    .map(|(name, from, to)| {
        let ptx = kernel.code().ptx.replace(kernel.name(), name).replace(from, to).leak();
        // SAFETY: the edits change no address.
        &*Box::leak(Box::new(unsafe {
            kernel.with_code(Code { name, ptx, cubins: &[], ..kernel.code() })
        }))
    })
}
