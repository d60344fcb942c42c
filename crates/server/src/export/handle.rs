//! File handles. Clients keep them for ever, so the layout is fixed; docs/formats.md describes it.

use std::hash::Hasher;
use std::ops::Range;

use pacenfs_store::FileId;
use siphasher::sip::SipHasher24;
use siphasher::sip128::{self, Hasher128};

/// The version, then seven bytes that name the export.
const PREFIX: Range<usize> = 0..8;
const VOLUME: Range<usize> = 8..12;
const INODE: Range<usize> = 12..20;
const GENERATION: Range<usize> = 20..24;
const MAC: Range<usize> = 24..32;

/// U-Boot takes no other size.
pub(crate) type HandleBytes = [u8; 32];

/// The secret that signs one export's handles.
pub(crate) type Key = [u8; 16];

/// A handle's first byte, which says what file ids go with it. Linux takes a file whose id changes
/// for stale, so a mount is never given a later version than it began with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HandleVersion {
    /// A file's id is its inode number.
    InodeIds = 1,
    /// Its volume is mixed in, so that no two files of an export have the same.
    UniqueIds = 2,
}

impl HandleVersion {
    pub fn of(handle: &[u8]) -> Self {
        if handle.first() == Some(&(Self::UniqueIds as u8)) {
            Self::UniqueIds
        } else {
            Self::InodeIds
        }
    }

    pub fn file_id(self, volume: u32, inode: u64) -> u64 {
        match self {
            Self::InodeIds => inode,
            Self::UniqueIds => inode ^ u64::from(volume) << 32,
        }
    }
}

/// Names an export in its handles. It comes from the key, so the order of exports does not matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ExportId(u64);

impl ExportId {
    /// The export that a handle claims, if it has this format at all.
    pub fn claimed_by(handle: &[u8]) -> Option<Self> {
        let handle: &HandleBytes = handle.try_into().ok()?;
        let mut prefix = field(handle, PREFIX);
        let version = std::mem::replace(&mut prefix[0], HandleVersion::InodeIds as u8);
        (version == HandleVersion::of(handle) as u8).then_some(Self(u64::from_be_bytes(prefix)))
    }

    /// What stands in the place of the export, if `handle` is shaped like those of Linux's server:
    /// version 1, no authentication, one of eight kinds of file system id, and then whole words.
    pub fn if_of_linux(handle: &[u8]) -> Option<Self> {
        let prefix @ [1, 0, 0..=7, ..] = *handle.first_chunk::<8>()? else { return None };
        handle.len().is_multiple_of(4).then_some(Self(u64::from_be_bytes(prefix)))
    }

    /// What clients tell file systems apart by.
    pub fn fsid(self, volume: u32) -> u64 {
        self.0 ^ u64::from(volume)
    }
}

#[derive(Clone)]
pub(crate) struct Signer {
    mac: SipHasher24,
    export: ExportId,
}

impl Signer {
    pub fn new(key: &Key) -> Self {
        let mac = SipHasher24::new_with_key(key);
        let export = ExportId((HandleVersion::InodeIds as u64) << 56 | mac.hash(b"export id") >> 8);
        Self { mac, export }
    }

    pub fn export(&self) -> ExportId {
        self.export
    }

    /// The signer of the export that has `id`, and a store with this key.
    pub fn for_id(&self, id: &str) -> Self {
        Self::new(&self.digest(&[b"export with id", id.as_bytes()]))
    }

    pub fn sign(&self, id: FileId) -> HandleBytes {
        self.sign_as(HandleVersion::InodeIds, id)
    }

    pub fn sign_as(&self, version: HandleVersion, id: FileId) -> HandleBytes {
        let mut handle = HandleBytes::default();
        handle[PREFIX].copy_from_slice(&self.export.0.to_be_bytes());
        handle[0] = version as u8;
        handle[VOLUME].copy_from_slice(&id.volume.to_be_bytes());
        handle[INODE].copy_from_slice(&id.inode.to_be_bytes());
        handle[GENERATION].copy_from_slice(&id.generation.to_be_bytes());
        let mac = self.mac.hash(&handle[..MAC.start]);
        handle[MAC].copy_from_slice(&mac.to_be_bytes());
        handle
    }

