//! Sequences on which the stores once went wrong.

use pacenfs::store::Caller;
use pacenfs_xdr::nfs::SetAttr;
use support::{Transport, mode};

use crate::request::{Action, Entry, FileNo, New, ROOT, Request, USERS};
use crate::site::Kind;
use crate::step::Step;
use crate::tally::Tally;
use crate::trial::Trial;
use crate::{with_one_user, with_several_users};

fn replay(script: impl Fn(&mut Trial<'_>)) {
    let run = |kinds: &[Kind], only_user: Option<Caller>| {
        let (mut log, tally) = (Vec::new(), Tally::default());
        let mut trial = Trial::start(kinds, only_user, Transport::Tcp, &mut log, &tally);
        script(&mut trial);
        trial.take(&Step::Audit);
    };
    with_several_users(run);
    with_one_user(run);
}

fn request(file: FileNo, name: &str, action: Action) -> Request {
    Request { user: &USERS[1], action, file, name: name.into(), to: None }
}

fn chmod(file: FileNo, to: u32) -> Request {
    let action = Action::SetAttr { attr: mode(to), has_old_guard: false };
    Request { user: &USERS[0], ..request(file, "", action) }
}

#[test]
fn a_file_made_with_a_size_keeps_its_set_id_bits() {
    let attr = SetAttr { size: Some(1), ..mode(0o6755) };
    replay(|trial| trial.call(request(ROOT, "program", Action::Create(New::Guarded, attr))));
}

#[test]
fn a_rename_onto_a_directory_above_finds_it_not_empty() {
    replay(|trial| {
        trial.call(request(ROOT, "dir", Action::Create(New::Directory, mode(0o755))));
        trial.call(request(FileNo(1), "file", Action::Create(New::Guarded, mode(0o644))));
        let to = Some(Entry { dir: ROOT, name: "dir".into() });
        trial.call(Request { to, ..request(FileNo(1), "file", Action::Rename) });
    });
}

#[test]
fn a_server_starts_again_after_a_client_has_closed_its_root() {
    replay(|trial| {
        trial.call(request(ROOT, "file", Action::Create(New::Guarded, mode(0o644))));
        trial.call(chmod(ROOT, 0o000));
        trial.take(&Step::Restart { is_orderly: true });
        trial.take(&Step::Audit);
        trial.call(chmod(ROOT, 0o755));
    });
}

#[test]
fn root_gets_the_handles_in_a_directory_that_is_closed_to_its_owner() {
    replay(|trial| {
        trial.call(request(ROOT, "file", Action::Create(New::Guarded, mode(0o644))));
        trial.call(chmod(ROOT, 0o000));
        trial
            .call(Request { user: &USERS[0], ..request(ROOT, "", Action::List { is_plus: true }) });
    });
}
