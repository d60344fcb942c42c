//! Puts requests to one server, and checks the attributes in its replies against the model.

use pacenfs_xdr::nfs::*;
use support::{Call, EXPORT, Fh, Listed, Reply, User};

use crate::request::{Action, Answer, FileNo, LINK_TARGET, New, Request, data};
use crate::site::{Kind, Site};
use crate::tree::{Modified, Tree};

/// Holds the entry with the longest name, and few others.
const PAGE_BYTES: u32 = 560;
/// Later than any time that a request gives, and earlier than the server's clock.
const LATELY: u32 = 1_000_000_000;

pub struct Probe {
    pub kind: Kind,
    site: Site,
    /// The handle and the file id of each file, by its number.
    files: Vec<(Fh, u64)>,
    /// Each change that was asked for, with its reply if this server has cached one.
    changes: Vec<(Call, Option<Reply>)>,
    verifier: Option<Verifier>,
    earlier_verifiers: Vec<Verifier>,
}

impl Probe {
    pub fn new(kind: Kind, site: Site) -> Self {
        let root = site.client().mount(EXPORT).unwrap();
        let files = vec![(root, site.client().getattr(root).unwrap().fileid)];
        let (changes, verifier, earlier_verifiers) = Default::default();
        Self { kind, site, files, changes, verifier, earlier_verifiers }
    }

    pub fn restart(&mut self, is_orderly: bool) {
        self.site.restart(is_orderly);
        self.changes.iter_mut().for_each(|(_, reply)| *reply = None);
        self.earlier_verifiers.extend(self.verifier.take());
    }

    /// `tree` is as it must be after the call.
    pub fn ask(&mut self, request: &Request, tree: &Tree) -> Result<Answer, Status> {
        if let Action::List { is_plus } = request.action {
            return self.list(request, is_plus, tree);
        }
        let call = self.encode(request, Cookie(0));
        let reply = self.site.client().exchange(&call);
        if request.is_change() {
            self.changes.push((call, Some(reply.clone())));
        }
        self.read(request, &reply, tree)
    }

    /// Sends a change that this server has answered.
    pub fn resend(&self, change: usize) {
        let (call, first) = &self.changes[change];
        let reply = self.site.client().exchange(call);
        assert_eq!(Some(&reply), first.as_ref(), "{:?}: a resend got another reply", self.kind);
    }

    /// Sends a change from before a restart, which runs again.
    pub fn rerun(
        &mut self,
        change: usize,
        request: &Request,
        tree: &Tree,
    ) -> Result<Answer, Status> {
        let reply = self.site.client().exchange(&self.changes[change].0);
        self.changes[change].1 = Some(reply.clone());
        self.read(request, &reply, tree)
    }

    fn encode(&self, request: &Request, cookie: Cookie) -> Call {
        let user = &User::with_groups(request.user.uid, request.user.gid, request.user.groups);
        let handle = &self.files[request.file.0].0;
        let (object, at, verifier) = (handle.arg(), handle.at(&request.name), [0; 8]);
        let to = || self.files[request.to().dir.0].0.at(&request.to().name);
        let create = |how| Call::new(user, &CreateArgs { at, how });
        let node = |what| Call::new(user, &MkNodArgs { at, what });
        match request.action {
            Action::GetAttr => Call::new(user, &GetAttrArgs { object }),
            Action::SetAttr { attr, has_old_guard } => {
                let guard = has_old_guard.then(Time::default);
                Call::new(user, &SetAttrArgs { object, attr, guard })
            }
            Action::Access => Call::new(user, &AccessArgs { object, access: u32::MAX }),
            Action::Lookup => Call::new(user, &LookupArgs { what: at }),
            Action::ReadLink => Call::new(user, &ReadLinkArgs { link: object }),
            Action::Read { offset, count } => {
                let (offset, count) = (offset as u64, count as u32);
                Call::new(user, &ReadArgs { file: object, offset, count })
            }
            Action::Write { offset, count, stable } => {
                Call::new(user, &handle.write(offset as u64, &data(offset, count), stable))
            }
            Action::Commit => Call::new(user, &CommitArgs { file: object, offset: 0, count: 0 }),
            Action::List { is_plus: false } => {
                Call::new(user, &ReadDirArgs { dir: object, cookie, verifier, count: PAGE_BYTES })
            }
            Action::List { is_plus: true } => {
                let (dir, dir_count, max_count) = (object, PAGE_BYTES, PAGE_BYTES);
                Call::new(user, &ReadDirPlusArgs { dir, cookie, verifier, dir_count, max_count })
            }
            Action::Create(new, attr) => match new {
                New::Unchecked => create(CreateHow::Unchecked { attr }),
                New::Guarded => create(CreateHow::Guarded { attr }),
                New::Exclusive(byte) => create(CreateHow::Exclusive { verifier: [byte; 8] }),
                New::Directory => Call::new(user, &MkDirArgs { at, attr }),
                New::Symlink => Call::new(user, &SymlinkArgs { at, attr, target: LINK_TARGET }),
                New::Fifo => node(Node::Fifo { attr }),
                New::Socket => node(Node::Socket { attr }),
            },
            Action::Remove => Call::new(user, &RemoveArgs { what: at }),
            Action::RmDir => Call::new(user, &RmDirArgs { what: at }),
            Action::Rename => Call::new(user, &RenameArgs { from: at, to: to() }),
            Action::Link => Call::new(user, &LinkArgs { file: object, at: to() }),
        }
    }

