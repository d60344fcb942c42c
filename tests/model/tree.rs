//! The model's files.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use pacenfs_xdr::nfs::{FileType, Time};

use crate::request::{Entry, FileNo, ROOT};

pub struct File {
    pub kind: FileType,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// The contents, or a link's target.
    pub data: Vec<u8>,
    pub entries: BTreeMap<Vec<u8>, FileNo>,
    pub modified: Modified,
    /// That of an exclusive create, until the times that hold it change.
    pub verifier: Option<u8>,
}

#[derive(Clone, Copy, Debug)]
pub enum Modified {
    At(Time),
    /// By the server's clock.
    Lately,
    /// The time holds a verifier.
    Unknown,
}

impl File {
    pub fn new(kind: FileType, mode: u32, uid: u32, gid: u32) -> Self {
        let (data, entries) = Default::default();
        Self { kind, mode, uid, gid, data, entries, modified: Modified::Lately, verifier: None }
    }

    pub fn is_dir(&self) -> bool {
        self.kind == FileType::Directory
    }

    pub fn touch(&mut self) {
        (self.modified, self.verifier) = (Modified::Lately, None);
    }
}

/// Every file that there ever was. Link counts and parents are worked out from the names.
pub struct Tree(Vec<File>);

impl Tree {
    /// With a root like `/tmp`.
    pub fn new(uid: u32, gid: u32) -> Self {
        Self(vec![File::new(FileType::Directory, 0o1777, uid, gid)])
    }

    pub fn numbers(&self) -> impl Iterator<Item = FileNo> + use<> {
        (0..self.0.len()).map(FileNo)
    }

    pub fn entries(&self) -> impl Iterator<Item = (Entry, FileNo)> {
        self.numbers().flat_map(move |dir| {
            let entries = self[dir].entries.iter();
            entries.map(move |(name, &file)| (Entry { dir, name: name.clone() }, file))
        })
    }

    pub fn links(&self, file: FileNo) -> usize {
        self.0.iter().flat_map(|dir| dir.entries.values()).filter(|&&named| named == file).count()
    }

    pub fn exists(&self, file: FileNo) -> bool {
        file == ROOT || self.links(file) > 0
    }

    /// The root is its own parent.
    pub fn parent(&self, dir: FileNo) -> FileNo {
        self.entries().find(|&(_, file)| file == dir).map_or(ROOT, |(entry, _)| entry.dir)
    }

    pub fn is_within(&self, dir: FileNo, ancestor: FileNo) -> bool {
        dir == ancestor || dir != ROOT && self.is_within(self.parent(dir), ancestor)
    }

    pub fn child(&self, dir: FileNo, name: &[u8]) -> Option<FileNo> {
        self[dir].entries.get(name).copied()
    }

    pub fn add(&mut self, file: File) -> FileNo {
        self.0.push(file);
        FileNo(self.0.len() - 1)
    }

    pub fn link(&mut self, dir: FileNo, name: &[u8], file: FileNo) {
        self[dir].entries.insert(name.into(), file);
        self[dir].touch();
    }

    pub fn unlink(&mut self, dir: FileNo, name: &[u8]) {
        self[dir].entries.remove(name);
        self[dir].touch();
    }
}

impl Index<FileNo> for Tree {
    type Output = File;

    fn index(&self, FileNo(number): FileNo) -> &File {
        &self.0[number]
    }
}

impl IndexMut<FileNo> for Tree {
    fn index_mut(&mut self, FileNo(number): FileNo) -> &mut File {
        &mut self.0[number]
    }
}
