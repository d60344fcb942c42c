//! The protocol, from a message to its reply, with a mechanism that needs no KDC.

use std::sync::{Arc, mpsc};

use pacenfs_xdr::gss::Signed;
use pacenfs_xdr::mount::{MountArgs, MountOk, Path};
use pacenfs_xdr::nfs::{self, DirOp, GetAttrArgs, MkDirArgs, ReadDirArgs, SetAttr, SetAttrArgs};
use pacenfs_xdr::rpc::{Arguments, Body, ReplyStatus};

use super::toy::Toy;
use super::*;
use crate::rpc::{Admission, Dispatcher, Protocol};
use crate::store::{self, Caller, MemoryStore, Store};
use crate::{AuditEvent, Clients, Export, Rule, Server, Squash};

const SERVICES: [Service; 3] = [Service::None, Service::Integrity, Service::Privacy];
const NULL: Target = Target { procedure: 0, ..Target::of::<GetAttrArgs<'_>>() };

struct Rig {
    _server: Server,
    dispatcher: Arc<Dispatcher>,
    root: Vec<u8>,
    offered: Vec<u32>,
    audited: mpsc::Receiver<AuditEvent>,
}

#[derive(Debug, PartialEq)]
enum Got {
    Results(Vec<u8>),
    Failed(Outcome),
    Denied(AuthError),
    Nothing,
}

fn open() -> Rule {
    Rule::default().squash(Squash::None)
}

fn message<A: Arguments>(
    context: &[u8],
    xid: u32,
    sequence: u32,
    service: Service,
    args: &A,
) -> Vec<u8> {
    let credential = Toy::credential(Step::Data, sequence, service, context);
    let body = Toy::body(sequence, service, &args.to_bytes());
    Toy::message(xid, Target::of::<A>(), &credential, &body)
}

/// Checks that `reply` is sealed for `sequence`.
fn unseal(reply: &Reply, sequence: u32, service: Service) -> Got {
    let bytes =
        [&reply.head, &reply.payload[..], pacenfs_xdr::padding(reply.payload.len())].concat();
    let mut reader = Reader::new(&bytes);
    let (verifier, outcome) = match reader.read::<Header<'_>>().unwrap().body {
        Body::Reply { status: ReplyStatus::Accepted { verifier, outcome } } => (verifier, outcome),
        Body::Reply { status: ReplyStatus::Denied { reason: Denial::Auth { error } } } => {
            return Got::Denied(error);
        }
        other => panic!("{other:?}"),
    };
    assert_eq!(
        (verifier.flavor, verifier.body.0),
        (RPCSEC_GSS, &Toy::checksum(&sequence.to_be_bytes())[..])
    );
    let data = match service {
        _ if outcome != Outcome::Success => return Got::Failed(outcome),
        Service::None => return Got::Results(reader.rest().into()),
        Service::Integrity => {
            let Signed { data, checksum } = reader.read().unwrap();
            assert_eq!(checksum, Toy::checksum(data));
            data.to_vec()
        }
        Service::Privacy => Toy::unscramble(reader.read().unwrap()).unwrap(),
    };
    Got::Results(data.strip_prefix(&sequence.to_be_bytes()).unwrap().into())
}

impl Rig {
    async fn new(rule: Rule) -> Self {
        Self::with(|export| export, rule).await
    }

    async fn with(adjust: fn(Export) -> Export, rule: Rule) -> Self {
        Self::serving(adjust(Export::new("/m", MemoryStore::new(1 << 20))), rule).await
    }

