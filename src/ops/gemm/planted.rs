//! GEMM kernels that are broken on purpose.

use tilebake::__private::Code;
use tilebake::Kernel;

use crate::harness::Planted;

/// A copy of `kernel` with that fault.
pub fn kernel(kernel: &Kernel, fault: Planted) -> &'static Kernel {
    let (from, to) = match fault {
        Planted::Hang => ("\tret;", "$forever:\n\tbra $forever;"),
        Planted::Trap => ("\tret;", "\ttrap;"),
        Planted::WrongResult => ("mul.rn.f32", "add.rn.f32"),
    };
    let name = fault.name();
    let ptx = kernel.code().ptx.replace(kernel.name(), name).replace(from, to).leak();
    // SAFETY: the edits change no address.
    Box::leak(Box::new(unsafe {
        kernel.with_code(Code { name, ptx, cubins: &[], ..kernel.code() })
    }))
}
