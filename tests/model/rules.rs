//! What each call must do to the model: POSIX, with the exceptions that an NFS server makes.
//!
//! A call may have several things wrong with it. All are collected, and the server may name any.

use pacenfs::store::Caller;
use pacenfs_xdr::nfs::{FileType, SetAttr, SetTime, Status, access};

use crate::request::{Action, Answer, Entry, FileNo, LINK_TARGET, New, Request, data};
use crate::tree::{File, Modified, Tree};

const READ: u32 = 4;
const WRITE: u32 = 2;
const EXECUTE: u32 = 1;
const STICKY: u32 = 0o1000;
const SET_GID: u32 = 0o2000;
const SET_IDS: u32 = 0o6000;

/// The answer, or the errors that would be right.
pub type Expected = Result<Answer, Vec<Status>>;

/// One call.
pub struct Rules<'a> {
    tree: &'a mut Tree,
    request: &'a Request,
    user: Caller,
    /// The server acts as `user` for everyone.
    is_single_user: bool,
    faults: Vec<Status>,
}

impl<'a> Rules<'a> {
    pub fn new(tree: &'a mut Tree, request: &'a Request, only_user: Option<&Caller>) -> Self {
        let claimed = request.user;
        let claimed = Caller::new(claimed.uid, claimed.gid).with_groups(claimed.groups.to_vec());
        let user = only_user.cloned().unwrap_or(claimed);
        Self { tree, request, user, is_single_user: only_user.is_some(), faults: Vec::new() }
    }

    /// A local store refuses these links or not, as `fs.protected_hardlinks` says.
    pub fn is_up_to_the_host(&self) -> bool {
        let file = &self.tree[self.request.file];
        let is_plain = file.kind == FileType::Regular && file.mode & SET_IDS == 0;
        let is_safe = self.controls(file) || is_plain && self.may(file, READ | WRITE);
        matches!(self.request.action, Action::Link) && !is_safe
    }

    pub fn apply(mut self) -> Expected {
        let Request { file, name, to, .. } = self.request;
        let (file, name) = (*file, &name[..]);
        let exists = self.tree.exists(file) && to.iter().all(|to| self.tree.exists(to.dir));
        self.require(exists, Status::Stale);
        self.check()?;
        match self.request.action {
            Action::GetAttr => Ok(Answer::Done),
            Action::Access => Ok(self.access(file)),
            Action::Lookup => self.look_up(file, name),
            Action::List { is_plus } => self.list(file, is_plus),
            Action::ReadLink => {
                self.require(self.tree[file].kind == FileType::Symlink, Status::Inval);
                self.check().map(|()| Answer::Data { bytes: LINK_TARGET.into(), eof: true })
            }
            Action::Read { offset, count } => self.read(file, offset, count),
            Action::Write { offset, count, .. } => self.write(file, offset, &data(offset, count)),
            Action::Commit => {
                self.require_regular(file);
                self.check().map(|()| Answer::Done)
            }
            Action::SetAttr { attr, has_old_guard } => {
                self.require(!has_old_guard, Status::NotSync);
                self.set_attributes(file, attr)
            }
            Action::Create(new, attr) => self.create(file, name, new, attr),
            Action::Remove => self.remove(file, name, false),
            Action::RmDir => self.remove(file, name, true),
            Action::Rename => self.rename(file, name, self.request.to()),
            Action::Link => self.link(file, self.request.to()),
        }
    }

    fn access(&self, file: FileNo) -> Answer {
        let file = &self.tree[file];
        let when = |needed, bits| if self.may(file, needed) { bits } else { 0 };
        let change = access::MODIFY | access::EXTEND;
        let rest = if file.is_dir() {
            when(EXECUTE, access::LOOKUP) | when(WRITE | EXECUTE, change | access::DELETE)
        } else {
            when(EXECUTE, access::EXECUTE) | when(WRITE, change)
        };
        Answer::Access(when(READ, access::READ) | rest)
    }