    async fn serving(export: Export, rule: Rule) -> Self {
        let export = export.allow(Clients::network("192.0.2.1/32".parse().unwrap()), rule);
        let builder = Server::builder().listen(([127, 0, 0, 1], 0).into()).export(export);
        let (audit, audited) = mpsc::channel();
        let builder = builder.audit(move |event| drop(audit.send(event)));
        let server = builder.kerberos(Toy::kerberos()).start().await.unwrap();
        let mut rig = Self {
            dispatcher: server.dispatcher(),
            _server: server,
            root: vec![],
            offered: vec![],
            audited,
        };
        let header = Header::call(Xid(0), Target::of::<MountArgs<'_>>(), Auth::default());
        let mount = [header.to_bytes(), MountArgs { path: Path::new(b"/m") }.to_bytes()].concat();
        let reply = rig.reply(&mount).await.unwrap();
        let MountOk { handle, auth_flavors } = MountOk::from_bytes(&reply.head[28..]).unwrap();
        (rig.root, rig.offered) = (handle.0.into(), auth_flavors.iter().collect());
        rig
    }

    fn admit_from(&self, host: u8, message: &[u8]) -> Admission {
        let (remote, local) = (([192, 0, 2, host], 700).into(), ([127, 0, 0, 1], 2049).into());
        let peer = self.dispatcher.peer(remote, local, Protocol::Tcp, 8192);
        self.dispatcher.admit(peer, &Bytes::copy_from_slice(message))
    }

    async fn reply(&self, message: &[u8]) -> Option<Reply> {
        match self.admit_from(1, message) {
            Admission::Run(call) => Some(call.run().await),
            Admission::Answer(reply) | Admission::Replay(reply) => Some(reply),
            _ => None,
        }
    }

    async fn send(&self, message: &[u8], sequence: u32, service: Service) -> Got {
        self.reply(message).await.map_or(Got::Nothing, |reply| unseal(&reply, sequence, service))
    }

    async fn context(&self, principal: &str) -> Vec<u8> {
        let Got::Results(results) = self.send(&init(principal), window::SIZE, Service::None).await
        else {
            panic!("no context");
        };
        InitResults::from_bytes(&results).unwrap().handle.into()
    }

    /// Its xid is its sequence number.
    async fn call(
        &self,
        context: &[u8],
        sequence: u32,
        service: Service,
        args: &impl Arguments,
    ) -> Got {
        self.send(&message(context, sequence, sequence, service, args), sequence, service).await
    }

    fn get_attr(&self) -> GetAttrArgs<'_> {
        GetAttrArgs { object: nfs::Handle::new(&self.root) }
    }

    fn mkdir<'a>(&'a self, name: &'a str) -> MkDirArgs<'a> {
        let at = DirOp { dir: nfs::Handle::new(&self.root), name: name.as_bytes() };
        MkDirArgs { at, attr: SetAttr::default() }
    }

    async fn set_mode(&self, mode: u32) {
        let attr = SetAttr { mode: Some(mode), ..SetAttr::default() };
        let args = SetAttrArgs { object: nfs::Handle::new(&self.root), attr, guard: None };
        assert!(is_ok(&self.call(&self.context("0").await, 1, Service::None, &args).await));
    }
}

fn init(principal: &str) -> Vec<u8> {
    let credential = Toy::credential(Step::Init, 0, Service::None, &[]);
    Toy::message(0, NULL, &credential, &principal.as_bytes().to_bytes())
}

fn is_ok(got: &Got) -> bool {
    matches!(got, Got::Results(results) if results.starts_with(&[0; 4]))
}

#[tokio::test]
async fn a_principal_acts_as_its_user_and_an_unknown_one_as_nobody_with_every_service() {
    let rig = Rig::new(open()).await;
    rig.set_mode(0o777).await;
    for (principal, uid) in [("4321", 4321), ("stranger", 65534)] {
        let context = rig.context(principal).await;
        for (sequence, service) in (1..).zip(SERVICES) {
            let name = format!("{principal} {sequence}");
            let Got::Results(results) =
                rig.call(&context, sequence, service, &rig.mkdir(&name)).await
            else {
                panic!("no results");
            };
            assert_eq!(nfs::Created::from_bytes(&results[4..]).unwrap().attr.unwrap().uid, uid);
        }
    }
}

