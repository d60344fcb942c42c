//! The file that lists an export's lock holders, so that they can be told of a restart.

use std::fmt::Write as _;
use std::io::{self, ErrorKind};
use std::net::IpAddr;

use super::locked_files::Inodes;
use crate::export::StateFolder;

pub(super) const FILE_NAME: &str = "lock-clients";
/// Format 1 names no files, and is still written when any file may have locks.
const HEADINGS: [&str; 2] = ["pacenfs lock clients, format 1", "pacenfs lock clients, format 2"];
/// Shows that the file is whole.
const LAST_LINE: &str = "end";

/// A client, and the address of this server that it called and so expects to hear from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Contact {
    pub client: IpAddr,
    pub server: IpAddr,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ClientList {
    /// The server's state number when it wrote the list.
    pub state: u32,
    pub contacts: Vec<Contact>,
    /// The files that may have locks. `None` is every file.
    pub files: Option<Inodes>,
}

impl ClientList {
    pub fn load(folder: &StateFolder) -> io::Result<Self> {
        Self::read(folder.read(FILE_NAME)?)
    }

    /// With `None`, it is empty.
    pub fn read(contents: Option<Vec<u8>>) -> io::Result<Self> {
        let damaged =
            || io::Error::new(ErrorKind::InvalidData, "it is damaged, or from a newer pacenfs");
        contents.map_or_else(|| Ok(Self::default()), |it| Self::parse(&it).ok_or_else(damaged))
    }

    /// Replaces the file at one stroke, and returns when that is durable.
    pub fn save(&self, folder: &StateFolder) -> io::Result<()> {
        folder.replace(FILE_NAME, self.to_text().into())
    }

    pub fn to_text(&self) -> String {
        let heading = HEADINGS[usize::from(self.files.is_some())];
        let mut text = format!("{heading}\nstate {}\n", self.state);
        for Contact { client, server } in &self.contacts {
            let _ = writeln!(text, "{client} {server}");
        }
        for inode in self.files.iter().flatten() {
            let _ = writeln!(text, "file {inode}");
        }
        text + LAST_LINE + "\n"
    }

    pub fn parse(contents: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(contents).ok()?.lines();
        let heading = lines.next().filter(|heading| HEADINGS.contains(heading))?;
        if lines.next_back()? != LAST_LINE {
            return None;
        }
        let state = lines.next()?.strip_prefix("state ")?.parse().ok()?;
        let (mut contacts, mut files) = (Vec::new(), (heading == HEADINGS[1]).then(Inodes::new));
        for line in lines {
            match line.split_once(' ')? {
                ("file", inode) => files.as_mut()?.insert(inode.parse().ok()?).then_some(())?,
                (client, server) => {
                    contacts.push(Contact {
                        client: client.parse().ok()?,
                        server: server.parse().ok()?,
                    });
                }
            }
        }
        Some(Self { state, contacts, files })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const FORMAT_1: &str = "pacenfs lock clients, format 1\nstate 220000001\n\
                            192.0.2.7 192.0.2.1\n2001:db8::7 2001:db8::1\nend\n";

    #[test]
    fn a_format_1_file_opens_and_is_written_the_same() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("lock-clients"), FORMAT_1).unwrap();
        let contacts = [("192.0.2.7", "192.0.2.1"), ("2001:db8::7", "2001:db8::1")]
            .map(|(client, server)| (client.parse().unwrap(), server.parse().unwrap()))
            .map(|(client, server)| Contact { client, server });
        let list = ClientList::load(&StateFolder::new(dir.path().into())).unwrap();
        assert_eq!(list, ClientList { state: 220_000_001, contacts: contacts.into(), files: None });

        let other = dir.path().join("new/state");
        list.save(&StateFolder::new(other.clone())).unwrap();
        assert_eq!(fs::read_to_string(other.join("lock-clients")).unwrap(), FORMAT_1);
    }

    #[test]
    fn a_format_2_file_opens_and_is_written_the_same() {
        let stored = "pacenfs lock clients, format 2\nstate 220000001\n192.0.2.7 192.0.2.1\n\
                      file 12\nfile 18446744073709551615\nend\n";
        let list = ClientList::parse(stored.as_bytes()).unwrap();
        assert_eq!((list.contacts.len(), &list.files), (1, &Some([12, u64::MAX].into())));
        assert_eq!(list.to_text(), stored);
    }

    #[test]
    fn a_file_that_is_cut_short_garbled_or_newer_is_refused() {
        for length in 0..FORMAT_1.len() - 1 {
            assert_eq!(ClientList::parse(&FORMAT_1.as_bytes()[..length]), None, "at {length}");
        }
        for (right, wrong) in
            [("format 1", "format 3"), ("end", "file 7\nend"), (".7 ", ".700 "), ("220", "2x0")]
        {
            assert_eq!(ClientList::parse(FORMAT_1.replace(right, wrong).as_bytes()), None);
        }
    }
}
