//! RFC 1813, appendix II.

use pacenfs_xdr::nlm::*;

use crate::oracle::{Layout, Oracle};

const NLM4_STATS: &[(i32, Status)] = &[
    (0, Status::Granted),
    (1, Status::Denied),
    (2, Status::DeniedNoLocks),
    (3, Status::Blocked),
    (4, Status::DeniedGracePeriod),
    (5, Status::Deadlock),
    (6, Status::RoFs),
    (7, Status::StaleFh),
    (8, Status::FBig),
    (9, Status::Failed),
];

fn netobj(o: &mut Oracle) -> NetObj<'static> {
    o.opaque(1024)
}

fn lock(o: &mut Oracle) -> Lock<'static> {
    Lock {
        caller_name: o.opaque(1024),
        file: netobj(o),
        owner: netobj(o),
        svid: o.uint(),
        offset: o.hyper(),
        length: o.hyper(),
    }
}

fn holder(o: &mut Oracle) -> Holder<'static> {
    Holder {
        exclusive: o.bool(),
        svid: o.uint(),
        owner: netobj(o),
        offset: o.hyper(),
        length: o.hyper(),
    }
}

fn share(o: &mut Oracle) -> Share<'static> {
    Share {
        caller_name: o.opaque(1024),
        file: netobj(o),
        owner: netobj(o),
        deny: o.uint(),
        access: o.uint(),
    }
}

fn res(o: &mut Oracle) -> Res<'static> {
    Res { cookie: o.opaque(128), status: o.one_of(NLM4_STATS) }
}

fn testres(o: &mut Oracle) -> TestRes<'static> {
    TestRes {
        cookie: o.opaque(128),
        status: o.switch(&[
            (0, |_| TestStatus::Granted),
            (1, |o| TestStatus::Denied { holder: holder(o) }),
            (2, |_| TestStatus::DeniedNoLocks),
            (3, |_| TestStatus::Blocked),
            (4, |_| TestStatus::DeniedGracePeriod),
            (5, |_| TestStatus::Deadlock),
            (6, |_| TestStatus::RoFs),
            (7, |_| TestStatus::StaleFh),
            (8, |_| TestStatus::FBig),
            (9, |_| TestStatus::Failed),
        ]),
    }
}

fn shareres(o: &mut Oracle) -> ShareRes<'static> {
    ShareRes { cookie: o.opaque(128), status: o.one_of(NLM4_STATS), sequence: o.uint() }
}

fn testargs(o: &mut Oracle) -> TestArgs<'static> {
    TestArgs { cookie: o.opaque(128), exclusive: o.bool(), lock: lock(o) }
}

fn lockargs(o: &mut Oracle) -> LockArgs<'static> {
    LockArgs {
        cookie: o.opaque(128),
        block: o.bool(),
        exclusive: o.bool(),
        lock: lock(o),
        reclaim: o.bool(),
        state: o.uint(),
    }
}

fn cancargs(o: &mut Oracle) -> CancelArgs<'static> {
    CancelArgs { cookie: o.opaque(128), block: o.bool(), exclusive: o.bool(), lock: lock(o) }
}

fn unlockargs(o: &mut Oracle) -> UnlockArgs<'static> {
    UnlockArgs { cookie: o.opaque(128), lock: lock(o) }
}

fn grantedargs(o: &mut Oracle) -> GrantedArgs<'static> {
    GrantedArgs { cookie: o.opaque(128), exclusive: o.bool(), lock: lock(o) }
}

procedures! {
    100_021, 4,
    null 0 "NULL": |_| NullArgs {} => |_| ();
    nlm_test 1 "TEST": testargs => testres;
    nlm_lock 2 "LOCK": lockargs => res;
    cancel 3 "CANCEL": cancargs => res;
    unlock 4 "UNLOCK": unlockargs => res;
    granted 5 "GRANTED": grantedargs => res;
    test_msg 6 "TEST_MSG": |o| TestMsgArgs { args: testargs(o) } => |_| ();
    lock_msg 7 "LOCK_MSG": |o| LockMsgArgs { args: lockargs(o) } => |_| ();
    cancel_msg 8 "CANCEL_MSG": |o| CancelMsgArgs { args: cancargs(o) } => |_| ();
    unlock_msg 9 "UNLOCK_MSG": |o| UnlockMsgArgs { args: unlockargs(o) } => |_| ();
    granted_msg 10 "GRANTED_MSG": |o| GrantedMsgArgs { args: grantedargs(o) } => |_| ();
    test_res 11 "TEST_RES": |o| TestResArgs { results: testres(o) } => |_| ();
    lock_res 12 "LOCK_RES": |o| LockResArgs { results: res(o) } => |_| ();
    cancel_res 13 "CANCEL_RES": |o| CancelResArgs { results: res(o) } => |_| ();
    unlock_res 14 "UNLOCK_RES": |o| UnlockResArgs { results: res(o) } => |_| ();
    granted_res 15 "GRANTED_RES": |o| GrantedResArgs { results: res(o) } => |_| ();
    nlm_share 20 "SHARE": |o| ShareArgs { cookie: o.opaque(128), share: share(o), reclaim: o.bool() }
        => shareres;
    unshare 21 "UNSHARE": |o| UnshareArgs { cookie: o.opaque(128), share: share(o), reclaim: o.bool() }
        => shareres;
    nm_lock 22 "NM_LOCK": |o| NmLockArgs { args: lockargs(o) } => res;
    free_all 23 "FREE_ALL": |o| FreeAllArgs { name: o.opaque(1024), state: o.uint() } => |_| ();
}