#[tokio::test]
async fn a_store_is_told_the_principal_even_of_a_stranger() {
    struct Listening(MemoryStore, mpsc::Sender<(u32, Option<String>)>);

    #[store::async_trait]
    impl store::Wrapper for Listening {
        fn inner(&self) -> &dyn Store {
            &self.0
        }

        async fn space(&self, caller: &Caller, id: store::FileId) -> store::Result<store::Space> {
            self.1.send((caller.uid, caller.principal().map(Into::into))).unwrap();
            self.0.space(caller, id).await
        }
    }

    let (tell, callers) = mpsc::channel();
    let rig =
        Rig::serving(Export::new("/m", Listening(MemoryStore::new(1 << 20), tell)), open()).await;
    for (principal, uid) in [("4321", 4321), ("stranger", 65534)] {
        let args = nfs::FsStatArgs { object: nfs::Handle::new(&rig.root) };
        assert!(is_ok(&rig.call(&rig.context(principal).await, 1, Service::None, &args).await));
        assert_eq!(callers.try_recv(), Ok((uid, Some(principal.into()))));
    }
}

#[tokio::test]
async fn where_an_export_acts_as_one_user_other_principals_do_not_get_its_rights() {
    let rig = Rig::with(|export| export.act_as(Caller::new(0, 0)), open()).await;
    rig.set_mode(0o700).await;
    let (cookie, verifier) = Default::default();
    let list = ReadDirArgs { dir: nfs::Handle::new(&rig.root), cookie, verifier, count: 4096 };
    for (principal, expected) in [("0", true), ("4321", false), ("stranger", false)] {
        let got = rig.call(&rig.context(principal).await, 9, Service::None, &list).await;
        assert_eq!(is_ok(&got), expected, "{principal}");
    }
}

