//! The file that keeps an export's handle key: the only state whose loss clients would notice.

use std::io;

use hex::FromHex;

use super::handle::Key;
use super::state_folder::StateFolder;
use crate::error::Error;

const FILE_NAME: &str = "handle-key";
const HEADING: &str = "pacenfs handle key, format 1";

pub(super) fn random_key() -> io::Result<Key> {
    let mut key = Key::default();
    getrandom::fill(&mut key)?;
    Ok(key)
}

pub(super) fn is_missing(folder: &StateFolder) -> bool {
    matches!(folder.peek(FILE_NAME), Ok(None))
}

/// The key in `folder`, made first if there is none. A damaged one is never replaced.
pub(super) fn load_or_create(folder: &StateFolder) -> Result<Key, Error> {
    let contents = match folder.read(FILE_NAME) {
        Ok(Some(contents)) => Ok(contents),
        Ok(None) => create(folder),
        Err(busy) if busy.kind() == io::ErrorKind::ResourceBusy => {
            folder.peek(FILE_NAME).and_then(|contents| contents.ok_or(busy))
        }
        Err(error) => Err(error),
    };
    let contents =
        contents.map_err(|source| Error::StateDir { path: folder.path().into(), source })?;
    let key = parse(&contents).ok_or(Error::DamagedKey { path: folder.path().join(FILE_NAME) })?;
    folder.keep(FILE_NAME, contents);
    Ok(key)
}

fn create(folder: &StateFolder) -> io::Result<Vec<u8>> {
    let (key, dir) = (u128::from_be_bytes(random_key()?), folder.path());
    let contents = format!("{HEADING}\n{key:032x}\n").into_bytes();
    folder.replace(FILE_NAME, contents.clone())?;
    tracing::info!("made a new handle key in {dir:?}; any client from before must mount again");
    Ok(contents)
}

pub(crate) fn parse(contents: &[u8]) -> Option<Key> {
    let rest = str::from_utf8(contents).ok()?.strip_prefix(HEADING)?;
    FromHex::from_hex(rest.strip_prefix(char::is_whitespace)?.trim()).ok()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;
    use std::path::Path;

    use super::*;

    fn load_or_create(dir: &Path) -> Result<Key, Error> {
        let folder = StateFolder::new(dir.into());
        folder.claim().unwrap();
        super::load_or_create(&folder)
    }

    #[test]
    fn a_format_1_file_opens() {
        let dir = tempfile::tempdir().unwrap();
        let stored = "pacenfs handle key, format 1\n30313233343536373839616263646566\n";
        fs::write(dir.path().join("handle-key"), stored).unwrap();
        assert_eq!(&load_or_create(dir.path()).unwrap(), b"0123456789abcdef");
    }

    #[test]
    fn racing_starts_agree_on_one_private_key() {
        let dir = tempfile::tempdir().unwrap();
        let state = dir.path().join("new/state");
        let keys = std::thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(|| load_or_create(&state).unwrap()))
                .map(|start| start.join().unwrap())
        });
        assert_eq!(keys, [load_or_create(&state).unwrap(); 4]);
        assert_ne!(keys[0], load_or_create(&dir.path().join("other")).unwrap());
        assert_eq!(
            fs::metadata(state.join(FILE_NAME)).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }

    #[test]
    fn a_damaged_file_is_reported_and_kept() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(FILE_NAME);
        let newer = format!("pacenfs handle key, format 11\n{}\n", "0".repeat(32));
        let signed = format!("{HEADING}\n+{}\n", "1".repeat(31));
        let joined = format!("{HEADING}{}\n", "1".repeat(32));
        for damaged in ["", "pacenfs handle key, format 1\n3031\n", &newer, &signed, &joined] {
            fs::write(&path, damaged).unwrap();
            assert!(matches!(load_or_create(dir.path()), Err(Error::DamagedKey { .. })));
            assert_eq!(fs::read_to_string(&path).unwrap(), damaged);
        }
    }
}
