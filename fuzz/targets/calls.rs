//! Sequences of whole calls from several clients, against the memory store.

#![no_main]

use std::collections::HashMap;

use pacenfs::store::{
    AclKind, Attributes, Caller, Cookie, FileId, Listing, MemoryStore, Name, Store,
};
use pacenfs_fuzz::rig::{MAX_TRANSFER, Rig, Role};
use pacenfs_fuzz::script::{self, Step};
use pacenfs_fuzz::{procedures, seeds, sow, within_memory};
use pacenfs_xdr::rpc::{Body, Header, MessageType, Outcome, ReplyStatus, Target, Xid};
use pacenfs_xdr::{Reader, acl, nfs, nlm, portmap};

/// What a reply may have beside its data or entries.
const REPLY_OVERHEAD: usize = 280;
/// CALLIT, which gets no reply when it fails.
const BROADCAST: (u32, u32) = (portmap::PROGRAM, 5);
/// For one call, whatever lengths and counts it claims.
const MEMORY_LIMIT: usize = 8 * MAX_TRANSFER as usize;

libfuzzer_sys::fuzz_target!(init: sow("calls", seeds()), |input| {
    let mut rig = Rig::start();
    for step in script::parse(input) {
        run(&mut rig, &step);
    }
    rig.stores.iter().for_each(|store| rig.wait_for(audit(store)));
});

fn seeds() -> Vec<Vec<u8>> {
    let variants = |script: Vec<Step>| {
        Role::ALL.map(|role| {
            let vary = |step: &Step| Step { role, is_resent: role == Role::Udp, ..step.clone() };
            script::encode(&script.iter().map(vary).collect::<Vec<_>>())
        })
    };
    seeds::scripts().into_iter().flat_map(variants).collect()
}

fn run(rig: &mut Rig, step: &Step) {
    let call = rig.fill_in(step);
    let files = |rig: &Rig| rig.stores.each_ref().map(|store| rig.wait_for(walk(store)));
    let before = matches!(step.role, Role::ReadOnly | Role::Stranger).then(|| files(rig));
    let reply = within_memory(MEMORY_LIMIT, || rig.send(step.role, &call));
    assert!(before.is_none_or(|before| before == files(rig)), "{:?} changed a file", step.role);

    let mut header = Reader::new(&call);
    let (Ok(xid), Ok(MessageType::Call), Ok(target)) =
        (header.read(), header.read(), header.read::<Target>())
    else {
        return assert_eq!(reply, None, "what is not a call was answered");
    };
    let Some(reply) = reply else {
        return assert_eq!((target.program, target.procedure), BROADCAST, "a call got no reply");
    };
    let amplifies = target.program == portmap::PROGRAM && reply.len() > call.len();
    assert!(step.role.is_tcp() || !amplifies, "the portmapper's reply is larger than the call");
    check_form(xid, target, &call, &reply);
    if step.role == Role::Stranger {
        assert!(rig.handles_in(&reply).is_empty(), "a stranger was given a handle");
    }
    rig.learn(&reply);

    if step.is_resent && is_change(target) {
        let before = files(rig);
        assert_eq!(rig.send(step.role, &call), Some(reply), "a resend got another reply");
        assert!(before == files(rig), "a resend changed a file");
    }
}

fn is_change(target: Target) -> bool {
    use nfs::Procedure::{Link, SetAttr, Write};
    let procedure = nfs::Procedure::try_from(target.procedure);
    target == Target::of::<acl::SetAclArgs<'_>>()
        || target.program == nfs::PROGRAM
            && procedure.is_ok_and(|called| called == SetAttr || (Write..=Link).contains(&called))
}

/// The lock manager answers these without reading them.
fn is_for_clients(target: Target) -> bool {
    let unread = nlm::Procedure::GrantedMsg..=nlm::Procedure::UnlockRes;
    let procedure = nlm::Procedure::try_from(target.procedure);
    target.program == nlm::PROGRAM && procedure.is_ok_and(|called| unread.contains(&called))
}

fn check_form(xid: Xid, target: Target, call: &[u8], reply: &[u8]) {
    assert!(reply.len() <= MAX_TRANSFER as usize + REPLY_OVERHEAD, "the reply is too long");
    let mut reader = Reader::new(reply);
    let header: Header<'_> = reader.read().expect("the reply has a header");
    let results = reader.rest();
    assert_eq!(header.xid, xid);
    let Body::Reply { status } = header.body else { panic!("the reply is a call") };
    let ReplyStatus::Accepted { outcome, .. } = status else {
        return assert!(results.is_empty(), "bytes follow a denial");
    };
    assert_ne!(outcome, Outcome::SystemError);
    assert!(outcome == Outcome::Success || results.is_empty(), "bytes follow a refusal");
    if !matches!(outcome, Outcome::Success | Outcome::GarbageArguments) {
        return;
    }

    let procedure = &procedures::ALL[procedures::position(target).expect("a known procedure")];
    let mut arguments = Reader::new(call);
    arguments.read::<Header<'_>>().expect("a call that ran has a whole header");
    let is_garbage = (procedure.arguments)(arguments.rest()).is_none();
    assert!(is_for_clients(target) || (outcome == Outcome::GarbageArguments) == is_garbage);
    if outcome == Outcome::Success {
        let decoded = (procedure.results)(results).expect("the results decode");
        assert_eq!(decoded.encoding, results, "the results have more bytes, or odd padding");
    }
}

/// Every name in `store`, with its directory and its file. Directories come before their entries.
async fn walk(store: &MemoryStore) -> Vec<(FileId, Option<Name>, Attributes)> {
    let root = Caller::new(0, 0);
    let top = store.attributes(&root, store.root()).await.expect("the root");
    let (mut found, mut next) = (vec![(top.id, None, top)], 0);
    while let Some(&(_, _, file)) = found.get(next) {
        next += 1;
        if file.is_dir() {
            let all = Listing::new(Cookie::START, usize::MAX, true);
            for entry in store.read_dir(&root, file.id, all).await.expect("a listing").entries {
                found.push((file.id, Some(entry.name), entry.attributes.expect("a name's file")));
            }
        }
    }
    found
}

/// Link counts and parents agree with the names, and removing every name frees all space.
async fn audit(store: &MemoryStore) {
    let (root, names) = (Caller::new(0, 0), walk(store).await);
    let mut links = HashMap::<FileId, u32>::new();
    for (dir, name, file) in &names {
        *links.entry(file.id).or_default() += 1 + u32::from(file.is_dir());
        if file.is_dir() && name.is_some() {
            *links.entry(*dir).or_default() += 1;
            assert_eq!(store.parent(&root, file.id).await, Ok(*dir));
        }
    }
    for (dir, name, file) in names.iter().rev() {
        assert_eq!(file.links, links[&file.id], "the link count of {name:?}");
        let removed = match name {
            Some(name) if file.is_dir() => store.remove_dir(&root, *dir, name).await,
            Some(name) => store.remove(&root, *dir, name).await,
            None => Ok(()),
        };
        assert_eq!(removed, Ok(()));
    }
    for kind in [AclKind::Access, AclKind::Default] {
        assert_eq!(store.set_acl(&root, store.root(), kind, None).await, Ok(()));
    }
    let space = store.space(&root, store.root()).await.expect("the space");
    assert_eq!(space.free_bytes, space.total_bytes, "space was lost or gained");
}
