//! A server without root acts as one user, and holds some callers to the modes all the same.

use pacenfs::store::{Caller, LocalStore};
use pacenfs::{Error, Export};
use pacenfs_xdr::nfs::{CreateHow, SetAttr, Status, access};
use pacenfs_xdr::nlm;
use support::Transport::Tcp;
use support::*;

use crate::accounts::lock;
use crate::config_support::Site;

const SOURCES: [&str; 2] = ["path = 'a'", "memory = '1MiB'"];
const OTHER: u32 = 54_002;

struct Served {
    server: Process,
    site: Site,
    root: Fh,
    /// With the modes 0600, 0644 and 0666.
    files: [Fh; 3],
    /// With the mode 1777.
    public: Fh,
}

fn text(source: &str, options: &str) -> String {
    format!("callback_port = 0\n[[export]]\n{source}\nmount_as = '/a'\n{options}")
}

fn owner() -> User {
    User::new(Account::ordinary().uid, Account::ordinary().gid)
}

impl Served {
    fn new(source: &str, options: &str) -> Self {
        let site = Site::new(Account::ordinary(), &text(source, ""));
        let mut server = site.serve(&[]);
        let nfs = server.client(Tcp).acting_as(owner());
        let (root, with_mode) = (nfs.mount("/a").unwrap(), |file, bits| {
            nfs.setattr(file, mode(bits)).map(|_| file).unwrap()
        });
        let files = [0o600, 0o644, 0o666]
            .map(|bits| with_mode(nfs.put(root, format!("{bits:o}"), "data"), bits));
        let public = with_mode(nfs.mkdir(root, "public").unwrap(), 0o1777);
        with_mode(root, 0o755);
        site.reload(&mut server, &text(source, options));
        Self { server, site, root, files, public }
    }

    /// Under root, this is like the kernel's client.
    fn client(&self, user: User) -> Client {
        self.server.client(Tcp).acting_as(user)
    }

    /// Whether it can read each of the files, whether it can write each, and whether it can add one.
    fn rights(&self, nfs: &Client) -> Rights {
        let reads = self.files.map(|file| nfs.contents(file).is_ok());
        let writes = self.files.map(|file| nfs.write(file, 0, "more").is_ok());
        let told = |bit| self.files.map(|file| nfs.access(file, bit).unwrap() == bit);
        assert_eq!((told(access::READ), told(access::MODIFY)), (reads, writes));
        let adds = nfs.create(self.root, "new").is_ok() && nfs.remove(self.root, "new").is_ok();
        (reads, writes, adds)
    }
}

type Rights = ([bool; 3], [bool; 3], bool);

const OWNERS: Rights = ([true; 3], [true; 3], true);
const OTHERS: Rights = ([false, true, true], [false, false, true], false);

/// The tests may be run by the anonymous user itself.
fn anonymous_rights() -> Rights {
    if Account::ordinary().uid == 65_534 { OWNERS } else { OTHERS }
}

#[test]
#[ignore = "needs root"]
fn through_roots_mount_another_account_gets_what_the_modes_allow() {
    for source in SOURCES {
        for options in ["", "owned_by_caller = true", "insecure = true"] {
            let it = Served::new(source, options);
            for (user, rights) in [
                (owner(), OWNERS),
                (User::root(), OWNERS),
                (User::new(OTHER, OTHER), OTHERS),
                (User::none(), OTHERS),
            ] {
                assert_eq!(it.rights(&it.client(user)), rights, "{source}; {options}");
            }
            let (other, [private, _, shared]) = (it.client(User::new(OTHER, OTHER)), it.files);
            let regroup = SetAttr { gid: Some(Account::ordinary().gid), ..SetAttr::default() };
            for change in [mode(0o777), regroup] {
                assert_eq!(other.setattr(shared, change), Err(Status::Perm));
            }
            assert_eq!(other.setattr(private, size(0)), Err(Status::Access));
            assert_eq!(other.remove(it.root, "600"), Err(Status::Access));
            assert_eq!(other.link(private, it.public, "pinned"), Err(Status::Perm));
            let locks = [private, shared].map(|file| lock(&other, file));
            assert_eq!(locks, [nlm::Status::Failed, nlm::Status::Granted]);

            it.client(owner()).setattr(private, mode(0o640)).unwrap();
            let member = User::with_groups(OTHER, OTHER, &[Account::ordinary().gid]);
            assert!(it.client(member).contents(private).is_ok());
        }
    }
}

