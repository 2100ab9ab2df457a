//! Enumerations that survive values which they do not know.

/// Defines a newtype with named constants. A card may answer with any value, so it is no `enum`.
///
/// Each entry reads `NAME = value, "meaning";`.
#[macro_export]
macro_rules! open_enum {
    ($(#[$meta:meta])* pub struct $name:ident($repr:ty) {
        $($variant:ident = $value:expr, $meaning:literal;)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $repr);

        impl $name {
            $(#[doc = $meaning] pub const $variant: Self = Self($value);)*

            /// Every known value, with its name and meaning.
            pub const KNOWN: &'static [(Self, &'static str, &'static str)] =
                &[$((Self::$variant, stringify!($variant), $meaning)),*];

            /// The name, if the value is known.
            pub fn name(self) -> Option<&'static str> {
                Self::KNOWN.iter().find(|known| known.0 == self).map(|known| known.1)
            }

            /// The meaning in a few words, if the value is known.
            pub fn meaning(self) -> Option<&'static str> {
                Self::KNOWN.iter().find(|known| known.0 == self).map(|known| known.2)
            }

            /// The value with this name, in either letter case.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::KNOWN
                    .iter()
                    .find(|known| known.1.eq_ignore_ascii_case(name))
                    .map(|known| known.0)
            }
        }

        impl ::core::fmt::Display for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "{:#x}", self.0),
                }
            }
        }

        impl ::core::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                ::core::fmt::Display::fmt(self, f)
            }
        }
    };
}
