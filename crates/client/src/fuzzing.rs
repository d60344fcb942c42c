//! The client's record parser, for the fuzz targets.

use super::records::Records;

/// The whole records among `pieces`, which arrive one by one, and whether the stream was refused.
pub fn client_records<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> (Vec<Vec<u8>>, bool) {
    let (mut records, mut found) = (Records::new(), Vec::new());
    for mut piece in pieces {
        while !piece.is_empty() {
            assert!(records.fill(&mut piece).is_ok_and(|count| count > 0), "no room to read");
            loop {
                match records.next() {
                    Ok(Some(record)) => found.push(record.to_vec()),
                    Ok(None) => break,
                    Err(_) => return (found, true),
                }
            }
        }
    }
    (found, false)
}
