//! The settings of file locks, as flags. Their defaults are the library's.

use clap::Args;
use pacenfs::LockConfig;

use super::tuning::Time;

#[derive(Args, Clone, Debug, PartialEq)]
#[command(next_help_heading = "Locks")]
pub(crate) struct LockFlags {
    /// How long clients have to reclaim their locks after a restart
    #[arg(long, value_name = "TIME", default_value_t = Time(LockConfig::default().grace))]
    lock_grace: Time,

    /// The most locked ranges, waiting requests and shares
    #[arg(long, value_name = "N", default_value_t = LockConfig::default().limit)]
    lock_limit: usize,

    /// The same, for each client address
    #[arg(long, value_name = "N", default_value_t = LockConfig::default().client_limit)]
    client_lock_limit: usize,

    /// The port of clients' portmappers, through which they are called back; 0 calls no one
    #[arg(long, value_name = "PORT", default_value_t = LockConfig::default().callback_port)]
    callback_port: u16,
}

impl LockFlags {
    pub fn to_config(&self) -> LockConfig {
        let mut config = LockConfig::default();
        config.grace = self.lock_grace.0;
        config.limit = self.lock_limit;
        config.client_limit = self.client_lock_limit;
        config.callback_port = self.callback_port;
        config
    }
}
