//! What a derive would write, in a crate that has no dependencies, and what a `const fn` lacks.

/// Declares an enum whose variants have names, with `ALL`, `name` and `Display`.
#[doc(hidden)]
#[macro_export]
macro_rules! named_enum {
    (
        $(#[$attribute:meta])*
        $visibility:vis enum $enum:ident { $($(#[$own:meta])* $variant:ident = $name:literal,)* }
    ) => {
        $(#[$attribute])*
        $visibility enum $enum { $($(#[$own])* $variant,)* }

        impl $enum {
            /// Every one, in order.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name, as manifests and messages spell it.
            // Each inlined copy would bring its own table, with a relocation for each name.
            #[inline(never)]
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

/// Declares an enum of errors, with its `Display`. After each variant come the arguments of its
/// `write!`, which can name its fields.
#[doc(hidden)]
#[macro_export]
macro_rules! error_enum {
    (
        $(#[$attribute:meta])*
        pub enum $enum:ident {$(
            $(#[$own:meta])*
            $variant:ident
            $(($value:ident: $value_type:ty))?
            $({ $($(#[$doc:meta])* $field:ident: $type:ty,)* })?
            => ($($message:tt)*),
        )*}
    ) => {
        $(#[$attribute])*
        pub enum $enum {
            $($(#[$own])* $variant $(($value_type))? $({ $($(#[$doc])* $field: $type),* })?,)*
        }

        impl core::fmt::Display for $enum {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self {
                    $(Self::$variant $(($value))? $({ $($field),* })? => write!(f, $($message)*),)*
                }
            }
        }
    };
}

/// Public `const fn`s that each return a field, given the path to it.
macro_rules! getters {
    ($($(#[$attribute:meta])* fn $name:ident -> $type:ty = $($field:ident).+;)*) => {$(
        $(#[$attribute])*
        pub const fn $name(&self) -> $type {
            self.$($field).+
        }
    )*};
}

/// Public `const fn`s that each give the same value with one field changed.
macro_rules! setters {
    ($($(#[$attribute:meta])* fn $name:ident($value:ident: $type:ty) => $($field:ident).+;)*) => {$(
        $(#[$attribute])*
        pub const fn $name(mut self, $value: $type) -> Self {
            self.$($field).+ = $value;
            self
        }
    )*};
}

/// `for` over a slice, for a `const fn`.
macro_rules! const_for {
    ($item:pat, $slice:expr, $body:block) => {
        let mut rest: &[_] = $slice;
        while let [first, others @ ..] = rest {
            rest = others;
            let $item = first;
            $body
        }
    };
}

/// The same for a slice of known length, where unrolling would cost more in code than it gains in time.
macro_rules! rolled_for {
    ($item:pat, $slice:expr, $body:block) => {
        const_for!($item, core::hint::black_box::<&[_]>($slice), $body);
    };
}

/// `?` for a `const fn`.
#[doc(hidden)]
#[macro_export]
macro_rules! const_try {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(error) => return Err(error),
        }
    };
}
