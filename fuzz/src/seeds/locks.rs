//! Calls to the lock manager and its status monitor.

use pacenfs_xdr::nlm::*;
use pacenfs_xdr::{Opaque, nsm};

use super::FILE;
use crate::script::Step;

const HOST: HostName<'_> = Opaque(b"host");
const COOKIE: Cookie<'_> = Opaque(&[0, 0, 0, 0, 0, 0, 0, 1]);

pub(super) fn scripts() -> Vec<Vec<Step>> {
    [locking(), others()].concat()
}

fn lock(svid: u32, offset: u64, length: u64) -> LockArgs<'static> {
    let (file, owner) = (Opaque(FILE.0), Opaque(b"owner"));
    let lock = Lock { caller_name: HOST, file, owner, svid, offset, length };
    LockArgs { cookie: COOKIE, block: true, exclusive: true, lock, reclaim: false, state: 1 }
}

/// One process holds a range that another waits for, and then each way to end that.
fn locking() -> Vec<Vec<Step>> {
    let (cookie, exclusive, holder, waiter) = (COOKIE, true, lock(1, 0, 100), lock(2, 50, 0));
    let test = TestArgs { cookie, exclusive, lock: waiter.lock };
    let cancel = CancelArgs { cookie, block: true, exclusive, lock: waiter.lock };
    let unlock = UnlockArgs { cookie, lock: lock(1, 40, 60).lock };
    let results = Res { cookie, status: Status::Granted };
    let contended = |end: &[Step]| [&[Step::call(holder), Step::call(waiter)], end].concat();
    vec![
        contended(&[Step::call(test), Step::call(cancel)]),
        contended(&[Step::call(unlock), Step::call(GrantedResArgs { results })]),
        contended(&[Step::call(nsm::NotifyArgs { name: HOST, state: 3 })]),
        vec![
            Step::call(LockMsgArgs { args: holder }),
            Step::call(LockMsgArgs { args: waiter }),
            Step::call(TestMsgArgs { args: test }),
            Step::call(CancelMsgArgs { args: cancel }),
            Step::call(UnlockMsgArgs { args: unlock }),
        ],
        vec![
            Step::call(NmLockArgs { args: holder }),
            Step::call(FreeAllArgs { name: HOST, state: 3 }),
        ],
    ]
}

fn others() -> Vec<Vec<Step>> {
    let (cookie, Lock { file, owner, .. }) = (COOKIE, lock(1, 0, 0).lock);
    let share = Share { caller_name: HOST, file, owner, deny: SHARE_WRITE, access: SHARE_READ };
    let granted = GrantedArgs { cookie, exclusive: false, lock: lock(1, 0, 0).lock };
    let results = Res { cookie, status: Status::Denied };
    let holder = Holder { exclusive: true, svid: 1, owner, offset: 0, length: 0 };
    let watcher = nsm::Watcher { name: HOST, program: PROGRAM, version: VERSION, procedure: 16 };
    vec![
        vec![
            Step::call(ShareArgs { cookie, share, reclaim: false }),
            Step::call(UnshareArgs { cookie, share, reclaim: false }),
        ],
        vec![
            Step::call(NullArgs {}),
            Step::call(granted),
            Step::call(GrantedMsgArgs { args: granted }),
            Step::call(TestResArgs {
                results: TestRes { cookie, status: TestStatus::Denied { holder } },
            }),
            Step::call(LockResArgs { results }),
            Step::call(CancelResArgs { results }),
            Step::call(UnlockResArgs { results }),
        ],
        vec![
            Step::call(nsm::NullArgs {}),
            Step::call(nsm::StatArgs { name: HOST }),
            Step::call(nsm::MonitorArgs { name: HOST, watcher, private: [0; 16] }),
            Step::call(nsm::UnmonitorArgs { name: HOST, watcher }),
            Step::call(nsm::UnmonitorAllArgs { watcher }),
            Step::call(nsm::SimulateCrashArgs {}),
        ],
    ]
}
