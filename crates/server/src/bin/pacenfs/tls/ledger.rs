//! The list of the client certificates that an authority has issued.

use std::fmt::{self, Display, Formatter};

const HEADING: &str = "pacenfs client certificates 1";

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Ledger(pub Vec<Issued>);

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Issued {
    pub serial: Vec<u8>,
    pub name: String,
    /// In seconds since 1970.
    pub expires: u32,
    pub revoked: Option<u32>,
}

impl Ledger {
    pub fn parse(text: &str) -> Option<Self> {
        let mut lines = text.lines();
        lines.next().filter(|&first| first == HEADING)?;
        let issued = |line: &str| {
            let [serial, name, expires, revoked] = Vec::from_iter(line.split(' '))[..] else {
                return None;
            };
            let revoked = if revoked == "-" { None } else { Some(revoked.parse().ok()?) };
            let (serial, expires) = (hex::decode(serial).ok()?, expires.parse().ok()?);
            Some(Issued { serial, name: name.into(), expires, revoked })
        };
        lines.map(issued).collect::<Option<_>>().map(Self)
    }
}

impl Display for Ledger {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{HEADING}")?;
        self.0.iter().try_for_each(|Issued { serial, name, expires, revoked }| {
            let revoked = revoked.map_or("-".into(), |time| time.to_string());
            writeln!(out, "{} {name} {expires} {revoked}", hex::encode(serial))
        })
    }
}

#[test]
fn version_1_is_read_and_written() {
    let text = "pacenfs client certificates 1\n4a01 laptop 1950000000 -\n7f02 lost 1950000001 1800000000\n";
    let laptop = Issued {
        serial: vec![0x4a, 1],
        name: "laptop".into(),
        expires: 1_950_000_000,
        revoked: None,
    };
    let ledger = Ledger::parse(text).unwrap();
    assert_eq!((&ledger.0[0], ledger.0[1].revoked), (&laptop, Some(1_800_000_000)));
    assert_eq!(ledger.to_string(), text);
    assert_eq!(Ledger::parse(&text.replace("certificates 1", "certificates 2")), None);
    assert_eq!(Ledger::parse(&text.replace(" -", "")), None);
}