    /// A hash of `parts` that only holders of the key can make. Hashes are stored, so it must not
    /// change. SipHash's wide form starts from another state, so none gives a handle's MAC away.
    pub fn digest(&self, parts: &[&[u8]]) -> [u8; 16] {
        let mut hasher = sip128::SipHasher24::new_with_key(&self.mac.key());
        for part in parts {
            hasher.write(&(part.len() as u64).to_be_bytes());
            hasher.write(part);
        }
        hasher.finish128().as_bytes()
    }

    /// The file that `handle` names, if this key signed it.
    pub fn verify(&self, handle: &[u8]) -> Option<FileId> {
        let handle: &HandleBytes = handle.try_into().ok()?;
        // Compared as one word, so the time taken says nothing of how near a guess was.
        let is_signed =
            self.mac.hash(&handle[..MAC.start]) == u64::from_be_bytes(field(handle, MAC));
        claimed_file(handle).filter(|_| is_signed)
    }
}

/// The file that a handle claims, signed or not.
pub(crate) fn claimed_file(handle: &[u8]) -> Option<FileId> {
    let handle: &HandleBytes = handle.try_into().ok()?;
    Some(FileId {
        volume: u32::from_be_bytes(field(handle, VOLUME)),
        inode: u64::from_be_bytes(field(handle, INODE)),
        generation: u32::from_be_bytes(field(handle, GENERATION)),
    })
}

fn field<const N: usize>(handle: &HandleBytes, range: Range<usize>) -> [u8; N] {
    std::array::from_fn(|index| handle[range.start + index])
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = *b"0123456789abcdef";
    const FILE: FileId =
        FileId { volume: 0x0102_0304, inode: 0x1112_1314_1516_1718, generation: 0x2122_2324 };

    #[test]
    fn a_version_1_handle_keeps_its_bytes() {
        let stored = "01031e4999554292010203041112131415161718212223249ee42709ce883da0";
        let signer = Signer::new(&KEY);
        let handle = signer.sign(FILE);
        assert_eq!(handle.map(|byte| format!("{byte:02x}")).concat(), stored);
        assert_eq!(signer.verify(&handle), Some(FILE));
        assert_eq!(ExportId::claimed_by(&handle), Some(signer.export()));
    }

    #[test]
    fn an_export_with_an_id_keeps_its_handles() {
        let handle = Signer::new(&KEY).for_id("reader").sign(FILE);
        assert_eq!(
            hex::encode(handle),
            "013cd24bc9f853cc01020304111213141516171821222324284cfb500d28a06c"
        );
    }

    #[test]
    fn a_version_2_handle_keeps_its_bytes_and_its_file_id() {
        let stored = "02031e499955429201020304111213141516171821222324aad4ee5a30d34609";
        let signer = Signer::new(&KEY);
        let handle = signer.sign_as(HandleVersion::UniqueIds, FILE);
        assert_eq!(hex::encode(handle), stored);
        assert_eq!(signer.verify(&handle), Some(FILE));
        assert_eq!(ExportId::claimed_by(&handle), Some(signer.export()));
        let file_id = |handle: &[u8]| HandleVersion::of(handle).file_id(FILE.volume, FILE.inode);
        assert_eq!(
            [file_id(&handle), file_id(&signer.sign(FILE))],
            [0x1010_1010_1516_1718, FILE.inode]
        );
    }

    #[test]
    fn every_bit_is_signed() {
        let signer = Signer::new(&KEY);
        for bit in 0..256 {
            let mut handle = signer.sign(FILE);
            handle[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(signer.verify(&handle), None, "bit {bit}");
        }
    }

    #[test]
    fn another_key_or_length_is_refused() {
        let handle = Signer::new(&KEY).sign(FILE);
        assert_eq!(Signer::new(&[0; 16]).verify(&handle), None);
        assert_eq!(Signer::new(&KEY).verify(&handle[..28]), None);
        assert_eq!(ExportId::claimed_by(&[handle.as_slice(), &[0; 4]].concat()), None);
    }
}
