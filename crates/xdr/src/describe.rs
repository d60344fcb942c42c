//! Macros that turn one description of a type into the type, its encoder and its decoder.

/// `Decode` for a type that has a lifetime parameter, or for one that has none.
macro_rules! impl_decode {
    ($name:ident, |$reader:ident| $body:expr) => {
        impl $crate::Decode<'_> for $name {
            #[inline]
            fn decode($reader: &mut $crate::Reader<'_>) -> Result<Self, $crate::Error> {
                $body
            }
        }
    };
    ($name:ident<$lt:lifetime>, |$reader:ident| $body:expr) => {
        impl<$lt> $crate::Decode<$lt> for $name<$lt> {
            #[inline]
            fn decode($reader: &mut $crate::Reader<$lt>) -> Result<Self, $crate::Error> {
                $body
            }
        }
    };
}

/// Structures: their fields, in order.
macro_rules! structs {
    ($(
        $(#[$meta:meta])*
        $name:ident $(<$lt:lifetime>)? { $($(#[$field_meta:meta])* $field:ident: $ty:ty),* $(,)? }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "the RFC describes each field")]
        pub struct $name $(<$lt>)? { $($(#[$field_meta])* pub $field: $ty),* }

        impl $(<$lt>)? $crate::Encode for $name $(<$lt>)? {
            #[inline]
            fn encode(&self, _sink: &mut impl $crate::Sink) {
                $($crate::Encode::encode(&self.$field, _sink);)*
            }
        }

        impl_decode!($name $(<$lt>)?, |_reader| Ok(Self { $($field: _reader.read()?),* }));
    )*};
}

/// Numbers with a type of their own.
macro_rules! newtypes {
    ($($(#[$meta:meta])* $name:ident($ty:ty);)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub $ty);

        impl $crate::Encode for $name {
            #[inline]
            fn encode(&self, sink: &mut impl $crate::Sink) {
                $crate::Encode::encode(&self.0, sink);
            }
        }

        impl_decode!($name, |reader| reader.read().map(Self));
    )*};
}

/// Enumerations: one word.
macro_rules! enums {
    ($($(#[$meta:meta])* $name:ident { $($variant:ident = $value:literal),* $(,)? })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[allow(missing_docs, reason = "the RFC describes each value")]
        pub enum $name { $($variant = $value),* }

        impl $name {
            /// Every value, in ascending order.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl TryFrom<u32> for $name {
            type Error = $crate::Error;

            #[inline]
            fn try_from(value: u32) -> Result<Self, $crate::Error> {
                match value {
                    $($value => Ok(Self::$variant),)*
                    _ => Err($crate::Error::UnknownValue { of: stringify!($name), value }),
                }
            }
        }

        impl $crate::Encode for $name {
            #[inline]
            fn encode(&self, sink: &mut impl $crate::Sink) {
                $crate::Encode::encode(&(*self as u32), sink);
            }
        }

        impl_decode!($name, |reader| reader.read::<u32>()?.try_into());
    )*};
}

/// Unions: a word, then the fields of the arm that it selects.
macro_rules! unions {
    ($(
        $(#[$meta:meta])*
        $name:ident $(<$lt:lifetime>)? {
            $($(#[$arm_meta:meta])* $value:literal => $arm:ident $({ $($field:ident: $ty:ty),* })?),* $(,)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "the RFC describes each arm")]
        pub enum $name $(<$lt>)? { $($(#[$arm_meta])* $arm $({ $($field: $ty),* })?),* }

        impl $(<$lt>)? $crate::Encode for $name $(<$lt>)? {
            #[inline]
            fn encode(&self, sink: &mut impl $crate::Sink) {
                match self {$(
                    Self::$arm $({ $($field),* })? => {
                        <u32 as $crate::Encode>::encode(&$value, sink);
                        $($($crate::Encode::encode($field, sink);)*)?
                    }
                )*}
            }
        }

        impl_decode!($name $(<$lt>)?, |reader| match reader.read::<u32>()? {
            $($value => Ok(Self::$arm $({ $($field: reader.read()?),* })?),)*
            value => Err($crate::Error::UnknownValue { of: stringify!($name), value }),
        });
    )*};
}

/// A program's procedures: each one's number, name, arguments and results.
macro_rules! procedures {
    ($(#[$meta:meta])* $($number:literal $variant:ident $label:literal: $args:ty => $results:ty;)*) => {
        enums! {
            /// The procedures of this program.
            $(#[$meta])*
            Procedure { $($variant = $number),* }
        }

        impl Procedure {
            /// The name that the RFC gives it, without the program's prefix.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $label),* }
            }
        }

        $(impl $crate::rpc::Arguments for $args {
            const PROGRAM: u32 = PROGRAM;
            const VERSION: u32 = VERSION;
            const PROCEDURE: u32 = $number;
            type Results<'r> = $results;
        })*
    };
}
