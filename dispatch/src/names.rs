//! The spelling of values in manifests and messages.

/// Declares an enum whose variants have names, with `ALL`, `name` and `Display`.
macro_rules! named_enum {
    (
        $(#[$attribute:meta])*
        pub enum $enum:ident { $($(#[$own:meta])* $variant:ident = $name:literal,)* }
    ) => {
        $(#[$attribute])*
        pub enum $enum { $($(#[$own])* $variant,)* }

        impl $enum {
            /// Every one, in order.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name, as a manifest or `tuning.toml` writes it.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl core::fmt::Display for $enum {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

pub(crate) use named_enum;
