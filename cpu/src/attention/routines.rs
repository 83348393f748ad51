//! The tables that the generator fills.

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::cpu_attention::{BlendArgs, BlockArgs, PANEL_VECTORS, WidenArgs};
use tilebake_dispatch::internal::{MoveArgs, Variant};

use crate::Isa;

/// What a panel or a quad does with a block of keys, in this order.
#[derive(Clone, Copy, Debug)]
pub struct Steps {
    pub scores: unsafe fn(&BlockArgs),
    pub cap: unsafe fn(&BlockArgs),
    pub weights: unsafe fn(&BlockArgs),
    pub values: unsafe fn(&BlockArgs),
}

/// The micro-kernels that read or write one type.
#[derive(Clone, Copy, Debug)]
pub struct StoredRoutines {
    pub dtype: DType,
    pub quad: Steps,
    pub widen: unsafe fn(&WidenArgs),
    pub blend: unsafe fn(&BlendArgs),
}

/// Those of one instruction set. Each needs all that its arguments describe to be valid.
#[derive(Clone, Copy, Debug)]
pub struct AttentionRoutines {
    pub isa: Isa,
    pub lanes: usize,
    /// By vectors, counted from 1.
    pub panels: [Steps; PANEL_VECTORS],
    /// Of f32.
    pub transpose: unsafe fn(&MoveArgs),
    pub types: &'static [StoredRoutines],
}

/// All that was baked for the attentions of one set.
#[derive(Clone, Copy, Debug)]
pub struct AttentionTable {
    pub entries: &'static [Variant],
    pub vector: &'static [AttentionRoutines],
    pub portable: &'static [AttentionRoutines],
}

/// The code for one attention, on instructions that this processor has.
#[derive(Clone, Copy, Debug)]
pub(super) struct Kernels {
    pub(super) common: &'static AttentionRoutines,
    pub(super) stored: &'static StoredRoutines,
}

impl AttentionTable {
    pub const EMPTY: Self = Self { entries: &[], vector: &[], portable: &[] };

    /// The code for a variant, whether or not it was declared.
    pub(super) fn kernels(&self, isa: Isa, variant: Variant) -> Option<Kernels> {
        let common = self.vector.iter().chain(self.portable).find(|own| own.isa == isa)?;
        let stored = common.types.iter().find(|own| own.dtype == variant.dtype)?;
        Some(Kernels { common, stored })
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __attentions {
    (
        portable: [$($portable:ident)*] x86_64: $x86:tt aarch64: $arm:tt
        entries: [$($entry:expr,)*]
    ) => {{
        static PORTABLE: &[StoredRoutines] = &[$(portable::stored::<$portable>()),*];
        AttentionTable {
            entries: &[$($entry),*],
            vector: $crate::__for_this_machine!(AttentionRoutines, __attentions, $x86, $arm),
            portable: &const { [portable::attention(PORTABLE)] },
        }
    }};
    (
        $isa:ident lanes: $lanes:literal panels: [$($panel:tt)*] transpose: $transpose:literal
        types: [$({ $dtype:ident quad: $quad:tt widen: $widen:literal blend: $blend:literal })*]
    ) => {
        AttentionRoutines {
            isa: $crate::Isa::$isa,
            lanes: $lanes,
            panels: [$($crate::__attentions! $panel),*],
            transpose: $crate::__routine!(MoveArgs, $transpose),
            types: &[$(StoredRoutines {
                dtype: DType::$dtype,
                quad: $crate::__attentions! $quad,
                widen: $crate::__routine!(WidenArgs, $widen),
                blend: $crate::__routine!(BlendArgs, $blend),
            }),*],
        }
    };
    ($scores:literal $cap:literal $weights:literal $values:literal) => {
        Steps {
            scores: $crate::__routine!(BlockArgs, $scores),
            cap: $crate::__routine!(BlockArgs, $cap),
            weights: $crate::__routine!(BlockArgs, $weights),
            values: $crate::__routine!(BlockArgs, $values),
        }
    };
}
