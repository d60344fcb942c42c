//! X/Open XNFS, chapter 11.

use pacenfs_xdr::nsm::*;

use crate::oracle::{Layout, Oracle};

fn name(o: &mut Oracle) -> HostName<'static> {
    o.opaque(1024)
}

fn my_id(o: &mut Oracle) -> Watcher<'static> {
    Watcher { name: name(o), program: o.uint(), version: o.uint(), procedure: o.uint() }
}

fn sm_stat_res(o: &mut Oracle) -> StatRes {
    StatRes { status: o.one_of(&[(0, Status::Success), (1, Status::Failure)]), state: o.uint() }
}

/// `opaque[16]`.
fn private(o: &mut Oracle) -> [u8; 16] {
    let halves = [o.verifier(), o.verifier()];
    std::array::from_fn(|at| halves.as_flattened()[at])
}

procedures! {
    100_024, 1,
    null 0 "NULL": |_| NullArgs {} => |_| ();
    stat 1 "STAT": |o| StatArgs { name: name(o) } => sm_stat_res;
    mon 2 "MON": |o| MonitorArgs { name: name(o), watcher: my_id(o), private: private(o) }
        => sm_stat_res;
    unmon 3 "UNMON": |o| UnmonitorArgs { name: name(o), watcher: my_id(o) } => |o| o.uint();
    unmon_all 4 "UNMON_ALL": |o| UnmonitorAllArgs { watcher: my_id(o) } => |o| o.uint();
    simu_crash 5 "SIMU_CRASH": |_| SimulateCrashArgs {} => |_| ();
    notify 6 "NOTIFY": |o| NotifyArgs { name: name(o), state: o.uint() } => |_| ();
}
