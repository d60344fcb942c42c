use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use futures_util::FutureExt;

use super::files::{Files, HEADING};
use super::record::Record;
use super::recovery::{Recovery, Remains, recover};
use super::*;

const BOOT: u64 = 5;
const SYNCED: Lasting = Lasting { outlives_process: true, is_synced: true };
const INTENDED: Event<'_> = Event::Intended { names: [7, 8], intent: b"plan" };
const APPLIED: Event<'_> = Event::Applied { made: None };
const REPLIED: Event<'_> = Event::Replied { made: None, results: b"done" };

fn signer() -> Signer {
    Signer::new(b"0123456789abcdef")
}

fn key() -> Key {
    Key::new(signer().digest(&[b"reply journal"]))
}

fn call(number: u8) -> CallKey {
    CallKey { hash: [number; 16], port: 700 }
}

fn open(folder: &Path, boot: u64) -> Arc<Journal> {
    let folder = Arc::new(StateFolder::new(folder.into()));
    folder.claim().unwrap();
    Journal::open(&folder, &signer(), MIN_FILE_LIMIT, boot, Arc::default())
}

fn results_of(journal: &Journal, number: u8) -> Option<Option<Box<[u8]>>> {
    Some(journal.recalled.lock().claim(call(number), false, 0)?.0.results)
}

async fn reply(journal: &Arc<Journal>, number: u8, lasting: Lasting) {
    journal.begin(call(number), [0; 2], lasting).await.finish(Some(b"done")).await;
}

/// Entries of this boot, each with its number, its time and its call's number.
fn sealed(has_ring: bool, entries: &[(u64, Millis, u8, Event<'_>)]) -> Vec<u8> {
    let mut out = Vec::new();
    for &(sequence, time, number, event) in entries {
        let mut body = Vec::new();
        let record = Record { time, only_in_boot: Some(BOOT), call: call(number), event };
        record.encode(has_ring, &mut body);
        key().seal(sequence, &body, &mut out);
    }
    out
}

fn recovered(file: &[u8], are_files_whole: bool, ring: &[u8]) -> Recovery {
    recover(&key(), &Remains { files: &[file.into()], are_files_whole, ring }, BOOT)
}

#[test]
fn a_format_1_file_opens() {
    let stored = hex::decode(include_str!("replies-1.hex").replace('\n', "")).unwrap();
    let [same_boot, next_boot] = [BOOT, BOOT + 1].map(|boot| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("replies"), &stored).unwrap();
        open(folder.path(), boot)
    });
    let made = Some(FileId { volume: 1, inode: 2, generation: 3 });
    for journal in [&same_boot, &next_boot] {
        let (past, ..) = journal.recalled.lock().claim(call(1), false, 0).unwrap();
        assert_eq!(past, Past { made, results: Some(b"done"[..].into()) });
        assert_eq!((results_of(journal, 3), results_of(journal, 4)), (None, None));
        assert_eq!(journal.recalled_at, 5000);
    }
    assert_eq!((results_of(&same_boot, 2), results_of(&next_boot, 2)), (Some(None), None));
    let doubts = same_boot.take_doubts();
    assert_eq!(Vec::from_iter(doubts.iter().map(Doubt::intent)), [b"plan"]);
    assert!(same_boot.names.try_lock([8, 8]).is_none() && !next_boot.has_doubts());
}

#[test]
fn an_intent_is_judged_only_if_no_later_entry_can_be_missing() {
    let doubts =
        |file: &[u8], are_whole, ring: &[u8]| recovered(file, are_whole, ring).interrupted.len();
    let (first, second, third) = ((1, 0, 1, INTENDED), (2, 0, 2, REPLIED), (3, 0, 3, REPLIED));
    let file = sealed(true, &[first]);
    assert_eq!(doubts(&file, true, &sealed(true, &[third, second])), 1);
    assert_eq!(doubts(&file, true, &sealed(true, &[third])), 0, "a gap");
    assert_eq!(doubts(&file, true, &sealed(true, &[(2, 0, 1, Event::Withdrawn)])), 0);
    assert_eq!(doubts(&file, true, &[]), 0, "the ring is lost");
    let awaited = sealed(false, &[first]);
    assert_eq!([true, false].map(|are_whole| doubts(&awaited, are_whole, &[])), [1, 0]);

    let next = recovered(&file, true, &[]).sequence + 1;
    assert_eq!(doubts(&file, true, &sealed(true, &[(next, 0, 2, REPLIED)])), 0, "a later ring");
}