    fn read(&mut self, request: &Request, reply: &Reply, tree: &Tree) -> Result<Answer, Status> {
        macro_rules! results {
            ($arguments:ident) => {
                reply.results::<$arguments<'_>>().map_err(|failure| failure.status)?
            };
        }
        let (answer, attr) = match request.action {
            Action::GetAttr => (Answer::Done, Some(results!(GetAttrArgs))),
            Action::SetAttr { .. } => (Answer::Done, results!(SetAttrArgs).after),
            Action::Remove | Action::RmDir => (Answer::Done, results!(RemoveArgs).after),
            Action::Access => {
                let AccessOk { attr, access } = results!(AccessArgs);
                (Answer::Access(access), attr)
            }
            Action::Lookup => {
                let LookupOk { object, attr, dir_attr } = results!(LookupArgs);
                (Answer::File(self.identify(Fh::new(object.0), attr, tree)), dir_attr)
            }
            Action::Create(..) => {
                let Created { object, attr, dir_wcc } = results!(CreateArgs);
                (Answer::File(self.identify(Fh::new(object.unwrap().0), attr, tree)), dir_wcc.after)
            }
            Action::ReadLink => {
                let ReadLinkOk { attr, target } = results!(ReadLinkArgs);
                (Answer::Data { bytes: target.into(), eof: true }, attr)
            }
            Action::Read { .. } => {
                let ReadOk { attr, eof, data, .. } = results!(ReadArgs);
                (Answer::Data { bytes: data.0.into(), eof }, attr)
            }
            Action::Write { count: asked, stable, .. } => {
                let WriteOk { wcc, count, committed, verifier } = results!(WriteArgs);
                assert!(count as usize == asked && committed >= stable, "{count}, {committed:?}");
                self.check_verifier(verifier);
                (Answer::Done, wcc.after)
            }
            Action::Commit => {
                let CommitOk { wcc, verifier } = results!(CommitArgs);
                self.check_verifier(verifier);
                (Answer::Done, wcc.after)
            }
            Action::Rename => {
                let Renamed { from_dir_wcc, to_dir_wcc } = results!(RenameArgs);
                self.check(request.to().dir, to_dir_wcc.after, tree);
                (Answer::Done, from_dir_wcc.after)
            }
            Action::Link => {
                let Linked { attr, dir_wcc } = results!(LinkArgs);
                self.check(request.to().dir, dir_wcc.after, tree);
                (Answer::Done, attr)
            }
            Action::List { .. } => unreachable!("a listing has several replies"),
        };
        self.check(request.file, attr, tree);
        Ok(answer)
    }

    fn list(&mut self, request: &Request, is_plus: bool, tree: &Tree) -> Result<Answer, Status> {
        let (mut all, mut eof) = (Vec::<Listed>::new(), false);
        while !eof {
            let call = self.encode(request, all.last().map_or(Cookie(0), |last| last.cookie));
            let (reply, before) = (self.site.client().exchange(&call), all.len());
            reply.status()?;
            eof = if is_plus {
                let page = reply.results::<ReadDirPlusArgs<'_>>().unwrap();
                all.extend(page.entries.iter().map(Listed::from));
                page.eof
            } else {
                let page = reply.results::<ReadDirArgs<'_>>().unwrap();
                all.extend(page.entries.iter().map(Listed::from));
                page.eof
            };
            assert!((eof || all.len() > before) && all.len() < 100, "the listing does not end");
        }
        let has_handles = all[0].handle.is_some();
        let numbered = all.into_iter().map(|entry| {
            // An id may be used again, but only after its file is gone.
            let file = FileNo(self.files.iter().rposition(|(_, id)| *id == entry.fileid).unwrap());
            let identified = entry.handle.map(|handle| self.identify(handle, entry.attr, tree));
            assert_eq!(identified, has_handles.then_some(file));
            (entry.name, file)
        });
        let mut entries: Vec<_> = numbered.collect();
        entries.sort();
        Ok(Answer::Entries(entries, has_handles))
    }

    /// A handle that was not seen before gets the next number.
    fn identify(&mut self, handle: Fh, attr: Option<Attr>, tree: &Tree) -> FileNo {
        let known = self.files.iter().position(|(known, _)| *known == handle);
        let file = FileNo(known.unwrap_or_else(|| {
            self.files.push((handle, attr.unwrap().fileid));
            self.files.len() - 1
        }));
        assert!(tree.exists(file), "{:?}: a handle for {file:?}, which is not there", self.kind);
        self.check(file, attr, tree);
        file
    }

    /// Directories' sizes and link counts are up to the file system, and so are access times.
    fn check(&self, number: FileNo, attr: Option<Attr>, tree: &Tree) {
        let (file, attr, kind) = (&tree[number], attr.expect("attributes"), self.kind);
        assert_eq!(
            (attr.kind, format!("{:o}", attr.mode), attr.uid, attr.gid, attr.fileid),
            (file.kind, format!("{:o}", file.mode), file.uid, file.gid, self.files[number.0].1),
            "{kind:?}: the attributes of {number:?}"
        );
        assert!(
            file.is_dir()
                || [attr.size, attr.nlink.into()]
                    == [file.data.len(), tree.links(number)].map(|n| n as u64),
            "{kind:?}: the size or link count of {number:?}: {attr:?}"
        );
        let is_right = match file.modified {
            Modified::At(time) => attr.mtime == time,
            Modified::Lately => attr.mtime.seconds > LATELY,
            Modified::Unknown => true,
        };
        assert!(is_right, "{kind:?}: {number:?} has {:?}, not {:?}", attr.mtime, file.modified);
    }

    /// It changes with each restart, and only then.
    fn check_verifier(&mut self, verifier: Verifier) {
        assert_eq!(*self.verifier.get_or_insert(verifier), verifier);
        assert!(!self.earlier_verifiers.contains(&verifier), "a verifier outlived a restart");
    }
}