    fn look_up(&mut self, dir: FileNo, name: &[u8]) -> Expected {
        self.require_dir(dir, EXECUTE);
        let found = match name {
            b"." => dir,
            b".." => self.tree.parent(dir),
            _ => self.existing(dir, name)?,
        };
        self.check().map(|()| Answer::File(found))
    }

    fn list(&mut self, dir: FileNo, is_plus: bool) -> Expected {
        self.require_dir(dir, READ);
        self.check()?;
        let mut entries = self.tree[dir].entries.clone();
        entries.extend([(b".".into(), dir), (b"..".into(), self.tree.parent(dir))]);
        let has_handles = is_plus && self.may(&self.tree[dir], EXECUTE);
        Ok(Answer::Entries(entries.into_iter().collect(), has_handles))
    }

    fn read(&mut self, file: FileNo, offset: usize, count: usize) -> Expected {
        self.require_regular(file);
        self.require_open(file, &[READ, EXECUTE]);
        self.check()?;
        let data = &self.tree[file].data;
        let bytes = data.iter().copied().skip(offset).take(count).collect();
        Ok(Answer::Data { bytes, eof: offset + count >= data.len() })
    }

    fn write(&mut self, file: FileNo, offset: usize, bytes: &[u8]) -> Expected {
        self.require_regular(file);
        self.require_open(file, &[WRITE]);
        self.check()?;
        if !bytes.is_empty() {
            let end = offset + bytes.len();
            self.resize(file, self.tree[file].data.len().max(end));
            self.tree[file].data[offset..end].copy_from_slice(bytes);
        }
        Ok(Answer::Done)
    }

    /// What any change of a file's data does.
    fn resize(&mut self, file: FileNo, size: usize) {
        let file = &mut self.tree[file];
        file.data.resize(size, 0);
        file.touch();
        if !self.user.is_root() {
            file.mode &= !SET_IDS;
        }
    }

    fn set_attributes(&mut self, number: FileNo, attr: SetAttr) -> Expected {
        let (file, is_root) = (&self.tree[number], self.user.is_root());
        let controls = self.controls(file);
        let uid = attr.uid.filter(|&uid| is_root || controls && uid == file.uid);
        let is_own_group = |gid| gid == file.gid || self.user.is_in_group(gid);
        let gid = attr.gid.filter(|&gid| is_root || controls && is_own_group(gid));
        // A server that cannot give a file away says that it did.
        self.require((uid, gid) == (attr.uid, attr.gid) || self.is_single_user, Status::Perm);
        let times = [attr.atime, attr.mtime];
        let has_exact_time = times.iter().any(|time| matches!(time, SetTime::Client { .. }));
        self.require(controls || attr.mode.is_none() && !has_exact_time, Status::Perm);
        if attr.size.is_some() {
            self.require_regular(number);
        }
        if attr.size.is_some() || times.contains(&SetTime::Server) {
            self.require_open(number, &[WRITE]);
        }
        self.check()?;

        attr.size.into_iter().for_each(|size| self.resize(number, size as usize));
        let file = &mut self.tree[number];
        if uid.or(gid).is_some() && !file.is_dir() {
            file.mode &= !SET_IDS;
        }
        (file.uid, file.gid) = (uid.unwrap_or(file.uid), gid.unwrap_or(file.gid));
        if let Some(mode) = attr.mode.filter(|_| file.kind != FileType::Symlink) {
            file.mode = limit_set_gid(&self.user, mode, file.gid);
        }
        set_times(file, attr);
        Ok(Answer::Done)
    }

    fn create(&mut self, dir: FileNo, name: &[u8], new: New, attr: SetAttr) -> Expected {
        self.require_dir(dir, EXECUTE);
        let is_regular = |&file: &FileNo| self.tree[file].kind == FileType::Regular;
        match (self.tree.child(dir, name).filter(is_regular), new) {
            (Some(file), New::Unchecked) => return self.reopen(file, attr.size),
            (Some(file), New::Exclusive(byte)) if self.tree[file].verifier == Some(byte) => {
                return self.reopen(file, None);
            }
            _ => self.require_free(dir, name),
        }
        self.check()?;
        let file = self.new_file(&self.tree[dir], new, attr);
        let file = self.tree.add(file);
        self.tree.link(dir, name, file);
        Ok(Answer::File(file))
    }

