//! The few fields of certificates and revocation lists (RFC 5280) that rustls does not show.
//! Nothing here decides whether one is valid.

use std::net::IpAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use yasna::parse_der;

/// Object identifiers, with their tag and length.
const COMMON_NAME: &[u8] = &[6, 3, 85, 4, 3];
const ALTERNATIVE_NAMES: &[u8] = &[6, 3, 85, 29, 17];
/// The first bytes of the fields that may be absent.
const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;
const INTEGER: u8 = 0x02;
const DNS_NAME: u8 = 0x82;
const IP_ADDRESS: u8 = 0x87;

pub(super) struct Certificate {
    /// As it is encoded.
    pub subject: Vec<u8>,
    pub common_name: Option<String>,
    pub host_names: Vec<String>,
    pub addresses: Vec<IpAddr>,
    pub not_before: SystemTime,
    pub not_after: SystemTime,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Option<Self> {
        let fields = signed_fields(der, VERSION)?;
        let [_serial, _algorithm, _issuer, validity, subject, _key, rest @ ..] = &fields[..] else {
            return None;
        };
        let [not_before, not_after] = &sequence(validity)?[..] else { return None };
        let names = match rest.iter().find(|field| field.first() == Some(&EXTENSIONS)) {
            Some(extensions) => alternative_names(extensions)?,
            None => Vec::new(),
        };
        let of_kind = |tag| names.iter().filter(move |name| name.first() == Some(&tag));
        Some(Self {
            common_name: common_name(subject),
            subject: subject.clone(),
            host_names: of_kind(DNS_NAME).map(|name| text(name)).collect::<Option<_>>()?,
            addresses: of_kind(IP_ADDRESS).filter_map(|name| address(name)).collect(),
            not_before: time(not_before)?,
            not_after: time(not_after)?,
        })
    }

    /// What rules call its holder. An authority's name constraints do not bind the common name, so
    /// that counts only where there is no other.
    pub fn client_names(self) -> Vec<String> {
        if self.host_names.is_empty() { Vec::from_iter(self.common_name) } else { self.host_names }
    }
}

pub(super) struct RevocationList {
    /// As it is encoded.
    pub issuer: Vec<u8>,
    pub issuer_name: Option<String>,
    pub this_update: SystemTime,
    pub next_update: Option<SystemTime>,
}

impl RevocationList {
    pub fn parse(der: &[u8]) -> Option<Self> {
        let fields = signed_fields(der, INTEGER)?;
        let [_algorithm, issuer, this_update, rest @ ..] = &fields[..] else { return None };
        Some(Self {
            issuer_name: common_name(issuer),
            issuer: issuer.clone(),
            this_update: time(this_update)?,
            next_update: rest.first().and_then(|field| time(field)),
        })
    }
}

/// What is signed, without the version, whose tag is `version`.
fn signed_fields(der: &[u8], version: u8) -> Option<Vec<Vec<u8>>> {
    let mut fields = sequence(sequence(der)?.first()?)?;
    if fields.first()?.first() == Some(&version) {
        fields.remove(0);
    }
    Some(fields)
}

fn sequence(der: &[u8]) -> Option<Vec<Vec<u8>>> {
    parse_der(der, |reader| reader.collect_sequence_of(|item| item.read_der())).ok()
}

fn contents(der: &[u8]) -> Option<Vec<u8>> {
    parse_der(der, |reader| reader.read_tagged_der()).ok().map(|it| it.value().to_vec())
}

fn text(der: &[u8]) -> Option<String> {
    String::from_utf8(contents(der)?).ok()
}

fn address(der: &[u8]) -> Option<IpAddr> {
    let octets = contents(der)?;
    let short = <[u8; 4]>::try_from(&octets[..]).map(IpAddr::from);
    short.or_else(|_| <[u8; 16]>::try_from(&octets[..]).map(IpAddr::from)).ok()
}

fn time(der: &[u8]) -> Option<SystemTime> {
    let short = parse_der(der, |it| Ok(it.read_utctime()?.datetime().unix_timestamp()));
    let long = |_| parse_der(der, |it| Ok(it.read_generalized_time()?.datetime().unix_timestamp()));
    let seconds = short.or_else(long).ok()?;
    UNIX_EPOCH.checked_add(Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

/// The last one, which is the most specific.
fn common_name(name: &[u8]) -> Option<String> {
    let set = |der: &Vec<u8>| parse_der(der, |it| it.collect_set_of(|item| item.read_der())).ok();
    let attributes = Vec::from_iter(sequence(name)?.iter().filter_map(set).flatten());
    let mut pairs = attributes.iter().rev().filter_map(|attribute| sequence(attribute));
    text(pairs.find(|pair| pair.first().is_some_and(|id| id == COMMON_NAME))?.get(1)?)
}

fn alternative_names(extensions: &[u8]) -> Option<Vec<Vec<u8>>> {
    for extension in sequence(&contents(extensions)?)? {
        let parts = sequence(&extension)?;
        if parts.first()? == ALTERNATIVE_NAMES {
            return sequence(&contents(parts.last()?)?);
        }
    }
    Some(Vec::new())
}
