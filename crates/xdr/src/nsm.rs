//! The network status monitor, version 1 (X/Open XNFS, chapter 11), by which hosts that share locks
//! tell each other of restarts.

use crate::Opaque;

/// The program's number.
pub const PROGRAM: u32 = 100_024;
/// The version described here.
pub const VERSION: u32 = 1;

/// A host's name, or its address as text.
pub type HostName<'a> = Opaque<'a, 1024>;

procedures! {
    0 Null "NULL": NullArgs => ();
    1 Stat "STAT": StatArgs<'_> => StatRes;
    2 Monitor "MON": MonitorArgs<'_> => StatRes;
    3 Unmonitor "UNMON": UnmonitorArgs<'_> => u32;
    4 UnmonitorAll "UNMON_ALL": UnmonitorAllArgs<'_> => u32;
    5 SimulateCrash "SIMU_CRASH": SimulateCrashArgs => ();
    6 Notify "NOTIFY": NotifyArgs<'_> => ();
}

enums! {
    /// `res`: whether the monitor agrees to watch a host.
    Status { Success = 0, Failure = 1 }
}

structs! {
    /// `my_id`: the procedure to call when a watched host restarts.
    Watcher<'a> { name: HostName<'a>, program: u32, version: u32, procedure: u32 }
    /// `sm_stat_res`. The state number is odd while a host is up, and grows with each restart.
    StatRes { status: Status, state: u32 }

    /// Does nothing.
    NullArgs {}
    /// Asks whether a host could be watched.
    StatArgs<'a> { name: HostName<'a> }
    /// Starts watching a host. `private` is handed to the watcher.
    MonitorArgs<'a> { name: HostName<'a>, watcher: Watcher<'a>, private: [u8; 16] }
    /// Stops watching a host.
    UnmonitorArgs<'a> { name: HostName<'a>, watcher: Watcher<'a> }
    /// Stops watching every host.
    UnmonitorAllArgs<'a> { watcher: Watcher<'a> }
    /// Asks the monitor to act as if its host had restarted.
    SimulateCrashArgs {}
    /// Says that the host `name` has restarted, and has this state number now.
    NotifyArgs<'a> { name: HostName<'a>, state: u32 }
}
