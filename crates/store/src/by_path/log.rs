//! The table of ids, and the file `path-ids` that keeps it. docs/formats.md describes the file.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use super::table::{Place, Record, Table};
use crate::{FileId, Name, Result};

const FILE_NAME: &str = "path-ids";
const HEADING: &str = "pacenfs path ids, format 1\n";
/// The file is written anew once it has this many lines more than two for each file.
const SPARE_LINES: usize = 1024;

/// What the records are to survive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Against {
    Kill,
    PowerCut,
}

pub(super) struct Ids {
    pub table: Mutex<Table>,
    /// Taken before the table.
    log: Mutex<Option<Log>>,
    /// How many of the table's records are safe against each.
    saved: [AtomicU64; 2],
}

struct Log {
    dir: PathBuf,
    /// `None` after a failure, which may have left half a line.
    file: Option<File>,
    lines: usize,
}

impl Ids {
    pub fn new() -> Self {
        Self { table: Table::new().into(), log: None.into(), saved: Default::default() }
    }

    /// Loads the table from `dir`. If it is being kept already, it is written there instead.
    pub fn open(&self, dir: &Path) -> io::Result<()> {
        let mut log = self.log.lock();
        if log.is_none() {
            let mut table = load(&dir.join(FILE_NAME))?;
            table.unsaved = Some(Vec::new());
            *self.table.lock() = table;
        }
        self.write(log.insert(Log { dir: dir.into(), file: None, lines: 0 }), Against::PowerCut)
    }

    pub async fn save(self: &Arc<Self>, against: Against) -> Result<()> {
        if self.table.lock().recorded <= self.saved[against as usize].load(SeqCst) {
            return Ok(());
        }
        let this = Arc::clone(self);
        let write = move || this.log.lock().as_mut().map_or(Ok(()), |log| this.write(log, against));
        Ok(tokio::task::spawn_blocking(write).await??)
    }

    fn write(&self, log: &mut Log, against: Against) -> io::Result<()> {
        let mut table = self.table.lock();
        let (unsaved, recorded) = (table.unsaved.replace(Vec::new()), table.recorded);
        let file = log.file.take().filter(|_| log.lines <= 2 * table.files() + SPARE_LINES);
        let records = if file.is_some() { unsaved.unwrap_or_default() } else { table.snapshot() };
        drop(table);
        let text: String = records.iter().map(line).collect();
        log.lines = records.len() + if file.is_some() { log.lines } else { 0 };
        log.file = Some(match file {
            Some(mut file) => {
                file.write_all(text.as_bytes())?;
                if against == Against::PowerCut {
                    file.sync_data()?;
                }
                file
            }
            None => replace(&log.dir, &text)?,
        });
        self.saved[..=against as usize].iter().for_each(|saved| saved.store(recorded, SeqCst));
        Ok(())
    }
}

fn replace(dir: &Path, text: &str) -> io::Result<File> {
    let path = dir.join(FILE_NAME);
    let draft = path.with_extension("new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(HEADING.as_bytes())?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(dir)?.sync_all()?;
    Ok(file)
}

fn load(path: &Path) -> io::Result<Table> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Table::new()),
        bytes => bytes?,
    };
    let damaged = || {
        let problem = format!("{FILE_NAME} is damaged, or from a newer pacenfs");
        io::Error::new(ErrorKind::InvalidData, problem)
    };
    let lines = bytes.strip_prefix(HEADING.as_bytes()).ok_or_else(damaged)?;
    // A crash can leave the last line cut short.
    Ok(Table::replay(lines.split_inclusive(|&byte| byte == b'\n').map_while(parse)))
}

fn line(record: &Record) -> String {
    let show = |(dir, name): &Place| format!("{dir:x} {}", hex::encode(name.as_bytes()));
    match record {
        Record::At { id, cookie, place } => {
            format!("at {:x} {:x} {cookie:x} {}\n", id.inode, id.generation, show(place))
        }
        Record::Gone(inode) => format!("gone {inode:x}\n"),
        Record::Moving(inode, to) => format!("moving {inode:x} {}\n", show(to)),
        Record::Stays(inode) => format!("stays {inode:x}\n"),
    }
}

fn parse(line: &[u8]) -> Option<Record> {
    let number = |word| u64::from_str_radix(word, 16).ok().filter(|&number| number < 1 << 63);
    let place = |dir, name| Some((number(dir)?, Name::new(hex::decode(name).ok()?).ok()?));
    let words = Vec::from_iter(str::from_utf8(line).ok()?.strip_suffix('\n')?.split(' '));
    Some(match words[..] {
        ["at", inode, generation, cookie, dir, name] => {
            let generation = number(generation)?.try_into().ok()?;
            let id = FileId { generation, ..FileId::new(number(inode)?) };
            Record::At { id, cookie: number(cookie)?, place: place(dir, name)? }
        }
        ["gone", inode] => Record::Gone(number(inode)?),
        ["moving", inode, dir, name] => Record::Moving(number(inode)?, place(dir, name)?),
        ["stays", inode] => Record::Stays(number(inode)?),
        _ => return None,
    })
}