#[test]
fn replies_age_only_while_a_server_runs() {
    let file =
        sealed(true, &[(1, 0, 1, REPLIED), (2, 10, 2, REPLIED), (3, LIFETIME, 0, Event::Tick)]);
    let has = |number, later| {
        let Recovery { mut recalled, now, .. } = recovered(&file, true, &[]);
        recalled.claim(call(number), false, now + later).is_some()
    };
    assert_eq!([has(1, 0), has(2, 9), has(2, 10)], [false, true, false]);
}

#[test]
fn only_an_unanswered_change_passes_to_another_port_and_only_to_one() {
    let ring = sealed(true, &[(1, 0, 1, APPLIED), (2, 0, 2, APPLIED), (3, 0, 3, REPLIED)]);
    let mut recalled = recovered(&[], true, &ring).recalled;
    let mut gets = |number, port, may_have_moved| {
        recalled.claim(CallKey { port, ..call(number) }, may_have_moved, 0).is_some()
    };
    assert!(!gets(1, 701, false) && gets(1, 701, true) && gets(1, 701, true));
    assert!(!gets(1, 700, true) && !gets(1, 702, true));
    assert!(gets(2, 700, true) && !gets(2, 701, true));
    assert!(!gets(3, 701, true));
    let mut without_ring = recovered(&ring, true, &[]).recalled;
    assert!(without_ring.claim(CallKey { port: 701, ..call(1) }, true, 0).is_none());
}

#[tokio::test]
async fn a_change_whose_resend_got_no_answer_either_can_still_pass_to_a_new_port() {
    let folder = tempfile::tempdir().unwrap();
    let journal = open(folder.path(), BOOT);
    journal.recalled.lock().insert_unanswered(call(1), None, 0);
    for (port, results, is_recalled) in
        [(5, None, true), (6, Some(&b"ok"[..]), true), (7, None, false)]
    {
        let change = journal.begin(CallKey { port, ..call(1) }, [1; 2], SYNCED).await;
        assert_eq!(change.recall(true).is_some(), is_recalled, "port {port}");
        change.finish(results).await;
    }
}

#[tokio::test]
async fn a_reply_lasts_no_longer_than_its_change() {
    let folder = tempfile::tempdir().unwrap();
    let journal = open(folder.path(), BOOT);
    reply(&journal, 1, SYNCED).await;
    reply(&journal, 2, Lasting { is_synced: false, ..SYNCED }).await;
    reply(&journal, 3, Lasting { is_synced: false, outlives_process: false }).await;
    journal.maintain(true);
    while Arc::strong_count(&journal.log) > 1 {
        std::thread::yield_now();
    }
    drop(journal);
    let kept = |boot| {
        let journal = open(folder.path(), boot);
        [1, 2, 3].map(|number| results_of(&journal, number).is_some())
    };
    assert_eq!([kept(BOOT), kept(BOOT + 1)], [[true, true, false], [true, false, false]]);
}

#[tokio::test]
async fn a_name_is_free_only_once_its_change_would_outlive_the_process() {
    let folder = tempfile::tempdir().unwrap();
    let journal = open(folder.path(), BOOT);
    for outlives_process in [false, true] {
        let change = journal.begin(call(1), [7; 2], Lasting { outlives_process, ..SYNCED }).await;
        change.intend(b"plan").await;
        assert!(journal.names.try_lock([7; 2]).is_none());
        change.note_applied(None);
        assert_eq!(journal.names.try_lock([7; 2]).is_some(), outlives_process);
    }
    journal.maintain(true);
}

