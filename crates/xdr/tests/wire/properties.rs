//! What must hold for every type, given its layout.

use std::fmt::Debug;

use pacenfs_xdr::{Decode, Encode, Error, Reader};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::oracle::{Layout, Oracle};

pub trait Wire: Encode + Decode<'static> + PartialEq + Debug {}

impl<T: Encode + Decode<'static> + PartialEq + Debug> Wire for T {}

/// The three tests of one type.
macro_rules! properties {
    ($layout:expr) => {
        #[test]
        fn agrees_with_xdr_codec_both_ways() {
            $crate::properties::agrees($layout);
        }

        #[test]
        fn is_refused_when_cut_short() {
            $crate::properties::needs_every_byte($layout);
        }

        #[test]
        fn never_panics_or_allocates_on_damaged_or_random_bytes() {
            $crate::properties::survives($layout);
        }
    };
}

/// Tests the arguments and results of each procedure, and its numbers and name.
macro_rules! procedures {
    ($program:literal, $version:literal, $($module:ident $number:literal $name:literal: $args:expr => $results:expr;)*) => {
        $(mod $module {
            use super::*;
            use pacenfs_xdr::rpc::{Arguments, Target};

            mod arguments {
                use super::*;
                properties!($args);
            }

            mod results {
                #[allow(unused_imports, reason = "void results name nothing")]
                use super::*;
                properties!($results);
            }

            /// Compiles only if these results are the ones tied to these arguments.
            fn target<A: Arguments>(_: Layout<A>, _: Layout<A::Results<'static>>) -> Target {
                Target::of::<A>()
            }

            #[test]
            fn has_the_numbers_and_name_of_the_rfc() {
                let expected =
                    Target { rpc_version: 2, program: $program, version: $version, procedure: $number };
                assert_eq!(target($args, $results), expected);
                assert_eq!(Procedure::try_from($number).map(Procedure::name), Ok($name));
            }
        })*

        #[test]
        fn has_no_other_procedure() {
            assert_eq!(Procedure::ALL.len(), [$($number),*].len());
        }
    };
}

fn check<S: Strategy>(cases: u32, inputs: S, test: impl Fn(S::Value)) {
    let rng_seed = RngSeed::Fixed(1813);
    let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        test(input);
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{error}"));
}

fn choices() -> impl Strategy<Value = Vec<u64>> {
    vec(any::<u64>(), 96)
}

/// Words that matter as lengths and discriminants, and any others.
fn word() -> impl Strategy<Value = u32> {
    prop_oneof![4 => 0..9u32, 1 => u32::MAX - 4.., 1 => Just(1 << 30), 1 => any::<u32>()]
}

pub fn agrees<T: Wire>(layout: Layout<T>) {
    check(96, choices(), |choices| {
        let (value, bytes) = Oracle::run(choices, layout);
        assert_eq!(value.to_bytes(), bytes);
        assert_eq!(value.encoded_len(), bytes.len());

        let mut reader = Reader::new([&bytes[..], b"next"].concat().leak());
        assert_eq!(reader.read(), Ok(value));
        assert_eq!(reader.rest(), b"next");
    });
}

pub fn needs_every_byte<T: Wire>(layout: Layout<T>) {
    check(16, choices(), |choices| {
        let bytes: &[u8] = Oracle::run(choices, layout).1.leak();
        for length in 0..bytes.len() {
            assert_eq!(T::from_bytes(&bytes[..length]), Err(Error::Truncated), "at {length}");
        }
    });
}

pub fn survives<T: Wire>(layout: Layout<T>) {
    check(64, (choices(), vec((any::<Index>(), word()), 0..4)), |(choices, damage)| {
        let mut bytes = Oracle::run(choices, layout).1;
        let words = bytes.as_chunks_mut().0;
        for (index, word) in damage.iter().take(words.len()) {
            *index.get_mut(words) = word.to_be_bytes();
        }
        decode_hostile::<T>(bytes.leak());
    });
    check(32, (vec(word(), 0..32), vec(any::<u8>(), 0..8)), |(words, tail)| {
        let bytes: Vec<u8> = words.into_iter().flat_map(u32::to_be_bytes).chain(tail).collect();
        decode_hostile::<T>(bytes.leak());
    });
}

/// Whatever is accepted must be a value that makes the round trip at the same length.
fn decode_hostile<T: Wire>(bytes: &'static [u8]) {
    let (mut reader, mut decoded) = (Reader::new(bytes), None);
    let allocations = allocation_counter::measure(|| {
        decoded = reader.read::<T>().ok();
        // Comparing walks the lists, which decode their items only then.
        assert_eq!(decoded, T::from_bytes(bytes).ok());
    });
    assert_eq!(allocations.count_total, 0);
    if let Some(value) = decoded {
        assert_eq!(value.encoded_len(), bytes.len() - reader.rest().len());
        assert_eq!(T::from_bytes(value.to_bytes().leak()), Ok(value));
    }
}
