//! Turns what the generator wrote into functions and a table. All of its `unsafe` is here, so a crate
//! that forbids unsafe code can bake kernels.

/// The items of a kernel module that are for the CPU.
#[doc(hidden)]
#[macro_export]
macro_rules! __module {
    (placeholder) => {
        $crate::__module! {}
    };
    ($($field:ident: $table:ident $contents:tt)*) => {
        /// The table of the kernels that were baked for the CPU.
        pub static CPU_SET: $crate::KernelSet = {
            use $crate::__private::*;
            static TABLES: Tables = {
                // Clippy objects to `..Tables::EMPTY` in a set that has every operation.
                let mut tables = Tables::EMPTY;
                $(tables.$field = $crate::$table! $contents;)*
                tables
            };
            // SAFETY: the generator wrote these routines for their types and arguments.
            unsafe { kernel_set(&TABLES) }
        };
    };
}

/// Those of two lists that this machine can assemble, each expanded by one of this crate's macros.
#[doc(hidden)]
#[macro_export]
macro_rules! __for_this_machine {
    ($type:ty, $expand:ident, [$($x86:tt)*], [$($arm:tt)*]) => {{
        #[cfg(target_pointer_width = "64")]
        static VECTOR: &[$type] = {
            #[cfg(target_arch = "x86_64")]
            { &[$($crate::$expand! $x86),*] }
            #[cfg(all(target_arch = "aarch64", target_endian = "little", target_feature = "neon"))]
            { &[$($crate::$expand! $arm),*] }
            #[cfg(not(any(
                target_arch = "x86_64",
                all(target_arch = "aarch64", target_endian = "little", target_feature = "neon"),
            )))]
            { &[] }
        };
        #[cfg(not(target_pointer_width = "64"))]
        static VECTOR: &[$type] = &[];
        VECTOR
    }};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __spmvs {
    ($($storage:ident in $compute:ident)*) => {
        &const { [$(SpmvEntry::of::<$storage, $compute>()),*] }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __routers {
    ($($router:expr,)*) => {
        &[$($router),*]
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __gemms {
    (
        portable: [$($portable:ident)*]
        x86_64: $x86:tt
        aarch64: $arm:tt
        decoders: $x86_decoders:tt $arm_decoders:tt
        finishes: [$($finish:ident |$row:ident| $body:block)*]
        entries: [$(($signature:expr, $ending:ident))*]
    ) => {
        {
            $(fn $finish(row: Row<'_>, isa: $crate::Isa) {
                #[cfg(not(clippy))]
                #[inline(always)]
                fn plain($row: Row<'_>) $body
                // Clippy would take the body for the crate's own code, and an `allow` is an error
                // under a `forbid`.
                #[cfg(clippy)]
                fn plain(_: Row<'_>) {
                    $crate::__private::built_by_clippy()
                }
                #[cfg(target_arch = "x86_64")]
                if isa != $crate::Isa::Portable {
                    #[target_feature(enable = "avx2,fma,f16c")]
                    fn wide(row: Row<'_>) {
                        $crate::__private::align_frame();
                        plain(row)
                    }
                    // SAFETY: a `Cpu` has only instructions that it has detected, and these are among them.
                    return unsafe { wide(row) };
                }
                plain(row)
            })*
            static PORTABLE: &[Routines] = &[$(portable::$portable),*];
            static ENTRIES: &[Entry] = &[$(Entry { signature: $signature, finish: $ending }),*];
            let vector = $crate::__for_this_machine!(Routines, __routines, $x86, $arm);
            let decoders = $crate::__for_this_machine!(Decoder, __decoder, $x86_decoders, $arm_decoders);
            GemmTable { entries: ENTRIES, vector, portable: PORTABLE, decoders }
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __decoder {
    (
        $isa:ident $has_dot_products:literal ($weights:expr) $staging:ident stage: $stage:literal
        tiles: [$(($rows:literal $panels:literal $tile:literal))*]
    ) => {
        Decoder {
            isa: $crate::Isa::$isa,
            has_dot_products: $has_dot_products,
            weights: $weights,
            staging: Staging::$staging,
            stage: $crate::__routine!(StageArgs, $stage),
            tiles: &[$(
                DecodeTile { rows: $rows, panels: $panels, run: $crate::__routine!(DecodeArgs, $tile) }
            ),*],
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __routines {
    (
        $isa:ident $dtype:ident lanes: $lanes:literal
        tiles: [$([$($tile:literal)*])*] dots: [$($dot:literal)*]
        copy: $copy:literal transpose: $transpose:literal
    ) => {
        Routines {
            isa: $crate::Isa::$isa,
            dtype: DType::$dtype,
            lanes: $lanes,
            tiles: &[$(&[$($crate::__routine!(TileArgs, $tile)),*]),*],
            dots: &[$($crate::__routine!(DotArgs, $dot)),*],
            copy: $crate::__routine!(MoveArgs, $copy),
            transpose: $crate::__routine!(MoveArgs, $transpose),
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __routine {
    ($args:ty, $text:literal) => {{
        unsafe fn routine(args: &$args) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the caller vouches for the memory, and every register that it writes is listed.
            unsafe {
                ::core::arch::asm!(
                    $text, in("rdi") args, out("r12") _, out("r13") _, out("r14") _, out("r15") _,
                    clobber_abi("sysv64"), options(nostack),
                )
            }
            #[cfg(target_arch = "aarch64")]
            // SAFETY: as above.
            unsafe {
                ::core::arch::asm!($text, in("x0") args, clobber_abi("C"), options(nostack))
            }
        }
        routine
    }};
}