#[tokio::test]
async fn no_call_waits_twice_for_a_stuck_disk() {
    let folder = tempfile::tempdir().unwrap();
    let journal = open(folder.path(), BOOT);
    let (stuck, (tell, told)) = (Arc::clone(&journal), std::sync::mpsc::channel());
    let (free, freed) = std::sync::mpsc::channel::<()>();
    let disk =
        std::thread::spawn(move || stuck.log.hold_files(|| _ = (tell.send(()), freed.recv())));
    told.recv().unwrap();
    reply(&journal, 1, SYNCED).await;
    for _ in 0..10_000 {
        let change = tokio::task::unconstrained(reply(&journal, 2, SYNCED));
        change.now_or_never().unwrap();
    }
    drop(free);
    disk.join().unwrap();
    journal.maintain(true);
    let written = fs::read(folder.path().join("replies")).unwrap();
    assert_eq!(key().entries(&written).count(), 10_001);
}

#[tokio::test]
async fn what_the_disk_refused_is_written_later() {
    let folder = tempfile::tempdir().unwrap();
    let (journal, obstacle) = (open(folder.path(), BOOT), folder.path().join("replies.new"));
    fs::create_dir(&obstacle).unwrap();
    reply(&journal, 1, SYNCED).await;
    journal.maintain(false);
    assert!(!folder.path().join("replies").exists());
    fs::remove_dir(obstacle).unwrap();
    journal.maintain(true);
    assert_eq!(key().entries(&fs::read(folder.path().join("replies")).unwrap()).count(), 1);
}

#[test]
fn the_files_are_private_and_bounded_and_come_back_if_removed() {
    let folder = tempfile::tempdir().unwrap();
    let (path, entry) = (folder.path().join("replies"), |it| sealed(true, &[(it, 0, 1, REPLIED)]));
    let limit = HEADING.len() + 4 * entry(0).len();
    let reopen = || Files::open(folder.path(), limit as u64, &key());
    let mut files = reopen().0;
    (1..=10).for_each(|sequence| files.append(&entry(sequence), 0).unwrap());
    fs::remove_file(&path).unwrap();
    files.append(&entry(11), 0).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let numbers = || {
        let (_, contents, are_whole) = reopen();
        assert!(are_whole);
        contents.map(|file| Vec::from_iter(key().entries(&file).map(|entry| entry.sequence)))
    };
    assert_eq!(numbers(), [vec![5, 6, 7, 8], vec![9, 10, 11]]);
    files.append(&entry(12), LIFETIME).unwrap();
    assert_eq!(numbers(), [vec![9, 10, 11], vec![12]]);
    files.remove();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_directory_records_its_intent_only_for_a_free_name_and_its_change_before_the_sync() {
    use pacenfs_store::{Caller, Change, Name, NewFile, SetAttributes, Store};

    let [folder, files] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (journal, store) =
        (open(folder.path(), BOOT), pacenfs_local::LocalStore::open(&files).unwrap());
    let (name, initial) = (Name::new("new").unwrap(), SetAttributes::default().with_mode(0o755));
    let (dir, file) = (store.root(), NewFile::Directory);
    let mut expected = Vec::new();
    for number in [1, 2] {
        let change = Arc::new(journal.begin(call(number), [7, 8], SYNCED).await);
        let (is_deferred, witness) =
            (change.defer(b"plan".into()).is_ok(), Arc::downgrade(&change));
        let caller =
            store.capabilities().acts_as.unwrap_or(Caller::new(0, 0)).with_witness(witness);
        let create = Change::Create { dir, name: &name, file, initial: &initial };
        let applied = match store.change_durably(&caller, create) {
            Some(pending) => {
                pending.await.map(|it| Some(Event::Applied { made: it.made.map(|it| it.id) }))
            }
            None => store.create(&caller, dir, &name, file, &initial).await.map(|_| None),
        };
        assert_eq!(applied.is_ok(), number == 1);
        expected.extend((is_deferred && number == 1).then_some(INTENDED));
        expected.extend(applied.ok().flatten());
    }
    journal.maintain(true);
    let (key, written) = (key(), fs::read(folder.path().join("replies")).unwrap_or_default());
    let events = key.entries(&written).map(|entry| Record::decode(entry.body).unwrap().0.event);
    assert_eq!(Vec::from_iter(events), expected);
}
