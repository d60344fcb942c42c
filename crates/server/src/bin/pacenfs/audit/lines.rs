//! The audit log's lines. Scripts read them, so their names are a promise.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::SystemTime;

use pacenfs::AuditEvent;
use serde::Serialize;

use crate::escape;

pub(super) const END_OF_STOP: &[u8] = b"\"log\":\"stop\"}\n";

/// What a line says of all the calls that it stands for.
#[derive(Serialize)]
pub(super) struct Total {
    pub calls: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(serialize_with = "time")]
    pub until: SystemTime,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(serialize_with = "time")]
    time: SystemTime,
    client: IpAddr,
    uid: Option<u32>,
    acts_as: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    principal: Option<&'a str>,
    procedure: &'static str,
    export: Option<Cow<'a, str>>,
    path: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<Cow<'a, str>>,
    result: &'static str,
    #[serde(flatten)]
    total: Option<&'a Total>,
    #[serde(flatten)]
    more: BTreeMap<&'static str, serde_json::Value>,
}

/// A line about the log itself.
#[derive(Serialize)]
#[serde(tag = "log", rename_all = "snake_case")]
pub(super) enum Note {
    Start { may_lack_lines: bool },
    Reopen,
    Lost { calls: u64 },
    OtherStrangers { calls: u64 },
    Stop,
}

pub(super) fn event(event: &AuditEvent, total: Option<&Total>, out: &mut Vec<u8>) {
    fn text(path: &Option<PathBuf>) -> Option<Cow<'_, str>> {
        path.as_deref().map(escape::path_text)
    }
    let attribute = |&(name, value): &(&'static str, u64)| match name {
        "mode" => (name, format!("{value:04o}").into()),
        _ => (name, value.into()),
    };
    let mut more = BTreeMap::from_iter(event.attributes.iter().map(attribute));
    for (name, path) in [("path_hex", &event.path), ("target_hex", &event.target)] {
        if let Some(path) = path.as_ref().filter(|path| path.to_str().is_none()) {
            more.insert(name, hex::encode(path.as_os_str().as_bytes()).into());
        }
    }
    if event.path.as_ref().is_none_or(|path| path.is_relative()) {
        more.extend(event.inode.map(|inode| ("inode", inode.into())));
    }
    let line = Line {
        time: event.time,
        client: event.client.ip(),
        uid: event.uid,
        acts_as: event.acts_as,
        certificate: event.certificate.as_deref(),
        principal: event.principal.as_deref(),
        procedure: event.procedure,
        export: text(&event.export),
        path: text(&event.path),
        target: text(&event.target),
        result: event.result,
        total,
        more,
    };
    push(&line, out);
}

pub(super) fn note(note: Note, out: &mut Vec<u8>) {
    #[derive(Serialize)]
    struct Timed {
        #[serde(serialize_with = "time")]
        time: SystemTime,
        #[serde(flatten)]
        note: Note,
    }
    push(&Timed { time: SystemTime::now(), note }, out);
}

fn push(line: &impl Serialize, out: &mut Vec<u8>) {
    let json = serde_json::to_string(line).expect("a line has only text and numbers");
    out.extend_from_slice(escape::json(&json).as_bytes());
    out.push(b'\n');
}

fn time<S: serde::Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
    // humantime panics at a clock that is set before 1970.
    to.collect_str(&humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH.max(*time)))
}
