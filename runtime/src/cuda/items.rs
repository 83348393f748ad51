//! What generated code puts in a kernel module.

/// The items of a kernel module, from the table of each operation.
#[doc(hidden)]
#[macro_export]
macro_rules! __kernel_module {
    (
        @items [$gemms:expr, $spmvs:expr, $transforms:expr, $attentions:expr, $routings:expr, $lookups:expr],
        |$device:pat_param, $gemm:ident, $transform:ident, $spmv:pat_param, $pattern:pat_param, $attention:ident|
        [$gemm_choice:expr, $transform_choice:expr, $spmv_choice:expr, $attention_choice:expr]
    ) => {
        /// The dispatch table of the baked kernels.
        pub static SET: $crate::KernelSet = {
            use $crate::__private::*;
            Tables {
                gemms: $gemms,
                transforms: $transforms,
                spmvs: $spmvs,
                attentions: $attentions,
                routings: $routings,
                lookups: $lookups,
            }
            .into_set()
        };

        /// The best kernel for a product on a device, or what to declare if none fits.
        pub const fn try_select(
            $device: $crate::Device,
            $gemm: $crate::Gemm,
        ) -> ::core::result::Result<$crate::Choice, $crate::SelectError> {
            $gemm_choice
        }

        /// The best kernel for a product on a device, for use in a constant.
        ///
        /// # Panics
        ///
        /// If none fits, which in a constant is a compile error. At run time, use `try_select`.
        #[track_caller]
        pub const fn select(device: $crate::Device, gemm: $crate::Gemm) -> $crate::Choice {
            $crate::__kernel_module!(@unwrap try_select(device, gemm))
        }

        /// The best kernel for a transform on a device, for use in a constant.
        ///
        /// # Panics
        ///
        /// If none fits, which in a constant is a compile error. At run time, use `SET.select_transform`.
        #[track_caller]
        pub const fn select_transform(
            $device: $crate::Device,
            $transform: $crate::Transform,
        ) -> $crate::TransformChoice {
            $transform_choice
        }

        /// The best kernel for a kind of sparse matrix on a device, for use in a constant.
        ///
        /// # Panics
        ///
        /// If none fits, which in a constant is a compile error. At run time, use `SET.select_spmv`.
        #[track_caller]
        pub const fn select_spmv(
            $device: $crate::Device,
            $spmv: $crate::Spmv,
            $pattern: $crate::Pattern,
        ) -> $crate::SpmvChoice {
            $spmv_choice
        }

        /// The best kernel for an attention on a device, for use in a constant.
        ///
        /// # Panics
        ///
        /// If none fits, which in a constant is a compile error. At run time, use `SET.select_attention`.
        #[track_caller]
        pub const fn select_attention(
            $device: $crate::Device,
            $attention: $crate::Attention,
        ) -> $crate::AttentionChoice {
            $attention_choice
        }
    };
    (@unwrap $selection:expr) => {
        match $selection {
            ::core::result::Result::Ok(choice) => choice,
            ::core::result::Result::Err(error) => error.panic(),
        }
    };
    (placeholder) => {
        $crate::__kernel_module! {
            @items [KernelTable::EMPTY, KernelTable::EMPTY, KernelTable::EMPTY, KernelTable::EMPTY, KernelTable::EMPTY, KernelTable::EMPTY],
            |_, gemm, transform, _, _, attention| [
                ::core::result::Result::Ok($crate::__private::gemm_placeholder(gemm)),
                $crate::__private::transform_placeholder(transform),
                $crate::__private::spmv_placeholder(),
                $crate::__private::attention_placeholder(attention)
            ]
        }
    };
    (gemm: $gemms:expr, spmv: $spmvs:expr, transform: $transforms:expr, attention: $attentions:expr, routing: $routings:expr, lookup: $lookups:expr,) => {
        $crate::__kernel_module! {
            @items [$gemms, $spmvs, $transforms, $attentions, $routings, $lookups],
            |device, gemm, transform, spmv, pattern, attention| [
                SET.select(device, gemm),
                $crate::__kernel_module!(@unwrap SET.select_transform(device, transform)),
                $crate::__kernel_module!(@unwrap SET.select_spmv(device, spmv, pattern)),
                $crate::__kernel_module!(@unwrap SET.select_attention(device, attention))
            ]
        }
    };
}
