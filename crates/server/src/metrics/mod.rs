//! What the server counts.

mod clients;
mod exports;
mod histogram;
mod meter;
mod sampler;
mod stats;
mod tally;

pub use self::clients::{ClientStats, UserStats};
pub(crate) use self::exports::ExportMeter;
pub use self::exports::ExportStats;
pub use self::histogram::Histogram;
pub(crate) use self::meter::{Ended, Labels, Meter, ProcedureIndex, Rejection, Timing};
pub use self::stats::{CallStats, DrcStats, ProcedureStats};
