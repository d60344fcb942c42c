//! The server's record parser, for the fuzz targets.

use bytes::{BufMut, Bytes};

use super::records::Records;

/// What the server has read of one connection.
#[derive(Default)]
pub struct ServerRecords(Records);

impl ServerRecords {
    /// One read, as a connection makes it, when `available` has arrived. Returns how much it took.
    pub fn read(&mut self, available: &[u8]) -> Result<usize, String> {
        self.0.make_room();
        let in_place = self.0.in_place().map(|mut rest| {
            let len = available.len().min(rest.remaining_mut());
            rest.put_slice(&available[..len]);
            len
        });
        let taken = match in_place {
            Some(len) => self.0.filled(len).map(|()| len),
            None => self.0.feed(available).map(|()| available.len()),
        };
        taken.map_err(|error| error.to_string())
    }

    /// The next whole record.
    pub fn pop(&mut self) -> Option<Bytes> {
        self.0.front().cloned().inspect(|_| self.0.pop())
    }

    /// The memory that the connection is charged for.
    pub fn held(&self) -> usize {
        self.0.held()
    }

    /// Whether the stall timeout applies.
    pub fn is_mid_record(&self) -> bool {
        self.0.is_mid_record()
    }
}
