//! Who asks for which bytes.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use crate::store::LockKind;

/// A process of a client, or an open file of one. The address is part of it, so that no host can
/// act for another by giving its name.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Owner {
    pub address: IpAddr,
    pub svid: u32,
    pub host_name: Box<[u8]>,
    pub handle: Box<[u8]>,
}

/// A lock that is held or asked for. A range that ends at `u64::MAX` has no end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    pub owner: Arc<Owner>,
    pub range: Range<u64>,
    pub kind: LockKind,
}

impl Claim {
    pub fn excludes(&self, owner: &Arc<Owner>, range: &Range<u64>, kind: LockKind) -> bool {
        overlap(&self.range, range)
            && self.kind.max(kind) == LockKind::Exclusive
            && self.owner != *owner
    }
}

pub(super) fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

/// A file that is open in the manner of DOS. `access` and `deny` are sets of the same bits.
#[derive(Clone, Debug)]
pub(super) struct Share {
    pub owner: Arc<Owner>,
    pub access: u32,
    pub deny: u32,
}

impl Share {
    pub fn excludes(&self, other: &Self) -> bool {
        (self.access & other.deny | self.deny & other.access) != 0 && self.owner != other.owner
    }
}

/// A host's word that it has restarted.
pub(super) struct Restart<'a> {
    pub address: IpAddr,
    /// Without one it is whoever has given a state number from the address.
    pub host_name: Option<&'a [u8]>,
    /// Its new state number, if it has a status monitor.
    pub state: Option<u32>,
}

impl Restart<'_> {
    /// Whether `owner`, who last gave the number `state`, is from before the restart. The word can
    /// come late or twice, and must then spare what the host has locked since.
    pub fn ends(&self, owner: &Owner, state: Option<u32>) -> bool {
        owner.address == self.address
            && self.host_name.map_or(state.is_some(), |name| is_same_host(&owner.host_name, name))
            && (state.is_none() || state != self.state)
    }
}

/// A lock manager and a status monitor may disagree on whether the name includes the domain.
fn is_same_host(one: &[u8], other: &[u8]) -> bool {
    let (short, long) = if one.len() < other.len() { (one, other) } else { (other, one) };
    let (start, rest) = long.split_at(short.len());
    start.eq_ignore_ascii_case(short) && rest.first().is_none_or(|&next| next == b'.')
}

/// On the wire, a length of zero reaches to the end of any file.
pub(super) fn wire_length(range: &Range<u64>) -> u64 {
    if range.end == u64::MAX { 0 } else { range.end - range.start }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_with_or_without_its_domain() {
        assert!(is_same_host(b"web1", b"WEB1.example.org"));
        assert!(is_same_host(b"web1.example.org", b"web1"));
        assert!(!is_same_host(b"web1", b"web10"));
        assert!(!is_same_host(b"web1.a.org", b"web1.b.org"));
        assert!(!is_same_host(b"", b"web1"));
    }

    #[test]
    fn a_restart_without_a_name_spares_those_who_gave_no_state_number() {
        let address = [192, 0, 2, 1].into();
        let owner = Owner { address, svid: 1, host_name: [b'a'].into(), handle: [].into() };
        let restart = Restart { address, host_name: None, state: Some(5) };
        assert_eq!(
            [None, Some(3), Some(5)].map(|it| restart.ends(&owner, it)),
            [false, true, false]
        );
    }
}