    /// To truncate by name is to open the file, so its mode binds the owner too.
    fn reopen(&mut self, file: FileNo, size: Option<u64>) -> Expected {
        if size.is_some_and(|size| size != self.tree[file].data.len() as u64) {
            let may_write = self.stands_in_for_root() || self.may(&self.tree[file], WRITE);
            self.require(may_write, Status::Access);
        }
        self.set_attributes(file, SetAttr { size, ..SetAttr::default() })?;
        Ok(Answer::File(file))
    }

    fn new_file(&self, dir: &File, new: New, attr: SetAttr) -> File {
        let (user, inherits) = (&self.user, dir.mode & SET_GID != 0);
        let attr = match new {
            New::Exclusive(_) => support::mode(0o600),
            _ => attr,
        };
        let uid = attr.uid.filter(|_| user.is_root()).unwrap_or(user.uid);
        let gid = attr.gid.filter(|&gid| user.is_root() || user.is_in_group(gid));
        let gid = gid.unwrap_or(if inherits { dir.gid } else { user.gid });
        let kind = match new {
            New::Unchecked | New::Guarded | New::Exclusive(_) => FileType::Regular,
            New::Directory => FileType::Directory,
            New::Symlink => FileType::Symlink,
            New::Fifo => FileType::Fifo,
            New::Socket => FileType::Socket,
        };
        let (mode, data) = match kind {
            FileType::Directory => (attr.mode.unwrap_or(0o755) | dir.mode & SET_GID, Vec::new()),
            FileType::Symlink => (0o777, LINK_TARGET.into()),
            _ => {
                let size = attr.size.filter(|_| kind == FileType::Regular).unwrap_or(0);
                (limit_set_gid(user, attr.mode.unwrap_or(0o644), gid), vec![0; size as usize])
            }
        };
        let mut file = File { data, ..File::new(kind, mode, uid, gid) };
        set_times(&mut file, attr);
        if let New::Exclusive(byte) = new {
            (file.modified, file.verifier) = (Modified::Unknown, Some(byte));
        }
        file
    }

    fn remove(&mut self, dir: FileNo, name: &[u8], wants_dir: bool) -> Expected {
        self.require_dir(dir, WRITE | EXECUTE);
        let file = self.existing(dir, name)?;
        self.require_owner_if_sticky(dir, file);
        self.require_removable(file, wants_dir);
        self.check()?;
        self.tree.unlink(dir, name);
        Ok(Answer::Done)
    }

    fn rename(&mut self, dir: FileNo, name: &[u8], to: &Entry) -> Expected {
        self.require_dir(dir, WRITE | EXECUTE);
        self.require_dir(to.dir, WRITE | EXECUTE);
        self.require_valid(&to.name);
        let (file, replaced) = (self.existing(dir, name)?, self.tree.child(to.dir, &to.name));
        let is_dir = self.tree[file].is_dir();
        self.require_owner_if_sticky(dir, file);
        if let Some(replaced) = replaced {
            self.require_owner_if_sticky(to.dir, replaced);
        }
        if let Some(replaced) = replaced.filter(|&replaced| replaced != file) {
            self.require_removable(replaced, is_dir);
        }
        if is_dir && dir != to.dir {
            self.require(self.may(&self.tree[file], WRITE), Status::Access);
            self.require(!self.tree.is_within(to.dir, file), Status::Inval);
        }
        self.check()?;
        if replaced != Some(file) {
            self.tree.unlink(dir, name);
            self.tree.link(to.dir, &to.name, file);
        }
        Ok(Answer::Done)
    }

