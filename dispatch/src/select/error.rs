//! What to do about a product that no kernel can run.

use core::fmt;

use crate::gemm::Kernel;
use crate::gemm::problem::{Gemm, Outline};
use crate::gemm::select::Outside;
use crate::hardware::{Arch, Device, Label};
use crate::message::Message;
use crate::mismatch::Mismatch;
use crate::spmv::{Pattern, Spmv};
use crate::transform::Transform;
use crate::types::{DType, Math};

/// No kernel can run a product or a transform on a device. The message says what to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SelectError {
    subject: Subject,
    device: Label,
    cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    Plain(Mismatch),
    /// [`Mismatch::Shape`], with the kernel whose shape it is.
    Outside(Outside),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Subject {
    Gemm(Outline),
    Transform(Transform),
    Spmv(Spmv),
}

impl SelectError {
    pub(crate) const fn new(device: &Device, gemm: &Gemm, mismatch: Mismatch) -> Self {
        Self {
            subject: Subject::Gemm(gemm.outline),
            device: device.label(),
            cause: Cause::Plain(mismatch),
        }
    }

    /// The same, where `mismatch` is what stopped this kernel.
    pub(crate) const fn with_nearest(mut self, kernel: &'static Kernel) -> Self {
        if let Mismatch::Shape = self.mismatch() {
            self.cause = Cause::Outside(Outside(kernel));
        }
        self
    }

    pub(crate) const fn of_transform(
        device: &Device,
        transform: Transform,
        mismatch: Mismatch,
    ) -> Self {
        Self {
            subject: Subject::Transform(transform),
            device: device.label(),
            cause: Cause::Plain(mismatch),
        }
    }

    pub(crate) const fn of_spmv(device: &Device, spmv: Spmv, mismatch: Mismatch) -> Self {
        Self { subject: Subject::Spmv(spmv), device: device.label(), cause: Cause::Plain(mismatch) }
    }

    /// What stopped the kernel that came closest.
    pub const fn mismatch(&self) -> Mismatch {
        match self.cause {
            Cause::Plain(mismatch) => mismatch,
            Cause::Outside(_) => Mismatch::Shape,
        }
    }

    const fn message(&self) -> Message {
        let mut message = Message::new();
        let out = message.text("no kernel fits ");
        match &self.subject {
            Subject::Gemm(gemm) => gemm.describe(out),
            Subject::Transform(transform) => transform.describe(out),
            Subject::Spmv(spmv) => spmv.describe(out),
        }
        self.device.describe(out.text(" on "));
        out.text(": ");
        match self.subject {
            Subject::Gemm(gemm) => self.advise_on_gemm(out, gemm),
            Subject::Transform(transform) => self.advise_on_transform(out, transform),
            Subject::Spmv(spmv) => self.advise_on_spmv(out, spmv),
        }
        message
    }

    const fn advise_on_transform(&self, out: &mut Message, transform: Transform) {
        match self.mismatch() {
            Mismatch::NoLength => self.mismatch().describe(out),
            Mismatch::Expression => _ = out.text("it is declared in another set; load that one"),
            Mismatch::DType => declare(out, "dtype", transform.dtype().name()),
            Mismatch::Algorithm => {
                _ = out.text("add that to `algorithm` where the kernels are declared")
            }
            Mismatch::SharedMemory { .. } => self.advise(out, "bake fewer `items` or `threads`"),
            Mismatch::Grid if transform.has_rows() => {
                out.text("there can be fewer than 2^31 rows and columns");
            }
            Mismatch::Grid => self.advise(out, "bake more `items`, or transform a part at a time"),
            _ => self.advise_on_device(out),
        }
    }

    const fn advise_on_spmv(&self, out: &mut Message, spmv: Spmv) {
        match self.mismatch() {
            _ if !spmv.has_known_types() => {
                out.text("values are stored as f16, bf16, f32 or f64, and summed in f32 or f64");
            }
            Mismatch::DType => {
                out.text("declare an `[[spmv]]` with \"")
                    .text(spmv.storage().name())
                    .text("\" in its `storage`");
            }
            Mismatch::Output => declare(out, "compute", spmv.compute().name()),
            Mismatch::Algorithm => {
                out.text("add that to `algorithm` and `lanes` where the kernels are declared");
            }
            Mismatch::Grid => {
                out.text("a matrix can have ")
                    .number(Pattern::MAX_EXTENT as u64)
                    .text(" rows, columns and entries");
            }
            _ => self.advise_on_device(out),
        }
    }

