//! The built-in stores pass the suite, and the suite tells partial stores from broken ones.

use std::sync::Arc;

use super::{Subject, check, check_except, run};
use crate::{
    Attributes, Bytes, Caller, Capabilities, Cookie, DirEntry, DirPage, Error, FileId, FileKind,
    Listing, MemoryStore, Name, NewFile, Result, SetAttributes, Store, async_trait,
};

fn memory() -> MemoryStore {
    MemoryStore::new(1 << 30)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_memory_store_passes_every_case() {
    assert_eq!(tokio::spawn(check(memory())).await.unwrap().skipped, []);
}

#[derive(Default)]
struct Quirks {
    read_only: bool,
    only_files_and_directories: bool,
    claims_hard_links: bool,
    ignores_offsets: bool,
}

/// Has no hard links.
struct Odd(MemoryStore, Quirks);

#[async_trait]
impl crate::Wrapper for Odd {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { hard_links: self.1.claims_hard_links, ..self.0.capabilities() }
    }

    async fn read(&self, caller: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        let data = self.0.read(caller, id, offset, count).await?;
        if self.1.ignores_offsets {
            self.0.read(caller, id, 0, data.len() as u32).await
        } else {
            Ok(data)
        }
    }

    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        let is_plain = matches!(file, NewFile::Regular | NewFile::Directory);
        if self.1.read_only {
            Err(Error::ReadOnly)
        } else if self.1.only_files_and_directories && !is_plain {
            Err(Error::Unsupported)
        } else {
            self.0.create(caller, dir, name, file, initial).await
        }
    }

    async fn link(&self, _: &Caller, _: FileId, _: FileId, _: &Name) -> Result<()> {
        Err(Error::Unsupported)
    }
}

async fn read_only(ignores_offsets: bool) -> Arc<Odd> {
    let quirks = Quirks { read_only: true, ignores_offsets, ..Quirks::default() };
    let store = Arc::new(Odd(memory(), quirks));
    let (caller, name) = (Caller::new(0, 0), super::name("f"));
    let initial = super::mode(0o644);
    let made = store.0.create(&caller, store.root(), &name, NewFile::Regular, &initial).await;
    Subject::new(store.clone()).write(made.unwrap().id, 0, b"abcdef").await.unwrap();
    store
}

#[tokio::test]
async fn a_partial_store_skips_only_the_cases_that_need_what_it_lacks() {
    let quirks = Quirks { only_files_and_directories: true, ..Quirks::default() };
    let skipped = check(Odd(memory(), quirks)).await.skipped;
    let expected = [
        "symbolic_links_have_targets",
        "changing_a_symbolic_link_leaves_its_target",
        "a_symbolic_link_is_kept_as_given_and_never_followed",
        "hard_links_share_one_file_until_the_last_goes",
    ];
    assert_eq!(skipped.iter().map(|(case, _)| *case).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn a_store_must_do_what_it_claims() {
    let quirks = Quirks { claims_hard_links: true, ..Quirks::default() };
    let (_, failures) = run::all(Arc::new(Odd(memory(), quirks)), &[]).await;
    assert!(failures[0].starts_with("- hard_links_share_one_file"), "{failures:?}");
}

#[tokio::test]
async fn a_read_only_store_is_checked_by_reading() {
    let report = check(read_only(false).await).await;
    assert!(report.passed.contains(&"a_read_at_an_offset_gives_that_part"));
    assert!(report.skipped.contains(&("rename_replaces_its_target", "it cannot make files")));
}

#[tokio::test]
#[should_panic(expected = "- a_read_at_an_offset_gives_that_part: bytes 2 to 4 of \"/f\"")]
async fn a_failure_names_its_case() {
    check(read_only(true).await).await;
}

#[tokio::test]
async fn a_case_can_be_left_out() {
    let case = "a_read_at_an_offset_gives_that_part";
    let report = check_except(read_only(true).await, &[case]).await;
    assert!(report.skipped.contains(&(case, "it was left out")));
}

/// One file, under whatever id or directory it is asked for.
struct Careless;

#[async_trait]
impl Store for Careless {
    fn root(&self) -> FileId {
        FileId::new(1)
    }

    async fn attributes(&self, _: &Caller, id: FileId) -> Result<Attributes> {
        let kind = if id.inode == 1 { FileKind::Directory } else { FileKind::Regular };
        Ok(Attributes::new(id, kind))
    }

    async fn lookup(&self, caller: &Caller, _: FileId, name: &Name) -> Result<Attributes> {
        let found = self.attributes(caller, FileId::new(2)).await;
        if name.as_bytes() == b"f" { found } else { Err(Error::NotFound) }
    }

    async fn parent(&self, _: &Caller, _: FileId) -> Result<FileId> {
        Ok(self.root())
    }

    async fn read_dir(&self, _: &Caller, _: FileId, _: Listing) -> Result<DirPage> {
        Ok(DirPage::new(vec![DirEntry::new(super::name("f"), 2, Cookie(1))], true))
    }

    async fn read(&self, _: &Caller, _: FileId, _: u64, _: u32) -> Result<Bytes> {
        Ok(Bytes::new())
    }
}

#[tokio::test]
async fn a_store_without_changes_is_held_to_the_rules_for_ids_lookups_and_read_only() {
    let (_, failures) = run::all(Arc::new(Careless), &[]).await;
    let [ids, lookup, read_only] = &failures[..] else { panic!("{failures:?}") };
    assert!(ids.contains("generation_or_volume") && ids.contains("where \"/f\" is"), "{ids}");
    assert!(lookup.contains("a lookup inside \"/f\""), "{lookup}");
    assert!(read_only.contains("Capabilities::read_only()"), "{read_only}");
}
