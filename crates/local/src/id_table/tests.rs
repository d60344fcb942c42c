use std::fs;

use super::marks::Marks;
use super::*;
use crate::volume::Key;

const DIR: Key = Key { inode: 1, volume: 0 };
const OLD: i64 = 1000;
const NEW: i64 = i64::MAX;

fn at(name: &str) -> Place {
    Place { dir: DIR, name: name.as_bytes().into() }
}

/// A file on FUSE with this inode number and kernel node, last changed at `time`.
fn on_fuse(inode: u64, node: u64, time: u64) -> Sighting {
    let (cached, content, changed, directory) = (node, time, time, time);
    let marks = Marks { kind: 1, inode, lasting: 0, cached, content, changed, directory };
    Sighting { marks, has_real_inode: true, has_fine_time: true, ..Sighting::default() }
}

fn on_fat(inode: u64, born: u64, time: u64) -> Sighting {
    let marks = Marks { lasting: born, ..on_fuse(inode, inode, time).marks };
    Sighting { marks, ..Sighting::default() }
}

fn add(table: &IdTable, name: &str, seen: Sighting, since: i64) -> FileId {
    let own = OwnId { id: FileId::new(seen.marks.inode), since };
    table.with(|records| records.add(&at(name), &seen, own))
}

fn find(table: &IdTable, name: &str, seen: Sighting) -> Option<FileId> {
    table.with(|records| records.recognize(&at(name), &seen, &[]))
}

#[test]
fn a_file_on_fat_is_known_by_its_name_and_birth_whatever_its_number() {
    let table = IdTable::in_memory();
    let id = add(&table, "f", on_fat(7, 100, 1), NEW);
    assert_eq!(find(&table, "f", on_fat(8, 100, 2)), Some(id));
    assert_eq!(find(&table, "twin", on_fat(9, 100, 2)), None);
    assert_eq!(find(&table, "f", on_fat(8, 101, 2)), None);
    assert_eq!(find(&table, "renamed", on_fat(8, 100, 2)), Some(id));
}

#[test]
fn tables_that_are_not_kept_give_different_ids_to_files_with_one_number() {
    let [before, after] = ["f", "g"].map(|name| {
        let table = IdTable::in_memory();
        table.adopt_no_ids();
        add(&table, name, on_fat(7, 100, 1), OLD)
    });
    assert_ne!(before, after);
}

#[test]
fn a_twin_that_is_renamed_over_a_file_keeps_its_own_id() {
    let table = IdTable::in_memory();
    let [_, twin] = [("f", 7), ("g", 8)].map(|(name, n)| add(&table, name, on_fat(n, 100, 1), NEW));
    assert_eq!(find(&table, "f", on_fat(8, 100, 1)), Some(twin));
}

#[test]
fn a_file_on_fuse_that_takes_anothers_number_or_name_is_new() {
    let table = IdTable::in_memory();
    let id = add(&table, "f", on_fuse(12, 2, 1), NEW);
    assert_eq!(find(&table, "g", on_fuse(12, 3, 2)), None);
    assert_eq!(find(&table, "f", on_fuse(12, 3, 2)), None);
    assert_ne!(add(&table, "f", on_fuse(12, 3, 2), NEW), id);
}

#[test]
fn a_file_on_fuse_that_takes_anothers_number_and_name_is_new_even_with_hard_links() {
    let table = IdTable::in_memory();
    let linked = |node, time| Sighting { has_other_names: true, ..on_fuse(12, node, time) };
    add(&table, "f", linked(2, 1), NEW);
    assert_eq!(find(&table, "f", linked(3, 2)), None);
    assert!(linked(2, 1).is(&linked(3, 2)), "two names that are open at once");
    assert!(!on_fuse(12, 2, 1).is(&linked(3, 2)));
}

#[test]
fn a_file_on_fuse_outlives_the_kernels_cache_a_write_and_a_rename() {
    let table = IdTable::in_memory();
    let id = add(&table, "f", on_fuse(12, 2, 1), NEW);
    assert_eq!(find(&table, "f", on_fuse(12, 3, 1)), Some(id));
    assert_eq!(find(&table, "f", on_fuse(12, 3, 2)), Some(id));
    assert_eq!(find(&table, "g", on_fuse(12, 4, 2)), Some(id));
    let mut written = on_fuse(12, 5, 3);
    written.marks.directory = 2;
    assert_eq!(find(&table, "g", written), Some(id));
}

#[test]
fn a_directory_on_fuse_that_is_made_again_is_new_unless_its_parent_is_unchanged() {
    let table = IdTable::in_memory();
    let dir = |node, time| Sighting { is_dir: true, ..on_fuse(12, node, time) };
    let id = add(&table, "d", dir(2, 1), NEW);
    let mut filled = dir(3, 2);
    assert_eq!(find(&table, "d", filled), None);
    filled.marks.directory = 1;
    assert_eq!(find(&table, "d", filled), Some(id));
}