    const fn advise_on_device(&self, out: &mut Message) {
        match self.mismatch() {
            _ if !Arch::Sm75.runs_on(self.device.capability) => {
                _ = out.text("tilebake's kernels need sm75 or later")
            }
            Mismatch::Arch => declare(out, "arch", Arch::newest_for(self.device.capability).name()),
            Mismatch::NoCubin => {
                let arch = Arch::newest_for(self.device.capability);
                self.advise(out, "set `keep_ptx = true`");
                if arch.executes_on(self.device.capability) {
                    declare(out.text(", or "), "cubins", arch.name());
                }
            }
            Mismatch::Toolkit { .. } => {
                self.advise(
                    out,
                    "update the driver, or build with an older ptxas or `keep_ptx = true`",
                );
            }
            _ => self.advise(out, "update the driver or bake an older arch"),
        }
    }

    const fn advise_on_gemm(&self, out: &mut Message, gemm: Outline) {
        let Outline { dtype, output, layout, math, scaling, epilogue, .. } = gemm;
        let (capability, oldest) = (self.device.capability, Arch::oldest_with(dtype, math));
        match self.mismatch() {
            Mismatch::Invalid(invalid) => invalid.describe(out),
            // Advice to declare what cannot be baked would lead to a second error.
            _ if matches!(dtype, DType::I32 | DType::I64) => {
                out.text("there are no kernels for ").text(dtype.name()).text(" inputs");
            }
            _ if !gives(dtype, output) => list_outputs(out, dtype),
            _ if !Arch::Sm75.runs_on(capability) => self.advise_on_device(out),
            _ if !oldest.runs_on(capability) => {
                out.text(dtype.name_under(math))
                    .text(" needs ")
                    .text(oldest.name())
                    .text(" or later");
            }
            Mismatch::DType => declare(out, "dtype", dtype.name_under(math)),
            Mismatch::Output => declare(out, "output", output.name()),
            Mismatch::Layout if gemm.column_major => {
                declare(out, "layouts", layout.mirrored().name());
                out.text(", or \"").text(layout.name()).text("\" with `column_major = true`");
            }
            Mismatch::Layout => declare(out, "layouts", layout.name()),
            Mismatch::Epilogue if epilogue.is_none() => {
                out.text("every such kernel has an epilogue; plan it `with_epilogue`, or declare an entry without one");
            }
            Mismatch::Epilogue => {
                _ = out
                    .text("declare these types and this layout in the entry that has the epilogue")
            }
            Mismatch::IndexedRows if gemm.indexed_rows => {
                _ = out.text("set `indexed_rows = true` where the kernels are declared")
            }
            Mismatch::IndexedRows => {
                out.text("every such kernel has indexed rows; plan it `with_indexed_rows`, or declare an entry without them");
            }
            Mismatch::Scaling => declare(out, "scales", scaling.name()),
            Mismatch::Math if matches!((dtype, math), (DType::F32, Math::Full)) => {
                out.text("only tf32 kernels are baked; allow them with `Math::Tf32`, or ");
                declare(out, "dtype", "f32");
            }
            Mismatch::Math => declare(out, "math", math.name()),

            Mismatch::Shape => {
                if let Cause::Outside(outside) = self.cause {
                    outside.describe(&gemm, out);
                    out.text("; ");
                }
                out.text(
                    "add it to `shapes` where the kernels are declared, or set `general = true`",
                );
            }
            Mismatch::BatchInvariance => {
                out.text("set `batch_invariant = true` where the kernels are declared");
            }
            Mismatch::Split => {
                self.advise(out, "bake it with `split = true`, or split fewer tiles in fewer parts")
            }
            Mismatch::Workspace { .. } => self.advise(out, "raise it, or split in fewer parts"),
            Mismatch::SharedMemory { .. } => {
                self.advise(out, "bake a smaller tile or fewer stages")
            }

            Mismatch::Grid => self.advise(out, "bake a larger tile or split the product"),
            _ => self.advise_on_device(out),
        }
    }

    const fn advise(&self, out: &mut Message, advice: &str) {
        self.mismatch().describe(out.text("the nearest "));
        out.text("; ").text(advice);
    }

    /// Stops with the message: in a constant, as a compile error on the caller's line.
    #[doc(hidden)]
    #[track_caller]
    pub const fn panic(&self) -> ! {
        panic!("{}", self.message().as_str())
    }
}

const fn gives(dtype: DType, output: DType) -> bool {
    let mut rest = dtype.outputs();
    while let [first, others @ ..] = rest {
        if *first as u8 == output as u8 {
            return true;
        }
        rest = others;
    }
    false
}

const fn list_outputs(out: &mut Message, dtype: DType) {
    out.text(dtype.name()).text(" inputs give ");
    let mut rest = dtype.outputs();
    while let [first, others @ ..] = rest {
        out.text(first.name()).text(match others.len() {
            0 => " output",
            1 => " or ",
            _ => ", ",
        });
        rest = others;
    }
}

const fn declare(out: &mut Message, key: &str, value: &str) {
    out.text("add \"").text(value).text("\" to `").text(key);
    out.text("` where the kernels are declared");
}

impl fmt::Display for SelectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.message().as_str())
    }
}

impl core::error::Error for SelectError {}
