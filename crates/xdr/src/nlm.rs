//! The network lock manager, version 4 (RFC 1813, appendix II).
//!
//! Five procedures also have an asynchronous form: the caller sends a `_MSG` call, and the results
//! come as a `_RES` call to the caller's own lock manager.

use crate::Opaque;

/// The program's number.
pub const PROGRAM: u32 = 100_021;
/// The version described here.
pub const VERSION: u32 = 4;

/// In a [`Share`], reading.
pub const SHARE_READ: u32 = 1;
/// In a [`Share`], writing.
pub const SHARE_WRITE: u32 = 2;

/// The `netobj` that pairs results with their call. The RFC allows 1,024 bytes, which no cache of
/// replies would want to keep; Linux takes 32.
pub type Cookie<'a> = Opaque<'a, 128>;
/// `netobj`: a file handle or an owner.
pub type NetObj<'a> = Opaque<'a, 1024>;
/// What a host calls itself.
pub type HostName<'a> = Opaque<'a, 1024>;

procedures! {
    0 Null "NULL": NullArgs => ();
    1 Test "TEST": TestArgs<'_> => TestRes<'r>;
    2 Lock "LOCK": LockArgs<'_> => Res<'r>;
    3 Cancel "CANCEL": CancelArgs<'_> => Res<'r>;
    4 Unlock "UNLOCK": UnlockArgs<'_> => Res<'r>;
    5 Granted "GRANTED": GrantedArgs<'_> => Res<'r>;
    6 TestMsg "TEST_MSG": TestMsgArgs<'_> => ();
    7 LockMsg "LOCK_MSG": LockMsgArgs<'_> => ();
    8 CancelMsg "CANCEL_MSG": CancelMsgArgs<'_> => ();
    9 UnlockMsg "UNLOCK_MSG": UnlockMsgArgs<'_> => ();
    10 GrantedMsg "GRANTED_MSG": GrantedMsgArgs<'_> => ();
    11 TestRes "TEST_RES": TestResArgs<'_> => ();
    12 LockRes "LOCK_RES": LockResArgs<'_> => ();
    13 CancelRes "CANCEL_RES": CancelResArgs<'_> => ();
    14 UnlockRes "UNLOCK_RES": UnlockResArgs<'_> => ();
    15 GrantedRes "GRANTED_RES": GrantedResArgs<'_> => ();
    20 Share "SHARE": ShareArgs<'_> => ShareRes<'r>;
    21 Unshare "UNSHARE": UnshareArgs<'_> => ShareRes<'r>;
    22 NmLock "NM_LOCK": NmLockArgs<'_> => Res<'r>;
    23 FreeAll "FREE_ALL": FreeAllArgs<'_> => ();
}

enums! {
    /// `nlm4_stats`.
    Status {
        Granted = 0,
        Denied = 1,
        DeniedNoLocks = 2,
        Blocked = 3,
        DeniedGracePeriod = 4,
        Deadlock = 5,
        RoFs = 6,
        StaleFh = 7,
        FBig = 8,
        Failed = 9,
    }
}

unions! {
    /// `nlm4_testrply`: a [`Status`], with the lock that is in the way if there is one.
    TestStatus<'a> {
        0 => Granted,
        1 => Denied { holder: Holder<'a> },
        2 => DeniedNoLocks,
        3 => Blocked,
        4 => DeniedGracePeriod,
        5 => Deadlock,
        6 => RoFs,
        7 => StaleFh,
        8 => FBig,
        9 => Failed,
    }
}

structs! {
    /// `nlm4_lock`. A length of zero reaches to the end of the file, however far that moves.
    Lock<'a> {
        caller_name: HostName<'a>,
        file: NetObj<'a>,
        owner: NetObj<'a>,
        svid: u32,
        offset: u64,
        length: u64,
    }
    /// `nlm4_holder`.
    Holder<'a> { exclusive: bool, svid: u32, owner: NetObj<'a>, offset: u64, length: u64 }
    /// `nlm4_share`. `deny` and `access` are sets of [`SHARE_READ`] and [`SHARE_WRITE`].
    Share<'a> {
        caller_name: HostName<'a>,
        file: NetObj<'a>,
        owner: NetObj<'a>,
        deny: u32,
        access: u32,
    }

    /// `nlm4_res`.
    Res<'a> { cookie: Cookie<'a>, status: Status }
    /// `nlm4_testres`.
    TestRes<'a> { cookie: Cookie<'a>, status: TestStatus<'a> }
    /// `nlm4_shareres`.
    ShareRes<'a> { cookie: Cookie<'a>, status: Status, sequence: u32 }

    /// Does nothing.
    NullArgs {}
    /// Asks whether a lock would be granted.
    TestArgs<'a> { cookie: Cookie<'a>, exclusive: bool, lock: Lock<'a> }
    /// Takes a lock. `state` is the state number of the caller's status monitor.
    LockArgs<'a> {
        cookie: Cookie<'a>,
        block: bool,
        exclusive: bool,
        lock: Lock<'a>,
        reclaim: bool,
        state: u32,
    }
    /// Stops waiting for a lock.
    CancelArgs<'a> { cookie: Cookie<'a>, block: bool, exclusive: bool, lock: Lock<'a> }
    /// Gives up a range.
    UnlockArgs<'a> { cookie: Cookie<'a>, lock: Lock<'a> }
    /// Tells a client that it has the lock that it waits for.
    GrantedArgs<'a> { cookie: Cookie<'a>, exclusive: bool, lock: Lock<'a> }

    /// TEST, answered by TEST_RES.
    TestMsgArgs<'a> { args: TestArgs<'a> }
    /// LOCK, answered by LOCK_RES.
    LockMsgArgs<'a> { args: LockArgs<'a> }
    /// CANCEL, answered by CANCEL_RES.
    CancelMsgArgs<'a> { args: CancelArgs<'a> }
    /// UNLOCK, answered by UNLOCK_RES.
    UnlockMsgArgs<'a> { args: UnlockArgs<'a> }
    /// GRANTED, answered by GRANTED_RES.
    GrantedMsgArgs<'a> { args: GrantedArgs<'a> }
    /// The results of TEST_MSG.
    TestResArgs<'a> { results: TestRes<'a> }
    /// The results of LOCK_MSG.
    LockResArgs<'a> { results: Res<'a> }
    /// The results of CANCEL_MSG.
    CancelResArgs<'a> { results: Res<'a> }
    /// The results of UNLOCK_MSG.
    UnlockResArgs<'a> { results: Res<'a> }
    /// The results of GRANTED_MSG.
    GrantedResArgs<'a> { results: Res<'a> }

    /// Opens a file in the manner of DOS, denying others some kinds of access.
    ShareArgs<'a> { cookie: Cookie<'a>, share: Share<'a>, reclaim: bool }
    /// Ends a share.
    UnshareArgs<'a> { cookie: Cookie<'a>, share: Share<'a>, reclaim: bool }
    /// LOCK, from a host that has no status monitor.
    NmLockArgs<'a> { args: LockArgs<'a> }
    /// Frees all that such a host held before it restarted.
    FreeAllArgs<'a> { name: HostName<'a>, state: u32 }
}