#[tokio::test]
async fn a_rule_serves_and_offers_exactly_its_flavors_and_by_default_only_kerberos() {
    for (rule, offered, expected) in [
        (open(), &[390_005, 390_004, 390_003][..], [false, true, true, true]),
        (open().flavors([Flavor::Krb5p]), &[390_005], [false, false, false, true]),
        (
            open().flavors([Flavor::Sys, Flavor::Krb5i]),
            &[1, 0, 390_004],
            [true, false, true, false],
        ),
    ] {
        let rig = Rig::new(rule).await;
        assert_eq!(rig.offered, offered);
        let header = Header::call(Xid(9), Target::of::<GetAttrArgs<'_>>(), Auth::default());
        let plain = rig.reply(&[header.to_bytes(), rig.get_attr().to_bytes()].concat()).await;
        let mut served = vec![Header::from_bytes(&plain.unwrap().head).unwrap().is_success()];
        let context = rig.context("0").await;
        for (sequence, service) in (1..).zip(SERVICES) {
            served.push(is_ok(&rig.call(&context, sequence, service, &rig.get_attr()).await));
        }
        assert_eq!(served, expected);
    }
}

#[tokio::test]
async fn a_replay_is_dropped_and_a_resend_with_a_new_number_gets_the_first_results() {
    let rig = Rig::new(open()).await;
    for (service, name) in SERVICES.into_iter().zip(["a", "b", "c"]) {
        let (context, args) = (rig.context("0").await, rig.mkdir(name));
        let original = message(&context, 7, 1, service, &args);
        let first = rig.send(&original, 1, service).await;
        assert!(is_ok(&first));
        assert_eq!(rig.send(&original, 1, service).await, Got::Nothing);
        assert_eq!(rig.send(&message(&context, 7, 2, service, &args), 2, service).await, first);
        // As after the context has expired.
        let (renewed, another) = (rig.context("0").await, rig.context("4321").await);
        assert_eq!(rig.send(&message(&renewed, 7, 1, service, &args), 1, service).await, first);
        assert!(!is_ok(&rig.send(&message(&another, 7, 1, service, &args), 1, service).await));
    }
}

#[tokio::test]
async fn a_call_that_is_resent_while_it_waits_is_answered_under_the_newer_number() {
    let rig = Rig::new(open()).await;
    let context = rig.context("0").await;
    let [first, second] =
        [1, 2].map(|number| message(&context, 7, number, Service::Privacy, &rig.mkdir("a")));
    // One that the transport puts back may be offered again.
    assert!(matches!(rig.admit_from(1, &first), Admission::Run(_)));
    let Admission::Run(call) = rig.admit_from(1, &first) else { panic!("it does not run") };
    assert!(matches!(rig.admit_from(1, &second), Admission::Merged(_)));
    assert!(is_ok(&unseal(&call.run().await, 2, Service::Privacy)));
    for replay in [first, second] {
        assert!(matches!(rig.admit_from(1, &replay), Admission::Ignore));
    }
    assert!(rig.dispatcher.security().gss.as_ref().unwrap().resends.is_empty());
}

#[tokio::test]
async fn no_altered_byte_lets_a_signed_or_encrypted_call_run() {
    let rig = Rig::new(open()).await;
    for service in [Service::Integrity, Service::Privacy] {
        let context = rig.context("0").await;
        let call = |sequence| message(&context, sequence, sequence, service, &rig.mkdir("name"));
        // The last three may be padding.
        for at in 0..call(0).len() - 3 {
            let mut altered = call(at as u32);
            altered[at] ^= 0x40;
            assert!(!matches!(rig.admit_from(1, &altered), Admission::Run(_)), "{service:?} {at}");
        }
        let credential = Toy::credential(Step::Data, 1000, service, &context);
        let of_another_call = Toy::body(1001, service, &rig.mkdir("name").to_bytes());
        let spliced = Toy::message(1, Target::of::<MkDirArgs<'_>>(), &credential, &of_another_call);
        assert_eq!(rig.send(&spliced, 1000, service).await, Got::Failed(Outcome::GarbageArguments));
    }
}

#[tokio::test]
async fn a_context_that_is_unknown_expired_used_up_or_destroyed_makes_the_client_start_again() {
    let (rig, service) = (Rig::new(open()).await, Service::Integrity);
    let [unknown, stale] =
        [AuthError::GssCredentialProblem, AuthError::GssContextProblem].map(Got::Denied);
    assert_eq!(rig.call(&[0; 16], 1, service, &rig.get_attr()).await, unknown);
    assert_eq!(rig.call(&rig.context("expired").await, 1, service, &rig.get_attr()).await, stale);
    assert_eq!(rig.call(&rig.context("0").await, 1 << 31, service, &rig.get_attr()).await, stale);

    let context = rig.context("0").await;
    let destroy = Toy::message(1, NULL, &Toy::credential(Step::Destroy, 1, service, &context), &[]);
    assert_eq!(rig.send(&destroy, 1, Service::None).await, Got::Results(Vec::new()));
    assert_eq!(rig.call(&context, 2, service, &rig.get_attr()).await, unknown);
    assert_eq!(rig.dispatcher.security().stats().kerberos_contexts, 0);
}

#[tokio::test]
async fn a_bad_ticket_or_a_strangers_makes_no_context() {
    let rig = Rig::new(open()).await;
    let refusal = rig.reply(&init("")).await.unwrap();
    assert_ne!(InitResults::from_bytes(&refusal.head[24..]).unwrap().major, 0);
    let Admission::Answer(denial) = rig.admit_from(2, &init("0")) else { panic!("not refused") };
    assert_eq!(unseal(&denial, 0, Service::None), Got::Denied(AuthError::TooWeak));
    assert_eq!(rig.dispatcher.security().stats().kerberos_contexts, 0);
    let denied = rig.audited.try_iter().filter(|event| event.result == AuditEvent::DENIED);
    let denied = Vec::from_iter(denied.map(|it| format!("{} {}", it.procedure, it.client.ip())));
    assert_eq!(denied, ["KERBEROS 192.0.2.1", "KERBEROS 192.0.2.2"]);
}

#[tokio::test]
async fn an_original_that_is_read_after_its_resend_does_not_take_the_reply() {
    let (rig, service) = (Rig::new(open()).await, Service::Integrity);
    for (order, name) in [([3, 1, 2], "a"), ([1, 3, 2], "b")] {
        let context = rig.context("0").await;
        let [running, copies @ ..] = order.map(|number| {
            rig.admit_from(1, &message(&context, 7, number, service, &rig.mkdir(name)))
        });
        assert!(copies.iter().all(|copy| matches!(copy, Admission::Merged(_))));
        let Admission::Run(call) = running else { panic!("it does not run") };
        assert!(is_ok(&unseal(&call.run().await, 3, service)));
    }
}

#[tokio::test]
async fn a_resend_that_was_merged_too_late_for_the_reply_is_no_replay() {
    let (rig, service) = (Rig::new(open()).await, Service::Integrity);
    let context = rig.context("0").await;
    let [first, second] =
        [1, 2].map(|number| message(&context, 7, number, service, &rig.mkdir("a")));
    let Admission::Run(call) = rig.admit_from(1, &first) else { panic!("it does not run") };
    assert!(matches!(rig.admit_from(1, &second), Admission::Merged(_)));
    call.run().await;
    rig.dispatcher.undo_merge(&second);
    assert!(is_ok(&rig.send(&second, 2, service).await));
    assert_eq!(rig.send(&second, 2, service).await, Got::Nothing);
}

#[tokio::test]
async fn a_user_who_cannot_be_looked_up_gets_no_context_and_is_not_told_that_the_ticket_is_bad() {
    let rig = Rig::new(open()).await;
    let is_system_error = |reply: Reply| {
        Header::from_bytes(&reply.head).unwrap() == Header::accepted(Xid(0), Outcome::SystemError)
    };
    assert!(is_system_error(rig.reply(&init("outage")).await.unwrap()));
    let Admission::Run(call) = rig.admit_from(1, &init("0")) else { panic!("it does not run") };
    assert!(is_system_error(call.put_off()));
    let stats = rig.dispatcher.security().stats();
    assert_eq!((stats.kerberos_contexts, stats.refused_kerberos_calls), (0, 0));
}

#[tokio::test]
async fn gssd_makes_contexts_in_clear_and_as_any_local_user() {
    use crate::export::Account;
    for (clients, remote, account) in [
        (Clients::certificate("laptop").unwrap(), [192, 0, 2, 1], Account::Remote),
        (Clients::local(), [127, 0, 0, 1], Account::Other(7)),
    ] {
        let export = Export::new("/m", MemoryStore::new(0)).allow(clients, open());
        let builder = Server::builder().listen(([127, 0, 0, 1], 0).into()).export(export);
        let server = builder.kerberos(Toy::kerberos()).start().await.unwrap();
        let dispatcher = server.dispatcher();
        let peer = dispatcher.peer((remote, 7000).into(), server.local_addr(), Protocol::Tcp, 8192);
        let peer = Peer { account: Some(account), ..peer };
        let Admission::Run(call) = dispatcher.admit(peer.clone(), &init("7").into()) else {
            panic!("{account:?} is refused");
        };
        let Got::Results(results) = unseal(&call.run().await, window::SIZE, Service::None) else {
            panic!("no context");
        };
        // The context gives that socket no more than it had.
        let context = InitResults::from_bytes(&results).unwrap().handle;
        let call =
            message(context, 1, 1, Service::None, &GetAttrArgs { object: nfs::Handle::new(&[]) });
        assert!(matches!(dispatcher.admit(peer, &call.into()), Admission::Answer(_)));
    }
}