#[test]
#[ignore = "needs root"]
fn another_account_keeps_what_it_makes_but_makes_no_set_id_program() {
    for source in SOURCES {
        let it = Served::new(source, "");
        let [maker, third] = [OTHER, OTHER + 1].map(|uid| it.client(User::new(uid, uid)));
        let how = CreateHow::Guarded { attr: mode(0o6700) };
        let file = maker.create_as(it.public, "program", how).unwrap();
        assert_eq!(maker.getattr(file).map(|attr| (attr.uid, attr.mode)), Ok((OTHER, 0o700)));
        maker.write(file, 0, "code").unwrap();
        maker.setattr(file, mode(0o6711)).unwrap();
        assert_eq!(maker.getattr(file).unwrap().mode, 0o711);

        assert_eq!(third.write(file, 0, "evil"), Err(Status::Access));
        assert_eq!(third.remove(it.public, "program"), Err(Status::Perm));
        maker.put(maker.mkdir(it.public, "dir").unwrap(), "inner", "data");
        maker.remove(it.public, "program").unwrap();
    }
}

#[test]
fn the_servers_own_sockets_and_allowed_addresses_act_as_its_user() {
    let it = Served::new(SOURCES[0], "");
    let address = it.server.addr();
    let as_own_account = move || {
        let uid = rustix::process::Uid::from_raw(Account::ordinary().uid);
        rustix::thread::set_thread_uid(uid).unwrap();
        Client::connect(address, Tcp).acting_as(User::new(OTHER, OTHER))
    };
    assert_eq!(it.rights(&std::thread::spawn(as_own_account).join().unwrap()), OWNERS);

    let it = Served::new(SOURCES[0], "allow = '127.0.0.1'");
    assert_eq!(it.rights(&it.client(User::new(OTHER, OTHER))), OWNERS);
}

#[test]
fn squashing_that_is_asked_for_takes_effect() {
    let squashed = anonymous_rights();
    let as_owner = format!("squash = 'all'\nanonymous_uid = {}", Account::ordinary().uid);
    for source in SOURCES {
        for (options, of_root, of_owner) in [
            ("squash = 'all'", squashed, squashed),
            ("squash = 'all'\nallow = '*'", squashed, squashed),
            ("squash = 'root'", squashed, OWNERS),
            ("anonymous_uid = 7", OTHERS, OWNERS),
            ("squash = 'none'", OWNERS, OWNERS),
            (&as_owner, OWNERS, OWNERS),
        ] {
            let it = Served::new(source, options);
            let rights = [User::root(), owner()].map(|user| it.rights(&it.client(user)));
            assert_eq!(rights, [of_root, of_owner], "{source}; {options}");
        }
    }
}

#[test]
fn squashing_that_an_exports_file_names_takes_effect() {
    let mut it = Served::new(SOURCES[0], "");
    let squashed = anonymous_rights();
    for (option, rights) in [("sync", OWNERS), ("root_squash", squashed), ("all_squash", squashed)]
    {
        it.site.reload(&mut it.server, &format!("$D/a 127.0.0.1(rw,insecure,{option})"));
        assert_eq!(it.rights(&it.client(User::root())), rights, "{option}");
    }
}

#[test]
fn an_export_cannot_act_as_another_user_than_its_store() {
    let (server, dir) = (TestServer::start(builder()), tempfile::tempdir().unwrap());
    let store = Spy::new(LocalStore::open(&dir).unwrap());
    let added = server.exports().add(Export::new("/a", store).act_as(Caller::new(OTHER, OTHER)));
    // Root's store can act as anyone.
    assert_eq!(matches!(added, Err(Error::ActAs { .. })), !is_root());
}
