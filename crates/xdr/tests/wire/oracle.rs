//! Makes up values one primitive at a time, and has xdr-codec encode each as it goes.
//!
//! A layout is a function that asks for primitives in the RFC's order and builds our type from
//! them by field name. So it yields a value, and bytes that our encoder had no part in.

use pacenfs_xdr::{Encode, List, ListBuilder, Opaque};
use xdr_codec::Pack;

/// What opaque values are cut from.
static POOL: [u8; 2048] = {
    let (mut pool, mut at) = ([0; 2048], 0);
    while at < pool.len() {
        pool[at] = (at * 89 + at / 256) as u8;
        at += 1;
    }
    pool
};

/// Stands in for the limit of a type that has none.
const UNLIMITED: usize = 1500;

pub type Layout<T> = fn(&mut Oracle) -> T;

pub struct Oracle {
    choices: std::vec::IntoIter<u64>,
    bytes: Vec<u8>,
}

impl Oracle {
    /// The value that `choices` select, and its encoding. Missing choices are zero.
    pub fn run<T>(choices: Vec<u64>, layout: Layout<T>) -> (T, Vec<u8>) {
        let mut oracle = Self { choices: choices.into_iter(), bytes: Vec::new() };
        (layout(&mut oracle), oracle.bytes)
    }

    fn choose(&mut self) -> u64 {
        self.choices.next().unwrap_or(0)
    }

    fn below(&mut self, bound: usize) -> usize {
        (self.choose() % bound as u64) as usize
    }

    fn pack<T: Pack<Vec<u8>>>(&mut self, value: T) -> T {
        value.pack(&mut self.bytes).expect("a Vec takes any bytes");
        value
    }

    /// Mostly short, and sometimes the limit itself.
    fn length(&mut self, limit: usize) -> usize {
        if self.below(8) == 7 { limit } else { self.below(limit.min(40) + 1) }
    }

    pub fn uint(&mut self) -> u32 {
        let value = self.choose() as u32;
        self.pack(value)
    }

    pub fn hyper(&mut self) -> u64 {
        let value = self.choose();
        self.pack(value)
    }

    pub fn bool(&mut self) -> bool {
        let value = self.below(2) == 1;
        self.pack(value)
    }

    /// `opaque[8]`.
    pub fn verifier(&mut self) -> [u8; 8] {
        let value = self.choose().to_le_bytes();
        xdr_codec::pack_opaque_array(&value, 8, &mut self.bytes).expect("a Vec takes any bytes");
        value
    }

    /// `opaque<limit>` or `string<limit>`.
    pub fn opaque<const MAX: u32>(&mut self, limit: usize) -> Opaque<'static, MAX> {
        assert_eq!(MAX as usize, limit, "our limit is not the RFC's");
        Opaque(self.bytes_up_to(limit))
    }

    /// `opaque<>` or `string<>`.
    pub fn bytes(&mut self) -> &'static [u8] {
        self.bytes_up_to(UNLIMITED)
    }

    fn bytes_up_to(&mut self, limit: usize) -> &'static [u8] {
        let value = &POOL[self.below(256)..][..self.length(limit)];
        self.pack(xdr_codec::Opaque::borrowed(value));
        value
    }

    /// `unsigned int<limit>`.
    pub fn uints(&mut self, limit: usize) -> &'static [[u8; 4]] {
        let words = &POOL.as_chunks().0[self.below(64)..][..self.length(limit)];
        self.pack(words.iter().copied().map(u32::from_be_bytes).collect::<Vec<_>>());
        words
    }

    /// An enumeration.
    pub fn one_of<T: Copy>(&mut self, values: &[(i32, T)]) -> T {
        let (number, value) = values[self.below(values.len())];
        self.pack(number);
        value
    }

    /// A discriminated union.
    pub fn switch<T>(&mut self, arms: &[(i32, Layout<T>)]) -> T {
        self.one_of(arms)(self)
    }

    /// A union on a boolean, with nothing in its false arm.
    pub fn optional<T>(&mut self, layout: Layout<T>) -> Option<T> {
        self.bool().then(|| layout(self))
    }

    /// A union with `ok` for status zero, and else `failed`, which begins with the status.
    pub fn result<T, E>(&mut self, ok: Layout<T>, failed: impl Fn(&mut Self) -> E) -> Result<T, E> {
        if self.below(3) == 2 {
            return Err(failed(self));
        }
        self.pack(0);
        Ok(ok(self))
    }

    /// A linked list of optional data.
    pub fn list<T: Encode>(&mut self, item: Layout<T>) -> List<'static, T> {
        let builder = Box::leak(Box::new(ListBuilder::default()));
        for _ in 0..self.below(4) {
            self.pack(true);
            builder.push(&item(self));
        }
        self.pack(false);
        builder.list()
    }
}
