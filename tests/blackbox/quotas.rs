//! RQUOTA. The quotas of real file systems are for tests/kernel.

use pacenfs::store::{
    Caller, FileId, MemoryStore, Quota, QuotaOwner, Result, Store, Wrapper, async_trait,
};
use pacenfs::{Clients, Export, Rule, Squash};
use pacenfs_xdr::mount::Path;
use pacenfs_xdr::nfs::MkDirArgs;
use pacenfs_xdr::rpc::{Header, Outcome, Target};
use pacenfs_xdr::rquota::extended::{self, GROUP, USER};
use pacenfs_xdr::rquota::{Answer, GetActiveQuotaArgs};
use support::Transport::{Tcp, Udp};
use support::{Call, Client, EXPORT, TestServer, User, builder, mode};

use crate::site::{Backend, Site};

/// Each user has as many files as its id says, and each group a thousand more.
struct Counted(MemoryStore);

#[async_trait]
impl Wrapper for Counted {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    async fn quota(&self, _: &Caller, _: FileId, owner: QuotaOwner) -> Result<Option<Quota>> {
        let mut quota = Quota::default();
        quota.files.used = match owner {
            QuotaOwner::User(uid) => uid.into(),
            QuotaOwner::Group(gid) => u64::from(gid) + 1000,
        };
        Ok(Some(quota))
    }
}

fn serve(clients: Clients, rule: Rule) -> TestServer {
    let export = Export::new(EXPORT, Counted(MemoryStore::new(1 << 20))).allow(clients, rule);
    TestServer::start(builder().export(export))
}

fn files(answer: Answer) -> Result<u32, Answer> {
    if let Answer::Quota { figures } = answer { Ok(figures.files.used) } else { Err(answer) }
}

fn ask(client: &Client, path: &str, kind: u32, id: u32) -> Result<u32, Answer> {
    client.ask(&extended::GetQuotaArgs { path: Path::new(path.as_bytes()), kind, id }, files)
}

#[test]
fn a_caller_sees_only_its_own_quotas_even_from_a_high_port() {
    let server = serve(Clients::local(), Rule::default().privileged_port(true));
    let user = server.client(Udp).acting_as(User::with_groups(7, 8, &[9]));
    assert!(user.mount(EXPORT).is_err());
    let of = |(kind, id)| ask(&user, EXPORT, kind, id);
    assert_eq!([(USER, 7), (GROUP, 8), (GROUP, 9)].map(of), [Ok(7), Ok(1008), Ok(1009)]);
    assert_eq!([(USER, 8), (GROUP, 7)].map(of), [Err(Answer::NotPermitted); 2]);
    assert_eq!([(2, 7), (USER, u32::MAX)].map(of), [Err(Answer::NoQuota); 2]);
    let old =
        |uid| user.ask(&GetActiveQuotaArgs { path: Path::new(EXPORT.as_bytes()), uid }, files);
    assert_eq!([7, 8].map(old), [Ok(7), Err(Answer::NotPermitted)]);
    for path in ["/elsewhere", "/export/missing"] {
        assert_eq!(ask(&user, path, USER, 7), Err(Answer::NoQuota));
    }
}

#[test]
fn the_exports_rules_decide_who_is_root_and_who_is_told_at_all() {
    let as_root = |clients, squash, uid| {
        ask(&serve(clients, Rule::default().squash(squash)).client(Tcp), EXPORT, USER, uid)
    };
    assert_eq!(as_root(Clients::local(), Squash::None, 7), Ok(7));
    assert_eq!(as_root(Clients::local(), Squash::Root, 7), Err(Answer::NotPermitted));
    assert_eq!(as_root(Clients::local(), Squash::Root, 0), Err(Answer::NoQuota));
    let others = Clients::network("192.0.2.0/24".parse().unwrap());
    assert_eq!(as_root(others, Squash::None, 7), Err(Answer::NoQuota));
}

#[test]
fn no_answer_tells_what_a_closed_folder_holds() {
    let server = serve(Clients::local(), Rule::default().squash(Squash::None));
    let root = server.client(Tcp);
    let top = root.mount(EXPORT).unwrap();
    root.status(&MkDirArgs { at: top.at("closed"), attr: mode(0o700) }).unwrap();
    root.mkdir(root.lookup(top, "closed").unwrap(), "there").unwrap();
    let user = server.client(Tcp).acting_as(User::with_groups(7, 8, &[]));
    for path in ["/export/closed/there", "/export/closed/missing"] {
        let answers = [7, 8].map(|uid| ask(&user, path, USER, uid));
        assert_eq!(answers, [Err(Answer::NoQuota), Err(Answer::NotPermitted)], "{path}");
    }
    assert_eq!(ask(&user, "/export/closed", USER, 7), Ok(7));
    assert_eq!(ask(&root, "/export/closed/there", USER, 7), Ok(7));
}

#[test]
fn a_short_call_and_a_call_to_set_a_quota_get_rpcs_errors() {
    let site = Site::new(Backend::Memory);
    let (client, get) = (site.client(), Target::of::<extended::GetQuotaArgs<'_>>());
    assert_eq!(ask(&client, EXPORT, USER, 0), Err(Answer::NoQuota));
    for (procedure, outcome) in [(1, Outcome::GarbageArguments), (3, Outcome::ProcedureUnavailable)]
    {
        let call = Call::raw(&User::root(), Target { procedure, ..get }, &[0; 8]);
        assert_eq!(client.exchange(&call).header(), Header::accepted(call.xid, outcome));
    }
}