    fn link(&mut self, file: FileNo, to: &Entry) -> Expected {
        self.require(!self.tree[file].is_dir(), Status::IsDir);
        self.require_free(to.dir, &to.name);
        self.check()?;
        self.tree.link(to.dir, &to.name, file);
        Ok(Answer::Done)
    }

    fn controls(&self, file: &File) -> bool {
        self.user.is_root() || self.user.uid == file.uid
    }

    fn stands_in_for_root(&self) -> bool {
        self.is_single_user && self.request.user.uid == 0
    }

    fn may(&self, file: &File, needed: u32) -> bool {
        let granted = if file.is_dir() && (self.user.is_root() || self.stands_in_for_root()) {
            READ | WRITE | EXECUTE
        } else if self.user.is_root() {
            READ | WRITE | u32::from(file.mode & 0o111 != 0)
        } else if self.user.uid == file.uid {
            file.mode >> 6
        } else if self.user.is_in_group(file.gid) {
            file.mode >> 3
        } else {
            file.mode
        };
        granted & needed == needed
    }

    fn require(&mut self, holds: bool, otherwise: Status) {
        self.faults.extend((!holds).then_some(otherwise));
    }

    fn check(&self) -> Result<(), Vec<Status>> {
        if self.faults.is_empty() { Ok(()) } else { Err(self.faults.clone()) }
    }

    /// The owner may have opened the file before its mode changed, and so is always let in.
    fn require_open(&mut self, file: FileNo, any_of: &[u32]) {
        let file = &self.tree[file];
        let is_allowed = self.controls(file) || any_of.iter().any(|&bit| self.may(file, bit));
        self.require(is_allowed, Status::Access);
    }

    fn require_regular(&mut self, file: FileNo) {
        let fault = if self.tree[file].is_dir() { Status::IsDir } else { Status::Inval };
        self.require(self.tree[file].kind == FileType::Regular, fault);
    }

    fn require_dir(&mut self, dir: FileNo, needed: u32) {
        self.require(self.tree[dir].is_dir(), Status::NotDir);
        self.require(self.may(&self.tree[dir], needed), Status::Access);
    }

    fn require_valid(&mut self, name: &[u8]) {
        let is_odd =
            matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.contains(&0);
        self.require(!is_odd, Status::Inval);
        self.require(name.len() <= 255, Status::NameTooLong);
    }

    fn require_free(&mut self, dir: FileNo, name: &[u8]) {
        self.require_dir(dir, WRITE | EXECUTE);
        self.require_valid(name);
        let is_taken = matches!(name, b"." | b"..") || self.tree.child(dir, name).is_some();
        self.require(!is_taken, Status::Exist);
    }

    fn existing(&mut self, dir: FileNo, name: &[u8]) -> Result<FileNo, Vec<Status>> {
        self.require_valid(name);
        self.tree.child(dir, name).ok_or_else(|| [&self.faults[..], &[Status::NoEnt]].concat())
    }

    fn require_owner_if_sticky(&mut self, dir: FileNo, file: FileNo) {
        let (dir, file) = (&self.tree[dir], &self.tree[file]);
        let is_allowed = dir.mode & STICKY == 0 || self.controls(dir) || self.controls(file);
        self.require(is_allowed, Status::Perm);
    }

    fn require_removable(&mut self, file: FileNo, wants_dir: bool) {
        let fault = if wants_dir { Status::NotDir } else { Status::IsDir };
        self.require(self.tree[file].is_dir() == wants_dir, fault);
        self.require(self.tree[file].entries.is_empty(), Status::NotEmpty);
    }
}

fn limit_set_gid(user: &Caller, mode: u32, gid: u32) -> u32 {
    if user.is_root() || user.is_in_group(gid) { mode } else { mode & !SET_GID }
}

fn set_times(file: &mut File, attr: SetAttr) {
    match attr.mtime {
        SetTime::Keep => {}
        SetTime::Server => file.modified = Modified::Lately,
        SetTime::Client { time } => file.modified = Modified::At(time),
    }
    if [attr.atime, attr.mtime] != [SetTime::Keep; 2] {
        file.verifier = None;
    }
}
