//! The methods that the choices of all operations have in common, and those of their plans. They are
//! no trait's, since a constant could not call those.

/// For a struct with a `selection` field.
macro_rules! choice_accessors {
    ($kernel:ty) => {
        /// The kernel.
        pub const fn kernel(&self) -> &'static $kernel {
            self.selection.kernel
        }

        /// The cost model's account of it, on the device and problem that it was selected for.
        pub const fn estimate(&self) -> $crate::Estimate {
            self.selection.estimate
        }

        /// What the choice rests on: the model, timings or the caller's word.
        pub const fn basis(&self) -> $crate::Basis {
            self.selection.basis
        }
    };
}

/// For a struct from which `$loaded` leads to a `LoadedKernel`.
macro_rules! plan_accessors {
    ($kernel:ty, $($loaded:tt)+) => {
        /// The kernel that runs it.
        pub fn kernel(&self) -> &'static $kernel {
            self.$($loaded)+.selection.kernel
        }

        /// The cost model's account of it on this GPU.
        pub fn estimate(&self) -> $crate::Estimate {
            self.$($loaded)+.selection.estimate
        }

        /// What the choice of its kernel rests on: the model, timings or the caller's word.
        pub fn basis(&self) -> $crate::Basis {
            self.$($loaded)+.selection.basis
        }

        /// Whether [`Self::kernel`] was loaded as a cubin or as PTX.
        pub fn image(&self) -> $crate::Image {
            self.$($loaded)+.function.image
        }
    };
}
