//! Files of the scratch folder, and parts of them.

/// A file of the scratch folder. Its name is this number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileIndex(pub u32);

impl FileIndex {
    pub(crate) fn name(self) -> [u8; 8] {
        std::array::from_fn(|place| b"0123456789abcdef"[(self.0 >> (28 - 4 * place)) as usize % 16])
    }
}

/// Some bytes of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub file: FileIndex,
    pub offset: u64,
    pub count: u32,
}