#[test]
fn an_open_descriptor_settles_what_the_marks_cannot() {
    let table = IdTable::in_memory();
    let id = add(&table, "f", on_fuse(12, 2, 1), NEW);
    let find = |name, seen, is_it| table.with(|it| it.recognize(&at(name), &seen, &[(id, is_it)]));
    assert_eq!(find("g", on_fuse(12, 3, 1), false), None);
    assert_eq!(find("g", on_fuse(12, 2, 5), true), Some(id));
}

#[test]
fn only_a_file_older_than_the_table_takes_its_own_id_and_only_once() {
    let table = IdTable::in_memory();
    assert_ne!(add(&table, "new", on_fuse(11, 2, 1), NEW), FileId::new(11));
    let old = add(&table, "old", on_fuse(12, 3, 1), OLD);
    assert_eq!(old, FileId::new(12));
    assert!(table.with(|records| records.unlink(old, at("old"), false)));
    assert_ne!(add(&table, "old", on_fuse(12, 4, 2), OLD), old);
}

#[test]
fn a_volume_keeps_its_first_id_and_shares_it_with_none() {
    let dir = tempfile::tempdir().unwrap();
    let volume = |mark, own| IdTable::open(dir.path()).unwrap().with(|it| it.volume(mark, own));
    assert_eq!([volume(1, 50), volume(1, 60)], [50, 50]);
    assert_ne!(volume(2, 50), 50);
}

#[test]
fn a_census_drops_the_files_that_it_does_not_meet() {
    let table = IdTable::in_memory();
    let [kept, lost] =
        [("f", 7), ("g", 8)].map(|(name, n)| add(&table, name, on_fat(n, n, 1), NEW));
    table.with(Records::begin_census);
    find(&table, "f", on_fat(7, 7, 1));
    let (census, own) = (table.with(|it| it.census()), HashSet::from_iter([0]));
    table.end_census(census - 1, &own);
    table.end_census(census, &HashSet::from_iter([1]));
    assert!(table.with(|it| it.has(lost.into())), "by an earlier census, or another volume's");
    table.end_census(census, &own);
    assert_eq!([kept, lost].map(|id| table.with(|it| it.has(id.into()))), [true, false]);
}

#[test]
fn the_file_stays_small_while_files_come_and_go() {
    let dir = tempfile::tempdir().unwrap();
    let table = IdTable::open(dir.path()).unwrap();
    for round in 0..40_000 {
        let id = add(&table, "f", on_fuse(12, round, round), NEW);
        table.with(|records| records.unlink(id, at("f"), false));
        if round % 2000 == 0 {
            table.save().unwrap();
        }
    }
    assert!(fs::metadata(dir.path().join("file-ids")).unwrap().len() < 1500 << 10);
}

const FORMAT_1: &str = "pacenfs file ids, format 1
boot 5
began 6553f100
volume abc 32
file 0 c 0 1 1 c 0 2 1 1 1
name 0 1 c /6f6c64
file 0 d beef 0 1 d 0 3 1 1 1
name 0 1 d /6669727374
name 0 1 d /6e6577
unname 0 1 /6669727374
file 0 e 0 1 1 e 0 4 1 1 1
name 0 1 e /676f6e65
gone 0 e
retired 0 f 0
";

fn open_with(text: &str) -> (io::Result<Arc<IdTable>>, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("file-ids"), text).unwrap();
    (IdTable::open(dir.path()), dir)
}

#[test]
fn a_table_in_format_1_opens_even_if_a_crash_cut_it_short() {
    for end in ["", "closed\n", "gone 0 d", "\0\0\0"] {
        let (table, _dir) = open_with(&format!("{FORMAT_1}{end}"));
        let table = table.unwrap();
        assert_eq!(find(&table, "old", on_fuse(12, 2, 1)), Some(FileId::new(12)));
        let new = FileId { generation: 0xbeef, ..FileId::new(13) };
        assert_eq!(find(&table, "first", on_fuse(20, 9, 1)), None);
        assert_eq!(find(&table, "new", on_fuse(13, 3, 1)), Some(new));
        for retired in [14, 15] {
            assert_ne!(add(&table, "f", on_fuse(retired, 9, 2), OLD), FileId::new(retired));
        }
        assert_eq!(table.with(|records| records.volume(0xabc, 7)), 0x32);
    }
}

#[test]
fn only_after_a_power_cut_is_a_changed_file_presumed_to_be_the_same() {
    for (end, expected) in [("", Some(FileId::new(12))), ("closed\n", None)] {
        let (table, _dir) = open_with(&format!("{FORMAT_1}{end}"));
        assert_eq!(find(&table.unwrap(), "old", on_fuse(12, 9, 7)), expected);
    }
}

#[test]
fn even_after_a_power_cut_a_changed_file_with_another_number_is_new() {
    let (table, _dir) = open_with(FORMAT_1);
    assert_eq!(find(&table.unwrap(), "old", on_fuse(40, 9, 7)), None);
}

#[test]
fn a_table_of_another_format_is_refused_and_left_alone() {
    let (table, dir) = open_with("pacenfs file ids, format 2\n");
    assert!(table.err().unwrap().to_string().contains("later release"));
    assert!(fs::read_to_string(dir.path().join("file-ids")).unwrap().ends_with("2\n"));
}
